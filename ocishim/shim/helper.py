"""A second process that works beside the runtime, and is gone when the call is.

For a brief call the helper is the parent: it keeps the pid, reaps the runtime and ends as that
did. As a child it would be left to the caller, and conmon-rs reaps only pids that it knows.
An attached exec keeps its pid, because callers track and signal that for as long as the command
runs. Its helper is an orphan: an attached crun would not end while it has a child.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import posix
import select

from ..node import files, libc, procfs
from .invocation import Invocation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

_NAMES = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_FOR_THE_RUNTIME = [getattr(_signal, name) for name in _NAMES]
_READY = b"\0"


class Peer:
    """A helper's view of the process that becomes the runtime. That waits for `release`."""

    def __init__(self, pid: int, pipe: int, keep: list[int], *, is_child: bool) -> None:
        self.pid = pid
        self._pipe: int | None = pipe
        self._keep = keep
        self._is_child = is_child
        self._poll = select.poll()
        self._longest_poll = 0.005
        self._wakeup_reader = -1

    def release(self, error: str = "") -> None:
        """Let the peer go on, and close all that the helper does not need."""
        pipe, self._pipe = self._pipe, None
        if pipe is None:
            return
        posix.write(pipe, files.encode(error) or _READY + b"%d" % posix.getpid())
        # Callers wait for their pipes to close, so a stray copy would stall them.
        for fd in map(int, files.entries("/proc/self/fd")):
            if fd not in self._keep:
                posix.closerange(fd, fd + 1)
        try:
            # A signal that comes just before a poll would wait for its end to be passed on.
            self._wakeup_reader, wakeup_writer = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
            _signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
            self.wake_on(self._wakeup_reader)
            self.wake_on(posix.pidfd_open(self.pid))
            self._longest_poll = 3600.0
        except (AttributeError, OSError):  # Before Linux 5.3.
            pass

    def wake_on(self, fd: int) -> None:
        self._poll.register(fd, select.POLLIN)

    def runs(self) -> bool:
        return self._end() is None if self._is_child else procfs.is_alive(self.pid)

    def has_succeeded(self) -> bool:
        """Only a parent can tell."""
        end = self._end() if self._is_child else None
        return end is not None and end.si_status == 0

    def wait(self, seconds: float = 3600.0) -> None:
        """Sleep until a descriptor is readable or the runtime ends. May return early."""
        if self.runs():
            ready = self._poll.poll(1000 * max(0.0, min(seconds, self._longest_poll)))
            if self._wakeup_reader in dict(ready):
                posix.read(self._wakeup_reader, 4096)

    def outlast(self) -> None:
        self.release()
        while self.runs():
            self.wait()

    def _end(self) -> posix.waitid_result | None:
        return posix.waitid(posix.P_PID, self.pid, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)


def start(job: Callable[[Peer], None], invocation: Invocation, *, keep: list[int]) -> int:
    """Run `job` in a helper that keeps only the descriptors in `keep`. Returns the helper's pid.

    Raises OSError if the job fails before it has released its peer.
    """
    original, helper_is_parent = posix.getpid(), invocation.call.is_brief
    reader, writer = posix.pipe()
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _FOR_THE_RUNTIME)
    try:
        child = posix.fork()
        if child and helper_is_parent:
            try:
                _forward_signals(child, mask)
                _work(job, Peer(child, writer, keep, is_child=True))
            finally:
                _end_as(child)
        elif helper_is_parent:
            _take_over_from(original, invocation)
        elif child:
            posix.waitpid(child, 0)
        else:
            try:
                if not posix.fork():
                    _work(job, Peer(original, writer, keep, is_child=False))
            finally:
                posix._exit(0)
    finally:
        posix.close(writer)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    answer = posix.read(reader, 4096)
    posix.close(reader)
    if not answer.startswith(_READY):
        raise OSError(files.decode(answer) or "its helper was killed")
    return int(answer[1:])


def _work(job: Callable[[Peer], None], peer: Peer) -> None:
    try:
        job(peer)
    except Exception as error:
        peer.release(str(error) or repr(error))


def _forward_signals(child: int, mask: set[int]) -> None:
    def forward(number: int, _: object) -> None:
        try:
            posix.kill(child, number)
        except OSError:
            pass

    for number in _FOR_THE_RUNTIME:
        _signal.signal(number, forward)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask - {*_FOR_THE_RUNTIME})


def _take_over_from(parent: int, invocation: Invocation) -> None:
    """Tie this child to the pid that the caller knows."""
    libc.die_with_parent(_signal.SIGKILL)
    if posix.getppid() != parent:
        posix._exit(255)
    if invocation.environ.get(b"LISTEN_PID") == b"%d" % parent:
        invocation.environ[b"LISTEN_PID"] = b"%d" % posix.getpid()


def _end_as(child: int) -> NoReturn:
    code = posix.waitstatus_to_exitcode(posix.waitpid(child, 0)[1])
    if code < 0:
        if code != -_signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -code)
    posix._exit(code if code >= 0 else 128 - code)
