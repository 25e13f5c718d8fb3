"""Bounded reads and plain writes, without the `os` and `pathlib` imports."""

from __future__ import annotations

import posix

from . import cpulist
from .errors import Refusal, quoted

MAX_BYTES = 8 << 20


def read(path: str) -> str:
    """Return a file's text. Bytes that are not UTF-8 survive a trip through `encode`."""
    # O_NONBLOCK: a FIFO where a file belongs must not hang the call.
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    try:
        data = bytearray()
        while chunk := posix.read(fd, 65536):
            data += chunk
            if len(data) > MAX_BYTES:
                raise too_large(path)
        return decode(data)
    finally:
        posix.close(fd)


def too_large(path: str) -> Refusal:
    return Refusal(f"{quoted(path, 256)} is over the limit of {MAX_BYTES >> 20} MiB; shrink it")


def peek(path: str) -> str:
    """Return a file's stripped text, or nothing if it can't be read."""
    try:
        return read(path).strip()
    except OSError:
        return ""


def peek_cpus(path: str) -> frozenset[int]:
    """Return the CPUs listed in a kernel file; none if it is absent or says `(null)`."""
    try:
        return cpulist.parse(peek(path))
    except cpulist.CpuListError:
        return frozenset()


def write(path: str, text: str, flags: int = 0, mode: int = 0o644) -> None:
    """Write `text` in one call, as kernel files and shared logs need."""
    fd = posix.open(path, posix.O_WRONLY | posix.O_NONBLOCK | flags, mode)
    try:
        posix.write(fd, encode(text))
    finally:
        posix.close(fd)


def create(path: str, text: str = "") -> bool:
    """Return whether this call made the file: not if it was there, or there is no room."""
    try:
        write(path, text, posix.O_CREAT | posix.O_EXCL)
    except OSError:
        return False
    return True


def exists(path: str) -> bool:
    return posix.access(path, posix.F_OK)


def entries(path: str) -> list[str]:
    try:
        return posix.listdir(path)
    except OSError:
        return []


def decode(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
