"""The busy threads that a container's probes would meet, and how to keep the two apart."""

from .. import heuristic
from ..core.choice import WAITING
from ..core.decide import USE_AUTO, Decision
from ..core.facts import Facts
from ..core.shared import OWN_VARIABLE
from ..cpulist import render
from ..node.container import Container
from ..node.procfs import Task
from . import origin
from .shared import LONGER_THAN_A_PROBE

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
