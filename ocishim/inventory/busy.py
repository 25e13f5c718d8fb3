"""The threads that keep a CPU busy, whatever their scheduling policy."""

import os
import time
from dataclasses import dataclass

from ..core.request import EXEC_CPUS
from ..core.sharing import OWN_VARIABLE
from ..cpulist import Cpus, render
from ..node import cgroup, procfs
from ..node.host import Host
from ..node.procfs import Task
from . import origin

LOOKS, PAUSE = 4, 0.02
LONGER_THAN_A_PROBE = 5  # Seconds of CPU time.


def threads(host: Host, candidates: list[Task]) -> list[Task]:
    """Return those that are runnable at each of several looks."""
    found = [task for task in candidates if task.state == "R"]
    if host.sysroot:  # A copy of /proc has only the one look.
        return found
    found = [task for task in found if task.pid != procfs.own_pid()]
    for _ in range(LOOKS if found else 0):
        time.sleep(PAUSE)
        again = (procfs.thread(task.pid) for task in found)
        found = [task for task in again if task and task.state == "R"]
    return found


@dataclass(frozen=True)
class OnSharedCpu:
    """A thread that keeps a CPU busy which was added to its container's cpuset for execs."""

    task: Task
    own: Cpus  # The container's.
    has_inherited_it: bool  # From an exec. Otherwise it has asked for that CPU, or lost its mask.

    @property
    def fix(self) -> str:
        now = f"To move it now, run on the node: taskset -pc {render(self.own)} {self.task.pid}"
        if self.has_inherited_it:
            return f'Start it as: taskset -c "${OWN_VARIABLE}" COMMAND. {now}'
        return (
            f'Give it its CPUs as an option, as in oslat --cpu-list "${OWN_VARIABLE}", or '
            f"recreate the container with {EXEC_CPUS}: idle, which adds no CPU. {now}"
        )


def on_shared_cpus(host: Host, cpuset_dir: str, init: int, added: Cpus) -> list[OnSharedCpu]:
    """The mask comes first, as it costs a hundredth of a look at /proc."""
    tids = cgroup.threads_of(host, cpuset_dir, init) if added and not host.sysroot else []
    tasks = (procfs.thread(tid) for tid in tids if procfs.mask(tid) & added)
    ticks = LONGER_THAN_A_PROBE * os.sysconf("SC_CLK_TCK")
    found = threads(host, [task for task in tasks if task and task.cpu_ticks >= ticks])
    own = cgroup.effective_cpus(host, cpuset_dir) - added
    return [
        OnSharedCpu(task, own, _has_inherited(task, init, added))
        for task in found
        if task.cpu in added
    ]


def _has_inherited(task: Task, init: int, added: Cpus) -> bool:
    """A program that tries each CPU has its other threads on the container's own."""
    if origin.is_of_workload(task.pid, init):
        return False
    masks = {procfs.mask(tid) for tid in procfs.threads(task.pid)}
    return all(mask <= added for mask in masks) or all(mask > added for mask in masks)
