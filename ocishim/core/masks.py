"""Which masks get an exec onto its CPUs with this kernel, runtime and caller.

"The process" is the one that the runtime starts, moves into the container's cpuset (the join),
and turns into the command. docs/design.md gives the kernel's rules that these masks rest on.
"""

from ..cpulist import NO_CPUS, Cpus, render
from .facts import HAND_OFF, LEAVE_CPUSET, REACH, Facts
from .request import DEFINITIVE, TEMPORARY
from .runtimes import Runtime

SPEC = "spec"  # The runtime sets the masks, told by `execCPUAffinity`.
GATE = "gate"  # A helper holds runc at the join and sets them.
INHERIT = "inherit"  # The process inherits the runtime's mask, and nothing more is done.


class Plan:
    """The masks of one exec, in the order of their use. An empty mask is not set."""

    def __init__(self, handoff: str) -> None:
        self.handoff = handoff
        self.leaves_cpuset = False  # Whether the runtime must start in the root cpuset.
        self.runtime_mask = NO_CPUS  # For the runtime, and so for the process at birth.
        self.initial = NO_CPUS  # For the process as it joins.
        self.threads = NO_CPUS  # GATE: for its threads, just after the join.
        self.final = NO_CPUS  # For the command.
        self.home = NO_CPUS  # GATE: for the helper, and for the runtime after the join.
        self.result = NO_CPUS  # The CPUs that the command ends up with.
        self.shortfall = ""  # How that differs from the request.
        self.variables: list[str] = []  # To add to the command's environment.
        self.process_text = ""  # A spec for the runtime, with those but still without the masks.


def for_transition(cpus: Cpus, facts: Facts) -> Plan:
    """Plan the transition that an annotation asks for, by way of the eligible `cpus`."""
    mode, runtime, machine = facts.request.mode, facts.runtime, facts.machine
    cpuset = facts.destination.cpus
    wanted = cpus if mode == DEFINITIVE else cpuset
    obstacle = _obstacle(facts)
    if runtime.reads_affinity and max(wanted) > runtime.highest_cpu:
        obstacle = f"{runtime} can't be given CPUs above {runtime.highest_cpu}"
    plan = Plan(_handoff(runtime, obstacle))
    plan.threads = cpus
    plan.home = facts.caller.mask - machine.isolated or facts.caller.mask

    # Whether the mask from before the join is still in force after it.
    lasts = machine.remembers and not (plan.handoff == INHERIT and runtime.resets_affinity)
    is_widened = not lasts if plan.handoff == INHERIT else mode == TEMPORARY
    wakes_right = not is_widened or _wakes_on(cpuset, machine.nodes) <= cpus
    _choose_initial(plan, cpus, facts, may_wait=lasts and wakes_right)
    after_join = (plan.initial & cpuset or cpuset) if lasts else cpuset

    if plan.handoff == GATE and not is_widened and after_join == cpus and facts.call.process_file:
        # A probe then needs no Python. An exec by flags has started it anyway.
        plan.handoff = INHERIT
    if plan.handoff != INHERIT and is_widened:
        # Not today's cpuset: the kernel would remember that, and keep the command out of a
        # larger one.
        plan.final = _usable(machine.possible | cpuset, plan, runtime)
    elif plan.handoff == GATE or (plan.handoff == SPEC and after_join != cpus):
        # Only where it must be: the runtime fails the exec if the cpuset has just lost these.
        plan.final = cpus
    if not _is_safe_final(plan.final, plan, facts):
        plan.final, obstacle = NO_CPUS, "without root the runtime may not join the cpuset"
    plan.result = plan.final & cpuset or after_join
    if plan.result != wanted:
        other = {cpus: DEFINITIVE, cpuset: TEMPORARY}.get(plan.result, render(plan.result))
        plan.shortfall = f"execs get {other}, not {mode}: {obstacle}"

    # runc puts `initial` on the thread that starts the process. crun puts it on a sleeping child,
    # which the kernel does not move, so that must wake in the right place or be born there.
    if plan.handoff != SPEC or not (runtime.kind == "runc" or wakes_right):
        plan.runtime_mask = plan.initial
    elif runtime.kind == "runc" and lasts and plan.result == cpus and not cpus & machine.isolated:
        # An older runc needs only this, so the plan outlasts a downgrade with no check for one.
        plan.runtime_mask = plan.initial | (plan.home - cpuset)
    elif plan.leaves_cpuset or plan.home != facts.caller.mask:
        plan.runtime_mask = plan.home
    return plan


