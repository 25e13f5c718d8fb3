"""Whether shared CPUs can be added to a running container, as far as reading can tell."""

from ...core.settings import Settings
from ...core.shared import CHANGE_NOTE, Obstacle
from ...cpulist import Cpus
from .. import files
from ..container import Container
from .cpuset import Cpuset


def cpus(container: Container, settings: Settings, isolated: Cpus) -> Cpus:
    """Return those that can. Raises Obstacle, with a key of `CAUSES`.

    Another call may be adding them at this moment. That is no obstacle, as its lock is waited for.
    """
    host, noted = container.host, container.sharing()
    cpuset, offer = Cpuset.of(container), noted.offer or settings.shared_cpus
    if cpuset.is_exclusive():
        tuning = (key.partition("/")[0] for key in container.annotations)
        raise Obstacle("crio-partition" if "cpu-load-balancing.crio.io" in tuning else "partition")
    if noted.why:
        raise Obstacle(noted.why)  # It has been tried, and another try could cost the workload.
    if not offer:
        raise Obstacle("no-offer")
    # The cpuset is read last: it has them by the time that the change's note goes.
    is_changing = host.has(container.note_path(CHANGE_NOTE))
    if noted.added and not is_changing and not noted.added & cpuset.cpus():
        raise Obstacle("changed" if offer & host.online() else "unavailable")
    if files.subfolders(host.sysroot + container.cpuset_dir):
        raise Obstacle("nested")
    return cpuset.usable(offer - isolated)
