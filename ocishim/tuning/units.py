"""What a systemd unit holds, by its cgroup."""

import glob
import re

from ..cpulist import NO_CPUS, Cpus
from ..node import cgroup, files, procfs
from ..node.host import Host
from ..node.workload import BUSY_TICKS


def is_plain(unit: str) -> bool:
    """Whether a shell takes the name as it stands."""
    return bool(re.fullmatch(r"\w[\w@.:-]*", unit, re.ASCII))


def has_containers(host: Host, unit: str) -> bool:
    """Whether it makes cgroups of its own, as a user's manager and a Quadlet do."""
    return unit.startswith("user@") or bool(files.subfolders(_directory(host, unit)))


def is_safe_to_move(host: Host, unit: str, isolated: Cpus, unowned: Cpus) -> bool:
    """AllowedCPUs= moves all that is in the unit and below it, and takes cgroup v2."""
    directory = _directory(host, unit)
    if not host.is_unified or not directory or has_containers(host, unit):
        return False
    if NO_CPUS < host.cpus(f"{directory}/cpuset.cpus") <= isolated:  # Its author has put it there.
        return False
    threads = cgroup.threads(host, directory)
    tasks = filter(None, map(procfs.thread, threads))
    return not any(task.is_realtime for task in tasks) and not is_workload(threads, unowned)


def is_workload(threads: list[int], unowned: Cpus) -> bool:
    """Whether one of them keeps an isolated CPU busy that no container owns."""
    tasks = filter(None, map(procfs.thread, threads))
    return any(t.state == "R" and t.cpu in unowned and t.cpu_ticks >= BUSY_TICKS for t in tasks)


def _directory(host: Host, unit: str) -> str:
    top = cgroup.mount(host, "systemd")
    patterns = (f"{top}/{'*.slice/' * depth}{unit}" for depth in range(4) if is_plain(unit))
    return next((path for pattern in patterns for path in glob.glob(pattern)), "")
