"""Changing config files, all of them or none."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import Refusal
from ..node import files
from . import atomic
from .atomic import Access

BACKUP = ".ocishim-backup"
_MAX_DIFF_LINES = 20_000  # difflib's time grows with the square of this.


@dataclass(frozen=True)
class Rewrite:
    path: Path
    old: str | None  # None stands for no file.
    new: str | None
    like: Path | None = None  # Whose access it gets; by default it keeps its own.
    access: Access | None = None  # In place of that.
    is_folder_read: bool = False  # The engine reads every file beside it, whatever its name.

    def shrinks(self) -> bool:
        return len(self.new or "") < len(self.old or "")

    def diff(self) -> str:
        old, new, name = self.old or "", self.new or "", str(self.path)
        if old.count("\n") > _MAX_DIFF_LINES:
            return f"{name} is too long to show its change.\n"
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def write(self, text: str | None, access: Access) -> None:
        """A write goes through a link. A removal takes only the link, whose target is not ours."""
        if text is None:
            self.path.unlink(missing_ok=True)
            return
        target = real(self.path)
        if self.path.is_symlink() and not target.exists():
            raise Refusal(f"{self.path} is a link to the missing {target}", "fix or remove it")
        if target.exists() and target.stat().st_nlink > 1:
            _overwrite(target, files.encode(text))
            return
        atomic.make_folder(target.parent)
        if not (target.exists() and access.attributes):
            access = access.labelled(target)
        folder = target.parent
        if self.is_folder_read and folder == real(self.path.parent):
            folder = folder.parent
        atomic.replace(target, files.encode(text), access, folder)


@dataclass
class ConfigChange:
    rewrites: list[Rewrite]
    advice: str = ""  # What the user must do next.
    notes: list[str] = field(default_factory=list)
    backup_folder: Path | None = None  # Where the originals are kept.
    own_folder: Path | None = None  # It goes too, if that leaves it empty.

    def diff(self) -> str:
        return "".join(rewrite.diff() for rewrite in self.of_configs())

    def of_configs(self) -> list[Rewrite]:
        return [rewrite for rewrite in self.rewrites if not rewrite.path.name.endswith(BACKUP)]

    def backup_of(self, path: Path) -> Path:
        return (self.backup_folder or path.parent) / (path.name + BACKUP)

    def apply(self) -> None:
        with tentatively(self.rewrites):
            pass
        if self.own_folder:
            with suppress(OSError):
                self.own_folder.rmdir()


def text_of(path: Path) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return files.read(str(path))
    return None


def real(path: Path) -> Path:
    """As `Path.resolve`, which before Python 3.13 raises RuntimeError at a loop of links."""
    return Path(os.path.realpath(path))


@contextmanager
def tentatively(rewrites: list[Rewrite]) -> Iterator[None]:
    """Write the files, and put them back if that or the body fails or is interrupted."""
    with ExitStack() as undo:
        for rewrite in rewrites:
            link = rewrite.path.readlink() if rewrite.path.is_symlink() else None
            undo.callback(_restore, rewrite, Access.of(rewrite.path), link)
            rewrite.write(rewrite.new, rewrite.access or Access.of(rewrite.like or rewrite.path))
        yield
        undo.pop_all()


def clear_drafts(paths: list[Path]) -> None:
    """Remove what a killed rewrite of any of these files has left."""
    folders = {path.parent for path in [*paths, *map(real, paths)]}
    atomic.clear_drafts(*folders, *(folder.parent for folder in folders))


def _restore(rewrite: Rewrite, access: Access, link: Path | None) -> None:
    if link and rewrite.new is None:
        with suppress(FileExistsError):
            rewrite.path.symlink_to(link)
    elif text_of(rewrite.path) != rewrite.old:
        rewrite.write(rewrite.old, access)


def _overwrite(path: Path, data: bytes) -> None:
    """A rename would part the file from its other hard links.

    JSON and TOML may end in empty lines, so it is whole between the write and the cut as well.
    """
    with path.open("r+b") as file:
        file.write(data.ljust(path.stat().st_size, b"\n"))
        file.flush()
        file.truncate(len(data))
        os.fsync(file.fileno())
