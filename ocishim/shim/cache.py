"""Notes that save a container's later execs the start of Python, or of the runtime.

    ocishim.plain.KEY   no exec needs us
    ocishim.plan        the last decision, for `exec --process FILE ID`
    ocishim.python      the launcher's stamp of Python's files, when that was seen to work
    ocishim.identity    what the runtime has become since the install
    ocishim.load        the idle time of its CPUs at the last exec; see `node.load`

The first two are valid while they have the runtime's modification time. The launcher reads the
plan, whose lines are data and never shell text:

    KEY                 see `Settings.key`; another launcher ignores the note
    MASK                for the runtime; nothing if the one that it inherits will do
    FIELD               JSON to put first in the process spec, or nothing
    VARIABLES           JSON to put first in its environment, or nothing
    STAMP               of the runtime; nothing if the plan suits every version of it
    CALLER              the caller's line Cpus_allowed_list in /proc/self/status; nothing if the
                        decision rests on no fact that can change
    PATH, then LINE     a line that the file must still have; as often as needed
    end
"""

import posix

from .. import cpulist
from ..core import masks, quickjson, spec
from ..core.decide import INVALID, PLAIN, Decision, Skip
from ..core.facts import Facts
from ..core.masks import Plan
from ..core.runtimes import Runtime
from ..core.settings import Settings
from ..node import binary, procfs
from ..node.container import Container
from .notes import Notes

PLAIN_MARK = "ocishim.plain."
PLAN = "ocishim.plan"
PYTHON = "ocishim.python"
IDENTITY = "ocishim.identity"


def save(
    notes: Notes, settings: Settings, container: Container, facts: Facts, decision: Decision
) -> None:
    """Note a decision that had no warning, if the launcher can repeat it."""
    outcome, runtime = decision.outcome, facts.runtime
    if not settings.key or facts.load or (settings.deadline and facts.call.is_bounded):
        return  # The next such call starts Python too.
    from ..node import basis

    mtime = posix.stat(settings.runtime_path).st_mtime_ns
    if decision.is_skipped_for(PLAIN):
        # runc may be, or come to be behind a wrapper, one that ignores a caller's own masks.
        if runtime.reads_affinity and (runtime.kind == "crun" or not runtime.is_wrapped):
            notes.replace(PLAIN_MARK + settings.key, "", mtime)
        else:
            notes.replace(PLAN, _note(settings, ["", "", "", ""], {}), mtime)
    elif _is_repeatable(facts, decision) and (lines := basis.lines(container, facts)):
        steps = _steps(outcome, facts) if isinstance(outcome, Plan) else ["", "", ""]
        stamp = "" if _suits_every_version(facts, decision) else runtime.stamp
        notes.replace(PLAN, _note(settings, [*steps, stamp], lines), mtime)


def _suits_every_version(facts: Facts, decision: Decision) -> bool:
    """Then the launcher need not start `stat` to notice a runtime that has kept its date."""
    plan, kind = decision.outcome, facts.runtime.kind
    if decision.own or not isinstance(plan, Plan):
        return not decision.own
    if max(plan.initial | plan.final, default=0) > Runtime(kind, "").highest_cpu:
        return False
    # runc heeds the mask before 1.3, and the field from then on. The launcher gives it both.
    is_mask_enough = plan.runtime_mask & facts.destination.cpus == plan.result
    return kind == "crun" or (is_mask_enough and facts.machine.remembers)


def _is_repeatable(facts: Facts, decision: Decision) -> bool:
    """Whether the decision holds for any probe, and needs only a mask and some JSON."""
    call, outcome = facts.call, decision.outcome
    if facts.obstacles or call.values("cgroup"):
        return False
    if spec.policy(facts.runtime, None, facts.config_process) == "SCHED_DEADLINE":
        return False  # The next spec may fall back on it.
    if decision.own and (facts.runtime.is_wrapped or _has_own_masks(facts)):
        return False
    if isinstance(outcome, Skip):
        return outcome.cause != INVALID
    if outcome.runtime_mask and not procfs.can_reach(outcome.runtime_mask):
        return False  # taskset would fail the exec.
    # A wrapper may close the launcher's descriptor, or drain it; and has a version of its own.
    needs_python = outcome.handoff == masks.GATE or outcome.leaves_cpuset
    return bool(call.process_file) and not needs_python and not facts.runtime.is_wrapped


def _has_own_masks(facts: Facts) -> bool:
    return bool(facts.process_text and spec.affinity(quickjson.loads(facts.process_text)))


def save_load(notes: Notes, facts: Facts) -> None:
    if facts.load and facts.load.sample:
        from ..node.load import NOTE

        notes.replace(NOTE, facts.load.sample)


def identify_runtime(notes: Notes, settings: Settings) -> Runtime:
    known = [settings.runtime]
    try:
        noted = quickjson.loads(notes.read(IDENTITY) or "{}")
        traits = tuple(noted["traits"])
        known.append(Runtime(settings.kind, noted["version"], traits, noted["stamp"]))
    except (KeyError, TypeError, ValueError):
        pass
    now = binary.identify(settings.runtime_path, known)
    if all(now.stamp != runtime.stamp for runtime in known):
        noted = {"stamp": now.stamp, "version": now.version, "traits": list(now.traits)}
        notes.replace(IDENTITY, quickjson.dumps(noted))
    return now


def _steps(plan: Plan, facts: Facts) -> list[str]:
    """Return MASK, FIELD and VARIABLES."""
    is_set = plan.runtime_mask == facts.caller.mask and facts.caller.has_asked
    return [
        "" if is_set else cpulist.render(plan.runtime_mask),
        f'"{spec.FIELD}":{spec.field(plan.initial, plan.final)},',
        "".join(f"{quickjson.dumps(entry)}," for entry in plan.variables),
    ]


def _note(settings: Settings, head: list[str], lines: dict[str, str]) -> str:
    caller = lines.pop("/proc/self/status", "")  # The launcher gets it by other means.
    checks = [f"{settings.sysroot}{path}\n{line}" for path, line in lines.items()]
    return "\n".join([settings.key, *head, caller, *checks, "end\n"])
