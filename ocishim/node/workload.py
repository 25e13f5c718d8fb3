"""Whether a container has anything to protect, and which threads keep a CPU busy."""

import time

from ..cpulist import NO_CPUS, Cpus
from . import procfs
from .container import Container
from .host import Host
from .procfs import Task

LOOKS, PAUSE = 4, 0.02
# One second of CPU time, which is also the kubelet's default limit for a whole probe. Until then
# a runnable thread may be a probe, or an entry point that has yet to look at its CPUs.
BUSY_TICKS = 100


def runs(container: Container, cpuset: Cpus) -> bool:
    """Whether any of its threads is real-time, pinned or busy."""
    proc = f"{container.host.sysroot}/proc"
    tasks = [task for tid in container.threads() if (task := procfs.thread(tid, proc))]
    if any(task.is_realtime or NO_CPUS < procfs.mask(task.pid, proc) < cpuset for task in tasks):
        return True
    return bool(busy(container.host, [task for task in tasks if task.cpu_ticks >= BUSY_TICKS]))


def busy(host: Host, candidates: list[Task]) -> list[Task]:
    """Return those that are runnable at each of several looks."""
    found = [task for task in candidates if task.state == "R"]
    if host.sysroot:  # A copy of /proc has only the one look.
        return found
    found = [task for task in found if task.pid != procfs.own_pid()]
    for _ in range(LOOKS):
        if found:
            time.sleep(PAUSE)
        again = (procfs.thread(task.pid) for task in found)
        found = [task for task in again if task and task.state == "R"]
    return found
