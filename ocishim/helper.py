"""Helper processes: forked before the execve, and gone when the runtime is."""

from __future__ import annotations

import posix

from . import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Watch:
    """A helper's view of the process that forked it, which becomes the runtime."""

    def __init__(self, pid: int, fds: list[int]) -> None:
        import select

        self.pid = pid
        self._poll = select.poll()
        for fd in fds:
            self._poll.register(fd, select.POLLIN)
        try:
            self._poll.register(posix.pidfd_open(pid), select.POLLIN)
            self._longest_nap = 3600.0
        except (AttributeError, OSError):  # Before Linux 5.3.
            self._longest_nap = 0.02

    def runs(self) -> bool:
        return posix.getppid() == self.pid

    def wait(self, seconds: float = 3600.0) -> None:
        """Sleep until a descriptor is readable or the runtime ends. May return early."""
        if self.runs():
            self._poll.poll(1000 * max(0.0, min(seconds, self._longest_nap)))


def spawn(job: Callable[[Watch], None], *, read: list[int], keep: list[int]) -> None:
    parent = posix.getpid()
    if not posix.fork():
        become(job, parent, read=read, keep=keep)


def become(job: Callable[[Watch], None], parent: int, *, read: list[int], keep: list[int]) -> None:
    """Run `job` with only the descriptors in `read` and `keep`, then exit.

    Callers wait for their pipes to close, so a stray copy would stall them.
    """
    try:
        for fd in map(int, files.entries("/proc/self/fd")):
            if fd not in read and fd not in keep:
                posix.closerange(fd, fd + 1)
        job(Watch(parent, read))
    finally:
        posix._exit(0)
