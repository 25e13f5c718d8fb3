"""Work that is done in a child process, and waited for."""

from __future__ import annotations

import posix
import time

from . import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TIMEOUT = 20
SIGKILL = 9
EIO = 5


def run(job: Callable[[], None]) -> None:
    """Run `job` in a session of its own, which no kill of this call cuts short. Raises OSError."""
    if not (pid := posix.fork()):
        code = EIO
        try:
            posix.setsid()
            job()
            code = 0
        except OSError as error:
            code = error.errno or EIO
        finally:
            posix._exit(code)
    if code := posix.waitstatus_to_exitcode(posix.waitpid(pid, 0)[1]):
        raise OSError(code, posix.strerror(code) if code > 0 else "a child was killed")


def program(command: list[str]) -> tuple[int, str]:
    """Return a program's wait status and output. Raises OSError."""
    # Not `subprocess`, whose import would cost each exec behind a wrapper 10 ms.
    import select

    reader, writer = posix.pipe()
    try:
        stdio = [
            (posix.POSIX_SPAWN_DUP2, writer, 1),
            *((posix.POSIX_SPAWN_OPEN, fd, "/dev/null", posix.O_RDWR, 0) for fd in (0, 2)),
        ]
        try:
            pid = posix.posix_spawn(command[0], command, posix.environ, file_actions=stdio)
        finally:
            posix.close(writer)
        poll, output, end = select.poll(), b"", time.monotonic() + TIMEOUT
        poll.register(reader, select.POLLIN)
        while len(output) < 65536 and poll.poll(1000 * max(0, end - time.monotonic())):
            if not (chunk := posix.read(reader, 4096)):
                break
            output += chunk
        else:
            posix.kill(pid, SIGKILL)
        return posix.waitpid(pid, 0)[1], files.decode(output)
    finally:
        posix.close(reader)
