"""What the inventory says of one container. Each command only presents this."""

from __future__ import annotations

from dataclasses import dataclass

from .. import heuristic
from ..core import decide, request
from ..core.decide import Decision
from ..core.facts import Facts
from ..core.request import BadAnnotation, Pod
from ..cpulist import NO_CPUS, Cpus
from ..node.container import Container
from ..shim import record
from .route import Route

PLACED, UNPROTECTED, UNKNOWN = "placed", "unprotected", "unknown"


@dataclass(frozen=True)
class Entry:
    container: Container
    route: Route
    facts: Facts
    decision: Decision  # About a probe that passes through ocishim.
    shared: Cpus  # In its cpuset for execs alone.
    bad_annotation: BadAnnotation | None

    @property
    def pod(self) -> Pod:
        return Pod(self.container.annotations)

    @property
    def cpuset(self) -> Cpus:
        return self.facts.destination.cpuset

    @property
    def decided_cpus(self) -> Cpus:
        return self.decision.eligible | self.decision.own & self.cpuset

    @property
    def status(self) -> str:
        if self._obstacle:
            return UNPROTECTED
        return UNKNOWN if self.route.doubt else PLACED

    @property
    def cpus(self) -> Cpus:
        """Where its execs go; no CPUs unless they are known to be placed."""
        return self.decided_cpus if self.status == PLACED else NO_CPUS

    @property
    def cause(self) -> str:
        """Why its execs are not placed, or why that is unknown; empty if they are."""
        return self._obstacle or self.route.doubt

    @property
    def acts_as(self) -> str:
        """The choice that is in effect, or `own` for the container's execCPUAffinity."""
        if self.decision.own:
            return "own"
        isolated, choice = self.facts.machine.isolated, self.facts.request.choice
        return heuristic.choice_in_effect(self.cpuset, isolated, choice)

    @property
    def asks_for_a_place(self) -> bool:
        """Whether it has a transition and an isolated CPU, or a bad annotation."""
        has_isolated = bool(self.cpuset & self.facts.machine.isolated)
        is_left_alone = self.decision.is_skipped_for(decide.PLAIN, decide.NO_ELIGIBLE_CPU)
        asks = bool(self.facts.request.mode) and has_isolated and not is_left_alone
        return asks or bool(self.bad_annotation)

    @property
    def unplaced(self) -> record.Record | None:
        """Its earlier execs that did not get their CPUs."""
        # A launcher without Python records every container's execs, as it can't tell them apart.
        asks = self.facts.request.mode or self.decision.own
        return record.read(self.container.state_dir) if asks else None

    @property
    def _obstacle(self) -> str:
        decision, annotations = self.decision, self.container.annotations
        if self.route.fault:
            return self.route.fault
        if self.bad_annotation:
            return self.bad_annotation.problem
        if decision.is_skipped_for(decide.PLAIN):
            if request.key_in_force(annotations, request.TRANSITION) in annotations:
                return "its annotation is empty"
            return "no annotation has reached the runtime"
        if self.decided_cpus and not decision.is_skipped_for(decide.HOPELESS):
            return ""
        if decision.own:
            return "its execCPUAffinity wins, and names no CPU of its cpuset"
        outcome = decision.outcome
        return outcome.reason if isinstance(outcome, decide.Skip) else outcome.shortfall
