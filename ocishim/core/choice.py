"""The choice that is in effect for an exec, which the cpuset and the workload may change. Pure."""

from .. import heuristic
from ..cpulist import NO_CPUS, Cpus
from .request import Request

# Besides `heuristic.CHOICES`. With these two, an exec goes to the runtime as it came.
POOLED = "pooled"  # The kubelet's pool has no housekeeping CPU, and nothing to protect.
WAITING = "waiting"  # `auto`, until the container's workload runs.


def in_effect(
    request: Request,
    cpuset: Cpus,
    isolated: Cpus,
    *,
    shared: Cpus = NO_CPUS,
    offer: Cpus = NO_CPUS,
    has_workload: bool = True,
) -> str:
    """`shared` has been added to the cpuset for execs, and `offer` could be."""
    choice = request.choice
    if heuristic.rule(cpuset, isolated) != "all-isolated":
        if choice == "auto":
            return "shared" if cpuset & shared else "housekeeping"
        return choice
    if request.is_pooled:
        return POOLED
    if choice == "auto" and not has_workload:
        return WAITING
    return "shared" if offer else heuristic.choice_in_effect(cpuset, isolated, choice)
