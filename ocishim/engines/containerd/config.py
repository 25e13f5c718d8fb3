"""containerd's config files, and the handlers in them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Optional

from ...core.quickjson import dig
from ...errors import Refusal
from ...system import atomic
from ...system.rewrite import text_of
from .. import toml
from ..toml import Key, Table

# The CRI plugin's name in config versions 1, 2, and 3 and later.
CRI_V1 = "cri"
CRI_V2 = "io.containerd.grpc.v1.cri"
CRI_V3 = "io.containerd.cri.v1.runtime"
CRI_NAMES = (CRI_V3, CRI_V2, CRI_V1)
SHIM = "io.containerd.runc.v2"
Texts = Mapping[Path, Optional[str]]  # None stands for no file.

_OPENING_COMMENTS = re.compile(r"\ufeff?(?:[ \t]*(?:#.*)?\r?\n){0,20}")
_KEEP_OUT = re.compile(r"(?i)do not (edit|modify)|managed by|ansible.managed|k0s_managed=true")
# These rewrite their drop-ins, and leave no word in them.
_OWNERS = re.compile(r"nvidia|kata-deploy")


@dataclass(frozen=True)
class File:
    path: Path
    text: str

    @cached_property
    def document(self) -> toml.Document:
        return toml.parse(self.path, self.text)

    @property
    def root(self) -> Table:
        return self.document.root

    @property
    def opening(self) -> str:
        """The comments at its top."""
        match = _OPENING_COMMENTS.match(self.text)
        return match[0] if match else ""

    @property
    def is_foreign(self) -> bool:
        """Whether another program rewrites it."""
        return bool(_KEEP_OUT.search(self.opening) or _OWNERS.search(self.path.name))

    def imports(self, sysroot: str = "") -> list[Path]:
        """Return the names and patterns in its `imports`, made absolute."""
        listed = self.root.get("imports")
        names = map(str, listed if isinstance(listed, list) else [])
        full = (sysroot + name if name[:1] == "/" else self.path.parent / name for name in names)
        return [Path(os.path.normpath(name)) for name in full]


def load(main: Path, sysroot: str = "", texts: Texts | None = None) -> list[File]:
    """Return `main`, empty if it is missing, and its imports in containerd's order.

    With `texts`, return them as they would be if those files had those texts.
    """
    texts = texts or {}
    loaded: dict[Path, File] = {}
    pending = [main]
    for path in pending:
        if path in loaded:
            continue
        text = texts[path] if path in texts else text_of(path)
        if text is None and path != main:
            raise Refusal(f"{main} imports {path}, which does not exist", "fix its imports")
        loaded[path] = file = File(path, text or "")
        for pattern in file.imports(sysroot):
            pending += _matches(pattern, texts) if "*" in str(pattern) else [pattern]
    return list(loaded.values())


def _matches(pattern: Path, texts: Texts) -> list[Path]:
    # Like Go's and unlike `glob.glob`, this finds hidden files too.
    found = set(Path("/").glob(re.sub(r"\*+", "*", str(pattern.relative_to("/")))))
    found |= {path for path in texts if fits(path, pattern)}
    return sorted(path for path in found if texts.get(path, "") is not None)


def imports_drafts(loaded: list[File], folder: Path) -> bool:
    """Whether containerd would read a draft of ours in `folder`, as with `conf.d/*`."""
    draft = atomic.draft_in(folder, "name")
    return any(fits(draft, pattern) for file in loaded for pattern in file.imports())


def fits(path: PurePath, pattern: PurePath) -> bool:
    """As Go's `path.Match`, in which no wildcard matches a slash."""
    parts, globs = path.parts, pattern.parts
    return len(parts) == len(globs) and all(map(fnmatchcase, parts, globs))


def merged(loaded: list[File]) -> Table:
    """Return roughly what containerd would read, for when it can't be asked."""
    table: Table = {}
    for file in loaded:
        table = merge(table, {"plugins": {CRI_V3: {"containerd": cri(file.root)}}})
    return table


def merge(under: Table, over: Table) -> Table:
    result = dict(under)
    for key, value in over.items():
        are_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        result[key] = merge(under[key], value) if are_tables else value
    return result


def nested(key: Key, value: Any) -> Table:
    return {key[0]: nested(key[1:], value) if key[1:] else value}


def cri_key(root: Table) -> Key:
    """Return the name of the table that holds `runtimes`."""
    keys = [("plugins", name, "containerd") for name in CRI_NAMES]
    return next((key for key in keys if isinstance(dig(root, *key), dict)), keys[1])


def cri(root: Table) -> Table:
    return dig(root, *cri_key(root)) or {}


def handlers(root: Table) -> dict[str, Table]:
    found = cri(root).get("runtimes")
    items = found.items() if isinstance(found, dict) else ()
    return {name: table for name, table in items if isinstance(table, dict)}


def default_key(root: Table) -> Key:
    """Return the default handler's name below `cri`."""
    # In containerd 1.x this older table wins (ValidatePluginConfig in pkg/cri/config).
    if dig(cri(root), "default_runtime", "runtime_type"):
        return ("default_runtime",)
    return ("runtimes", str(cri(root).get("default_runtime_name") or "runc"))


def default_handler(root: Table) -> Table:
    found = dig(cri(root), *default_key(root))
    return found if isinstance(found, dict) else {}


def spellings(handler: Table, name: str) -> list[str]:
    """containerd 2 ignores the case of an option's name, and takes the last in this order."""
    options = handler.get("options")
    keys = options if isinstance(options, dict) else ()
    return sorted(key for key in keys if key.lower() == name.lower())


def option(handler: Table, name: str) -> Any:
    keys = spellings(handler, name)
    return handler["options"][keys[-1]] if keys else None


def binary(handler: Table) -> str:
    return str(option(handler, "BinaryName") or "")


def essence(item: Any) -> Any:
    """Drop what is empty or zero, which containerd reads as it reads nothing."""
    if not isinstance(item, dict):
        return item
    return {key: kept for key, value in item.items() if (kept := essence(value))}
