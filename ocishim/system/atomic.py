"""Replacing a file so that readers, and a crash, see the old one or the new one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFTS = ".ocishim-*.tmp"


def replace(
    path: Path,
    data: bytes,
    mode: int,
    owner: tuple[int, int] | None = None,
    folder: Path | None = None,
) -> None:
    with replacing(path, data, mode, owner, folder):
        pass


@contextmanager
def replacing(
    path: Path,
    data: bytes,
    mode: int,
    owner: tuple[int, int] | None = None,
    folder: Path | None = None,
) -> Iterator[None]:
    """Write a draft in `folder` or beside `path`, and rename it if the body succeeds.

    So a full disk shows before the body has changed anything.
    """
    draft = draft_in(folder or path.parent, path.name)
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if owner:
                os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        yield
        os.replace(draft, path)
    except OSError as error:
        if error.filename in (None, str(draft), draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def draft_in(folder: Path, name: str) -> Path:
    """With a fixed name, the next write clears the draft of one that was killed."""
    return folder / DRAFTS.replace("*", name[:50])


def clear_drafts(*folders: Path) -> None:
    """Remove those of commands that were killed. The caller holds the lock."""
    for folder in folders:
        for draft in folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
