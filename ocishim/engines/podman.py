"""Podman's containers.conf, a drop-in for it, and the containers in its database.

Podman stores a runtime's name or path with each container, and looks that up at every call
(`finalizeCtrSqlite` in libpod/sqlite_state_internal.go).
"""

from __future__ import annotations

import json
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..core.quickjson import dig
from ..errors import Refusal
from ..launchers.launcher import Launcher
from ..node import files
from ..system.rewrite import Rewrite, text_of
from . import storage, toml
from .toml import Table

DEFAULT_PATH = Path("/etc/containers/containers.conf")
_PACKAGED = "/usr/share/containers/containers.conf"
_MARK = "# `ocishim configure podman` rewrites this file."
_MADE_FOLDER = " It has also made its folder."
# Podman grants features by a runtime's name, and a file's list replaces these of its own
# (pkg/config/default.go in containers/common).
_FEATURES = {
    "runtime_supports_json": ["crun", "runc", "kata", "runsc", "youki", "krun", "ocijail"],
    "runtime_supports_nocgroups": ["crun", "krun"],
}
_MOST_DATABASE_BYTES = 256 << 20


class Stored(NamedTuple):
    id: str
    name: str
    runtime: str  # A name in containers.conf, or a path.


@dataclass(frozen=True)
class Config:
    main: Path
    tables: dict[Path, Table]  # Each file's `engine`, in the order in which Podman reads them.

    @classmethod
    def load(cls, main: Path, sysroot: str = "") -> Config:
        return cls(main, {}).with_files(Path(sysroot + _PACKAGED)).with_files(main)

    def with_files(self, main: Path) -> Config:
        """Add a containers.conf and its drop-ins. Raises Refusal and OSError."""
        tables = dict(self.tables)
        for path in filter(Path.is_file, [main, *sorted(Path(f"{main}.d").glob("*.conf"))]):
            tables[path] = table = toml.read(path).get("engine", {})
            if not isinstance(table, dict) or not isinstance(table.get("runtimes", {}), dict):
                raise Refusal(f"{path} is not a config of Podman", "fix its table engine")
        return Config(self.main, tables)

    def of_user(self, home: Path) -> Config:
        return self.with_files(home / ".config/containers/containers.conf")

    def drop_in(self, name: str) -> Path:
        stem = name if name.startswith("ocishim") else f"ocishim-{name}"
        return Path(f"{self.main}.d", f"{stem}.conf")

    def without(self, name: str) -> Config:
        return Config(self.main, {p: t for p, t in self.tables.items() if p != self.drop_in(name)})

    @property
    def default_name(self) -> str:
        return str(_last(self.tables, "runtime") or "")

    @property
    def runtimes(self) -> dict[str, str]:
        """Each with the program that Podman takes: the first of its list that exists."""
        found = {}
        for table in self.tables.values():
            for name, listed in table.get("runtimes", {}).items():
                paths = [str(path) for path in listed] if isinstance(listed, list) else []
                found[name] = next(filter(os.path.isfile, paths), paths[0] if paths else name)
        return found


def drop_in(config: Config, name: str, launcher: Launcher) -> str:
    own, table = config.drop_in(name), {}
    earlier = {p: t for p, t in config.tables.items() if p.parent != own.parent or p < own}
    for key, built_in in _FEATURES.items():
        # Since Podman 4.8 a list may be marked as one that adds to the last.
        listed = list(built_in)
        for value in (one[key] for one in earlier.values() if isinstance(one.get(key), list)):
            names = [item for item in value if isinstance(item, str)]
            listed = listed + names if {"append": True} in value else names
        if launcher.settings.kind in built_in:
            table[key] = list(dict.fromkeys([*listed, name]))
    lines = toml.lines(["engine"], {**table, "runtimes": {name: [str(launcher.path)]}})
    return "\n".join([*lines, ""])


