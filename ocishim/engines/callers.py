"""How SELinux or AppArmor confines the programs with which an engine calls its runtime."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import Refusal
from ..launchers import permission
from ..launchers.launcher import Launcher
from ..launchers.permission import Denial, Subject
from ..node import procfs
from ..system import daemons, hardening, programs, selinux
from .engine import Engine

_FOLDERS = [*programs.SYSTEM_PATH, "/usr/libexec/podman", "/usr/libexec/crio"]


def examine(
    engine: Engine, launcher: Launcher, draft: Path | None = None
) -> tuple[Denial | None, list[Denial]]:
    """Return what keeps it from running the launcher, or else what would limit that.

    Raises Refusal if there is no telling.
    """
    confined = _confined(engine)
    for caller in confined:
        if denial := permission.denial(caller, launcher, draft):
            return denial, []
    limits = (permission.limit(caller, launcher) for caller in confined)
    return None, list(dict.fromkeys(filter(None, limits)))


def check(engine: Engine, launcher: Launcher, draft: Path | None = None) -> list[Denial]:
    """Return what would limit the launcher. Raises Refusal unless the engine can run it."""
    denial, limits = examine(engine, launcher, draft)
    if denial:
        raise Refusal(*denial)
    return limits


def may_be_confined(engine: Engine) -> bool:
    return selinux.is_enforcing() or bool(_confined(engine))


def _confined(engine: Engine) -> list[Subject]:
    """Return its callers as they run now, and as systemd would start them."""
    main, monitor = engine.callers
    # A container's root can give a process any name too.
    found = [Subject.of(main, pid) for pid in daemons.pids(main) if procfs.pid_depth(pid) == 1]
    if selinux.is_enforcing():
        hardening.check_hidepid(engine.host)
        init = selinux.context_of(1)
        found += [caller for caller in _started(init, main) if caller.context != init]
        found += [child for caller in list(found) for child in _started(caller.context, monitor)]
    return [caller for caller in dict.fromkeys(found) if caller.context or caller.profile]


def _started(parent: str, name: str) -> Iterator[Subject]:
    for program in programs.find_all(name, _FOLDERS)[:1]:
        context = "unknown"  # `permission.denial` then says that there is no telling.
        with suppress(OSError):
            context = selinux.context_after(parent, program)
        yield Subject(name, context)
