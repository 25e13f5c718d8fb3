"""One call, from start to end: parse, gather, decide, apply, execve.

Only a bad annotation, or an exec that is certain to hang, keeps a call from the runtime. After any
other fault the runtime gets the call as it stands, and a warning is recorded.
"""

from __future__ import annotations

import posix

from ..core import argv, quickjson
from ..core.argv import Call
from ..core.decide import HOPELESS, decide
from ..core.facts import Facts
from ..core.masks import Plan
from ..core.request import BadAnnotation
from ..core.settings import Settings
from ..node import files
from ..node.container import Container, default_root
from ..node.gather import gather, request_of
from ..node.host import Host, Snapshot
from . import cache, handoff, log, record, specfile
from .invocation import Invocation, Signals, original_environment
from .notes import Notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def launch(header: str, stat: str, python_stamp: str, args: list[str]) -> NoReturn:
    """Serve a launcher, which passes its settings and its own /proc/self/stat."""
    settings = Settings.from_header(quickjson.loads(header))
    serve(settings, args, Signals(stat), python_stamp)


def serve(
    settings: Settings, args: list[str], signals: Signals, python_stamp: str = ""
) -> NoReturn:
    environ = original_environment()
    call, state_dir = _parse(settings.kind, args, environ)
    invocation = Invocation(settings.runtime_path, call, environ, signals)
    notes = Notes(state_dir)
    try:
        if settings.deadline and call.is_bounded and state_dir:
            from . import deadline  # Here and below: a probe does not pay for what others need.

            deadline.arm(invocation, settings.deadline, state_dir)
        if call.verb in ("create", "run") and state_dir:
            from . import create

            create.prepare(invocation, settings, state_dir)
        elif container := _find_container(state_dir, settings, notes):
            if python_stamp:
                notes.replace(cache.PYTHON, f"{python_stamp}\n")
            if call.verb == "exec":
                _place(invocation, container, settings, notes)
            elif call.verb in ("update", "checkpoint"):
                from .shared import update

                update.prepare(invocation, container, settings, notes)
    except BadAnnotation as error:
        _refuse(notes, call, str(error))
    except Exception as error:
        record.add(notes, call, f"{call.verb} goes to the runtime as it came: {error}")

    try:
        invocation.execve()
    except OSError as error:
        # Not strerror: Docker and Podman take ENOENT's text for a missing command.
        problem = f"can't start the runtime {settings.runtime_path} (errno {error.errno})"
        log.error(call, f"{problem}; restore it, or run ocishim install with another --runtime")
        posix._exit(255)


def _place(invocation: Invocation, container: Container, settings: Settings, notes: Notes) -> None:
    """Prepare `invocation` so that the exec lands where it should."""
    if container.has_offer:
        from .shared import widen

        widen.put_right(container, settings)
    call, runtime = invocation.call, cache.identify_runtime(notes, settings)
    process_text = specfile.read(invocation, runtime)
    request = request_of(container, settings)

    def look(*, has_tried: bool = False) -> Facts:
        container.host = Snapshot(settings.sysroot)
        return gather(
            call, process_text, container, runtime, settings, request, has_tried=has_tried
        )

    decision = decide(facts := look())
    if decision.adds:
        from .shared import widen

        widen.take_up_offer(container, settings, is_still_due=lambda: bool(decide(look()).adds))
        decision = decide(facts := look(has_tried=True))
    cache.save_load(notes, facts)
    if decision.is_skipped_for(HOPELESS):
        _refuse(notes, call, decision.warning)
    # Each obstacle rules one step out, so this ends.
    while isinstance(plan := decision.outcome, Plan):
        if not (obstacle := handoff.apply(plan, facts, invocation, container, notes)):
            break
        facts = facts.with_obstacle(*obstacle)
        decision = decide(facts)

    if decision.warning:
        record.add(notes, call, decision.warning)
    else:
        cache.save(notes, settings, container, facts, decision)


def _parse(kind: str, args: list[str], environ: dict[bytes, bytes]) -> tuple[Call, str]:
    """Return the call, and the state directory that it names; empty if it names none."""
    for unknown_flags_take_values in (False, True):
        call = argv.parse(kind, args, unknown_flags_take_values)
        root = call.value("root") or default_root(kind, environ)
        state_dir = f"{root}/{call.id}" if argv.is_id(call.id) else ""
        if not call.unknown or files.exists(state_dir):
            break
    return call, state_dir


def _find_container(state_dir: str, settings: Settings, notes: Notes) -> Container | None:
    if not state_dir:
        return None
    try:
        container = Container(state_dir, Host(settings.sysroot))
    except FileNotFoundError:
        return None  # The runtime will say so.
    notes.init_pid = container.pid
    return container


def _refuse(notes: Notes, call: Call, message: str) -> NoReturn:
    record.mark(notes, record.REFUSED)
    log.error(call, message)
    posix._exit(255)
