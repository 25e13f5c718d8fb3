"""What kinds of CPU a node has, and what they share."""

from contextlib import suppress

from .. import cpulist
from ..core import bootline
from ..cpulist import NO_CPUS, Cpus
from ..node.host import CPU_DIR, Host
from .split import Core, Split


def cores(host: Host) -> list[Core]:
    online = host.online()
    efficient = host.cpus("/sys/devices/cpu_atom/cpus") or _of_low_capacity(host, online)
    threads = {host.siblings(cpu) & online or frozenset([cpu]) for cpu in online}
    return [
        Core(cpus, cpus <= efficient, _cache(host, min(cpus), "2"), _cache(host, min(cpus), "3"))
        for cpus in threads
    ]


def flags(host: Host) -> set[str]:
    """Return the first CPU's. Before Linux 5.19, to read on would interrupt each of the others."""
    with suppress(OSError), open(f"{host.sysroot}/proc/cpuinfo", errors="replace") as file:
        return set(file.read(1 << 13).partition("\nflags")[2].partition("\n")[0].split())
    return set()


def first_cpu(split: Split) -> int:
    return min(split.isolated | split.housekeeping, default=0)


def all_are_nohz_full(host: Host) -> bool:
    """`nohz_full=all` lets any CPU stop its tick. It chooses none for a workload."""
    values = (
        v for name, v in bootline.parameters(host.text("/proc/cmdline")) if name == "nohz_full"
    )
    with suppress(cpulist.CpuListError, StopIteration):
        return cpulist.parse(next(values), max(host.possible, default=None)) >= host.present()
    return False


def is_unsplit(host: Host, split: Split) -> bool:
    return len(split.housekeeping) == 1 and all_are_nohz_full(host)


def _of_low_capacity(host: Host, online: Cpus) -> Cpus:
    """Cores of one kind differ by a few percent."""
    texts = {cpu: host.text(f"{CPU_DIR}/cpu{cpu}/cpu_capacity") for cpu in online}
    capacities = {cpu: int(text) for cpu, text in texts.items() if text.isdecimal()}
    most = max(capacities.values(), default=0)
    return frozenset(cpu for cpu, capacity in capacities.items() if capacity < 0.7 * most)


def _cache(host: Host, cpu: int, level: str) -> Cpus:
    folders = (f"{CPU_DIR}/cpu{cpu}/cache/index{index}" for index in range(4))
    found = (folder for folder in folders if host.text(f"{folder}/level") == level)
    return next((host.cpus(f"{folder}/shared_cpu_list") for folder in found), NO_CPUS)
