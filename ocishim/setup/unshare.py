"""Takes the shared CPUs out of running containers whose launcher is about to go.

Their updates will go straight to the runtime. That would leave their view of the cpuset stale, and
before Linux 6.2 even an update to the same list would cost their threads their pins.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..core.unshared import Obstacle
from ..errors import Refusal
from ..inventory import discover
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import gather
from ..node.container import Container
from ..node.host import Host
from ..shim.notes import Notes
from ..shim.shared import SharedCpus
from ..shim.update import PATIENCE


def containers_of(path: Path) -> None:
    with suppress(Refusal):  # A damaged launcher must not stand in the way of its removal.
        going, host = launcher.read(path), Host()
        for container in discover.containers(host, None):
            if container.sharing().added and _is_served_by(container, going):
                _withdraw(container, going)


def _is_served_by(container: Container, going: Launcher) -> bool:
    if (binary := container.containerd_binary()) is not None:
        return discover.resolve(binary, discover.shim_path(container)) == going.path
    # Other engines don't say, so this must be the only launcher that it can be.
    others = (launcher.read(one) for one in discover.launchers(container.host) if one != going.path)
    kinds = [one.settings.kind for one in others]
    return container.kind == going.settings.kind and container.kind not in kinds


def _withdraw(container: Container, going: Launcher) -> None:
    notes = Notes(container.state_dir)
    notes.init_pid = container.pid
    with suppress(OSError, ValueError, Obstacle):  # It may end meanwhile.
        try:
            notes.lock(PATIENCE)
            shared = SharedCpus.of(container, notes, gather.isolated(Host(), going.settings))
            shared.put_right()
            shared.withdraw("uninstalled")
        finally:
            notes.close()
