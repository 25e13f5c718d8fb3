"""Threads that are in the way of a container's execs, or on CPUs where they do not belong."""

from collections.abc import Iterator

from ..core import bundle
from ..core.request import DEFINITIVE
from ..core.shared import Sharing
from ..cpulist import render
from ..finding import ERROR, WARNING, Finding
from ..inventory import Inventory, origin, rivals
from ..inventory.entry import Entry
from ..node import load, procfs
from ..node.container import Container
from ..node.host import Host
from ..node.procfs import Task
from ..tuning import fixes


def on_eligible_cpus(entry: Entry, node: Inventory) -> Iterator[Finding]:
    container, facts = entry.container, entry.facts
    own = set(container.threads())
    # `on_shared_cpus` covers the container's own threads there.
    found = [task for task in entry.rivals if not (task.pid in own and task.cpu in facts.shared)]
    # A sleeping real-time thread on a housekeeping CPU is an ordinary daemon's.
    cpus = entry.decided_cpus & facts.machine.isolated
    sleepers = [t for t in node.threads if t.is_realtime and t.state != "R" and t.cpu in cpus]
    for thread in [*(task for task in found if task.is_realtime), *sleepers][:1]:
        spins = thread.state == "R"
        yield Finding(
            "realtime-on-eligible",
            ERROR if spins and not thread.has_budget else WARNING,
            f"the real-time thread {thread} {'runs' if spins else 'sleeps'} "
            f"on CPU {thread.cpu}, where execs in {entry.label} go",
            _wait_behind(container.host, thread),
            rivals.fix(container, facts, entry.decision, thread),
        )
    for thread in [task for task in found if not task.is_realtime][:1]:
        yield Finding(
            "busy-on-eligible",
            WARNING,
            f"the thread {thread} keeps CPU {thread.cpu} busy, where execs in {entry.label} go",
            "Each exec takes milliseconds from it; ocishim verify says how many.",
            rivals.fix(container, facts, entry.decision, thread),
        )


def _wait_behind(host: Host, thread: Task) -> str:
    if thread.has_budget:
        return "An exec gets what its SCHED_DEADLINE budget leaves."
    if limit := load.rt_limit(host, thread.cpu) or ("stalld" if load.has_stalld(host) else ""):
        return f"While it runs, an exec gets only what {limit} takes from it, and may time out."
    return "Neither throttling nor a fair server is on, so an exec waits for as long as it runs."


def on_shared_cpus(entry: Entry) -> Iterator[Finding]:
    """This looks at the masks themselves, so it also sees what a CPU's hotplug has done."""
    container, noted = entry.container, entry.container.sharing()
    # Format 2 widened the cpuset in config.json, and left no note if its hook failed.
    at_create = Sharing.from_line(bundle.changes_in(container.config).get("sharing", ""))
    added = (noted if noted.offer else at_create).added
    pollers = rivals.on_shared_cpus(container.host, container.cpuset_dir, container.pid, added)
    for poller in sorted(pollers, key=lambda poller: not poller.task.is_realtime)[:1]:
        task = poller.task
        yield Finding(
            "busy-on-shared",
            ERROR if task.is_realtime else WARNING,
            f"the thread {task} of {entry.label} keeps the shared CPU {task.cpu} busy",
            "That is a housekeeping CPU, where it competes with the node's own processes and "
            "holds up execs.",
            poller.fix,
        )

    def is_astray(task: Task) -> bool:
        mask = procfs.mask(task.pid)
        if not mask & added or origin.is_of_workload(task.pid, container.pid):
            return bool(mask & added)
        # Whatever a definitive exec leaves behind has only shared CPUs.
        is_definitive = entry.facts.request.mode == DEFINITIVE and not entry.decision.own
        may_leave_them = is_definitive and not mask <= added
        return may_leave_them and not origin.is_of_exec(task.pid, container.pid)

    own = render(entry.facts.destination.cpus - added)
    for task in [*filter(is_astray, _tasks(container) if added and not pollers else [])][:1]:
        yield Finding(
            "workload-on-shared",
            WARNING,
            f"the thread {task} of {entry.label} may run on the shared CPU "
            + render(procfs.mask(task.pid) & added),
            "It may compete with the node's own processes. Before Linux 6.2, a CPU that goes "
            "offline or returns does that to every thread, and takes their pins.",
            fixes.RESTORE_MASK.say(own=own, tid=task.pid),
        )


def roaming_execs(entry: Entry, node: Inventory) -> Iterator[Finding]:
    container, facts = entry.container, entry.facts
    cpuset = facts.destination.cpus
    beyond = cpuset & facts.machine.isolated - entry.decision.eligible
    if facts.request.mode != DEFINITIVE or not entry.decision.eligible or not beyond:
        return
    if facts.request.choice == "auto" and cpuset <= facts.machine.isolated:
        return  # Those from before its workload were meant to have all of it.
    roaming = [t for t in _tasks(container) if t.has_execed and procfs.mask(t.pid) == cpuset]
    # A command that stays busy there is a workload that an exec has started.
    working = {task.session for task in node.busy_threads if task.cpu in cpuset - facts.shared}
    commands = [task for task in roaming if origin.is_of_exec(task.pid, container.pid)]
    for task in [task for task in commands if task.session not in working][:1]:
        yield Finding(
            "exec-roams",
            WARNING,
            f"the exec {task} in {entry.label} has all of CPU {render(cpuset)}",
            "That happens when an update takes a command's CPU. It may now disturb the workload.",
            "End that command, and start it again.",
        )


def _tasks(container: Container) -> list[Task]:
    tids = [] if container.host.sysroot else container.threads()
    return [task for task in map(procfs.thread, tids) if task]
