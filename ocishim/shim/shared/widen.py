"""What an exec does to its container's shared CPUs. Whatever comes of it, the exec is placed."""

from __future__ import annotations

from ...core.settings import Settings
from ...node import gather
from ...node.container import Container
from ...node.shared import view
from ..notes import Notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .cpus import SharedCpus


def put_right(container: Container, settings: Settings) -> None:
    """An update may have been killed, or have gone past ocishim."""
    if view.is_stale(container):
        with Notes(container.state_dir, container.pid) as notes:
            if notes.lock(0):  # While another call holds the lock, it sees to this itself.
                _change(container, settings, notes, lambda shared: shared.put_right())


def take_up_offer(
    container: Container, settings: Settings, is_still_due: Callable[[], bool]
) -> None:
    """Of many first probes one does it, and the others wait for that."""
    from .cpus import LOCK_SECONDS  # Here and below: an exec that changes nothing is spared it.

    with Notes(container.state_dir, container.pid) as notes:
        # An update may have come first, or have made a thread look pinned while it ran.
        if notes.lock(LOCK_SECONDS) and is_still_due():
            _change(container, settings, notes, lambda shared: shared.take_up(settings.shared_cpus))


def _change(
    container: Container, settings: Settings, notes: Notes, job: Callable[[SharedCpus], None]
) -> None:
    """Engines kill an exec that is slow, so a child does it. A second finishes a killed one's."""
    from ...node import child
    from .cpus import SharedCpus

    isolated = gather.isolated(container.host, settings)
    for _ in range(2):
        try:
            return child.run(lambda: job(SharedCpus.of(container, notes, isolated)))
        except OSError:
            pass  # doctor reports what is left.
    return None
