"""Ends a call that has passed its deadline, and all that it started."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from ..cpulist import Cpus
from ..errors import Refusal, quoted
from ..node import cgroup, files, procfs
from ..node.container import Container
from ..node.host import Host
from . import log, record
from .helper import Peer
from .invocation import Invocation
from .notes import Notes

GRACE = 2.0  # Seconds for the killed to exit, and again for the runtime's `delete`.
EXECVE = 0.5  # Seconds in which a task that does not starve gets through its execve.


class Rescue:
    def __init__(self, invocation: Invocation, seconds: float, state_dir: str, peer: Peer) -> None:
        self.call = invocation.call
        self.runtime_path = invocation.path
        self.seconds = seconds
        self.peer = peer
        self.host = Host()
        self.state_dir = state_dir
        # `start` releases an init that `create` left behind, so it is no descendant.
        self.waiting_init: list[int] = []
        if self.call.verb == "start":
            with suppress(OSError, ValueError, Refusal):
                self.waiting_init = [Container(state_dir, self.host).pid]

    def run(self, *, clean_up: bool) -> None:
        if self._command_started():
            return
        place = self._describe()
        # With a stop pending a task runs no more of its own code, so the second look is final.
        stopped = [self.peer.pid]
        _send(stopped, signal.SIGSTOP)
        while fresh := [pid for pid in self._started_by_call() if pid not in stopped]:
            _send(fresh, signal.SIGSTOP)
            stopped += fresh
        if self._command_started() or not self.peer.runs():
            _send(stopped, signal.SIGCONT)
            return
        try:
            message = f"{self.call.verb} passed its deadline of {self.seconds:g} s: {place}"
            log.error(self.call, message)
            if self.call.verb == "exec":
                self._count()
            victims = stopped[1:]
            cgroups = {d for pid in victims for d in cgroup.of_process(self.host, pid).values()}
            _send(victims, signal.SIGKILL)
            self._free(stopped)
            _await(lambda: not any(map(_has_live_threads, victims)), GRACE)
            if clean_up:
                self._remove_container(cgroups)
        finally:
            # Last, so that the caller finds the reason and no remains when its wait ends.
            _send([self.peer.pid], signal.SIGKILL)

    def _count(self) -> None:
        notes = Notes(self.state_dir)
        with suppress(OSError, ValueError, Refusal):
            notes.init_pid = Container(self.state_dir, self.host).pid
            record.mark(notes, record.TIMED_OUT)

    def _started_by_call(self) -> list[int]:
        return procfs.with_descendants(procfs.children(self.peer.pid) + self.waiting_init)

    def _command_started(self) -> bool:
        """The process that the runtime starts leads a session; its first execve is the command."""
        if self.call.verb == "create":
            return False
        inits = self.waiting_init if self.call.verb == "start" else self._started_by_call()
        _await(lambda: not any(map(procfs.is_in_execve, inits)), EXECVE)
        return any(t and t.has_execed and t.session == t.pid for t in map(procfs.thread, inits))

    def _describe(self) -> str:
        pids = [*filter(procfs.is_alive, [self.peer.pid, *self._started_by_call()])]
        busy = procfs.busy_cpus()
        return "; ".join(self._where(pid, busy) for pid in pids[:6])

    def _where(self, pid: int, busy: Cpus) -> str:
        if not (task := procfs.thread(pid)):
            state = "is in its execve" if procfs.is_alive(pid) else "has just ended"
            return f"pid {pid} {state}"
        who = f"{quoted(task.name)} (pid {task.pid})"
        own = cgroup.of_process(self.host, task.pid)
        events = files.peek(f"{own.get('')}/cgroup.events")
        freezer = files.peek(f"{own.get('freezer')}/freezer.state")
        if "frozen 1" in events or freezer in ("FROZEN", "FREEZING"):
            return f"{who} is frozen"
        for thread in map(procfs.thread, procfs.threads(task.pid)):
            if thread and thread.state == "R" and thread.cpu in busy:
                return f"{who} waits for CPU {thread.cpu} behind a real-time thread"
        call = files.peek(f"/proc/{task.pid}/wchan").strip("0") or "user space"
        return f"{who} is in state {task.state} in {call}"

    def _free(self, pids: list[int]) -> None:
        """Let killed tasks run, which they must do to exit."""
        # Masks first: a starved task may hold the cgroup lock that the moves below need.
        quiet = self.host.online() - procfs.busy_cpus()
        for pid in pids:
            procfs.pin_threads(pid, quiet)
        # Moving a task out thaws it alone; a container that was paused stays paused.
        ours = cgroup.of_process(self.host, os.getpid())
        for pid in pids[1:]:
            for controller in ours.keys() & {"", "freezer", "cpuset"}:
                with suppress(OSError):
                    files.write(f"{ours[controller]}/cgroup.procs", str(pid))
            procfs.pin_threads(pid, quiet & os.sched_getaffinity(0))

    def _remove_container(self, cgroups: set[str]) -> None:
        """Undo a `create`. The runtime knows of no cgroup until it has saved its state."""
        for directory in cgroups:
            with suppress(OSError):
                os.rmdir(directory)  # Fails for any that is still in use, ours included.
        quiet = self.call.replacing({"log": "/dev/null"} if self.call.values("log") else {})
        global_flags = quiet[: self.call.verb_index]
        command = [self.runtime_path, *global_flags, "delete", "--force", "--", self.call.id]
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, input=b"", capture_output=True, timeout=GRACE)


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _has_live_threads(pid: int) -> bool:
    return any(map(procfs.is_alive, procfs.threads(pid)))


def _await(is_done: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not is_done() and time.monotonic() < end:
        time.sleep(0.01)
