"""Which program an engine really calls for a container's execs, and whether that is ocishim."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from .. import engines
from ..core import runtimes
from ..engines import monitors
from ..engines.engine import Engine
from ..errors import Refusal, quoted
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import binary, files
from ..node.container import Container


@dataclass(frozen=True)
class Route:
    """With neither a fault nor a doubt, execs pass through ocishim."""

    engine: Engine | None = None
    program: Path | None = None  # What its shim or conmon calls; None if it has neither.
    launcher: Launcher | None = None  # With a doubt, the likeliest one.
    fault: str = ""  # Why they do not.
    doubt: str = ""  # Why there is no telling.
    monitor: int = 0  # The pid of its shim or conmon.
    lack: str = ""  # Why they pass through ocishim without an installed launcher's options.


def route_of(container: Container) -> Route:
    host, monitor = container.host, _monitor(container)
    # containerd's shim notes the runtime in the bundle, and conmon has it as a flag.
    if container.bundle and host.has(f"{container.bundle}/runtime"):
        name = host.text(f"{container.bundle}/runtime") or "runc"
    elif not (name := monitors.conmons_runtime(host, monitor)):
        return Route(doubt="no engine monitors it, so an exec may come through any program")

    engine, called = engines.of(container), monitors.called_by(host, monitor, name)
    route = Route(engine, called, monitor=monitor)
    words = f"{engine.title if engine else 'conmon'} runs it with {quoted(name, 256)}"
    program = launcher.behind(called, host.sysroot)
    if launcher.is_launcher(program):
        try:
            return replace(route, launcher=launcher.read(program))
        except Refusal as error:
            return replace(route, doubt=error.problem)
    if launcher.is_command(program):
        return route
    if not program.is_file():
        if not host.sysroot:
            return replace(route, fault=f"{words}, which does not exist")
        if program.name not in runtimes.OLDEST:  # A sosreport has no programs in it.
            return replace(route, doubt=f"{words}, which the sysroot lacks")
    elif is_foreign_wrapper(program):
        return replace(route, doubt=f"{words}, a wrapper that may or may not call ocishim")
    return replace(route, fault=f"{words}, not through ocishim")


def is_foreign_wrapper(program: Path) -> bool:
    """Whether a file is neither a runtime nor ours, and so may call any launcher."""
    tests = (launcher.is_launcher, launcher.is_retired, launcher.is_command)
    if not os.path.isfile(program) or any(is_ours(program) for is_ours in tests):
        return False
    return _is_wrapper(str(program), files.stamp(str(program)))


@lru_cache
def _is_wrapper(path: str, stamp: str) -> bool:
    return runtimes.DIRECT not in binary.traits(path)


def _monitor(container: Container) -> int:
    """containerd's shim and conmon are subreapers, so init is their child."""
    parent = container.host.line(f"/proc/{container.pid}/status", "PPid:").strip()
    return int(parent) if parent.isdigit() else 0
