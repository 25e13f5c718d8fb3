"""Threads that are in the way of a container's execs, or on CPUs where they do not belong."""

from collections.abc import Iterator

from ..core import bundle
from ..core.request import DEFINITIVE, EXEC_CPUS
from ..core.sharing import OWN_VARIABLE, Sharing
from ..cpulist import Cpus, render
from ..errors import quoted
from ..inventory import busy, origin
from ..inventory.entry import Entry
from ..node import load, procfs
from ..node.container import Container
from ..node.host import Host
from ..node.procfs import Task
from .finding import ERROR, WARNING, Finding

_USE_SHARED = (
    f"Recreate it with {EXEC_CPUS}: idle, if it leaves a CPU free; "
    "or with shared, after ocishim install --shared-cpus LIST."
)
OWN_AFFINITY_FIX = (
    "Recreate it without execCPUAffinity. Under CRI-O, remove the handler's exec_cpu_affinity, "
    "or give the pod cpu-shared.crio.io/CONTAINER: enable."
)


class Snapshot:
    """All threads of the node, read once."""

    def __init__(self, host: Host) -> None:
        everyone = procfs.user_threads(f"{host.sysroot}/proc")
        self.realtime = [task for task in everyone if task.is_realtime]
        self.busy = busy.threads(host, everyone)


def rivals(entry: Entry, cpus: Cpus, seen: Snapshot) -> Iterator[Finding]:
    container, isolated = entry.container, entry.facts.machine.isolated
    own = set(container.threads())

    def is_rival(task: Task) -> bool:
        """`on_shared_cpus` covers the container's own threads there."""
        return task.cpu in cpus and not (task.pid in own and task.cpu in entry.facts.shared)

    # A sleeping real-time thread on a housekeeping CPU is an ordinary daemon's.
    realtime = [t for t in seen.realtime if is_rival(t) and (t.state == "R" or t.cpu in isolated)]
    for thread in sorted(realtime, key=lambda t: t.state != "R")[:1]:
        spins = thread.state == "R"
        yield Finding(
            "realtime-on-eligible",
            ERROR if spins and not thread.has_budget else WARNING,
            f"the real-time thread {_name(thread)} {'runs' if spins else 'sleeps'} "
            f"on CPU {thread.cpu}, where execs in {container.label} go",
            _wait_behind(container.host, thread),
            _avoidance(entry) if thread.cpu in isolated else "Move that thread to an isolated CPU.",
        )
    # And a housekeeping CPU is there to be busy, but not with the workload.
    ordinary = [t for t in seen.busy if is_rival(t) and not t.is_realtime]
    for thread in [t for t in ordinary if t.cpu in isolated or t.pid in own][:1]:
        yield Finding(
            "busy-on-eligible",
            WARNING,
            f"the thread {_name(thread)} keeps CPU {thread.cpu} busy, "
            f"where execs in {container.label} go",
            "Each exec takes milliseconds from it; ocishim verify says how many.",
            _avoidance(entry),
        )


def _avoidance(entry: Entry) -> str:
    if entry.decision.own:
        return OWN_AFFINITY_FIX
    if unshared := entry.facts.unshared:
        return f"To give it shared CPUs, {unshared.fix}."
    if entry.facts.request.choice == "shared":  # Its execs go to housekeeping CPUs of its own.
        return "Move that thread to an isolated CPU."
    return _USE_SHARED


def _wait_behind(host: Host, thread: Task) -> str:
    if thread.has_budget:
        return "An exec gets what its SCHED_DEADLINE budget leaves."
    if relief := load.relief(host, thread.cpu) or ("stalld" if load.has_stalld(host) else ""):
        return f"While it runs, an exec gets only what {relief} takes from it, and may time out."
    return "Neither throttling nor a fair server is on, so an exec waits for as long as it runs."


def on_shared_cpus(entry: Entry) -> Iterator[Finding]:
    """This looks at the masks themselves, so it also sees what a CPU's hotplug has done."""
    container, noted = entry.container, entry.container.sharing()
    # Format 2 widened the cpuset in config.json, and left no note if its hook failed.
    at_create = Sharing.from_line(bundle.orders_in(container.config).get("sharing", ""))
    added = (noted if noted.offer else at_create).added
    pollers = busy.on_shared_cpus(container.host, container.cpuset_dir, container.pid, added)
    for one in sorted(pollers, key=lambda one: not one.task.is_realtime)[:1]:
        yield Finding(
            "busy-on-shared",
            ERROR if one.task.is_realtime else WARNING,
            f"the thread {_name(one.task)} of {container.label} keeps the shared CPU "
            f"{one.task.cpu} busy",
            "That is a housekeeping CPU, where it competes with the node's own processes and "
            "holds up execs.",
            one.fix,
        )

    def is_astray(task: Task) -> bool:
        mask = procfs.mask(task.pid)
        if not mask & added or origin.is_of_workload(task.pid, container.pid):
            return bool(mask & added)
        # Whatever a definitive exec leaves behind has only shared CPUs.
        is_definitive = entry.facts.request.mode == DEFINITIVE and not entry.decision.own
        return (
            is_definitive and not mask <= added and not origin.is_of_exec(task.pid, container.pid)
        )

    own = render(entry.facts.destination.cpus - added)
    for task in [*filter(is_astray, _tasks(container) if added and not pollers else [])][:1]:
        yield Finding(
            "workload-on-shared",
            WARNING,
            f"the thread {_name(task)} of {container.label} may run on the shared CPU "
            + render(procfs.mask(task.pid) & added),
            "It may compete with the node's own processes. Before Linux 6.2, a CPU that goes "
            "offline or returns does that to every thread, and takes their pins.",
            f"Restart the container, or run on the node: taskset -pc {own} {task.pid}; if it sets "
            f"its own masks, have it read ${OWN_VARIABLE}.",
        )


def roaming_execs(entry: Entry, seen: Snapshot) -> Iterator[Finding]:
    container, facts = entry.container, entry.facts
    cpuset = facts.destination.cpus
    beyond = cpuset & facts.machine.isolated - entry.decision.eligible
    if facts.request.mode != DEFINITIVE or not entry.decision.eligible or not beyond:
        return
    roaming = [t for t in _tasks(container) if t.has_execed and procfs.mask(t.pid) == cpuset]
    # A command that stays busy there is a workload that an exec has started.
    working = {task.session for task in seen.busy if task.cpu in cpuset - facts.shared}
    commands = [task for task in roaming if origin.is_of_exec(task.pid, container.pid)]
    for task in [task for task in commands if task.session not in working][:1]:
        yield Finding(
            "exec-roams",
            WARNING,
            f"the exec {_name(task)} in {container.label} has all of CPU {render(cpuset)}",
            "That happens when an update takes a command's CPU. It may now disturb the workload.",
            "End that command, and start it again.",
        )


def _tasks(container: Container) -> list[Task]:
    tids = [] if container.host.sysroot else container.threads()
    return [task for task in map(procfs.thread, tids) if task]


def _name(thread: Task) -> str:
    return f"{quoted(thread.name)} ({thread.pid})"
