"""Notes that save a container's later execs the start of Python, or of the runtime.

    ocishim.plain.KEY   no exec needs us; valid while it has the runtime's modification time
    ocishim.plan        the last decision, for `exec --process FILE ID`
    ocishim.python      the launcher's stamp of Python's files, when that was seen to work
    ocishim.identity    what the runtime has become since the install
    ocishim.load        the idle time of its CPUs at the last exec; see `node.load`

The launcher reads the plan, whose lines are data and never shell text:

    KEY                 see `Settings.key`; another launcher ignores the note
    MASK                for the runtime, or nothing
    FIELD               JSON to put first in the process spec, or nothing
    VARIABLES           JSON to put first in its environment, or nothing
    STAMP               of the runtime; nothing if the decision rests on no fact that can change
    CALLER              the caller's line Cpus_allowed_list in /proc/self/status
    PATH, then LINE     a line that the file must still have; as often as needed
    end
"""

from __future__ import annotations

import posix

from .. import cpulist
from ..core import masks, quickjson, spec
from ..core.decide import INVALID, PLAIN, Decision, Skip
from ..core.facts import Facts
from ..core.masks import Plan
from ..core.runtimes import Identity, Runtime
from ..core.settings import Settings
from ..node import basis, binary
from ..node.container import Container
from .notes import Notes

PLAIN_MARK = "ocishim.plain."
PLAN = "ocishim.plan"
PYTHON = "ocishim.python"
IDENTITY = "ocishim.identity"


def save(
    notes: Notes,
    settings: Settings,
    container: Container,
    facts: Facts,
    decision: Decision,
    runtime_stamp: str,
) -> None:
    """Note a decision that had no warning, if the launcher can repeat it."""
    outcome, runtime = decision.outcome, facts.runtime
    if not settings.key:
        return
    if decision.is_skipped_for(PLAIN):
        # runc may be, or come to be behind a wrapper, one that ignores a caller's own masks.
        if runtime.reads_affinity and (runtime.kind == "crun" or not runtime.is_wrapped):
            mtime = posix.stat(settings.runtime_path).st_mtime_ns
            notes.replace(PLAIN_MARK + settings.key, "", mtime)
        else:
            notes.replace(PLAN, _note(settings, None, "", {}))
    elif _is_repeatable(facts, decision) and (lines := basis.lines(container, facts)):
        plan = outcome if isinstance(outcome, Plan) else None
        notes.replace(PLAN, _note(settings, plan, runtime_stamp, lines))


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
    # A wrapper may close the launcher's descriptor, or drain it; and has a version of its own.
    needs_python = outcome.handoff == masks.GATE or outcome.leaves_cpuset
    return bool(call.process_file) and not needs_python and not facts.runtime.is_wrapped


def _has_own_masks(facts: Facts) -> bool:
    return bool(facts.process_text and spec.affinity(quickjson.loads(facts.process_text)))


def save_load(notes: Notes, facts: Facts) -> None:
    if facts.load and facts.load.sample:
        from ..node.load import NOTE

        notes.replace(NOTE, facts.load.sample)


def vouch_for_python(notes: Notes, stamp: str) -> None:
    if stamp:
        notes.replace(PYTHON, f"{stamp}\n")


def identify_runtime(notes: Notes, settings: Settings) -> Identity:
    known = [settings.identity]
    try:
        noted = quickjson.loads(notes.read(IDENTITY) or "{}")
        runtime = Runtime(settings.kind, noted["version"], tuple(noted["traits"]))
        known.append(Identity(runtime, noted["stamp"]))
    except (KeyError, TypeError, ValueError):
        pass
    now = binary.identify(settings.runtime_path, known)
    if all(now.stamp != identity.stamp for identity in known):
        runtime = now.runtime
        noted = {"stamp": now.stamp, "version": runtime.version, "traits": list(runtime.traits)}
        notes.replace(IDENTITY, quickjson.dumps(noted))
    return now


def _note(settings: Settings, plan: Plan | None, stamp: str, lines: dict[str, str]) -> str:
    mask = field = variables = ""
    if plan:
        mask = cpulist.render(plan.runtime_mask)
        variables = "".join(f"{quickjson.dumps(entry)}," for entry in plan.variables)
    if plan and plan.handoff == masks.SPEC:
        field = f'"{spec.FIELD}":{spec.field(plan.initial, plan.final)},'
    caller = lines.pop(basis.CALLER, "")  # The launcher gets it by other means.
    checks = [f"{settings.sysroot}{path}\n{line}" for path, line in lines.items()]
    return "\n".join([settings.key, mask, field, variables, stamp, caller, *checks, "end\n"])
