"""A container's cpuset, for those who change it without the runtime."""

from __future__ import annotations

from ...core import creation
from ...core.settings import Settings
from ...core.shared import CHANGE_NOTE, Obstacle
from ...cpulist import Cpus, render
from .. import cgroup, child, files, newcgroup, procfs
from ..container import Container
from ..host import Host


class Cpuset:
    def __init__(self, host: Host, directory: str, cgroups_path: str, container_id: str) -> None:
        self.host = host
        self.directory = directory
        self.unit = ""  # With the systemd driver.
        self.folders = [directory]  # All that have the container's list, the topmost first.
        # With that driver the path is `slice:prefix:name`. crun works below the unit's cgroup.
        words = cgroups_path.split(":") if cgroups_path else ["", "", container_id]
        if len(words) != 3:
            return
        names = directory.split("/")
        for depth, name in enumerate(names, 1):
            if f"-{name}".endswith(f"-{words[2]}.scope"):
                self.unit = name
                self.folders = ["/".join(names[:n]) for n in range(depth, len(names) + 1)]

    @classmethod
    def of(cls, container: Container) -> Cpuset:
        host = Host(container.host.sysroot)  # The container's may be a snapshot.
        return cls(host, container.cpuset_dir, container.linux("cgroupsPath"), container.id)

    def cpus(self) -> Cpus:
        return self.host.cpus(f"{self.directory}/cpuset.cpus")

    def effective(self) -> Cpus:
        return cgroup.effective_cpus(self.host, self.directory)

    def allowed(self) -> Cpus:
        return newcgroup.allowed_cpus(self.host, self.folders[0])

    def is_exclusive(self) -> bool:
        return any(cgroup.is_exclusive(self.host, folder) for folder in self.folders)

    def usable(self, offer: Cpus) -> Cpus:
        """Return those of the offered CPUs that it can be given. Raises Obstacle for none."""
        if not self.host.is_root():
            raise Obstacle("rootless")
        if self.is_exclusive():
            raise Obstacle("partition")
        cpus = offer & self.allowed()
        # On cgroup v2 a list of which the parent has nothing stands for all of the parent's.
        if not cpus or not self.effective() <= self.cpus():
            raise Obstacle("unavailable")
        return cpus

    def threads(self) -> list[int]:
        return cgroup.threads(self.host, self.directory)

    def masks(self) -> dict[int, Cpus]:
        return {tid: procfs.mask(tid) for tid in self.threads()}

    def write(self, cpus: Cpus) -> None:
        """On cgroup v1 a parent must have all of its child's CPUs at every moment."""
        for folder in self.folders if cpus >= self.cpus() else reversed(self.folders):
            path = f"{folder}/cpuset.cpus"
            if self.host.cpus(path):  # An empty list follows its parent's.
                files.write(self.host.sysroot + path, render(cpus))

    def tell_systemd(self, cpus: Cpus) -> None:
        """It would put its own list back at a reload, or at any update of the unit."""
        if not self.unit or not self.host.is_unified:
            return
        version = newcgroup.systemd_version(self.host)
        if version and not creation.has_allowed_cpus(version):
            return
        command = [files.program("systemctl"), "--runtime", "set-property", "--", self.unit]
        if not command[0] or child.program([*command, f"AllowedCPUs={render(cpus)}"])[0]:
            raise Obstacle("systemd")


def offered_cpus(container: Container, settings: Settings, isolated: Cpus) -> Cpus:
    """Return those that can be added now, as far as reading can tell. Raises Obstacle.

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
