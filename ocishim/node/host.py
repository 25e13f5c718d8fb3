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


class Reads:
    """What was read that can change. A decision holds for as long as all of it reads the same."""

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}  # A line that the file had; empty for no file or no text.
        self.runtime_stamp = ""
        self.is_complete = True  # False after a read that neither of these can describe.

    def add_line(self, path: str, line: str) -> None:
        if "\n" in path + line or self.lines.setdefault(path, line) != line:
            self.is_complete = False


class Host:
    """Every read goes into `reads`, except with `fixed`, which is for what only a boot changes."""

    def __init__(self, sysroot: str = "") -> None:
        self.sysroot = sysroot.rstrip("/")
        self.reads = Reads()
        self.possible = _cpus(self.fixed(f"{CPU_DIR}/possible"))
        self.is_unified = self.has(f"{CGROUP_DIR}/cgroup.controllers")

    def fixed(self, path: str) -> str:
        return files.peek(self.sysroot + path)

    def has(self, path: str) -> bool:
        """Whether this kernel has a file. Not for those that come and go."""
        return files.exists(self.sysroot + path)

    def line(self, path: str, start: str = "") -> str:
        """Return the rest of a file's first line that begins with `start`, or nothing."""
        try:
            text = files.read(self.sysroot + path)
        except OSError:
            text = ""
        found = next((line for line in text.split("\n") if line.startswith(start)), None)
        self.reads.add_line(self.sysroot + path, text if found is None else found)
        return "" if found is None else found.removeprefix(start)

    def entries(self, path: str) -> list[str]:
        self.reads.is_complete = False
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
        return posix.geteuid() == 0 and self.fixed("/proc/self/uid_map").split() in ([], identity)

    def release(self) -> str:
        version = self.fixed("/proc/sys/kernel/osrelease")
        return version or "".join(self.fixed("/proc/version").split()[2:3])

    # The topology changes only with `online`.
    def siblings(self, cpu: int) -> Cpus:
        return _cpus(self.fixed(f"{CPU_DIR}/cpu{cpu}/topology/thread_siblings_list"))

    def numa_nodes(self) -> list[Cpus]:
        numbers = _cpus(self.fixed(f"{NODE_DIR}/online"))
        return [_cpus(self.fixed(f"{NODE_DIR}/node{number}/cpulist")) for number in numbers]

    def isolation(self, source: str) -> Isolation:
        """Read one of `SOURCES`. The boot line comes first, then what sysfs has in force."""
        if source == "partition":
            return self._partitions()
        # The line says what was meant, so this holds even on a kernel that can't stop the tick.
        if cpus := self._boot_isolation(has_nohz=True).named.get(source):
            return Isolation(source, cpus, "/proc/cmdline")
        sysfs = f"{CPU_DIR}/{'isolated' if source == 'isolcpus' else source}"
        return Isolation(source, _cpus(self.fixed(sysfs)), sysfs)

    def can_stop_the_tick(self) -> bool:
        return self.has(f"{CPU_DIR}/nohz_full")

    def boot_isolation(self) -> BootIsolation:
        """Return what this kernel has taken from its command line."""
        return self._boot_isolation(self.can_stop_the_tick())

    def _boot_isolation(self, has_nohz: bool) -> BootIsolation:
        present = _cpus(self.fixed(f"{CPU_DIR}/present")) or self.possible
        return BootIsolation(self.fixed("/proc/cmdline"), self.possible, present, has_nohz)

    def _partitions(self) -> Isolation:
        summary = f"{CGROUP_DIR}/cpuset.cpus.isolated"
        if self.has(summary) or not self.is_unified:
            return Isolation("partition", self.cpus(summary), summary)
        # Kernels without the summary only have partitions whose parent is one too.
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


def _cpus(text: str) -> Cpus:
    """Return the CPUs in a kernel file's text; none if that is `(null)`."""
    try:
        return cpulist.parse(text)
    except cpulist.CpuListError:
        return NO_CPUS
