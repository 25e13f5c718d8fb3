"""Takes a launcher away, but for what its dependents need. The caller holds the lock."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..errors import Refusal
from ..inventory import dependents
from ..inventory.dependents import Dependent
from ..launchers import launcher
from ..node import files
from ..system import atomic
from . import command, install, unshare


def uninstall(prefix: Path, name: str, *, force: bool) -> list[Dependent]:
    """Return those that need it. Unless forced, its path and the command then stay."""
    path, home = install.layout(prefix, name)
    install.check_is_ours(path, "check --prefix and --name")
    atomic.clear_drafts(path.parent, home)
    users = dependents.of_program(path, command.path_of(path)) if path.exists() else []
    if users and not force:
        _make_stub(path)
    else:
        unshare.containers_of(path)
        path.unlink(missing_ok=True)
        install.remove_tree(home, prefix)
        command.unlink(path.parent)
    return users


def retire(prefix: Path, name: str) -> None:
    """Remove ocishim's files, and leave the launcher's path to whoever may call it."""
    path, home = install.layout(prefix, name)
    atomic.clear_drafts(path.parent)
    _make_stub(path)
    install.remove_tree(home, prefix)


def _make_stub(path: Path) -> None:
    """Make a launcher a script that only calls the runtime."""
    if not launcher.is_launcher(path):
        return
    try:
        real = files.encode(shlex.quote(launcher.read(path).settings.runtime_path))
    except Refusal as error:
        raise Refusal(error.problem, "install it again, and then uninstall it") from None
    with atomic.replacing(path, b'#!/bin/sh\n%s\nexec %s "$@"\n' % (launcher.RETIRED, real), 0o755):
        unshare.containers_of(path)
