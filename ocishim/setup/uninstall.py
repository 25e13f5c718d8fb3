"""Takes a launcher away, but for what its dependents need. The caller holds the lock."""

import shlex
from contextlib import suppress
from pathlib import Path

from ..core.shared import Obstacle
from ..cpulist import NO_CPUS
from ..errors import Refusal
from ..inventory import Inventory, dependents
from ..inventory.dependents import Dependent
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import files, gather
from ..node.container import Container
from ..node.host import Host
from ..shim.notes import Notes
from ..shim.shared.cpus import LOCK_SECONDS, SharedCpus
from ..system import atomic
from . import command, install


def uninstall(prefix: Path, name: str, *, force: bool) -> list[Dependent]:
    """Return those that need it. Unless forced, its path and the command then stay."""
    path, home = install.layout(prefix, name)
    install.check_is_ours(path, "check --prefix and --name")
    atomic.clear_drafts(path.parent, home)
    users = dependents.of_program(path, command.path_of(path)) if path.exists() else []
    if users and not force:
        _make_stub(path)
    else:
        _withdraw_offer(path)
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
    stub = b'#!/bin/sh\n%s\nexec %s "$@"\n' % (launcher.RETIRED, real)
    with atomic.replacing(path, stub, atomic.Access.of(path)):
        _withdraw_offer(path)


def _withdraw_offer(path: Path) -> None:
    """Take the shared CPUs out of a launcher's running containers.

    Their updates will go straight to the runtime. That would leave their view of the cpuset stale,
    and before Linux 6.2 even an update to the same list would cost their threads their pins.
    """
    if not (going := launcher.read_if_any(path)):
        return
    node, kind = Inventory(Host()), going.settings.kind
    others = [other.settings.kind for other in node.installed if not other.path.samefile(path)]
    for entry in node.entries:
        if entry.route.doubt:  # Then it must be the only launcher that it can be.
            is_served = entry.container.kind == kind and kind not in others
        else:
            is_served = bool(entry.route.launcher and entry.route.launcher.path.samefile(path))
        # A run that was killed may have left only the view.
        if is_served and (entry.container.has_offer or entry.facts.offer):
            _withdraw(entry.container, going)


def _withdraw(container: Container, going: Launcher) -> None:
    # It may end meanwhile.
    with (
        Notes(container.state_dir, container.pid) as notes,
        suppress(OSError, ValueError, Obstacle),
    ):
        notes.lock(LOCK_SECONDS)
        shared = SharedCpus.of(container, notes, gather.isolated(Host(), going.settings))
        shared.put_right()
        shared.state.offer = NO_CPUS  # Or a call that is on its way would add them again.
        shared.withdraw("uninstalled")
