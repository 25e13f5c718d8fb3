"""Reads the facts that a plan needs about the kernel and the calling process."""

from __future__ import annotations

import posix

from . import cgroup, files
from .host import Host, remembers_affinity
from .plan import Situation
from .runtime import Runtime


def observe(host: Host, runtime: Runtime, wanted: frozenset[int]) -> Situation:
    caller = frozenset(posix.sched_getaffinity(0))
    return Situation(
        runtime,
        remembers=remembers_affinity(host.release()),
        possible=host.possible,
        nodes=host.numa_nodes(),
        caller=caller,
        reachable=_reachable(caller, wanted),
    )


def _reachable(caller: frozenset[int], wanted: frozenset[int]) -> frozenset[int]:
    """Ask the kernel, which also knows of partitions and of cpusets that we can't see."""
    if wanted <= caller:
        return caller
    posix.sched_setaffinity(0, caller | wanted)
    granted = frozenset(posix.sched_getaffinity(0))
    posix.sched_setaffinity(0, caller)
    return granted


def leave_cpuset(host: Host, facts: Situation, wanted: frozenset[int]) -> None:
    """Move this process to the root cpuset, if that has any of `wanted` and we may."""
    root = cgroup.mount(host, "cpuset")
    if cgroup.effective_cpus(host, root) & wanted:
        try:
            files.write(f"{root}/cgroup.procs", "0")
        except OSError:
            return
        posix.sched_setaffinity(0, facts.caller)  # Kernels before 6.2 forgot it.
        facts.reachable = _reachable(facts.caller, wanted)
