"""The machine's proc/ and sys/, under a root such as a sosreport."""

import posix

from .. import cpulist
from ..core.bootline import BootIsolation
from ..core.facts import Isolation
from ..cpulist import NO_CPUS, Cpus
from . import files

SOURCES = ("nohz_full", "isolcpus", "partition")
CPU_DIR = "/sys/devices/system/cpu"
NODE_DIR = "/sys/devices/system/node"
CGROUP_DIR = "/sys/fs/cgroup"
ISOLATED_PARTITIONS = f"{CGROUP_DIR}/cpuset.cpus.isolated"


class Host:
    def __init__(self, sysroot: str = "") -> None:
        self.sysroot = sysroot.rstrip("/")
        self.possible = _cpus(self.text(f"{CPU_DIR}/possible"))
        self.is_unified = self.has(f"{CGROUP_DIR}/cgroup.controllers")

    def text(self, path: str) -> str:
        """Return a file's stripped text, or nothing if it can't be read."""
        return files.peek(self.sysroot + path)

    def has(self, path: str) -> bool:
        return files.exists(self.sysroot + path)

    def line(self, path: str, start: str = "") -> str:
        """Return the rest of a file's first line that begins with `start`, or nothing."""
        lines = (line for line in self.text(path).split("\n") if line.startswith(start))
        return next(lines, start).removeprefix(start)

    def entries(self, path: str) -> list[str]:
        return files.entries(self.sysroot + path)

    def cpus(self, path: str, start: str = "") -> Cpus:
        return _cpus(self.line(path, start))

    def online(self) -> Cpus:
        return self.cpus(f"{CPU_DIR}/online")

    def present(self) -> Cpus:
        return self.cpus(f"{CPU_DIR}/present") or self.possible

    def is_root(self) -> bool:
        """Whether this process is root, and not just in a user namespace."""
        identity = ["0", "0", "4294967295"]
        return posix.geteuid() == 0 and self.text("/proc/self/uid_map").split() in ([], identity)

    def release(self) -> str:
        version = self.text("/proc/sys/kernel/osrelease")
        return version or "".join(self.text("/proc/version").split()[2:3])

    def siblings(self, cpu: int) -> Cpus:
        return _cpus(self.text(f"{CPU_DIR}/cpu{cpu}/topology/thread_siblings_list"))

    def numa_nodes(self) -> list[Cpus]:
        numbers = _cpus(self.text(f"{NODE_DIR}/online"))
        return [_cpus(self.text(f"{NODE_DIR}/node{number}/cpulist")) for number in numbers]

    def isolation(self, source: str) -> Isolation:
        """Read one of `SOURCES`. The boot line comes first, then what sysfs has in force."""
        if source == "partition":
            return self._partitions()
        # The line says what was meant, so this holds even on a kernel that can't stop the tick.
        if cpus := self._boot_isolation(has_nohz=True).named.get(source):
            return Isolation(source, cpus, "/proc/cmdline")
        sysfs = f"{CPU_DIR}/{'isolated' if source == 'isolcpus' else source}"
        return Isolation(source, _cpus(self.text(sysfs)), sysfs)

    def can_stop_the_tick(self) -> bool:
        return self.has(f"{CPU_DIR}/nohz_full")

    def boot_isolation(self) -> BootIsolation:
        """Return what this kernel has taken from its command line."""
        return self._boot_isolation(self.can_stop_the_tick())

    def _boot_isolation(self, has_nohz: bool) -> BootIsolation:
        return BootIsolation(self.text("/proc/cmdline"), self.possible, self.present(), has_nohz)

    def _partitions(self) -> Isolation:
        if self.has(ISOLATED_PARTITIONS) or not self.is_unified:
            return Isolation("partition", self.cpus(ISOLATED_PARTITIONS), ISOLATED_PARTITIONS)
        # Kernels without that file only have partitions whose parent is one too.
        cpus = NO_CPUS
        parents = [CGROUP_DIR]
        while parents:
            parent = parents.pop()
            for name in self.entries(parent):
                kind = self.line(f"{parent}/{name}/cpuset.cpus.partition")
                if kind == "isolated":
                    cpus |= self.cpus(f"{parent}/{name}/cpuset.cpus.effective")
                if kind in ("isolated", "root"):
                    parents.append(f"{parent}/{name}")
        return Isolation("partition", cpus, f"{CGROUP_DIR}/**/cpuset.cpus.partition")


class Snapshot(Host):
    """Reads each file once, so that a cached plan holds the very lines that it was made from."""

    def __init__(self, sysroot: str = "") -> None:
        self._texts: dict[str, str] = {}
        super().__init__(sysroot)

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = super().text(path)
        return self._texts[path]


def _cpus(text: str) -> Cpus:
    """Return the CPUs in a kernel file's text; none if that is `(null)`."""
    try:
        return cpulist.parse(text)
    except cpulist.CpuListError:
        return NO_CPUS
