"""What stands between a running container's execs and their CPU."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .. import discover, policy
from ..container import Container
from ..errors import quoted
from ..host import CGROUP_DIR
from ..procfs import Task
from ..settings import Settings
from . import ERROR, WARNING, Finding


def decide(container: Container, settings: Settings) -> policy.Decision | None:
    """Return the decision for a container whose execs are pinned. Raises BadAnnotation."""
    mode, choice = policy.request(container.annotations, settings.default_transition)
    if not mode:
        return None
    cpuset = container.cpuset(container.destination())
    decision = policy.decide(container.host, cpuset, settings.isolated_from, choice)
    return decision if decision.cpus else None


def bad_annotation(container: Container, error: policy.BadAnnotation) -> Finding:
    problem, _, mend = str(error).rpartition(": ")
    return Finding(
        "bad-annotation",
        ERROR,
        f"container {container.id[:13]} has a {problem}",
        "Every exec in it fails, probes included.",
        f"Recreate it, and {mend}.",
    )


def check(
    container: Container, decision: policy.Decision, threads: list[Task]
) -> Iterator[Finding]:
    host, name = container.host, f"container {container.id[:13]}"
    binary = container.containerd_binary()
    if (
        binary is not None
        and not host.sysroot
        and not discover.is_ocishim(discover.resolve(binary))
    ):
        yield Finding(
            "container-bypasses",
            WARNING,
            f"{name} asks for a transition, but containerd runs it with {quoted(binary or 'runc')}",
            "Its execs may land on any CPU of its cpuset.",
            "Recreate it with ocishim's handler (runtimeClassName, in a pod).",
        )
    if limited := _cgroup_with_quota(container):
        yield Finding(
            "cfs-quota",
            WARNING,
            f"{name} is pinned, and has a CFS quota in {limited}",
            "Its busy threads can use the quota up, and execs then wait for the next period.",
            "Remove the quota (cpuCFSQuota: false for the kubelet); the cpuset is limit enough.",
        )
    # A sleeping real-time thread on a housekeeping CPU is an ordinary daemon's.
    rivals = [t for t in threads if t.state == "R" or t.cpu in decision.isolated]
    rivals = sorted((t for t in rivals if t.cpu in decision.cpus), key=lambda t: t.state != "R")
    for thread in rivals[:1]:
        spins = thread.state == "R"
        yield Finding(
            "realtime-on-eligible",
            ERROR if spins else WARNING,
            f"the real-time thread {quoted(thread.name)} ({thread.pid}) "
            f"{'runs' if spins else 'sleeps'} on CPU {thread.cpu}, where execs in {name} go",
            "An exec waits for as long as that thread runs, and adds to its jitter.",
            f"Move the thread, add a housekeeping CPU to the cpuset, or set {policy.EXEC_CPUS}.",
        )


def _cgroup_with_quota(container: Container) -> str:
    directory = Path(container.cpu_dir or "/")
    for folder in (directory, *directory.parents):
        for name in ("cpu.max", "cpu.cfs_quota_us") if folder.is_relative_to(CGROUP_DIR) else ():
            if container.host.text(f"{folder}/{name}")[:1].isdigit():
                return str(folder)
    return ""
