"""The labels that SELinux's policy gives to paths, and the kernel's answers on what it allows.

The questions go through selinuxfs (security/selinux/selinuxfs.c), and cause no denial in the log.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..node import files
from . import programs

ATTRIBUTE = "security.selinux"
_FOLDER = "/sys/fs/selinux"
_AVD_FLAGS_PERMISSIVE = 1


def is_enforcing() -> bool:
    return files.peek(f"{_FOLDER}/enforce") == "1"


def type_of(context: str) -> str:
    return "".join(context.split(":")[2:3])


def label_of(path: Path | str) -> str:
    return files.decode(os.getxattr(path, ATTRIBUTE)).rstrip("\0")


def context_of(pid: int) -> str:
    """Return nothing if it has gone."""
    return files.peek(f"/proc/{pid}/attr/current").rstrip("\0")


def labels_for(paths: Iterable[Path]) -> dict[Path, str]:
    """Return those that restorecon would give them. A new file only gets its folder's."""
    if not files.exists(f"{_FOLDER}/enforce") or not (wanted := list(paths)):
        return {}
    # Not libselinux, which the image's own Python can't load on a node with a newer C library.
    labels = programs.output(programs.find("matchpathcon"), "-n", *map(str, wanted)).split()
    return {path: label for path, label in zip(wanted, labels) if type_of(label)}


def set_label(file: Path | int, label: str) -> None:
    """A mount may have one label for all its files. What matters is asked of `denied` later."""
    with suppress(OSError):
        os.setxattr(file, ATTRIBUTE, files.encode(label))


def relabel(paths: Iterable[Path]) -> None:
    for path, label in labels_for(paths).items():
        if not path.is_symlink():
            set_label(path, label)


def is_valid(context: str) -> bool:
    with suppress(OSError):
        return bool(_ask("context", context))
    return False


def denied(source: str, target: str, kind: str, permissions: str) -> list[str]:
    """Return those of the permissions that `source` lacks for an object. Raises OSError."""
    if not (number := _class_number(kind)):
        return []  # The policy is older than that class.
    allowed, *_, flags = _ask("access", f"{source} {target} {number}").split()
    if int(flags, 16) & _AVD_FLAGS_PERMISSIVE:
        return []
    bits = {
        name: files.peek(f"{_FOLDER}/class/{kind}/perms/{name}") for name in permissions.split()
    }
    return [name for name, bit in bits.items() if bit and not int(allowed, 16) >> int(bit) - 1 & 1]


def context_after(source: str, program: Path | str) -> str:
    """Return the context in which `source` would run a program. Raises OSError."""
    return _ask("create", f"{source} {label_of(program)} {_class_number('process')}")


def _class_number(kind: str) -> str:
    return files.peek(f"{_FOLDER}/class/{kind}/index")


def _ask(name: str, question: str) -> str:
    with open(f"{_FOLDER}/{name}", "r+b", buffering=0) as file:
        file.write(files.encode(question))
        return files.decode(file.read(4096)).rstrip("\0")
