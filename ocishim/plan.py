"""How to get an exec onto its CPUs with this kernel, runtime and caller. Pure.

docs/design.md gives the kernel's behaviour that these masks rest on.
"""

from __future__ import annotations

from .policy import DEFINITIVE, TEMPORARY, Decision
from .runtime import Runtime

SPEC = "spec"  # The runtime sets the masks, told by `execCPUAffinity`.
GATE = "gate"  # A helper holds runc at the join and sets them.
INHERIT = "inherit"  # Init inherits the runtime's mask, and nothing more is done.

_NONE: frozenset[int] = frozenset()


class Situation:
    """The facts beside the decision that shape a plan."""

    def __init__(
        self,
        runtime: Runtime,
        *,
        remembers: bool,
        possible: frozenset[int],
        nodes: list[frozenset[int]],
        caller: frozenset[int],
        reachable: frozenset[int],
    ) -> None:
        self.runtime = runtime
        self.remembers = remembers  # See `host.remembers_affinity`.
        self.possible = possible
        self.nodes = nodes
        self.caller = caller  # The mask that the call came with.
        self.reachable = reachable  # That, and the wanted CPUs that its cpuset allows.
        self.obstacle = ""  # Why the runtime's usual hand-off can't be used.


class Plan:
    """Masks for one exec. An empty mask is left as it is."""

    def __init__(self, handoff: str) -> None:
        self.handoff = handoff
        self.runtime = _NONE  # For the runtime, and so for init at birth.
        self.home = _NONE  # For the runtime once init is born, where a helper can see to it.
        self.initial = _NONE  # For init as it joins the cpuset.
        self.pinned = _NONE  # For init's threads from the join on.
        self.final = _NONE  # For the command.
        self.needs_wider_cpuset = False
        self.shortfall = ""  # How the result will differ from the request.


def transition(mode: str, decision: Decision, facts: Situation) -> Plan:
    """Plan the transition that an annotation asks for."""
    cpus, cpuset, runtime = decision.cpus, decision.cpuset, facts.runtime
    needed = cpus if mode == DEFINITIVE else cpuset
    obstacle = facts.obstacle
    if runtime.has_spec and max(needed) > runtime.highest_cpu():
        obstacle = f"{runtime} can't be given CPUs above {runtime.highest_cpu()}"
    elif not runtime.has_spec and runtime.resets:
        obstacle = f"{runtime} resets the mask and ignores execCPUAffinity; upgrade it"
    plan = Plan(INHERIT if obstacle else SPEC if runtime.has_spec else GATE)

    result = mode
    if obstacle:
        result = DEFINITIVE if facts.remembers and not runtime.resets else TEMPORARY
    if result != mode:
        plan.shortfall = f"execs get {result}, not {mode}: {obstacle}"

    plan.home = facts.caller - decision.isolated or facts.caller
    outside = plan.home - cpuset
    inside = plan.home & cpuset - decision.isolated
    if plan.handoff == SPEC:
        outside = _nameable(outside, runtime)
        inside = _nameable(inside, runtime)
    # A runtime that resets the mask may do so before the join, so init must be there already.
    can_wait = facts.remembers and not (obstacle and runtime.resets)
    wakes_right = result == DEFINITIVE or _wakes_on(cpuset, facts.nodes) <= cpus
    if outside and can_wait and wakes_right:
        # The join cuts this down to `cpus`; until then start-up stays on housekeeping CPUs.
        plan.initial = cpus | outside
    elif cpus & facts.reachable:
        plan.initial = cpus
    else:
        # A mask wholly outside the caller's cpuset is EINVAL, which would fail the exec.
        plan.needs_wider_cpuset = not inside
        plan.initial = cpus | (inside or outside or plan.home)
        if plan.handoff == SPEC and max(plan.initial) > runtime.highest_cpu():
            plan.initial = _NONE

    # runc puts `initial` on the thread that starts init. crun puts it on a sleeping child,
    # which the kernel does not move, so that must wake in the right place or be born there.
    stays_home = plan.handoff == SPEC and (runtime.kind == "runc" or wakes_right)
    plan.runtime = plan.home if stays_home else plan.initial
    plan.pinned = cpus
    # Today's cpuset would be remembered, and keep the command out of a larger one.
    plan.final = cpus if mode == DEFINITIVE else facts.possible | cpuset
    if plan.handoff == SPEC:
        plan.final = _nameable(plan.final, runtime)
    return plan


def explicit(
    initial: frozenset[int], final: frozenset[int], cpuset: frozenset[int], facts: Situation
) -> Plan:
    """Plan a caller's `execCPUAffinity` that the runtime would not see or would ignore.

    The bare runtime would have run this exec, so a mask that can't be set is dropped.
    """
    runtime = facts.runtime
    obstacle = facts.obstacle
    if not runtime.has_spec and runtime.resets:
        obstacle = f"{runtime} resets the mask; upgrade it"
    plan = Plan(INHERIT if obstacle else SPEC if runtime.has_spec else GATE)
    if plan.handoff == SPEC:
        usable = _nameable(initial, runtime), _nameable(final, runtime)
    else:
        usable = initial, final
    plan.initial = usable[0] if usable[0] & facts.reachable else _NONE
    plan.final = usable[1] if usable[1] & cpuset else _NONE
    if (plan.initial, plan.final) != (initial, final):
        plan.shortfall = "execCPUAffinity names CPUs that are out of reach; they are ignored"
    elif obstacle and final:
        plan.shortfall = f"execCPUAffinity.final is ignored: {obstacle}"
    if plan.handoff != SPEC:
        plan.runtime = plan.initial
        plan.home = facts.caller
    if plan.handoff == GATE and not plan.final:
        plan.handoff = INHERIT
    return plan


def _wakes_on(cpuset: frozenset[int], nodes: list[frozenset[int]]) -> set[int]:
    """Where a task that fell asleep outside `cpuset` may wake once it has all of it.

    A mask change does not move a sleeping task. When it wakes, `select_fallback_rq` takes
    the first allowed CPU of the NUMA node where it slept, or else the first of all.
    """
    return {min(cpuset), *(min(node & cpuset) for node in nodes if node & cpuset)}


def _nameable(cpus: frozenset[int], runtime: Runtime) -> frozenset[int]:
    highest = runtime.highest_cpu()
    return frozenset(cpu for cpu in cpus if cpu <= highest)
