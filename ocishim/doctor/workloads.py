"""What a workload does against itself."""

from collections.abc import Iterator
from itertools import combinations

from ..cpulist import NO_CPUS, render
from ..errors import named
from ..finding import WARNING, Finding
from ..inventory import Inventory, rivals
from ..inventory.entry import Entry
from ..node import procfs
from ..node.workload import BUSY_TICKS
from ..tuning import fixes

CROWDED, UNLOCKED = IDS = ("threads-share-a-cpu", "memory-not-locked")


def check(node: Inventory) -> Iterator[Finding]:
    for entry in node.entries:
        if len(node.owned(entry)) > 1:
            yield from _crowded(entry, node)
    if node.isolated:
        yield from _unlocked(node)


def _crowded(entry: Entry, node: Inventory) -> Iterator[Finding]:
    """The kernel balances no load between isolated CPUs, so threads stay where they were born."""
    owned = node.owned(entry)
    busy = [task for task in node.busy_threads if task.cpu in owned]
    own = set(entry.container.threads()) if len(busy) > 1 else set()
    loops = [task for task in busy if task.pid in own and task.cpu_ticks >= BUSY_TICKS]
    pairs = ((one, other) for one, other in combinations(loops, 2) if one.cpu == other.cpu)
    free = owned - {task.cpu for task in busy} - {t.cpu for t in node.threads if t.is_realtime}
    if free and (pair := next(pairs, None)):
        yield Finding(
            CROWDED,
            WARNING,
            f"the busy threads {pair[0]} and {pair[1]} of {entry.label} share CPU {pair[0].cpu}, "
            f"while its CPU {render(free)} is idle",
            "Each of them loses half of its time, or all of it to one of a higher priority.",
            rivals.spread(pair[1].pid, free),
        )


def _unlocked(node: Inventory) -> Iterator[Finding]:
    proc = f"{node.host.sysroot}/proc"
    threads = [
        str(task)
        for task in node.threads
        if task.is_realtime
        and NO_CPUS < procfs.mask(task.pid, proc) <= node.isolated
        and procfs.status(task.pid, "VmLck", proc)[:1] == ["0"]
    ]
    if threads:
        yield Finding(
            UNLOCKED,
            WARNING,
            f"a real-time thread on an isolated CPU has no locked memory: {named(threads, 5)}",
            "The kernel may drop its code or swap its data, and it then waits for the disk.",
            fixes.LOCK_MEMORY.say(),
        )
