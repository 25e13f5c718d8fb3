"""The hand-off for runc 1.1 and 1.2, which ignore `execCPUAffinity`.

runc opens the cpuset's `cgroup.procs` after the process is born and before that may run the
command. A fanotify permission mark holds that open while a helper moves the process and sets its
masks. The mark holds everyone else's opens too, so the helper must always answer at once. If it
dies the kernel lets them through.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import posix
import sys
import time

from ..core.facts import Facts
from ..core.masks import Plan
from ..node import cgroup, files, libc, procfs
from ..node.host import Host
from . import helper, record
from .invocation import Invocation
from .notes import Notes

FAN_CLOEXEC = 0x1
FAN_NONBLOCK = 0x2
FAN_CLASS_CONTENT = 0x4
FAN_MARK_ADD = 0x1
FAN_MARK_REMOVE = 0x2
FAN_OPEN_PERM = 0x10000
FAN_ALLOW = 0x1
AT_FDCWD = -100
EMFILE = 24
PRIO_PROCESS = 0
EVENT_SIZE = 24  # struct fanotify_event_metadata, which ends with the fd and the pid.

POLL_SECONDS = 0.03
# A helper that has been stopped is continued after the first of these that is still to come.
WAKE_UPS = (0.06, 0.5, 4.0)


def arm(plan: Plan, facts: Facts, host: Host, invocation: Invocation, notes: Notes) -> None:
    """Set the gate for the runc that this process will become. Raises OSError."""
    # A wrapper may move itself, and must not be moved back.
    own_cgroup = None if facts.runtime.is_wrapped else host.sysroot + cgroup.cpuset_of(host, "self")
    gate = Gate(plan, host.sysroot + facts.destination.cgroup, own_cgroup)

    def keep_gate(runc: helper.Peer) -> None:
        if not gate.serve(runc) and runc.has_succeeded():
            record.add(notes, invocation.call, "an exec was not placed: it joined another cgroup")

    try:
        helper.start(keep_gate, invocation, keep=[gate.group, gate.procs, gate.own_procs, notes.fd])
    finally:
        posix.close(gate.group)


class Gate:
    def __init__(self, plan: Plan, cgroup_dir: str, own_cgroup_dir: str | None) -> None:
        self.plan = plan
        self.path = f"{cgroup_dir}/cgroup.procs"
        # Opened before the mark: afterwards the helper would wait for its own answer.
        self.procs = posix.open(self.path, posix.O_WRONLY)
        self.own_procs = -1
        if own_cgroup_dir and posix.access(f"{own_cgroup_dir}/cgroup.procs", posix.W_OK):
            self.own_procs = posix.open(f"{own_cgroup_dir}/cgroup.procs", posix.O_WRONLY)
        self.group = _new_group()
        self.timers: list[libc.SignalTimer] = []
        self.placed: bool | None = None  # Until runc has come.

    def serve(self, runc: helper.Peer) -> bool:
        """Runs in the helper. Returns whether the process was placed."""
        try:
            self.timers = [libc.SignalTimer(_signal.SIGCONT) for _ in WAKE_UPS]
            self._postpone_wake_ups()
            self._mark(FAN_MARK_ADD)
            runc.release()
            runc.wake_on(self.group)
            _raise_priority()
            procfs.pin(0, self.plan.home)
            # A cgroup move waits about 10 ms for RCU, unless it closely follows another. So
            # while runc starts, move it to where it is.
            _move(runc.pid, self.own_procs)
            while runc.runs() and self.placed is None:
                self._wait_and_answer(runc)
            self._mark(FAN_MARK_REMOVE)
            # Closing the group at once would wait 15 ms for the kernel to free the mark.
            self._wait_and_answer(runc)
        finally:
            posix.close(self.group)
            for timer in self.timers:
                timer.set(0)
        return bool(self.placed)

    def _mark(self, action: int) -> None:
        mask, path = libc.Uint64(FAN_OPEN_PERM), files.encode(self.path)
        libc.call("fanotify_mark", self.group, action, mask, AT_FDCWD, path)

    def _wait_and_answer(self, runc: helper.Peer) -> None:
        self._postpone_wake_ups()
        runc.wait(POLL_SECONDS)
        try:
            events = posix.read(self.group, 64 * EVENT_SIZE)
        except BlockingIOError:
            return
        for start in range(0, len(events), EVENT_SIZE):
            self._answer(events[start : start + EVENT_SIZE], runc.pid)

    def _postpone_wake_ups(self) -> None:
        for timer, seconds in zip(self.timers, WAKE_UPS):
            timer.set(seconds)

    def _answer(self, event: bytes, call_pid: int) -> None:
        """Let one open through, having placed the process if it is runc's."""
        fd, opener = (int.from_bytes(event[n : n + 4], sys.byteorder) for n in (16, 20))
        # Behind a wrapper, runc may be a descendant.
        if procfs.descends_from(opener, call_pid) and (process := _find_process(opener)):
            self.placed = self._place(process)
            procfs.pin_threads(opener, self.plan.home)
        posix.write(self.group, event[16:20] + FAN_ALLOW.to_bytes(4, sys.byteorder))
        posix.close(fd)

    def _place(self, process: int) -> bool:
        if not _move(process, self.procs):
            return False  # runc will meet the same error, and knows what to do about it.
        procfs.pin_threads(process, self.plan.threads)  # Kernels before 6.2 forgot the mask.
        procfs.pin(process, self.plan.final)  # The main thread is the one that calls execve.
        return True


def _move(pid: int, procs: int) -> bool:
    try:
        posix.write(procs, b"%d" % pid)
    except OSError:
        return False
    return True


def _new_group() -> int:
    """A user gets 128 groups by default, so in a burst wait for another exec to give one back."""
    flags = FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK
    end = 0.0
    while True:
        try:
            return libc.call("fanotify_init", flags, posix.O_RDONLY)
        except OSError as error:
            end = end or time.monotonic() + _longest_wait()
            if error.errno != EMFILE or time.monotonic() >= end:
                raise
        time.sleep(0.01)


def _longest_wait() -> float:
    """About as long as runc takes to start on this machine; a probe's whole timeout is 1 s."""
    if files.peek("/proc/sys/fs/fanotify/max_user_groups") == "0":
        return 0
    return min(3.0, 8 * time.process_time())


def _raise_priority() -> None:
    try:
        posix.setpriority(PRIO_PROCESS, 0, -20)
    except PermissionError:
        pass


def _find_process(runc: int) -> int | None:
    for child in procfs.children(runc):
        if files.peek(f"/proc/{child}/comm") == "runc:[2:INIT]":
            return child
    return None
