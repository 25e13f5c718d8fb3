"""Changing an engine's config files, all of them or none."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..node import files
from . import atomic

BACKUP = ".ocishim-backup"
_MAX_DIFF_LINES = 20_000  # difflib's time grows with the square of this.


@dataclass(frozen=True)
class Rewrite:
    path: Path
    old: str | None  # None stands for no file.
    new: str | None
    like: Path | None = None  # Whose owner and mode it gets; by default it keeps its own.
    is_folder_read: bool = False  # The engine reads every file beside it, whatever its name.

    def shrinks(self) -> bool:
        return len(self.new or "") < len(self.old or "")

    def diff(self) -> str:
        old, new, name = self.old or "", self.new or "", str(self.path)
        if old.count("\n") > _MAX_DIFF_LINES:
            return f"{name} is too long to show its change.\n"
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def write(self, text: str | None) -> None:
        """Replace or remove the file, through a link."""
        target, like = self.path.resolve(), self.like or self.path
        if text is None:
            target.unlink(missing_ok=True)
            return
        mode, owner = 0o644, None
        if like.exists():
            status = like.stat()
            mode, owner = status.st_mode & 0o7777, (status.st_uid, status.st_gid)
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = target.parent
        if self.is_folder_read and folder == self.path.parent.resolve():
            folder = folder.parent
        atomic.replace(target, files.encode(text), mode, owner, folder)


def text_of(path: Path) -> str | None:
    return files.read(str(path)) if path.exists() else None


def apply(rewrites: list[Rewrite]) -> None:
    with tentatively(rewrites):
        pass


@contextmanager
def tentatively(rewrites: list[Rewrite]) -> Iterator[None]:
    """Write the files, and put them back if that or the body fails or is interrupted."""
    with ExitStack() as undo:
        for one in rewrites:
            undo.callback(_restore, one)
            one.write(one.new)
        yield
        undo.pop_all()


def clear_drafts(paths: list[Path]) -> None:
    """Remove what a killed rewrite of any of these files has left."""
    folders = {one.parent for path in paths for one in (path, path.resolve())}
    atomic.clear_drafts(*folders, *(folder.parent for folder in folders))


def _restore(one: Rewrite) -> None:
    if text_of(one.path) != one.old:
        one.write(one.old)
