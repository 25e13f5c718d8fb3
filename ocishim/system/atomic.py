"""Replacing a file so that readers, and a crash, see the old one or the new one."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from . import selinux

DRAFTS = ".ocishim-*.tmp"
_ACL = "system.posix_acl_access"


class Access(NamedTuple):
    """Who may read and write a file."""

    mode: int
    owner: tuple[int, int] | None = None
    attributes: dict[str, bytes] | None = None  # Its ACL and label. None leaves the folder's.
    label: str = ""  # SELinux's, for a file that has none to keep.

    @classmethod
    def of(cls, path: Path) -> Access:
        if not path.exists():
            return READABLE
        status = path.stat()
        attributes = {name: os.getxattr(path, name) for name in _attribute_names(path)}
        return cls(stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), attributes)

    def labelled(self, path: Path) -> Access:
        """Add the label that the policy gives `path`, which its draft would not get."""
        return self._replace(label=selinux.labels_for([path]).get(path, ""))

    def give_to(self, fd: int) -> None:
        if self.owner:
            os.fchown(fd, *self.owner)
        if self.attributes is not None:
            if _ACL in _attribute_names(fd):  # It has come from the folder's default ACL.
                os.removexattr(fd, _ACL)
            for name, value in self.attributes.items():
                os.setxattr(fd, name, value)
        if self.label:
            selinux.set_label(fd, self.label)
        os.fchmod(fd, self.mode)


READABLE, RUNNABLE = Access(0o644), Access(0o755)


def _attribute_names(file: Path | int) -> list[str]:
    try:
        names = os.listxattr(file)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
    # The others, such as IMA's hash, are about the old contents.
    return [name for name in names if name.startswith(("system.", "user.", selinux.ATTRIBUTE))]


def replace(path: Path, data: bytes, access: Access, folder: Path | None = None) -> None:
    with replacing(path, data, access, folder):
        pass


@contextmanager
def replacing(
    path: Path, data: bytes, access: Access, folder: Path | None = None
) -> Iterator[Path]:
    """Yield a draft in `folder` or beside `path`, and rename it if the body succeeds.

    So a full disk shows before the body has changed anything.
    """
    draft = draft_in(folder or path.parent, path.name)
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            access.give_to(file.fileno())
            os.fsync(file.fileno())
        yield draft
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


def make_folder(path: Path) -> None:
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    selinux.relabel(missing)


def draft_in(folder: Path, name: str) -> Path:
    """With a fixed name, the next write clears the draft of one that was killed."""
    return folder / DRAFTS.replace("*", name[:50])


def clear_drafts(*folders: Path) -> None:
    """Remove those of commands that were killed. The caller holds the lock."""
    for folder in folders:
        for draft in folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
