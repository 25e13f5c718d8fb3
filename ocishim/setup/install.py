"""Puts a launcher and its own copy of ocishim under a prefix, and takes them away.

    PREFIX/bin/NAME                       the launcher
    PREFIX/lib/ocishim/NAME/DIGEST/       the package, precompiled, and its Python's age
    PREFIX/lib/ocishim/NAME/ocishim       the `ocishim` command; see command.py

Code never changes under a running call: new code gets a new DIGEST, and the launcher is
replaced last, by rename.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from ..core import argv
from ..core.settings import DEFAULT_SOURCES, Settings
from ..engines.containerd import distributions
from ..errors import Refusal, quoted
from ..inventory import discover, route
from ..launchers import atomic, launcher, tools
from ..node import binary, files
from . import command, unshare

PACKAGE = Path(__file__).parent.parent
_OPTIONS = (
    *("runtime", "python", "isolated_from", "isolated", "housekeeping", "shared_cpus"),
    *("default_transition", "default_exec_cpus", "deadline"),
)
# Hash-based, unchecked .pyc files save each import a look at its source.
_COMPILE = ["-m", "compileall", "-q", "-f", "--invalidation-mode", "unchecked-hash"]


def settings_for_runtime(name: str | None) -> Settings:
    """Return the default settings of a launcher for this runtime, or for the one on PATH."""
    search = distributions.programs(), tools.user_path(), tools.SYSTEM_PATH
    if name is None:
        name = discover.find_runtime(*search)
    elif "/" not in name:
        found = tools.programs(name, [folder for folders in search for folder in folders])
        name = str(min(found, key=launcher.is_ours, default=name))
    # Links are kept, so that the runtime can be upgraded by repointing one.
    path = Path(os.path.abspath(name))
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise Refusal(f"the runtime {name} is not an executable file", "name runc or crun")
    if launcher.is_ours(path):
        raise Refusal(f"the runtime {path} is ocishim itself", "name the real runc or crun")
    identity = binary.identify(str(path), [])
    if not identity.runtime.is_supported:
        hint = "use runc 1.1 or later, or crun 1.19 or later"
        raise Refusal(f"{path} is {identity.runtime}", hint)
    return Settings(str(path), identity)


def install(settings: Settings, prefix: Path, name: str, python: str | None) -> launcher.Launcher:
    path, home = _layout(prefix, name)
    if os.path.lexists(path) and not _is_installed(path):
        raise Refusal(f"{path} exists and is not an ocishim launcher", "choose another --name")
    if name in discover.STAND_INS and (
        name != settings.kind or settings.identity.runtime.is_wrapped
    ):
        # A wrapper that looks for its runtime on PATH would call the launcher for ever.
        problem = (
            f"a launcher called {name} needs the real {name}, and {settings.runtime_path} is not"
        )
        raise Refusal(problem, "choose another --name or --runtime")
    settings.python = python = tools.choose_python(python)
    sources = package_files()
    library = home / digest(sources)
    settings.key = digest({library: json.dumps(settings.to_header()).encode()})
    result = launcher.Launcher(path, settings, str(library))
    _check_same_kind(result)
    text = launcher.render(result, tools.find(python, tools.user_path()))

    os.umask(0o022)  # A rootless engine must be able to read all of it.
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.locked(path.parent):
        is_new = not library.exists()
        old = launcher.read_if_any(path)
        try:
            _fill(library, sources, python)
            atomic.replace(path, text, 0o755)
        except BaseException:
            if is_new:
                _remove_tree(library, prefix)
            raise
        atomic.replace(command.path_of(path), _command(python, library), 0o755)
        _prune(home, library, Path(old.library) if old else None)
    return result


def refresh(old: launcher.Launcher) -> launcher.Launcher:
    """Install this ocishim in a launcher's place, with its options."""
    settings = copy.copy(old.settings)
    settings.identity = settings_for_runtime(settings.runtime_path).identity
    settings.key = ""
    path = old.path.resolve()
    if path.parent.name != "bin":
        raise Refusal(f"{path} is a copy of a launcher", "run ocishim install, and copy it again")
    python = settings.python if os.path.exists(settings.python) else None
    return install(settings, path.parents[1], path.name, python)


def options_of(settings: Settings) -> dict[str, str]:
    """Return the options of `install` that give these settings, less those left at a default."""
    header = settings.to_header()
    if settings.isolated_from == DEFAULT_SOURCES and not (
        settings.isolated or settings.housekeeping
    ):
        del header["isolated_from"]
    return {"--" + key.replace("_", "-"): header[key] for key in _OPTIONS if header.get(key)}