def rewrites(config: Config, name: str, launcher: Launcher | None) -> list[Rewrite]:
    """Plan to write the drop-in, or with None to remove it."""
    path = config.drop_in(name)
    old, text = text_of(path), None
    if old is not None and _MARK not in old and not _has_only(path, name):
        raise Refusal(f"{path} is not ocishim's", "move it, or choose another --name")
    if launcher:
        if name in config.without(name).runtimes or name in _FEATURES["runtime_supports_json"]:
            raise Refusal(f"Podman has a runtime called {name}", "choose another --name")
        if not config.main.parent.is_dir():
            raise Refusal(f"{config.main.parent} does not exist", "install Podman first")
        made_folder = has_made_folder(old) or not path.parent.exists()
        text = f"{_MARK}{_MADE_FOLDER if made_folder else ''}\n{drop_in(config, name, launcher)}"
    return [] if old == text else [Rewrite(path, old, text)]


def has_made_folder(text: str | None) -> bool:
    return _MARK + _MADE_FOLDER in (text or "")


def _has_only(path: Path, name: str) -> bool:
    """Whether a file is just the runtime, as when the printed drop-in was saved by hand."""
    root = toml.read(path)
    is_bare = root.keys() == {"engine"} and root["engine"].keys() <= {*_FEATURES, "runtimes"}
    return is_bare and list(dig(root, "engine", "runtimes") or ()) == [name]


def _last(tables: dict[Path, Table], key: str) -> Any:
    return next((table[key] for table in reversed(tables.values()) if key in table), None)


def rootless_homes() -> list[Path]:
    """Return our home, and those of users with subordinate ids, as rootless Podman needs."""
    homes = [Path(os.path.expanduser("~"))]  # Podman 5 reads root's own config too.
    for line in files.peek("/etc/subuid").splitlines():
        with suppress(KeyError):
            owner = line.partition(":")[0]
            user = pwd.getpwuid(int(owner)) if owner.isdigit() else pwd.getpwnam(owner)
            homes.append(Path(user.pw_dir))
    return [home for home in dict.fromkeys(homes) if os.access(home, os.R_OK | os.X_OK)]


def containers(home: Path | None = None, sysroot: str = "") -> list[Stored]:
    """Return root's, or those of the user with that home, running or not.

    Podman itself is not asked: it would set up its storage, and can answer for only one user.
    """
    root, found = storage.of_user(home) if home else storage.of_root(sysroot), {}
    for record in [*_of_bolt(root / "libpod/bolt_state.db"), *_of_sqlite(root / "db.sql")]:
        # Bolt's free pages still hold containers that have been removed.
        if os.path.isdir(sysroot + str(record.get("staticDir"))):
            one = Stored(*(str(record.get(key, "")) for key in Stored._fields))
            found[one.id] = one
    return list(found.values())


def _of_bolt(path: Path) -> Iterator[Table]:
    """Each container's config is one stretch of JSON in that file."""
    text = files.read(str(path), _MOST_DATABASE_BYTES) if path.is_file() else ""
    starts = [match.start() for match in re.finditer(r'\{"spec":\{', text)]
    for start, end in zip(starts, [*starts[1:], len(text)]):
        with suppress(RecursionError, ValueError):
            yield json.JSONDecoder().raw_decode(text[start:end])[0]


def _of_sqlite(path: Path) -> list[Table]:
    if not path.is_file():
        return []
    try:
        import sqlite3  # Some systems package it apart.
    except ImportError:
        raise Refusal(f"this Python has no sqlite3 to read {path}", "install that") from None
    try:
        # `immutable` takes no lock and makes no file, which would be root's in a user's folder.
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            database.set_progress_handler(lambda: 1, 1_000_000)  # A user's file may hold a loop.
            rows = database.execute("SELECT JSON FROM ContainerConfig")
            return [dict(json.loads(text)) for (text,) in rows]
    except (sqlite3.Error, RecursionError, TypeError, ValueError) as error:
        raise Refusal(f"can't read {path} ({error})", "run this again") from None
