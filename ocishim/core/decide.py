"""The one decision. `exec` carries it out; the inventory reports on it."""

from __future__ import annotations

from .. import cpulist, heuristic
from ..cpulist import NO_CPUS, Cpus
from ..errors import Refusal
from . import masks, quickjson, spec
from .facts import HAND_OFF, Facts, Machine
from .masks import Plan
from .request import EXEC_CPUS, POOLED, WAITING

# Why an exec has no plan. All but the last go to the runtime unchanged.
PLAIN = "plain"  # Nothing is asked for.
NO_ELIGIBLE_CPU = "no eligible CPU"
NO_WORKLOAD = "no workload"  # There is nothing to protect yet.
OWN_AFFINITY = "own affinity"  # The runtime will apply it.
INVALID = "invalid"  # The runtime will refuse the call, in its own words.
FAULT = "fault"  # It should have been placed.
HOPELESS = "hopeless"  # It would hang, so it is refused instead.

OWN_WINS = "the container's own execCPUAffinity wins"
USE_AUTO = f"recreate it with {EXEC_CPUS}: auto, on a launcher that has --shared-cpus"
_REALTIME = ("SCHED_FIFO", "SCHED_RR", "SCHED_DEADLINE")
_WOULD_HANG = "the exec would hang: real-time loops that never yield run on all of CPU {}; {}"


class Skip:
    def __init__(self, cause: str, reason: str) -> None:
        self.cause = cause
        self.reason = reason


class Decision:
    def __init__(self, outcome: Plan | Skip, eligible: Cpus = NO_CPUS, own: Cpus = NO_CPUS) -> None:
        self.outcome = outcome
        self.eligible = eligible  # Where the transition lets the exec in; empty if there is none.
        self.own = own  # The CPUs of an execCPUAffinity that wins over it.
        self.adds = NO_CPUS  # Shared CPUs that the cpuset must get first.

    def is_skipped_for(self, *causes: str) -> bool:
        return isinstance(self.outcome, Skip) and self.outcome.cause in causes

    @property
    def warning(self) -> str:
        """How the exec will differ from what was asked for, or nothing."""
        if isinstance(self.outcome, Plan):
            return self.outcome.shortfall
        return self.outcome.reason if self.outcome.cause in (FAULT, HOPELESS) else ""


def decide(facts: Facts) -> Decision:
    """Return a plan, or the reason to skip. The first case that fits decides."""
    runtime, mode = facts.runtime, facts.request.mode
    # Only runc 1.1 and 1.2 need help with the execCPUAffinity of a container that asks for nothing.
    if not mode and (runtime.reads_affinity or not runtime.is_supported):
        return _skip(PLAIN, "the container asks for no transition")
    if not runtime.is_supported:
        return _skip(FAULT, f"execs are not placed: {runtime} is too old; upgrade it")
    try:
        process = quickjson.loads(facts.process_text) if facts.call.process_file else None
    except ValueError:
        return _skip(INVALID, "the process spec is not valid")

    if in_call := spec.affinity(process):
        return _own_affinity(in_call, facts, is_applied=runtime.reads_affinity)
    if in_config := spec.affinity(facts.config_process):
        # runc falls back on the field in config.json. crun does not: see its PR 1909.
        is_applied = runtime.reads_affinity and runtime.kind == "runc"
        return _own_affinity(in_config, facts, is_applied=is_applied)
    if not mode:
        return _skip(PLAIN, "the container asks for no transition")
    if not facts.destination.is_known:
        return _skip(FAULT, "execs are not placed: the cgroup that they would join is gone")

    cpuset, choice = facts.destination.cpuset, facts.choice
    if choice == POOLED:
        return _skip(NO_ELIGIBLE_CPU, "it runs in the kubelet's shared pool, and asks for nothing")
    if choice == WAITING:
        reason = "none of its threads is busy, real-time or pinned yet"
        return Decision(Skip(NO_WORKLOAD, reason), eligible=cpuset)
    harm = facts.load.harm() if facts.load else None
    cpus = eligible_cpus(cpuset, facts.machine, choice, harm)
    if not cpus:
        reason = heuristic.RULES[heuristic.rule(cpuset, facts.machine.isolated)]
        return _skip(NO_ELIGIBLE_CPU, reason)
    policy = spec.policy(runtime, process, facts.config_process)
    if facts.machine.forbids_mask(policy):
        return _as_bare(f"execs are not placed: {spec.DEADLINE_NEEDS_ALL}", facts)
    if facts.offer:
        decision = decide(facts.with_offer_taken())
        decision.adds = facts.offer
        return decision
    # crun sets the policy from outside. runc's process sets its own, and so must run first.
    may_outrank = runtime.kind == "crun" and policy in _REALTIME
    if facts.load and facts.load.is_hopeless and not may_outrank:
        fix = facts.unshared.fix if facts.unshared else USE_AUTO
        reason = _WOULD_HANG.format(cpulist.render(cpuset), fix)
        return Decision(Skip(HOPELESS, reason), eligible=cpus)

    plan = masks.for_transition(cpus, facts)
    if "shared" in (choice, facts.request.choice):
        from .shared import variables  # No other probe pays for it.

        plan.variables = variables(cpuset, facts.shared)
    if unshared := facts.unshared:
        reason = f"{facts.request.choice} acts as idle: {unshared.cause}; {unshared.fix}"
        plan.shortfall = "; and ".join(filter(None, [reason, plan.shortfall]))
    return _with_process(Decision(plan, eligible=cpus), facts)


