"""Changing an engine's config files, all of them or none."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..launchers import atomic
from ..node import files

_MAX_DIFF_LINES = 20_000  # difflib's time grows with the square of this.


@dataclass(frozen=True)
class Rewrite:
    path: Path
    old: str | None  # None stands for no file.
    new: str | None

    def shrinks(self) -> bool:
        return len(self.new or "") < len(self.old or "")

    def diff(self) -> str:
        old, new, name = self.old or "", self.new or "", str(self.path)
        if old.count("\n") > _MAX_DIFF_LINES:
            return f"{name} is too long to show its change.\n"
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
        return "".join(f"{line}\n" for line in lines)


@contextmanager
def tentatively(rewrites: list[Rewrite]) -> Iterator[None]:
    """Write the files, and put them back if that or the body fails or is interrupted."""
    with ExitStack() as undo:
        for one in rewrites:
            undo.callback(_restore, one)
            write(one.path, one.new, like=one.path)
        yield
        undo.pop_all()


def write(path: Path, text: str | None, like: Path) -> None:
    """Replace or remove a file, through a link, with the owner and mode of `like`."""
    if text is None:
        path.resolve().unlink(missing_ok=True)
    elif like.exists():
        status = like.stat()
        owner = (status.st_uid, status.st_gid)
        atomic.replace(path.resolve(), files.encode(text), status.st_mode & 0o7777, owner)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.replace(path.resolve(), files.encode(text), 0o644)


def _restore(one: Rewrite) -> None:
    if (files.read(str(one.path)) if one.path.exists() else None) != one.old:
        write(one.path, one.old, like=one.path)