def uninstall(prefix: Path, name: str, *, force: bool) -> int:
    """Return how many containers still need the launcher's path, which then stays."""
    path, _ = _layout(prefix, name)
    users = 0 if force or not path.exists() else route.count_monitors(path)
    if os.path.lexists(path) and not _is_installed(path):
        raise Refusal(f"{path} is not an ocishim launcher", "check --prefix and --name")
    unshare.containers_of(path)
    if not users:
        path.unlink(missing_ok=True)
    retire(prefix, name)
    command.unlink(path.parent)
    return users


def retire(prefix: Path, name: str) -> None:
    """Remove ocishim's files, and make the launcher a script that only calls the runtime."""
    path, home = _layout(prefix, name)
    if launcher.is_launcher(path):
        real = files.encode(shlex.quote(launcher.read(path).settings.runtime_path))
        text = b'#!/bin/sh\n%s\nexec %s "$@"\n' % (launcher.RETIRED, real)
        atomic.replace(path, text, 0o755)
    _remove_tree(home, prefix)


def installed(prefix: Path) -> list[str]:
    """Return the names of the launchers under `prefix`, and of what is left of any."""
    names = {path.name for path in prefix.glob("lib/ocishim/*")}
    return sorted(names | {path.name for path in prefix.glob("bin/*") if _is_installed(path)})


def package_files(package: Path = PACKAGE) -> dict[Path, bytes]:
    paths = sorted(p for p in package.rglob("*") if p.suffix in (".py", ".sh"))
    return {path.relative_to(package): path.read_bytes() for path in paths}


def digest(sources: dict[Path, bytes]) -> str:
    return hashlib.sha256(repr([(str(k), v) for k, v in sources.items()]).encode()).hexdigest()[:16]


def python_command(python: str, library: Path) -> list[str]:
    """Return the words that run the `ocishim` command from a copy of the package."""
    code = "import sys; sys.path.insert(0, sys.argv.pop(1)); import ocishim.cli; ocishim.cli.main()"
    return [python, "-I", "-S", "-B", "-X", "utf8", "-c", code, str(library)]


def _layout(prefix: Path, name: str) -> tuple[Path, Path]:
    if not argv.is_id(name):
        raise Refusal(f"bad name {quoted(name)}", "use letters, digits and _+.-")
    return prefix / "bin" / name, prefix / "lib" / "ocishim" / name


def _is_installed(path: Path) -> bool:
    return launcher.is_launcher(path) or launcher.is_retired(path)


def _check_same_kind(new: launcher.Launcher) -> None:
    """runc and crun can't read each other's state, so a switch strands running containers."""
    old = launcher.read_if_any(new.path)
    if old and old.settings.kind != new.settings.kind and route.count_monitors(new.path):
        raise Refusal(
            f"{new.path} serves running {old.settings.kind} containers", "choose another --name"
        )


def _fill(library: Path, sources: dict[Path, bytes], python: str) -> None:
    """Make `library` whole, file by file, so that this also repairs one that is in use."""
    for name, data in sources.items():
        target = library / "ocishim" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.is_file() or target.read_bytes() != data or target.stat().st_mode & 0o022:
            atomic.replace(target, data, 0o644)
    try:
        tools.run([python, "-I", "-S", *_COMPILE, str(library)])
    except subprocess.SubprocessError:
        raise Refusal(f"{python} can't compile {library}", "is the disk full?") from None
    for path in (library, *library.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (library / "stamp").touch()
    os.utime(library / "stamp", ns=(time.time_ns(), os.stat(python).st_mtime_ns))


def _command(python: str, library: Path) -> bytes:
    return files.encode(f'#!/bin/sh\nexec {shlex.join(python_command(python, library))} "$@"\n')


def _prune(home: Path, current: Path, previous: Path | None) -> None:
    """Keep the code that the replaced launcher used: a call may be on its way into it."""
    if previous != current:
        for path in home.iterdir():
            if path.is_dir() and path not in (current, previous):
                shutil.rmtree(path)


def _remove_tree(path: Path, prefix: Path) -> None:
    """Remove `path`, and its parents up to lib/ocishim once they are empty."""
    with suppress(FileNotFoundError):
        shutil.rmtree(path)
    for parent in path.parents:
        if parent == prefix / "lib":
            break
        with suppress(OSError):
            parent.rmdir()
