"""Measures how busy CPUs are, without waking them and without reading every process.

The container's own threads are read as they are now. All else shows in the idle time of
/proc/stat since the container's last exec. Only where those leave doubt is there a wait.
"""

from __future__ import annotations

import posix
import time

from ..core import kernels, quickjson
from ..core.load import Load
from ..cpulist import Cpus
from . import files, procfs
from .container import Container
from .host import Host
from .procfs import Task

NOTE = "ocishim.load"
TICKS_PER_SECOND = 100  # USER_HZ
SHORTEST_SAMPLE, LONGEST_SAMPLE = 0.03, 60.0
SPIN = 0.25  # A thread that does not sleep for this long is taken for a loop.
THROTTLING = "real-time throttling"
DEBUG_DIR = "/sys/kernel/debug/sched"


class _Counters:
    def __init__(self, when: float, idle: dict[str, int], runnable: int = 0) -> None:
        self.when = when
        self.idle = idle  # Ticks, by CPU.
        self.runnable = runnable  # Threads on the whole machine.


def measure(container: Container, candidates: Cpus) -> Load:
    host = container.host
    load = Load({cpu: host.siblings(cpu) - {cpu} for cpu in candidates})
    proc = f"{host.sysroot}/proc"
    tasks = (procfs.thread(tid, proc) for tid in container.threads())
    threads = [task for task in tasks if task and task.state == "R"]
    _add(load, threads)
    load.own = frozenset(thread.cpu for thread in threads)
    if len(candidates) > 1 and not host.sysroot:
        threads += _measure_others(load, candidates, len(threads), container.state_dir)
        _add(load, threads)
    load.is_hopeless = candidates <= load.realtime and _is_hopeless(host, candidates, threads)
    return load


def _add(load: Load, threads: list[Task]) -> None:
    load.running |= {thread.cpu for thread in threads}
    load.realtime |= {thread.cpu for thread in threads if thread.is_realtime}


def _measure_others(load: Load, candidates: Cpus, own_threads: int, state_dir: str) -> list[Task]:
    """Fill in the shares. Returns other runnable threads, if their policies matter."""
    cpus = candidates.union(*load.siblings.values())
    start = _noted(state_dir, cpus)
    for is_fresh in (start is None, True):
        now = _sample(load, cpus, start or _counters(cpus))
        # This process is runnable too.
        is_explained = candidates <= load.running or now.runnable <= own_threads + 1
        if is_explained or not all(map(load.is_busy, candidates)):
            return []
        if is_fresh:
            break
        start = now  # The past says busy, but by whom, and is it still so?
    others = (task for task in procfs.user_threads() if task.pid != procfs.own_pid())
    return [task for task in others if task.state == "R" and task.cpu in candidates]


def _sample(load: Load, cpus: Cpus, start: _Counters) -> _Counters:
    time.sleep(max(0.0, start.when + SHORTEST_SAMPLE - time.monotonic()))
    now = _counters(cpus)
    ticks = (now.when - start.when) * TICKS_PER_SECOND
    for cpu in now.idle.keys() & start.idle.keys():
        # Rounding may hide one tick.
        load.shares[int(cpu)] = max(0.0, 1 - (now.idle[cpu] - start.idle[cpu] + 1) / ticks)
    load.sample = quickjson.dumps({"when": now.when, "idle": now.idle})
    return now


def _counters(cpus: Cpus) -> _Counters:
    counters = _Counters(time.monotonic(), {})
    wanted = {f"cpu{cpu}" for cpu in cpus}
    for line in files.peek("/proc/stat").split("\n"):
        name, _, rest = line.partition(" ")
        if name in wanted:
            counters.idle[name[3:]] = sum(map(int, rest.split()[3:5]))  # idle and iowait
        elif name == "procs_running":
            counters.runnable = int(rest)
    return counters


def _noted(state_dir: str, cpus: Cpus) -> _Counters | None:
    try:
        noted = quickjson.loads(files.peek(f"{state_dir}/{NOTE}") or "{}")
        when, idle = float(noted["when"]), {str(c): int(noted["idle"][str(c)]) for c in cpus}
    except (KeyError, TypeError, ValueError):
        return None
    return _Counters(when, idle) if 0 <= time.monotonic() - when < LONGEST_SAMPLE else None


def rt_limit(host: Host, cpu: int) -> str:
    """Return what lets, or may let, an ordinary thread run behind a real-time loop; or nothing."""
    if _may_throttle(host):
        return THROTTLING
    if host.has(f"{DEBUG_DIR}/fair_server"):
        has_server = host.text(f"{DEBUG_DIR}/fair_server/cpu{cpu}/runtime") != "0"
    else:
        has_server = not host.has(DEBUG_DIR) and kernels.may_have_fair_server(host.release())
    return "the fair server" if has_server else ""


def _may_throttle(host: Host) -> bool:
    """This follows `update_curr_rt`. Doubt counts as yes."""
    runtime = host.text("/proc/sys/kernel/sched_rt_runtime_us")
    period = host.text("/proc/sys/kernel/sched_rt_period_us")
    if runtime == "-1":
        return False
    if host.has(f"{DEBUG_DIR}/fair_server"):
        # Then only CONFIG_RT_GROUP_SCHED throttles, by each group's runtime and not the sysctl's.
        group_runtime = _root_group_runtime(host)
        if group_runtime is not None:
            return 0 < group_runtime < int(period or 10**6)
    return not runtime or runtime != period


def _root_group_runtime(host: Host) -> float | None:
    """Return microseconds; 0 for a kernel that has no such groups, and None if that is unknown."""
    try:
        with open(f"{host.sysroot}{DEBUG_DIR}/debug", "rb") as lines:
            runtime = None
            for line in lines:
                if line.startswith(b"rt_rq["):
                    runtime = 0.0
                elif line.startswith(b"  .rt_runtime"):
                    return 1000 * float(line.partition(b":")[2])
                elif line.startswith(b"dl_rq["):  # The first CPU's tasks come next.
                    break
            return runtime
    except (OSError, ValueError):
        return None


def has_stalld(host: Host) -> bool:
    """That daemon boosts threads that starve. This reads every process."""
    return bool(procfs.called("stalld", f"{host.sysroot}/proc"))


def _is_hopeless(host: Host, candidates: Cpus, threads: list[Task]) -> bool:
    if any(rt_limit(host, cpu) for cpu in candidates) or has_stalld(host):
        return False
    if posix.sched_getscheduler(0) in (posix.SCHED_FIFO, posix.SCHED_RR):
        return False  # The exec inherits that, and may outrank the loops.

    proc = f"{host.sysroot}/proc"

    def sleeps(thread: Task) -> str:
        return "".join(procfs.status(thread.pid, "voluntary_ctxt_switches", proc))

    unlimited = (thread for thread in threads if thread.is_realtime and not thread.has_budget)
    before = {thread: sleeps(thread) for thread in unlimited}
    if not candidates <= {thread.cpu for thread in before}:
        return False
    time.sleep(SPIN)
    loops = (thread for thread, count in before.items() if count and count == sleeps(thread))
    again = (procfs.thread(thread.pid, proc) for thread in loops)
    return candidates <= {task.cpu for task in again if task and task.state == "R"}
