"""Who will call a program again: containers, running or not, and the handlers of each engine.

A command asks this before it removes or alters a launcher.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..engines import ENGINES, monitors
from ..engines.engine import Engine, Stored, label
from ..errors import Refusal, printable
from ..launchers import launcher
from ..node.host import Host
from . import route


class Dependent(NamedTuple):
    label: str
    program: Path | None  # None for a part of an engine that can't be read.
    is_running: bool = False
    handler_of: str = ""  # For a handler, its engine as `ocishim configure` calls it.


def everyone() -> list[Dependent]:
    running = {monitor.id: monitor for monitor in monitors.running(Host())}
    labels = {id: monitor.label for id, monitor in running.items()}
    found: list[Dependent] = []
    stored: list[Stored] = []
    for engine in (kind(Host()) for kind in ENGINES):
        try:
            for handler in engine.handlers():
                found.append(Dependent(handler.label, handler.program, handler_of=engine.name))
            stored += engine.containers()
        except (OSError, Refusal) as error:
            found += _unknown(engine, error)
    # Docker's containers are containerd's too, but only dockerd knows their names.
    labels |= {known.id: known.label for known in stored if known.label != label(known.id)}
    for known in stored:
        name, is_running = labels.get(known.id, known.label), known.id in running
        name += "" if is_running else " (stopped)"
        found.append(Dependent(name, known.program, is_running))
    return [Dependent(labels[id], running[id].program, is_running=True) for id in running] + found


def _unknown(engine: Engine, error: Exception) -> Iterator[Dependent]:
    # Root's engines don't call a user's own launcher.
    if not (isinstance(error, PermissionError) and os.geteuid()):
        cause = printable(error.problem if isinstance(error, Refusal) else str(error), 400)
        yield Dependent(f"what {engine.title} may have ({cause})", None)


def programs_of_root() -> Iterator[Path]:
    """Yield those that root's handlers name. A rootless user must not choose what root runs."""
    for kind in ENGINES:
        with suppress(OSError, Refusal):
            yield from (handler.program for handler in kind(Host()).handlers() if handler.is_roots)


def of_program(*paths: Path) -> list[Dependent]:
    """Return those that call one of these, and those that may."""
    found, targets = [], set(map(_real, paths))
    for dependent in everyone():
        last = dependent.program and launcher.behind(dependent.program)
        if last is None or {_real(dependent.program), _real(last)} & targets:
            found.append(dependent)
        elif route.is_foreign_wrapper(last):
            through = f"perhaps {dependent.label} through {printable(str(dependent.program))}"
            found.append(dependent._replace(label=through))
    return found


def _real(path: Path | None) -> str:
    with suppress(ValueError):  # A user's config may name what no path can be.
        return os.path.realpath(str(path))
    return ""
