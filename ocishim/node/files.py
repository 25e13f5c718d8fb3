"""Bounded reads and plain writes, without the `os` and `pathlib` imports."""

from __future__ import annotations

import posix
import time

from ..errors import Refusal, quoted

MAX_BYTES = 8 << 20


class TooLarge(Refusal):
    pass


def read(path: str, most: int = MAX_BYTES) -> str:
    """Return a file's text. Bytes that are not UTF-8 survive a trip through `encode`."""
    # O_NONBLOCK: a FIFO where a file belongs must not hang the call.
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    try:
        data = bytearray()
        while chunk := posix.read(fd, 65536):
            data += chunk
            if len(data) > most:
                limit = f"the limit of {most >> 20} MiB"
                raise TooLarge(f"{quoted(path, 256)} is over {limit}", "shrink it")
        return decode(data)
    finally:
        posix.close(fd)


def peek(path: str) -> str:
    """Return a file's stripped text, or nothing if it can't be read."""
    try:
        return read(path).strip()
    except OSError:
        return ""


def stamp(path: str) -> str:
    """Return a line that changes when the file does, even if its size and mtime are kept.

    The launcher gets the same from `TZ=UTC0 stat -Lc '%i %z'`.
    """
    status = posix.stat(path)
    seconds, nanoseconds = divmod(status.st_ctime_ns, 10**9)
    changed = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
    return f"{status.st_ino} {changed}.{nanoseconds:09} +0000"


def write(path: str, text: str, flags: int = 0, mode: int = 0o644) -> None:
    """Write `text` in one call, as kernel files and shared logs need."""
    fd = posix.open(path, posix.O_WRONLY | posix.O_NONBLOCK | flags, mode)
    try:
        posix.write(fd, encode(text))
    finally:
        posix.close(fd)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]


def lock(fd: int, seconds: float) -> bool:
    """Return whether the lock could be had in that time."""
    import fcntl  # Hardly any exec needs it.

    end = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= end:
                return False
        time.sleep(0.005)


def exists(path: str) -> bool:
    return posix.access(path, posix.F_OK)


def program(name: str) -> str:
    """Return the path of one of the system's programs, or nothing. A caller may give no PATH."""
    paths = (f"{folder}/{name}" for folder in ("/usr/bin", "/bin"))
    return next((path for path in paths if posix.access(path, posix.X_OK)), "")


def real_path(path: str) -> str:
    """Raises OSError."""
    fd = posix.open(path, posix.O_PATH)
    try:
        return posix.readlink(f"/proc/self/fd/{fd}")
    finally:
        posix.close(fd)


def entries(path: str) -> list[str]:
    try:
        return posix.listdir(path)
    except OSError:
        return []


def subfolders(path: str) -> list[str]:
    try:
        with posix.scandir(path) as found:
            return [entry.path for entry in found if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def decode(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
