"""The hand-off for runc 1.1 and 1.2, which ignore `execCPUAffinity`.

runc opens the cpuset's `cgroup.procs` after init is born and before init may run the command.
A fanotify permission mark holds that open while a helper moves init and sets its masks. If
the helper dies the kernel lets the open through, so nothing can be left stuck.
"""

from __future__ import annotations

import posix
import sys

from .. import files, helper, libc, procfs
from ..plan import Plan

FAN_CLOEXEC = 0x1
FAN_NONBLOCK = 0x2
FAN_CLASS_CONTENT = 0x4
FAN_MARK_ADD = 0x1
FAN_OPEN_PERM = 0x10000
FAN_ALLOW = 0x1
AT_FDCWD = -100
EVENT_SIZE = 24  # struct fanotify_event_metadata, which ends with the fd and the pid.


def arm(cgroup_dir: str, plan: Plan) -> None:
    """Set the gate for the runc that this process will become. Raises OSError."""
    path = f"{cgroup_dir}/cgroup.procs"
    # Opened before the mark: afterwards the helper would wait for its own answer.
    procs = posix.open(path, posix.O_WRONLY)
    try:
        flags = FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK
        group = libc.call("fanotify_init", flags, posix.O_RDONLY)
        try:
            mask = libc.Uint64(FAN_OPEN_PERM)
            libc.call("fanotify_mark", group, FAN_MARK_ADD, mask, AT_FDCWD, files.encode(path))
            helper.spawn(lambda runc: _serve(runc, group, procs, plan), read=[group], keep=[procs])
        finally:
            posix.close(group)
    finally:
        posix.close(procs)


def _serve(runc: helper.Watch, group: int, procs: int, plan: Plan) -> None:
    procfs.pin(0, plan.home)
    placed = False
    while not placed and runc.runs():
        runc.wait()
        try:
            event = posix.read(group, EVENT_SIZE)
        except BlockingIOError:
            continue
        fd, opener = (int.from_bytes(event[n : n + 4], sys.byteorder) for n in (16, 20))
        # Anyone else's open, another exec's above all, is answered at once.
        if opener == runc.pid and (init := _find_init(runc.pid)):
            _place(init, procs, plan)
            procfs.pin_threads(runc.pid, plan.home)
            placed = True
        try:
            posix.write(group, event[16:20] + FAN_ALLOW.to_bytes(4, sys.byteorder))
        except FileNotFoundError:  # The opener was killed while it waited.
            pass
        posix.close(fd)


def _find_init(runc: int) -> int | None:
    for child in procfs.children(runc):
        if files.peek(f"/proc/{child}/comm") == "runc:[2:INIT]":
            return child
    return None


def _place(init: int, procs: int, plan: Plan) -> None:
    try:
        posix.write(procs, b"%d" % init)
    except OSError:
        return  # runc will meet the same error, and knows what to do about it.
    procfs.pin_threads(init, plan.pinned)  # Kernels before 6.2 forgot the mask at the join.
    procfs.pin(init, plan.final)  # The main thread is the one that calls execve.
