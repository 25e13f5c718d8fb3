"""Replacing a file so that readers, and a crash, see the old one or the new one."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def replace(path: Path, data: bytes, mode: int, owner: tuple[int, int] | None = None) -> None:
    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=".ocishim-", suffix=".tmp")
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if owner:
                os.fchown(fd, *owner)
            os.fchmod(fd, mode)
            os.fsync(fd)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    with _opened(path.parent) as directory:
        os.fsync(directory)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keep other ocishim commands out of `directory`, without leaving a lock file."""
    with _opened(directory) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(directory: Path) -> Iterator[int]:
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)
