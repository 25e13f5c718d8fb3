"""The hand-off for runc 1.1 and 1.2, which ignore `execCPUAffinity`.

runc opens the cpuset's `cgroup.procs` after init is born and before init may run the command.
A fanotify permission mark holds that open while a helper moves init and sets its masks. If
the helper dies the kernel lets the open through, so nothing can be left stuck.
"""

from __future__ import annotations

import posix
import sys
import time

from .. import cpulist, files, helper, libc, procfs

Cpus = frozenset[int]

FAN_CLOEXEC = 0x1
FAN_NONBLOCK = 0x2
FAN_CLASS_CONTENT = 0x4
FAN_MARK_ADD = 0x1
FAN_OPEN_PERM = 0x10000
FAN_ALLOW = 0x1
AT_FDCWD = -100
EMFILE = 24
EVENT_SIZE = 24  # struct fanotify_event_metadata, which ends with the fd and the pid.


class Gate:
    """An armed gate. Raises OSError without root or fanotify."""

    def __init__(self, cgroup_dir: str, pinned: Cpus, final: Cpus, home: Cpus) -> None:
        self.pinned, self.final, self.home = pinned, final, home  # As in `plan.Plan`.
        path = f"{cgroup_dir}/cgroup.procs"
        # Opened before the mark: afterwards the helper would wait for its own answer.
        self.procs = posix.open(path, posix.O_WRONLY)
        self.group = _new_group()
        mask = libc.Uint64(FAN_OPEN_PERM)
        libc.call("fanotify_mark", self.group, FAN_MARK_ADD, mask, AT_FDCWD, files.encode(path))

    def spawn(self) -> None:
        """Leave the gate to a helper, for the runc that this process will become."""
        try:
            helper.spawn(self.serve, read=[self.group], keep=[self.procs])
        finally:
            posix.close(self.group)

    def serve(self, runc: helper.Watch) -> None:
        procfs.pin(0, self.home)
        placed = False
        while not placed and runc.runs():
            runc.wait()
            try:
                event = posix.read(self.group, EVENT_SIZE)
            except BlockingIOError:
                continue
            fd, opener = (int.from_bytes(event[n : n + 4], sys.byteorder) for n in (16, 20))
            # Anyone else's open, another exec's above all, is answered at once.
            if opener == runc.pid and (init := _find_init(runc.pid)):
                self._place(init)
                procfs.pin_threads(runc.pid, self.home)
                placed = True
            try:
                posix.write(self.group, event[16:20] + FAN_ALLOW.to_bytes(4, sys.byteorder))
            except FileNotFoundError:  # The opener was killed while it waited.
                pass
            posix.close(fd)

    def _place(self, init: int) -> None:
        try:
            posix.write(self.procs, b"%d" % init)
        except OSError:
            return  # runc will meet the same error, and knows what to do about it.
        procfs.pin_threads(init, self.pinned)  # Kernels before 6.2 forgot the mask at the join.
        procfs.pin(init, self.final)  # The main thread is the one that calls execve.


def attend(runc: str, state_dir: str, order: str) -> None:
    """Be the helper of a launcher that replays a note. It holds runc until stdout closes."""
    *masks, cgroup_dir = order.split(" ", 3)
    try:
        gate = Gate(cgroup_dir, *map(cpulist.parse, masks))
    except OSError:
        posix.unlink(f"{state_dir}/ocishim.replay")  # The next exec plans anew, and warns.
        raise
    helper.become(gate.serve, int(runc), read=[gate.group], keep=[gate.procs])


def _new_group() -> int:
    """A user gets 128 groups by default, so in a burst wait for another exec to finish."""
    flags = FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK
    end = time.monotonic() + 5
    while True:
        try:
            return libc.call("fanotify_init", flags, posix.O_RDONLY)
        except OSError as error:
            if error.errno != EMFILE or time.monotonic() > end:
                raise
        time.sleep(0.01)


def _find_init(runc: int) -> int | None:
    for child in procfs.children(runc):
        if files.peek(f"/proc/{child}/comm") == "runc:[2:INIT]":
            return child
    return None
