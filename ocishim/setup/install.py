"""Puts a launcher and its own copy of ocishim under a prefix. The caller holds the lock.

    PREFIX/bin/NAME                       the launcher
    PREFIX/lib/ocishim/NAME/DIGEST/       the package, precompiled, and its Python's age
    PREFIX/lib/ocishim/NAME/ocishim       the `ocishim` command; see command.py

Code never changes under a running call: new code gets a new DIGEST, and the launcher is
replaced last, by rename. What a kill leaves before that is not in use, and the next install
removes it.
"""

from __future__ import annotations

import copy
import json
import os
import shlex
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from ..core import argv
from ..core.settings import DEFAULT_SOURCES, Settings
from ..engines.containerd import distributions
from ..errors import Refusal, quoted
from ..inventory import discover
from ..launchers import launcher, library, tools
from ..launchers.launcher import Launcher
from ..node import binary, files
from ..system import atomic, programs
from . import command, guards

_OPTIONS = (
    *("runtime", "python", "isolated_from", "isolated", "housekeeping", "shared_cpus"),
    *("default_transition", "default_exec_cpus", "deadline"),
)


def settings_for_runtime(name: str | None) -> Settings:
    """Return the default settings of a launcher for this runtime, or for the one on PATH."""
    search = distributions.bin_dirs(), programs.user_path(), programs.SYSTEM_PATH
    if name is None:
        name = discover.find_runtime(*search)
    elif "/" not in name:
        found = programs.find_all(name, [folder for folders in search for folder in folders])
        name = str(min(found, key=launcher.is_ours, default=name))
    # Links are kept, so that the runtime can be upgraded by repointing one.
    path = Path(os.path.abspath(name))
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise Refusal(f"the runtime {name} is not an executable file", "name runc or crun")
    if launcher.is_ours(path):
        raise Refusal(f"the runtime {path} is ocishim itself", "name the real runc or crun")
    runtime = binary.identify(str(path), [])
    if not runtime.is_supported:
        hint = "use runc 1.1 or later, or crun 1.19 or later"
        raise Refusal(f"{path} is {runtime}", hint)
    return Settings(str(path), runtime)


def prepare(settings: Settings, prefix: Path, name: str, python: str | None) -> Launcher:
    """Return the launcher that `write` would install."""
    path, home = layout(prefix, name)
    check_is_ours(path, "choose another --name")
    if name in discover.STAND_INS and (name != settings.kind or settings.runtime.is_wrapped):
        # A wrapper that looks for its runtime on PATH would call the launcher for ever.
        real = settings.runtime_path
        problem = f"a launcher called {name} needs the real {name}, and {real} is not"
        raise Refusal(problem, "choose another --name or --runtime")
    guards.check_kind(path, settings.kind)
    settings.python = tools.choose_python(python)
    folder = home / library.digest(library.own_files())
    settings.key = library.digest({folder: json.dumps(settings.to_header()).encode()})
    return Launcher(path, settings, str(folder))


def write(new: Launcher) -> Launcher:
    path, folder, python = new.path, Path(new.library), new.settings.python
    text = launcher.render(new, tools.find(python, programs.user_path()))
    os.umask(0o022)  # A rootless engine must be able to read all of it.
    atomic.make_folder(path.parent)
    atomic.clear_drafts(path.parent, folder.parent)
    is_new, old = not folder.exists(), launcher.read_if_any(path)
    with ExitStack() as undo:
        if is_new:
            undo.callback(remove_tree, folder, path.parents[1])
        atomic.make_folder(folder)
        library.fill(folder, library.own_files(), python)
        with atomic.replacing(path, text, atomic.RUNNABLE.labelled(path)) as draft:
            guards.check_callers(new, draft)
            own = command.path_of(path)
            atomic.replace(own, _command(python, folder), atomic.RUNNABLE.labelled(own))
            undo.pop_all()
    _prune(folder.parent, folder, Path(old.library) if old else None)
    return new


def refresh(old: Launcher) -> Launcher:
    """Install this ocishim in a launcher's place, with its options."""
    settings = copy.copy(old.settings)
    settings.runtime = settings_for_runtime(settings.runtime_path).runtime
    settings.key = ""
    path = old.path.resolve()
    if path.parent.name != "bin":
        raise Refusal(f"{path} is a copy of a launcher", "run ocishim install, and copy it again")
    python = settings.python if os.path.exists(settings.python) else None
    return write(prepare(settings, path.parents[1], path.name, python))


def options_of(settings: Settings) -> dict[str, str]:
    """Return the options of `install` that give these settings, less those left at a default."""
    header = settings.to_header()
    has_list = settings.isolated or settings.housekeeping
    if settings.isolated_from == DEFAULT_SOURCES and not has_list:
        del header["isolated_from"]
    return {"--" + key.replace("_", "-"): header[key] for key in _OPTIONS if header.get(key)}


def installed(prefix: Path) -> list[str]:
    """Return the names of the launchers under `prefix`, and of what is left of any."""
    names = {path.name for path in prefix.glob("lib/ocishim/*")}
    return sorted(names | {path.name for path in prefix.glob("bin/[!.]*") if _is_installed(path)})


def layout(prefix: Path, name: str) -> tuple[Path, Path]:
    if not argv.is_id(name):
        raise Refusal(f"bad name {quoted(name)}", "use letters, digits and _+.-")
    return prefix / "bin" / name, prefix / "lib" / "ocishim" / name


def _is_installed(path: Path) -> bool:
    return launcher.is_launcher(path) or launcher.is_retired(path)


def check_is_ours(path: Path, hint: str) -> None:
    if os.path.lexists(path) and not _is_installed(path):
        raise Refusal(f"{path} exists and is not an ocishim launcher", hint)


def _command(python: str, folder: Path) -> bytes:
    words = shlex.join(library.python_command(python, folder))
    return files.encode(f'#!/bin/sh\nexec {words} "$@"\n')


def _prune(home: Path, current: Path, previous: Path | None) -> None:
    """Keep the code that the replaced launcher used: a call may be on its way into it."""
    others = [path for path in home.iterdir() if path.is_dir() and path != current]
    if previous == current:  # Then a call can be in the one before, which is the newest whole one.
        whole = [path for path in others if (path / "stamp").exists()]
        previous = max(whole, key=lambda path: (path / "stamp").stat().st_ctime_ns, default=None)
    for path in others:
        if path != previous:
            shutil.rmtree(path)


def remove_tree(path: Path, prefix: Path) -> None:
    """Remove `path`, and its parents up to lib/ocishim once they are empty."""
    with suppress(FileNotFoundError):
        shutil.rmtree(path)
    for parent in path.parents:
        if parent == prefix / "lib":
            break
        with suppress(OSError):
            parent.rmdir()