def eligible_cpus(
    cpuset: Cpus, machine: Machine, choice: str, harm: dict[int, float] | None = None
) -> Cpus:
    return heuristic.eligible_cpus(cpuset, machine.isolated, choice, machine.siblings, harm)


def _skip(cause: str, reason: str) -> Decision:
    return Decision(Skip(cause, reason))


def _as_bare(reason: str, facts: Facts) -> Decision:
    """Give the exec the CPUs that it would have had without ocishim."""
    own = facts.destination.cpus - facts.shared
    if own == facts.destination.cpus:
        return _skip(FAULT, reason)
    plan = masks.for_own_affinity(own, own, facts)
    plan.shortfall = reason
    return _with_process(Decision(plan), facts)


def _own_affinity(lists: tuple[str, str], facts: Facts, *, is_applied: bool) -> Decision:
    try:
        initial, final = map(cpulist.parse, lists)
    except cpulist.CpuListError as error:
        return _skip(INVALID if is_applied else FAULT, f"execCPUAffinity is ignored: {error}")
    if is_applied:
        return Decision(Skip(OWN_AFFINITY, OWN_WINS), own=initial | final)
    plan = masks.for_own_affinity(initial, final, facts)
    return _with_process(Decision(plan, own=initial | final), facts)


def _with_process(decision: Decision, facts: Facts) -> Decision:
    """Give a plan the process spec that it needs, or decide anew without one."""
    plan, kind = decision.outcome, facts.runtime.kind
    if not isinstance(plan, Plan) or HAND_OFF in facts.obstacles:
        return decision
    if facts.call.process_file and (plan.handoff == masks.SPEC or plan.variables):
        plan.process_text = spec.with_variables(facts.process_text, kind, plan.variables)
    if facts.call.process_file or plan.handoff != masks.SPEC:
        return decision  # By flags, the runtime takes our variables from config.json.
    from . import jsontext  # Engines' probes don't need these.
    from .compose import compose

    try:
        # runc would read config.json from the tenant's "bundle", a path that we don't follow.
        base = None if facts.bundle_is_shadowed else facts.config_process
        text = compose(facts.call, facts.runtime, base)
        for source in (jsontext.get(facts.config_text, "process"), text):
            jsontext.check_keys(source)
        plan.process_text = spec.with_variables(text, kind, plan.variables)
    except ValueError as error:
        return _skip(INVALID, str(error))
    except Refusal as error:
        return decide(facts.with_obstacle(HAND_OFF, str(error)))
    return decision