def for_own_affinity(initial: Cpus, final: Cpus, facts: Facts) -> Plan:
    """Plan an `execCPUAffinity` that the runtime would not see or would ignore.

    The bare runtime would have run this exec, so a mask that can't be set is dropped.
    """
    cpuset, obstacle = facts.destination.cpus, _obstacle(facts)
    plan = Plan(_handoff(facts.runtime, obstacle))
    usable_initial, usable_final = (_usable(m, plan, facts.runtime) for m in (initial, final))
    if usable_initial & _reach(facts):
        plan.initial = usable_initial
    if usable_final & cpuset and _is_safe_final(usable_final, plan, facts):
        plan.final = usable_final
    if (plan.initial, plan.final) != (initial, final):
        plan.shortfall = "execCPUAffinity names CPUs that are out of reach; they are ignored"
    elif obstacle and final:
        plan.shortfall = f"execCPUAffinity.final is ignored: {obstacle}"
    plan.result = plan.final & cpuset
    if plan.handoff != SPEC:
        plan.runtime_mask, plan.home = plan.initial, facts.caller.mask
    if plan.handoff == GATE and not plan.final:
        plan.handoff = INHERIT
    return plan


def _obstacle(facts: Facts) -> str:
    """Return why the runtime's usual hand-off can't be used, or nothing."""
    if facts.runtime.resets_affinity and not facts.runtime.reads_affinity:
        return f"{facts.runtime} resets the mask and ignores execCPUAffinity; upgrade it"
    if not facts.runtime.reads_affinity and not facts.caller.is_root:
        return f"{facts.runtime} needs root for that"
    return facts.obstacles.get(HAND_OFF, "")


def _handoff(runtime: Runtime, obstacle: str) -> str:
    if obstacle:
        return INHERIT
    return SPEC if runtime.reads_affinity else GATE


def _choose_initial(plan: Plan, cpus: Cpus, facts: Facts, *, may_wait: bool) -> None:
    """Set the mask before the join. `may_wait`: the join itself will move the process rightly."""
    cpuset, isolated = facts.destination.cpus, facts.machine.isolated
    home = _usable(plan.home, plan, facts.runtime)
    outside, inside = home - cpuset, (home & cpuset) - isolated
    in_reach = bool(cpus & _reach(facts))
    # The kernel remembers this mask, and with it the command will have no other.
    is_for_good = plan.handoff == SPEC and facts.request.mode == DEFINITIVE

    if outside and may_wait and not (is_for_good and in_reach):
        # The join cuts this down to `cpus`; until then start-up stays on housekeeping CPUs.
        plan.initial = cpus | outside
    elif in_reach:
        plan.initial = cpus
    elif inside:
        plan.initial = cpus | inside
    elif cpus & facts.caller.root_reach and LEAVE_CPUSET not in facts.obstacles:
        plan.initial, plan.leaves_cpuset = cpus, True
    else:
        plan.initial = cpus | (outside or home) if home else NO_CPUS
        if (cpuset & isolated) - cpus:
            plan.shortfall = (
                f"execs may touch other isolated CPUs: the caller's cpuset lacks {render(cpus)}"
            )


def _reach(facts: Facts) -> Cpus:
    return facts.caller.mask if REACH in facts.obstacles else facts.caller.reach


def _is_safe_final(final: Cpus, plan: Plan, facts: Facts) -> bool:
    """Without root both runtimes ignore a failed join, but not a failed `final`."""
    return not final or plan.handoff != SPEC or facts.caller.is_root or bool(final & _reach(facts))


def _usable(cpus: Cpus, plan: Plan, runtime: Runtime) -> Cpus:
    if plan.handoff != SPEC:
        return cpus
    highest = runtime.highest_cpu
    return frozenset(cpu for cpu in cpus if cpu <= highest)


def _wakes_on(cpuset: Cpus, nodes: list[Cpus]) -> set[int]:
    """Where a task that fell asleep outside `cpuset` may wake once it has all of it.

    A mask change does not move a sleeping task. When it wakes, `select_fallback_rq` takes
    the first allowed CPU of the NUMA node where it slept, or else the first of all.
    """
    return {min(cpuset), *(min(node & cpuset) for node in nodes if node & cpuset)}
