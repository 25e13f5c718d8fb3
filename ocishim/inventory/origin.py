"""Whether a process in a container comes from its init or from an exec, where /proc can tell.

Parentage alone can't. A probe's orphan becomes init's child, and with a shared pid namespace a
workload that daemonizes becomes another container's.
"""

from ..node import procfs


def is_of_workload(pid: int, init: int) -> bool:
    """Each runtime gives init and every exec a session, which no other process can join."""
    of_init = procfs.thread(init)
    session = of_init.session if of_init else 0
    while pid and pid != init and (task := procfs.thread(pid)):
        if task.session == session:
            return True
        pid = procfs.parent(pid)
        if pid == init:
            return False
    return pid == init


def is_of_exec(pid: int, init: int) -> bool:
    """An exec's first process is the only one but init whose parent is outside the namespace."""
    depth = procfs.pid_depth(init)
    if depth < 2 or procfs.pid_depth(pid) < depth:  # In the node's namespace, orphans look alike.
        return False
    pid = procfs.leader(pid)
    while (parent := procfs.parent(pid)) and procfs.pid_depth(parent) >= depth:
        pid = parent
    is_namespaces_init = procfs.status(pid, "NSpid")[-1:] == ["1"]
    return bool(parent) and pid != init and not is_namespaces_init
