"""The mask that each thread should have once a cpuset with shared CPUs has changed. Pure.

The aim is what the bare runtime would give. Before Linux 6.2 a change resets every mask. Later
kernels cut the mask that a thread last asked for down to the cpuset, and reset only an empty one.
"""

from __future__ import annotations

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..lean import dataclass
from . import quickjson

_LISTS = ("cpuset", "old", "new", "unpinned", "spare")


@dataclass
class CpusetChange:
    """One change, as it is noted beforehand, so that a later call can finish it."""

    cpuset: Cpus  # Before the change, as are the masks.
    old: Cpus  # The added CPUs before the change,
    new: Cpus  # and after it.
    masks: dict[int, Cpus]
    unpinned: Cpus  # The mask of a workload's thread that has not pinned itself.
    spare: Cpus = NO_CPUS  # See `spare_cpu`.

    def to_json(self) -> str:
        """This is a stored format: only add keys to it."""
        lists = {name: render(getattr(self, name)) for name in _LISTS}
        masks = {str(tid): render(mask) for tid, mask in self.masks.items()}
        return quickjson.dumps({**lists, "masks": masks})

    @classmethod
    def from_json(cls, text: str) -> CpusetChange:
        noted = quickjson.loads(text)
        masks = {int(tid): cpulist.parse(mask) for tid, mask in noted["masks"].items()}
        return cls(masks=masks, **{name: cpulist.parse(noted[name]) for name in _LISTS})


def spare_cpu(change: CpusetChange, own: Cpus, housekeeping: Cpus) -> Cpus:
    """Return a CPU to lend to the cpuset for a moment, before an update to `own`; or none.

    No file shows the mask that a thread has asked for. One that is pinned to all its CPUs looks
    like one that we keep off the added ones, until the cpuset gains a CPU that is neither.
    """
    if own and own <= change.cpuset and change.old - change.new:
        return frozenset(sorted(housekeeping - change.cpuset)[:1])
    return NO_CPUS


def mask_after(change: CpusetChange, before: Cpus, now: Cpus, cpuset: Cpus, possible: Cpus) -> Cpus:
    """Return the mask to give a thread, or no CPUs to leave it as the kernel has it."""
    old, new = change.old, change.new
    if before <= old | new:  # A definitive exec.
        return NO_CPUS if now <= new else new
    if before & (old | new):  # A temporary one, or a thread that has asked for shared CPUs.
        return NO_CPUS

    # Not its own CPUs: the kernel would remember those through the next update.
    unpinned = possible - new
    if before == change.unpinned:
        lacks_its_own = bool(old - new) and now in (cpuset, cpuset - old)
        return unpinned if now & new or lacks_its_own else NO_CPUS
    if now == cpuset and cpuset - new == change.unpinned:
        return before  # Only the added CPUs have changed, which must not cost it its pin.
    if now & new:
        return unpinned if now == cpuset else now - new or unpinned
    return NO_CPUS
