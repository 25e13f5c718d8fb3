"""A process spec, and its field `execCPUAffinity`."""

from __future__ import annotations

from .. import cpulist
from ..cpulist import Cpus
from . import quickjson
from .runtimes import Runtime

FIELD = "execCPUAffinity"
DEADLINE_NEEDS_ALL = "the kernel admits a SCHED_DEADLINE task only if its mask leaves no CPU out"


def affinity(process: object) -> tuple[str, str] | None:
    """Return `initial` and `final` as a spec has them, or None if it sets neither."""
    field = _get(process, FIELD)
    initial, final = _get(field, "initial") or "", _get(field, "final") or ""
    return (str(initial), str(final)) if initial or final else None


def policy(runtime: Runtime, process: object, config_process: object) -> str:
    """Return the scheduling policy that the runtime will give a process; empty for none."""
    own = _get(_get(process, "scheduler"), "policy")
    of_config = _get(_get(config_process, "scheduler"), "policy")
    if runtime.kind == "crun":
        return str(own or "")
    if runtime.number >= (1, 3):
        return str(own or of_config or "")
    return str(of_config or own or "") if runtime.number >= (1, 2) else ""


def _get(value: object, key: str) -> object:
    # Go matches keys in any letter case.
    items = value.items() if isinstance(value, dict) else ()
    return {name.lower(): item for name, item in items}.get(key.lower())


def field(initial: Cpus, final: Cpus) -> str:
    """Return the field's value as JSON."""
    masks = {"initial": initial, "final": final}
    return quickjson.dumps({name: cpulist.render(cpus) for name, cpus in masks.items() if cpus})


def with_field(text: str, kind: str, value: str) -> str:
    """Add the field to a spec as text, so that every other byte stays as it was."""
    process, end = quickjson.scan(text)
    # The spec may have the key already, empty. runc heeds a key's last use; crun may not.
    if kind == "crun" and FIELD in process:
        from . import jsontext

        return jsontext.put(text, (FIELD,), value)
    comma = "," if process else ""
    return f'{text[: end - 1]}{comma}"{FIELD}":{value}{text[end - 1 :]}'


def with_variables(text: str, kind: str, variables: list[str]) -> str:
    """Add ours to a spec's environment, if it is certain which that is."""
    if not variables:
        return text
    from . import jsontext
    from .shared import with_variables

    try:
        # For a spec with no environment crun takes config.json's, which has ours.
        if kind == "crun" and not jsontext.items(jsontext.get(text, "env")):
            return text
        return with_variables(text, variables)
    except (ValueError, jsontext.Ambiguous):
        return text
