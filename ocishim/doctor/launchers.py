"""Whether an installed launcher is whole, current, and safe to run as root."""

from __future__ import annotations

import json
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .. import __version__
from ..core.request import TRANSITION
from ..core.runtimes import Runtime
from ..cpulist import render
from ..errors import Refusal
from ..finding import ERROR, WARNING, Finding, sentence
from ..inventory import Inventory
from ..launchers import permission
from ..launchers.launcher import TEMPLATE, Launcher
from ..launchers.library import PACKAGE, digest, package_files
from ..node import files, gather
from ..node.host import Host
from ..system import programs
from ..tuning import kubelet

DENIED = "Its containers can't start, and the execs of running ones fail."
_REINSTALL = "Run ocishim install --refresh, or install again with the same options."
_IMPORT = "import sys; sys.path.insert(0, sys.argv[1]); [*map(__import__, sys.argv[2:])]; print()"
_EXEC_PATH = ("core", "node", "shim")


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


def check(node: Inventory, launcher: Launcher) -> Iterator[Finding]:
    if not node.host.sysroot and (denial := permission.of_mount(launcher)):
        yield Finding("launcher-denied", ERROR, denial.problem, DENIED, sentence(denial.fix))
        return
    runtime = node.runtime_of(launcher)
    if node.host.sysroot:  # Nothing from another machine is run, and its file modes are lost.
        problems, changes = [], []
    else:
        problems = list(_damage(launcher, runtime))
        changes = [] if problems else list(_changes(launcher, runtime))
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


def offer(host: Host, launcher: Launcher) -> Iterator[Finding]:
    if not (offered := launcher.settings.shared_cpus):
        return
    housekeeping = host.online() - gather.isolated(host, launcher.settings)
    reserved = kubelet.reserved_cpus(host)
    for_the_node = reserved & housekeeping or housekeeping
    if for_the_node and for_the_node <= offered:
        yield Finding(
            "offer-leaves-none",
            WARNING,
            f"{launcher.path} offers CPU {render(offered)}, and the node has no other for itself",
            "A tenant can take all of that, and starve the engine and the kubelet.",
            "Install again with --shared-cpus auto, which keeps one out of the offer.",
        )
    if kubelet.cpu_policy(host)[0] == "static" and (exposed := offered - reserved):
        known = f"which are {render(reserved)}" if reserved else "of which none was found"
        yield Finding(
            "offer-not-reserved",
            WARNING,
            f"{launcher.path} offers CPU {render(exposed)}, which is not among the kubelet's "
            f"reservedSystemCPUs, {known}",
            "The kubelet can make it a pod's exclusive CPU, and other pods' execs then run there.",
            "Add it to reservedSystemCPUs"
            + (", or install with --shared-cpus auto." if reserved else "."),
        )


def _damage(launcher: Launcher, runtime: Runtime | None) -> Iterator[str]:
    library, settings = Path(launcher.library), launcher.settings
    if runtime is None:
        yield f"its runtime {settings.runtime_path} does not run"
    elif not runtime.is_supported or runtime.kind != settings.kind:
        yield f"its runtime {settings.runtime_path} is now {runtime}, which it can't serve"
    if (
        not os.access(launcher.path, os.X_OK)
        or programs.run("/bin/sh", "-n", str(launcher.path)).returncode
    ):
        yield "it can't be run"
    elif digest(package_files(library / "ocishim")) != library.name:
        yield f"its files in {library} are missing or changed"
    elif not _loads(settings.python, library):
        yield f"its Python {settings.python} can't load the files in {library}"
    elif runtime and not _refuses_a_bad_annotation(launcher):
        yield "an exec through it does not reach ocishim's code"


def _loads(python: str, library: Path) -> bool:
    """Python takes a compiled file on trust, and many are loaded only by some calls."""
    sources = (path for path in _exec_path(library / "ocishim") if path.suffix == ".py")
    names = [".".join(["ocishim", *path.with_suffix("").parts]) for path in sources]
    modules = [name for name in names if "__" not in name]
    return bool(programs.output(python, "-I", "-S", "-B", "-c", _IMPORT, str(library), *modules))


def _exec_path(package: Path) -> dict[Path, bytes]:
    """Return the files that a runtime's call can use: also those at the top, and the script."""
    return {
        path: data
        for path, data in package_files(package).items()
        if len(path.parts) == 1 or path.parts[0] in _EXEC_PATH or path.name == TEMPLATE.name
    }


def _refuses_a_bad_annotation(launcher: Launcher) -> bool:
    """Take the path of a real exec, to the one end that starts nothing."""
    state = {"init_process_pid": 0, "config": {"labels": [f"{TRANSITION}=selftest"]}}
    with tempfile.TemporaryDirectory(prefix="ocishim-") as root:
        Path(root, "none").mkdir()
        Path(root, "none/state.json").write_text(json.dumps(state))
        with suppress(OSError, Refusal):
            result = programs.run(str(launcher.path), "--root", root, "exec", "none")
            return b"'selftest'" in result.stderr
    return False


def _changes(launcher: Launcher, runtime: Runtime | None) -> Iterator[str]:
    settings, stamp = launcher.settings, Path(launcher.library, "stamp")
    if _exec_path(Path(launcher.library, "ocishim")) != _exec_path(PACKAGE):
        yield "has other code for execs than this ocishim"
    if not stamp.exists() or stamp.stat().st_mtime_ns != os.stat(settings.python).st_mtime_ns:
        yield f"is older than its Python {settings.python}"
    is_same_file = settings.runtime.stamp == files.stamp(settings.runtime_path)
    if not is_same_file or str(runtime) != str(settings.runtime):
        yield f"is older than its runtime {settings.runtime_path}"


def _exposure(launcher: Launcher) -> Iterator[Finding]:
    used = [launcher.path, Path(launcher.settings.python), Path(launcher.settings.runtime_path)]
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
