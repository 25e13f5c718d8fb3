"""Which CPUs are isolated, and which do the node's housekeeping. Pure."""

import math
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..cpulist import NO_CPUS, Cpus, render

CORES_FOR_EACH_HOUSEKEEPER = 16
_SMALL_CACHES = 4  # A NUMA node with as many last-level caches can spare a whole one.


class Split(NamedTuple):
    isolated: Cpus
    housekeeping: Cpus
    kept_irqs: tuple[str, ...] = ()  # Patterns for the interrupts of the workload's own devices.

    def keeps(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.kept_irqs)

    @property
    def is_cramped(self) -> bool:
        """Whether it has under half of the housekeeping that `propose` would leave."""
        total, count = len(self.isolated | self.housekeeping), len(self.housekeeping)
        return (count == 1 and total >= 8) or 2 * CORES_FOR_EACH_HOUSEKEEPER * count < total


class Core(NamedTuple):
    cpus: Cpus
    is_efficient: bool = False
    # The CPUs with which it shares those caches.
    level_2: Cpus = NO_CPUS
    level_3: Cpus = NO_CPUS


class Proposal(NamedTuple):
    isolated: Cpus
    reasons: list[str]


def propose(cores: list[Core], numa_nodes: list[Cpus]) -> Proposal:
    everything = _cpus(cores)
    cores = sorted(cores, key=lambda core: min(core.cpus))
    kept, reasons = NO_CPUS, []

    def keep(cpus: Cpus, why: str) -> None:
        nonlocal kept
        if new := cpus & everything - kept:
            kept |= new
            reasons.append(f"CPU {render(new)}: {why}.")

    def more(local: list[Core], count: int) -> Cpus:
        """Those that share a cache with housekeeping come first, as they are the least quiet."""
        free = [core for core in local if not core.cpus & kept]
        free.sort(key=lambda core: (not core.level_2 & kept, not core.level_3 & kept))
        return _cpus(free[: max(0, count - len(local) + len(free))])

    keep(cores[0].cpus, "the first core keeps the time for the others")
    if any(not core.is_efficient for core in cores[1:]):
        slow = _cpus([core for core in cores if core.is_efficient])
        keep(slow, "efficiency cores would meet a deadline later than the performance cores")
    # A kernel without NUMA names no node.
    nodes = [[core for core in cores if core.cpus & cpus] for cpus in numa_nodes or [everything]]
    for local in nodes:
        count = math.ceil(len(local) / CORES_FOR_EACH_HOUSEKEEPER)
        keep(more(local, count), f"a NUMA node needs one core in {CORES_FOR_EACH_HOUSEKEEPER}")
    if len(cores) >= 8 or (len(everything) >= 4 and len(kept) < 2):
        keep(more(cores, 2), "the node needs a second core, such as for its containers' execs")
    shared = (core.level_2 for core in cores if core.cpus & kept)
    keep(
        NO_CPUS.union(*(cpus for cpus in shared if 2 * len(cpus | kept) <= len(everything))),
        "these share a level 2 cache with housekeeping",
    )
    for local in nodes:
        if len(caches := {core.level_3 for core in local}) >= _SMALL_CACHES:
            near = NO_CPUS.union(*(cpus for cpus in caches if cpus & kept))
            keep(near, "these share a level 3 cache with housekeeping, and the node has several")
    return Proposal(everything - kept, reasons)


def _cpus(cores: list[Core]) -> Cpus:
    return NO_CPUS.union(*(core.cpus for core in cores))
