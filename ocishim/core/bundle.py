"""A `creation.Creation` as changes to the text of config.json, and their undoing. Pure.

runc takes a container's config from the bundle alone, so config.json is rewritten. Our last hook
there holds what was changed, which lets a later call on the same bundle start from the original.
An annotation would not do for that: tenants can write those, but not hooks.
"""

from __future__ import annotations

from ..cpulist import render
from . import jsontext, quickjson
from .creation import CPUS_KEYS, RESOURCES, Creation
from .quickjson import dig
from .shared import with_variables

HOOK_NAME = "ocishim-hook"
_STAGES = ("prestart", "createRuntime")  # In the order in which they run.
# Runs a command with init's pid, the first "pid" in the state on stdin; crun 1.28 indents that.
# A second try finishes the work of a first that was killed. The status is 0 whatever happens,
# because the runtime would fail the container otherwise.
_SCRIPT = """\
exec >/dev/null 2>&1; shift; pid=
while read -r line || [ -n "$line" ]; do
    case $pid:$line in :*'"pid":'*) pid=${line#*'"pid":'}; pid=${pid%%,*} ;; esac
done
[ $# = 0 ] || "$@" $pid || "$@" $pid; exit 0"""


def check(text: str) -> None:
    """Raise Ambiguous unless both runtimes read all that the decision rests on as we do."""
    read = [("annotations",), ("root", "path"), ("linux", "cgroupsPath"), ("process", "scheduler")]
    for keys in [*read, *((*RESOURCES, *keys) for keys in CPUS_KEYS)]:
        jsontext.get(text, *keys)


def with_plan(text: str, plan: Creation, taskset: str, share: list[str]) -> str:
    """Return the config as the runtime should see it. `share` is the command that adds CPUs."""
    for keys, _, value in plan.edits:
        text = jsontext.put(text, tuple(keys), quickjson.dumps(value))
    if plan.variables:
        text = _with_variables(text, plan.variables)
    if plan.init_mask:
        # First, because another hook may pin init.
        stage = next((stage for stage in _STAGES if _hooks(text, stage)), _STAGES[-1])
        hook = _hook({}, [taskset, "-apc", render(plan.init_mask)])
        text = _with_hooks(text, stage, [hook, *_hooks(text, stage)])
    if plan.offer or plan.edits or plan.variables:
        # Last, because another hook may change the cpuset or the mounts.
        changes = {"edits": plan.edits, "offer": render(plan.offer)}
        hook = _hook(changes, share if plan.offer else [])
        text = _with_hooks(text, _STAGES[-1], [*_hooks(text, _STAGES[-1]), hook])
    return text


def without_plan(text: str) -> str:
    """Undo `with_plan`, but for values that someone has changed since."""
    config = quickjson.loads(text)
    if not any(_is_ours(hook) for stage in _STAGES for hook in dig(config, "hooks", stage) or []):
        return text
    if changes := changes_in(config):
        for keys, old, new in changes["edits"]:
            if dig(config, *keys) == new:
                text = jsontext.put(text, tuple(keys), "" if old is None else quickjson.dumps(old))
        text = _with_variables(text, [])
    for stage in _STAGES:
        hooks = _hooks(text, stage)
        others = [hook for hook in hooks if not _is_ours(quickjson.value_at(hook, 0)[0])]
        if others != hooks:
            text = _with_hooks(text, stage, others)
    return text


def changes_in(config: quickjson.Object) -> quickjson.Object:
    """Return what our last hook says was changed; empty if there is none. It is a stored format."""
    ours = [hook for hook in dig(config, "hooks", _STAGES[-1]) or [] if _is_ours(hook)]
    # It is the first argument, or in format 2 the last.
    texts = [word for hook in ours[-1:] for word in hook["args"] if word.startswith("{")]
    return quickjson.loads(texts[0]) if texts else {}


def _with_variables(text: str, variables: list[str]) -> str:
    if not (process := jsontext.get(text, "process")):
        return text
    return jsontext.put(text, ("process",), with_variables(process, variables))


def _hook(changes: quickjson.Object, command: list[str]) -> str:
    args = ["sh", "-c", _SCRIPT, HOOK_NAME, quickjson.dumps(changes), *command]
    return quickjson.dumps({"path": "/bin/sh", "args": args})


def _hooks(text: str, stage: str) -> list[str]:
    return jsontext.items(jsontext.get(text, "hooks", stage))


def _with_hooks(text: str, stage: str, hooks: list[str]) -> str:
    return jsontext.put(text, ("hooks", stage), jsontext.array(hooks))


def _is_ours(hook: object) -> bool:
    return (dig(hook, "args") or [])[3:4] == [HOOK_NAME]
