"""The busy threads that a container's probes would meet, and how to keep the two apart."""

from dataclasses import dataclass

from .. import heuristic
from ..core.decide import USE_AUTO, Decision
from ..core.facts import Facts
from ..core.request import WAITING
from ..core.shared import OWN_VARIABLE
from ..cpulist import Cpus, render
from ..node import cgroup, procfs, workload
from ..node.container import Container
from ..node.host import Host
from ..node.procfs import Task
from ..tuning import fixes
from . import origin

LONGER_THAN_A_PROBE = 500  # Ticks of CPU time, which are five seconds.
OWN_AFFINITY_FIX = (
    "Recreate it without execCPUAffinity. Under CRI-O, remove the handler's exec_cpu_affinity, "
    "or give the pod cpu-shared.crio.io/CONTAINER: enable."
)


def of(container: Container, facts: Facts, decision: Decision, busy: list[Task]) -> list[Task]:
    """Return them, the real-time ones first. `busy` may be newer than the facts."""
    cpuset, isolated, choice = facts.destination.cpuset, facts.machine.isolated, facts.choice
    cpus = decision.eligible | decision.own & cpuset
    if not (busy := [task for task in busy if task.cpu in cpuset | cpus]):
        return []
    own = set(container.threads())
    busy = [task for task in busy if not (task.pid in own and _may_be_probe(task, container))]
    if choice == WAITING and any(task.pid in own for task in busy):  # Its workload is starting.
        choice, cpus = ("shared", facts.offer) if facts.offer else ("idle", cpuset)
    avoids_them = choice == "idle" and not decision.own
    if avoids_them:
        cpus = heuristic.candidates(cpuset, isolated)
    # A housekeeping CPU is there to be busy, but not with the workload or a real-time loop.
    found = [
        task
        for task in busy
        if task.cpu in cpus and (task.cpu in isolated or task.pid in own or task.is_realtime)
    ]
    if avoids_them and cpus - {task.cpu for task in found}:
        return []
    return sorted(found, key=lambda task: not task.is_realtime)


def _may_be_probe(task: Task, container: Container) -> bool:
    is_young = task.cpu_ticks < LONGER_THAN_A_PROBE and not task.is_realtime
    return is_young and origin.is_of_exec(task.pid, container.pid)


def fix(container: Container, facts: Facts, decision: Decision, rival: Task) -> str:
    is_own = rival.pid in container.threads()
    if decision.own:
        return OWN_AFFINITY_FIX
    if is_own and rival.cpu in facts.shared:
        own = render(facts.destination.cpus - facts.shared)
        return f'Start that thread on CPU {own}; in an exec, with taskset -c "${OWN_VARIABLE}".'
    if rival.cpu not in facts.machine.isolated:
        return "Move that thread to an isolated CPU."
    if facts.choice == WAITING and not is_own:
        return "Move that thread out of this container's CPUs."
    if facts.unshared:
        return f"To give it shared CPUs, {facts.unshared.fix}."
    return f"To keep its execs off its CPUs, {USE_AUTO}."


def spread(tid: int, free: Cpus) -> str:
    """Return how to give a thread a CPU of its own. `free` are its workload's idle ones."""
    return (
        fixes.SPREAD.say(free=render(free), cpu=min(free), tid=tid)
        if free
        else fixes.MORE_CPUS.say()
    )


@dataclass(frozen=True)
class OnSharedCpu:
    """A thread that keeps a CPU busy which was added to its container's cpuset for execs."""

    task: Task
    own: Cpus  # The container's.
    has_inherited_it: bool  # From an exec. Otherwise it has asked for that CPU, or lost its mask.

    @property
    def fix(self) -> str:
        fix = fixes.START_ON_OWN_CPUS if self.has_inherited_it else fixes.TELL_OWN_CPUS
        return fix.say(own=render(self.own), tid=self.task.pid)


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
