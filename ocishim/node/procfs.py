"""Processes and threads, as /proc shows them. Any of them may vanish at any time."""

from __future__ import annotations

import posix

from ..cpulist import NO_CPUS, Cpus, parse
from ..errors import quoted
from . import files

PF_FORKNOEXEC = 0x40
PF_KTHREAD = 0x200000


class Task:
    """One line of /proc/PID/stat; see proc_pid_stat(5)."""

    def __init__(self, line: str) -> None:
        # The name is the tenant's, and may hold spaces and brackets.
        head, _, tail = line.rpartition(") ")
        pid, _, self.name = head.partition(" (")
        fields = tail.split()
        self.pid = int(pid)
        self.state = fields[0]
        self.session = int(fields[3])
        self.flags = int(fields[6])
        self.minor_faults, self.major_faults = int(fields[7]), int(fields[9])
        self.cpu_ticks = int(fields[11]) + int(fields[12])
        self.priority = int(fields[15])  # The lowest runs first.
        self.start_ticks = int(fields[19])
        self.cpu = int(fields[36])
        self.is_realtime = int(fields[38]) in (1, 2, 6)  # FIFO, RR, DEADLINE
        self.has_budget = int(fields[38]) == 6  # The kernel stops it in each period.
        self.has_execed = not self.flags & PF_FORKNOEXEC

    def __str__(self) -> str:
        return f"{quoted(self.name)} ({self.pid})"


def task(pid: int, proc: str = "/proc") -> Task | None:
    """This can wait for ever; see `is_in_execve`. For another's task, use `thread`."""
    try:
        return Task(files.peek(f"{proc}/{pid}/stat"))
    except (IndexError, ValueError):
        return None


def thread(tid: int, proc: str = "/proc") -> Task | None:
    """Unlike `task`, this sums up no other threads, and passes over one that is in its execve."""
    return None if is_in_execve(tid, proc) else task(tid, f"{proc}/{tid}/task")


def is_in_execve(pid: int, proc: str = "/proc") -> bool:
    """Whether it has new memory, but no code in that yet.

    A read of its `stat` would wait for exec_update_lock: for ever, if a real-time loop starves it.
    """
    pages = files.peek(f"{proc}/{pid}/statm").split()
    return pages[3:4] == ["0"] and pages[0] != "0"


def state(pid: int) -> str:
    """Return its letter, without `stat`; nothing if it has gone."""
    return "".join(status(pid, "State")[:1])


def is_alive(pid: int) -> bool:
    return state(pid) not in ("", "Z", "X")


def parent(pid: int) -> int:
    """Return 0 if it has gone, or its parent is in no pid namespace of ours."""
    return int("".join(status(pid, "PPid")) or 0)


def leader(tid: int) -> int:
    """Return the pid of a thread's process; 0 if it has gone."""
    return int("".join(status(tid, "Tgid")) or 0)


def pid_depth(pid: int) -> int:
    """Return how many pid namespaces a process is in; 0 if it has gone."""
    return len(status(pid, "NSpid"))


def status(pid: int, key: str, proc: str = "/proc") -> list[str]:
    # The first line has the task's name, in which the kernel escapes a line's end.
    return files.peek(f"{proc}/{pid}/status").partition(f"\n{key}:")[2].partition("\n")[0].split()


def descends_from(pid: int, ancestor: int) -> bool:
    """Whether `pid` is `ancestor` or one of its descendants."""
    while pid and pid != ancestor:
        pid = parent(pid)
    return pid == ancestor


def pids(proc: str = "/proc") -> list[int]:
    return [int(name) for name in files.entries(proc) if name.isdigit()]


def called(name: str, proc: str = "/proc") -> list[int]:
    return [pid for pid in pids(proc) if files.peek(f"{proc}/{pid}/comm") == name]


def threads(pid: int) -> list[int]:
    return pids(f"/proc/{pid}/task")


def children(pid: int) -> list[int]:
    if not files.exists("/proc/thread-self/children"):  # CONFIG_PROC_CHILDREN
        return [other for other in pids() if parent(other) == pid]
    lists = (files.peek(f"/proc/{pid}/task/{tid}/children") for tid in threads(pid))
    return [int(child) for text in lists for child in text.split()]


def with_descendants(roots: list[int]) -> list[int]:
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def own_pid() -> int:
    """Return this process's pid as /proc has it."""
    return int(posix.readlink("/proc/self"))


def is_of_other_namespace() -> bool:
    """Whether its pids mean nothing to system calls, as in the chart's pods, which are chrooted."""
    return own_pid() != posix.getpid()


def mask(tid: int, proc: str = "/proc") -> Cpus:
    try:
        if tid and (proc != "/proc" or is_of_other_namespace()):
            return parse("".join(status(tid, "Cpus_allowed_list", proc)))
        return frozenset(posix.sched_getaffinity(tid))
    except OSError:
        return NO_CPUS


def pin(tid: int, cpus: Cpus) -> None:
    """Set one thread's mask, if there is one to set and the kernel takes it."""
    try:
        if cpus:
            posix.sched_setaffinity(tid, cpus)
    except OSError:
        pass


def can_reach(cpus: Cpus) -> bool:
    """Whether this process may have any of these CPUs. A cgroup namespace may hide its cpuset."""
    own = mask(0)
    if cpus & own:
        return True
    pin(0, own | cpus)
    granted = mask(0)
    pin(0, own)
    return bool(cpus & granted)


def pin_threads(pid: int, cpus: Cpus) -> None:
    """Pin every thread, including those born meanwhile."""
    done: set[int] = set()
    while fresh := set(threads(pid)) - done:
        for tid in fresh:
            pin(tid, cpus)
        done |= fresh


def all_threads(proc: str = "/proc") -> list[Task]:
    """This reads every thread of the machine, but for those that are in their execve."""
    folders = (f"{proc}/{pid}/task" for pid in pids(proc) if not is_in_execve(pid, proc))
    tasks = (task(tid, folder) for folder in folders for tid in pids(folder))
    return [t for t in tasks if t]


def user_threads(proc: str = "/proc") -> list[Task]:
    return [t for t in all_threads(proc) if not t.flags & PF_KTHREAD]


def busy_cpus(proc: str = "/proc") -> Cpus:
    """Return the CPUs on which a real-time thread is runnable."""
    return frozenset(t.cpu for t in user_threads(proc) if t.is_realtime and t.state == "R")
