"""Takes the shared CPUs out of running containers whose launcher is about to go.

Their updates will go straight to the runtime. That would leave their view of the cpuset stale, and
before Linux 6.2 even an update to the same list would cost their threads their pins.
"""

from contextlib import suppress
from pathlib import Path

from ..core.shared import Obstacle
from ..cpulist import NO_CPUS
from ..inventory import Inventory
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import gather
from ..node.container import Container
from ..node.host import Host
from ..shim.notes import Notes
from ..shim.shared.cpus import PATIENCE, SharedCpus


def containers_of(path: Path) -> None:
    if not (going := launcher.read_if_any(path)):
        return
    node, kind = Inventory(Host()), going.settings.kind
    others = [one for one in node.installed if not one.path.samefile(path)]
    for entry in node.entries:
        if entry.route.doubt:  # Then it must be the only launcher that it can be.
            is_served = entry.container.kind == kind not in [one.settings.kind for one in others]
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
        notes.lock(PATIENCE)
        shared = SharedCpus.of(container, notes, gather.isolated(Host(), going.settings))
        shared.put_right()
        shared.state.offer = NO_CPUS  # Or a call that is on its way would add them again.
        shared.withdraw("uninstalled")
