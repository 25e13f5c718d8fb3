"""What the inventory says of one container. Each command only presents this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from .. import engines
from ..core import decide, request
from ..core.decide import Decision
from ..core.facts import Facts
from ..core.request import BadAnnotation, Pod
from ..cpulist import NO_CPUS, Cpus
from ..errors import printable
from ..node.container import Container
from ..node.procfs import Task
from ..shim import record
from . import rivals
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
    busy_threads: Callable[[], list[Task]]  # The node's. They take a tenth of a second to find.
    bypass: str  # The route's fault, unless the runtime pins the execs by itself.

    @property
    def pod(self) -> Pod:
        return Pod(self.container.annotations)

    @cached_property
    def name(self) -> str:
        """Its name outside a pod, or nothing."""
        return engines.name_of(self.container)

    @property
    def label(self) -> str:
        """Its name in a message."""
        pod = self.pod
        names = "/".join(filter(None, [pod.namespace, pod.name, pod.container]))
        names = names if pod.name else self.name
        return printable(f"container {self.container.id[:13]}" + (f" ({names})" if names else ""))

    @property
    def cpuset(self) -> Cpus:
        return self.facts.destination.cpuset

    @property
    def decided_cpus(self) -> Cpus:
        return self.decision.eligible | self.decision.own & self.cpuset

    @cached_property
    def rivals(self) -> list[Task]:
        """The busy threads from which a probe would take time, or behind which it would hang."""
        return self.rivals_among(self.busy_threads) if self.decided_cpus else []

    def rivals_among(self, busy_threads: Callable[[], list[Task]]) -> list[Task]:
        if self.bypass or self.facts.request.is_pooled:  # The pool's CPUs are there to share.
            return []
        return rivals.of(self.container, self.facts, self.decision, busy_threads())

    @property
    def status(self) -> str:
        """Only `PLACED` means protected."""
        if self._obstacle or self.rivals:
            return UNPROTECTED
        return UNKNOWN if self.route.doubt else PLACED

    @property
    def cpus(self) -> Cpus:
        """Where its execs go; no CPUs unless they are known to be placed."""
        return NO_CPUS if self._obstacle or self.route.doubt else self.decided_cpus

    @property
    def cause(self) -> str:
        """Why it is not protected, or why that is unknown; empty if it is protected."""
        if self._obstacle or not self.rivals:
            return self._obstacle or self.route.doubt
        thread, unshared = self.rivals[0], self.facts.unshared
        because = f", because {unshared.cause}" if unshared else ""
        return f"its execs share CPU {thread.cpu} with the busy thread {thread}{because}"

    @property
    def fix(self) -> str:
        """What to do about a rival; empty if there is none."""
        if not self.rivals:
            return ""
        return rivals.fix(self.container, self.facts, self.decision, self.rivals[0])

    @property
    def acts_as(self) -> str:
        """The choice that is in effect, or `own` for the container's execCPUAffinity."""
        return "own" if self.decision.own else self.facts.choice

    @property
    def asks_for_a_place(self) -> bool:
        """Whether it has a transition and an isolated CPU, or a bad annotation."""
        has_isolated = bool(self.cpuset & self.facts.machine.isolated)
        is_left_alone = self.decision.is_skipped_for(decide.PLAIN, decide.NO_ELIGIBLE_CPU)
        asks = bool(self.facts.request.mode) and has_isolated and not is_left_alone
        return asks or bool(self.bad_annotation)

    @property
    def unplaced(self) -> record.Unplaced | None:
        """Its earlier execs that did not get their CPUs."""
        # A launcher without Python records every container's execs, as it can't tell them apart.
        asks = self.facts.request.mode or self.decision.own
        return record.read(self.container.state_dir) if asks else None

    @property
    def _obstacle(self) -> str:
        decision, annotations = self.decision, self.container.annotations
        if self.bypass:
            return self.bypass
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
