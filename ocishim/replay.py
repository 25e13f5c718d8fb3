"""Notes that let the launcher repeat a plan without waiting for Python, which takes 10 ms.

A note is a memo, not policy: it holds the masks that `plan` gave, and every fact behind them
that can change. The launcher uses it only while each fact reads the same, and for the plain
`exec --process FILE ID` of probes. Its lines, which are data and never shell text:

    the launcher's key            see `Settings.key`; another launcher ignores the note
    the caller's mask             as in /proc/self/status
    the runtime's mask
    the hand-off                  execCPUAffinity as JSON, or the gate's three masks and cgroup,
                                  or nothing if no CPU is eligible
    a path, then its first line   as often as needed

The note has the runtime's modification time, so an upgrade in place ends it too.
"""

from __future__ import annotations

import posix

from . import cgroup, cpulist, files
from .container import Container
from .handoff import spec
from .host import CGROUP_DIR
from .plan import SPEC, Plan
from .settings import Settings

NOTE = "ocishim.replay"


def witness(container: Container, settings: Settings) -> list[str]:
    """Return the note's last lines, or none if the facts can't all be watched.

    Call this before the plan's own reads: a change in between then ends the note.
    """
    host = container.host
    # Kernels without cgroup v1 may lack the first, which changes less often.
    own = "/proc/self/cpuset" if files.exists("/proc/self/cpuset") else "/proc/self/cgroup"
    own_cpuset = cgroup.mount(host, "cpuset") + host.text(own).removeprefix("0::").rstrip("/")
    paths = [
        "/proc/cmdline",
        cgroup.effective_file(host, container.cpuset_dir),
        # What the caller can reach.
        own,
        cgroup.effective_file(host, own_cpuset),
        "/sys/devices/system/cpu/online",
    ]
    if cgroup.is_unified(host):
        paths += [f"{container.cpuset_dir}/cgroup.subtree_control"]
        paths += [f"{container.cpuset_dir}/cgroup.controllers"]
    if "partition" in settings.isolated_from:
        paths += [f"{CGROUP_DIR}/cpuset.cpus.isolated"]
    try:
        lines = [line for path in paths for line in (path, files.read(path).removesuffix("\n"))]
    except OSError:
        return []
    return [] if any("\n" in line for line in lines) else lines


def save(
    container: Container,
    settings: Settings,
    caller: frozenset[int],
    plan: Plan | None,
    facts: list[str],
) -> None:
    """Write the note whole or not at all. Without it the next exec just plans again."""
    if not facts:
        return
    if plan is None:
        steps = ["", ""]
    elif plan.handoff == SPEC:
        steps = [cpulist.render(plan.runtime), spec.field(plan)]
    else:
        gate = [*map(cpulist.render, (plan.pinned, plan.final, plan.home)), container.cpuset_dir]
        steps = [cpulist.render(plan.runtime), " ".join(gate)]
    data = files.encode("\n".join([settings.key, cpulist.render(caller), *steps, *facts, ""]))
    path = f"{container.state_dir}/{NOTE}"
    try:
        # The file has no name until it is whole, so a killed exec leaves nothing.
        fd = posix.open(container.state_dir, posix.O_TMPFILE | posix.O_WRONLY, 0o600)
        try:
            if posix.write(fd, data) == len(data):
                posix.utime(fd, ns=(0, posix.stat(settings.runtime).st_mtime_ns))
                if files.exists(path):
                    posix.unlink(path)
                # A directory descriptor makes this linkat, which follows the magic link.
                posix.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd)
        finally:
            posix.close(fd)
    except OSError:
        pass
