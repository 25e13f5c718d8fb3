"""Facts about the machine, from proc/ and sys/ under a root such as a sosreport."""

from __future__ import annotations

from . import bootline, files

SOURCES = ("nohz_full", "isolcpus", "partition")
CPU_DIR = "/sys/devices/system/cpu"
NODE_DIR = "/sys/devices/system/node"
CGROUP_DIR = "/sys/fs/cgroup"


class Isolation:
    """The CPUs that one source calls isolated, and the file that said so."""

    def __init__(self, name: str, cpus: frozenset[int], origin: str) -> None:
        self.name = name
        self.cpus = cpus
        self.origin = origin


class Host:
    def __init__(self, sysroot: str = "") -> None:
        self.sysroot = sysroot.rstrip("/")
        self.possible = self.cpus(f"{CPU_DIR}/possible")

    def text(self, path: str) -> str:
        return files.peek(self.sysroot + path)

    def cpus(self, path: str) -> frozenset[int]:
        return files.peek_cpus(self.sysroot + path)

    def online(self) -> frozenset[int]:
        return self.cpus(f"{CPU_DIR}/online")

    def release(self) -> str:
        version = self.text("/proc/sys/kernel/osrelease")
        return version or "".join(self.text("/proc/version").split()[2:3])

    def siblings(self, cpu: int) -> frozenset[int]:
        return self.cpus(f"{CPU_DIR}/cpu{cpu}/topology/thread_siblings_list")

    def numa_nodes(self) -> list[frozenset[int]]:
        return [self.cpus(f"{NODE_DIR}/node{n}/cpulist") for n in self.cpus(f"{NODE_DIR}/online")]

    def isolation(self, source: str) -> Isolation:
        """Read one of `SOURCES`. The boot line comes first, then what sysfs has in force."""
        if source == "partition":
            return self._partitions()
        parse, sysfs = {
            "nohz_full": (bootline.nohz_full, f"{CPU_DIR}/nohz_full"),
            "isolcpus": (bootline.isolcpus, f"{CPU_DIR}/isolated"),
        }[source]
        if cpus := parse(self.text("/proc/cmdline"), self.possible):
            return Isolation(source, cpus, "/proc/cmdline")
        return Isolation(source, self.cpus(sysfs), sysfs)

    def _partitions(self) -> Isolation:
        summary = f"{CGROUP_DIR}/cpuset.cpus.isolated"
        if files.exists(self.sysroot + summary):
            return Isolation("partition", self.cpus(summary), summary)
        # Kernels without the summary only have partitions whose parent is one too.
        cpus: frozenset[int] = frozenset()
        parents = [CGROUP_DIR]
        while parents:
            parent = parents.pop()
            for name in files.entries(self.sysroot + parent):
                kind = self.text(f"{parent}/{name}/cpuset.cpus.partition")
                if kind == "isolated":
                    cpus |= self.cpus(f"{parent}/{name}/cpuset.cpus.effective")
                if kind in ("isolated", "root"):
                    parents.append(f"{parent}/{name}")
        return Isolation("partition", cpus, f"{CGROUP_DIR}/**/cpuset.cpus.partition")


def version_of(text: str) -> tuple[int, ...]:
    """Return the numbers that a version starts with: `6.1.0-9` gives (6, 1, 0)."""
    head = text[: len(text) - len(text.lstrip("0123456789."))]
    return tuple(int(part[:9]) for part in head.split(".") if part)


def remembers_affinity(release: str) -> bool:
    """Whether a task keeps the mask it asked for when it joins a cpuset."""
    return version_of(release) >= (6, 2) or ".el9" in release
