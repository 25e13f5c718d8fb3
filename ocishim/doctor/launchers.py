"""Whether an installed launcher is whole, current, and safe to run as root."""

from __future__ import annotations

import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .. import __version__, runtime
from ..errors import Refusal
from ..host import Host
from ..setup import install
from ..setup.launcher import Launcher
from . import ERROR, WARNING, Finding

_REINSTALL = "Run ocishim install again, with the same options."
_LOAD = "import sys; sys.path.insert(0, sys.argv[1]); import ocishim.front, ocishim.handoff.gate"


def missing(host: Host) -> Finding:
    return Finding(
        "launcher-missing",
        WARNING if host.sysroot else ERROR,  # A sosreport does not collect it.
        "no launcher was found",
        "Without one, no exec passes through ocishim.",
        "Run ocishim install, or name the launcher with --launcher.",
    )


def broken(problem: str) -> Finding:
    return Finding("launcher-broken", ERROR, problem, "Execs run unplaced, or fail.", _REINSTALL)


def runtime_of(host: Host, launcher: Launcher) -> runtime.Runtime | None:
    """Return the runtime as it is now; under a sysroot, as it was at the install."""
    settings = launcher.settings
    if host.sysroot:
        return runtime.Runtime(*settings.identity.split()[1:])
    with suppress(OSError, Refusal):
        return runtime.identify(settings.runtime, settings.identity)
    return None


def check(host: Host, launcher: Launcher, real: runtime.Runtime | None) -> Iterator[Finding]:
    if host.sysroot:  # Nothing from another machine is run, and its file modes are lost.
        problems, changes = [], []
    else:
        problems = list(_damage(launcher, real))
        changes = [] if problems else list(_changes(launcher))
        yield from _exposure(launcher)
    if launcher.version != __version__:
        changes = [f"is from ocishim {launcher.version}, not {__version__}"]
    yield from (broken(f"{launcher.path}: {problem}") for problem in problems)
    for change in changes:
        yield Finding(
            "launcher-stale",
            WARNING,
            f"{launcher.path} {change}",
            "It works, but may be slower or lack fixes.",
            _REINSTALL,
        )


def _damage(launcher: Launcher, real: runtime.Runtime | None) -> Iterator[str]:
    library = Path(launcher.library)
    if not os.access(launcher.path, os.X_OK) or not _succeeds("/bin/sh", "-n", str(launcher.path)):
        yield "it can't be run"
    if real is None:
        yield f"its runtime {launcher.settings.runtime} does not run"
    elif not real.supported or real.kind != launcher.kind:
        yield f"its runtime {launcher.settings.runtime} is now {real}, which it can't serve"
    if install.digest(install.package_files(library / "ocishim")) != library.name:
        yield f"its files in {library} are missing or changed"
    elif not _succeeds(launcher.python, "-I", "-S", "-B", "-c", _LOAD, launcher.library):
        yield f"its Python {launcher.python} can't load ocishim"


def _changes(launcher: Launcher) -> Iterator[str]:
    settings, stamp = launcher.settings, Path(launcher.library, "stamp")
    if Path(launcher.library).name != install.digest(install.package_files()):
        yield "has other code than this ocishim"
    if not stamp.exists() or stamp.stat().st_mtime_ns != os.stat(launcher.python).st_mtime_ns:
        yield f"is older than its Python {launcher.python}"
    if settings.identity.split()[0] != runtime.fingerprint(settings.runtime):
        yield f"is older than its runtime {settings.runtime}"


def _exposure(launcher: Launcher) -> Iterator[Finding]:
    used = [launcher.path, Path(launcher.python), Path(launcher.settings.runtime)]
    used += Path(launcher.library).rglob("*")
    paths = {part for path in used for p in (path, path.resolve()) for part in (p, *p.parents)}
    if exposed := sorted(filter(_others_may_write, paths)):
        more = f" and {len(exposed) - 1} more" if len(exposed) > 1 else ""
        yield Finding(
            "launcher-writable",
            WARNING,
            f"others than root may write to {exposed[0]}{more}",
            f"They can change what {launcher.path} runs as root.",
            "Run chown root and chmod go-w on it, or install under another --prefix.",
        )


def _others_may_write(path: Path) -> bool:
    if not path.exists():
        return False
    status = path.stat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    if path.is_dir() and status.st_mode & stat.S_ISVTX:
        return False
    return bool(status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)))


def _succeeds(*command: str) -> bool:
    try:
        return not subprocess.run(command, input=b"", capture_output=True, timeout=30).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
