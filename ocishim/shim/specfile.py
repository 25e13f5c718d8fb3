"""The file behind `--process`: reading the caller's, and giving the runtime another.

Ours is in memory and has no name, so it needs no room in /run and can't be left behind.
"""

import posix

from ..core import quickjson
from ..core.runtimes import Runtime
from ..node import files
from .invocation import Invocation

S_IFMT, S_IFIFO, S_IFCHR = 0o170000, 0o010000, 0o020000


def read(invocation: Invocation, runtime: Runtime) -> str:
    """Return the text of the caller's spec; empty if there is none that the runtime could read."""
    path = invocation.call.process_file
    try:
        if posix.stat(path).st_mode & S_IFMT not in (S_IFIFO, S_IFCHR):
            return files.read(path)
        source = posix.open(path, posix.O_RDONLY | posix.O_NOCTTY)
    except OSError:
        return ""
    # A pipe can be read only once, so from here on the runtime must get our copy.
    copy = new_file(invocation)
    invocation.new_values["process"] = f"/proc/self/fd/{copy}"
    try:
        drain(source, copy, runtime.kind)
        return files.read(f"/proc/self/fd/{copy}")
    finally:
        posix.close(source)
        _publish(invocation, runtime, copy)


def replace(invocation: Invocation, runtime: Runtime, text: str) -> None:
    fd = new_file(invocation)
    files.write_all(fd, files.encode(text))
    _publish(invocation, runtime, fd)


def _publish(invocation: Invocation, runtime: Runtime, fd: int) -> None:
    holder = "self"  # Both runtimes close the descriptor before the command starts.
    if runtime.is_wrapped:
        from . import helper

        # A wrapper may close any descriptor, or use its number. So a helper keeps ours.
        holder = str(helper.start(helper.Peer.outlast, invocation, keep=[fd]))
        posix.close(fd)
    invocation.new_values["process"] = f"/proc/{holder}/fd/{fd}"


def drain(source: int, copy: int, kind: str) -> None:
    """Copy as much as the runtime would read. crun reads to the end."""
    import select

    waiting, data = select.poll(), bytearray()
    waiting.register(source, select.POLLIN)
    while chunk := posix.read(source, 1 << 20):
        files.write_all(copy, chunk)
        if kind == "crun" or len(data) > files.MAX_BYTES:
            continue
        data += chunk
        # runc stops at the object's end or at an error, so its writer need not close the pipe.
        is_time_to_look = len(data) > files.MAX_BYTES or not waiting.poll(5)
        if is_time_to_look and not quickjson.is_cut_short(files.decode(data)):
            break


def new_file(invocation: Invocation) -> int:
    """Return an empty file in memory that outlasts execve."""
    if hasattr(posix, "memfd_create"):
        fd = posix.memfd_create("ocishim-process")
    else:  # A Python that was built against an old C library.
        from ..node import libc

        fd = libc.call("memfd_create", b"ocishim-process", 0)
    # Descriptors below this number are passed on to the command, whatever they are.
    number = 3 + _count(invocation.call.value("preserve-fds"))
    number += _count(files.decode(invocation.environ.get(b"LISTEN_FDS", b"")))
    try:
        posix.fchmod(fd, 0o600)
        while files.exists(f"/proc/self/fd/{number}"):
            number += 1
        return posix.dup2(fd, number)
    finally:
        posix.close(fd)


def _count(text: str) -> int:
    """Return the most that a runtime could read into `text`; runc takes 0x10 as well."""
    for base in (10, 0):
        try:
            return max(0, int(text, base))
        except ValueError:
            pass
    return 0
