"""Which CPUs are isolated, and which do the node's housekeeping. Pure."""

import math
from typing import NamedTuple

from ..cpulist import NO_CPUS, Cpus

CORES_FOR_EACH_HOUSEKEEPER = 16


class Split(NamedTuple):
    isolated: Cpus
    housekeeping: Cpus


def propose(cores: list[Cpus], numa_nodes: list[Cpus]) -> Split:
    """Keep the first whole cores of each NUMA node for housekeeping, and so the boot CPU."""
    everything = NO_CPUS.union(*cores)
    # A kernel without NUMA names no node.
    groups = [*numa_nodes, everything.difference(*numa_nodes)]
    housekeeping = NO_CPUS
    for group in groups:
        local = sorted((core for core in cores if core & group), key=min)
        count = math.ceil(len(local) / CORES_FOR_EACH_HOUSEKEEPER)
        housekeeping = housekeeping.union(*local[:count])
    return Split(everything - housekeeping, housekeeping)
