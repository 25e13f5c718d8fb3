"""What an engine's daemon says itself, and was started with, which its files may no longer say."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from ..node import files, procfs


def pids(name: str) -> list[int]:
    """Return root's processes with this name. Any user can give one a name."""
    found = []
    for pid in procfs.called(name):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == 0:
                found.append(pid)
    return found


def command_lines(name: str) -> list[list[str]]:
    found = []
    for pid in pids(name):
        with suppress(OSError):
            found.append(files.read(f"/proc/{pid}/cmdline").split("\0"))
    return found


def flags(words: list[str], *names: str) -> list[str]:
    """Return the value of each flag with one of these names."""
    values = []
    for word, following in zip(words, [*words[1:], ""]):
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else following)
    return values


def flag(words: list[str], *names: str) -> str:
    return next(iter(flags(words, *names)), "")


def get(address: str, path: str) -> str | None:
    """Ask a daemon that serves HTTP on a Unix socket. Returns None if none answers."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(20)
        connection.connect(address)
        # With HTTP/1.0 the body is not in chunks, and ends with the connection.
        connection.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        with connection.makefile("rb") as stream:
            head, _, body = stream.read(files.MAX_BYTES).partition(b"\r\n\r\n")
        if head.split()[1:2] == [b"200"]:
            return files.decode(body)
    return None
