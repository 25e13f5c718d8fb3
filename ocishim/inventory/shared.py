"""A container's threads that keep a shared CPU busy, whatever their scheduling policy."""

from dataclasses import dataclass

from ..core.request import EXEC_CPUS
from ..core.shared import OWN_VARIABLE
from ..cpulist import Cpus, render
from ..node import cgroup, procfs, workload
from ..node.host import Host
from ..node.procfs import Task
from . import origin

LONGER_THAN_A_PROBE = 500  # Ticks of CPU time, which are five seconds.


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
            "Give it the list in the container's cpuset.cpus as an option, as with oslat's "
            f"--cpu-list; or recreate the container with {EXEC_CPUS}: idle, which adds no CPU. "
            + now
        )


def on_shared_cpus(host: Host, cpuset_dir: str, init: int, added: Cpus) -> list[OnSharedCpu]:
    """The mask comes first, as it costs a hundredth of a look at /proc."""
    tids = cgroup.threads_of(host, cpuset_dir, init) if added and not host.sysroot else []
    tasks = (procfs.thread(tid) for tid in tids if procfs.mask(tid) & added)
    old = [task for task in tasks if task and task.cpu_ticks >= LONGER_THAN_A_PROBE]
    found = workload.busy(host, old)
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
