"""dockerd's daemon.json, and the containers that it keeps.

dockerd stores a runtime's name with each container, and looks that up at each start
(daemon/start_unix.go in moby).
"""

from __future__ import annotations

import json
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core import jsontext
from ..errors import Refusal, printable
from ..launchers import launcher as launchers
from ..launchers.launcher import Launcher
from ..node import files
from ..system import daemons, programs
from ..system.rewrite import BACKUP, Rewrite, text_of
from .podman import Stored
from .toml import Table

DEFAULT_PATH = Path("/etc/docker/daemon.json")
SOCKET = "/run/docker.sock"
_BOM = "\ufeff"


@dataclass(frozen=True)
class Config:
    main: Path
    text: str | None
    flags: list[str]  # Of the running dockerd.
    sysroot: str = ""

    @classmethod
    def load(cls, main: Path | None = None, sysroot: str = "") -> Config:
        flags = [] if sysroot else next(iter(daemons.command_lines("dockerd")), [])
        main = main or Path(sysroot + (daemons.flag(flags, "--config-file") or str(DEFAULT_PATH)))
        return cls(main, text_of(main), flags, sysroot)

    @cached_property
    def root(self) -> Table:
        """Raises Refusal."""
        text = (self.text or "").removeprefix(_BOM)
        if "\0" in text:
            raise Refusal(f"{self.main} is not UTF-8 text", "save it as UTF-8")
        try:
            root = json.loads(text.strip() or "{}")
        except (RecursionError, ValueError) as error:
            raise Refusal(f"{self.main} is not valid JSON ({error})", "fix it") from None
        runtimes = (root.get("runtimes") or {}) if isinstance(root, dict) else None
        if not isinstance(runtimes, dict) or not all(
            isinstance(r, dict) for r in runtimes.values()
        ):
            raise Refusal(f"{self.main} is not a config of dockerd", "fix its runtimes")
        return dict(root)

    @property
    def runtimes(self) -> dict[str, str]:
        """Each with its program."""
        listed = (self.root.get("runtimes") or {}).items()
        found = {name: str(table["path"]) for name, table in listed if table.get("path")}
        for index, word in enumerate(self.flags):
            if word.startswith("--add-runtime"):
                name, _, path = daemons.flag(self.flags[index:], "--add-runtime").partition("=")
                found[name] = path
        return found

    def setting(self, key: str) -> str:
        return daemons.flag(self.flags, f"--{key}") or str(self.root.get(key) or "")

    def containers(self) -> list[Stored]:
        """Return them all, running or not."""
        folder = self.sysroot + (self.setting("data-root") or "/var/lib/docker") + "/containers"
        found = []
        for path in sorted(Path(folder).iterdir()) if Path(folder).exists() else []:
            with suppress(FileNotFoundError, KeyError, ValueError):  # It is coming or going.
                runtime = json.loads(files.read(f"{path}/hostconfig.json"))["Runtime"]
                name = json.loads(files.read(f"{path}/config.v2.json"))["Name"]
                found.append(Stored(path.name, str(name).lstrip("/"), str(runtime)))
        return found


def snippet(name: str, path: str) -> str:
    """Return a daemon.json that has only this runtime."""
    return json.dumps({"runtimes": {name: {"path": path}}}, indent=2) + "\n"


def rewrites(config: Config, name: str, launcher: Launcher | None) -> list[Rewrite]:
    """Plan to add the runtime, or with None to remove it.

    JSON has no comments in which to mark a change, so the original is kept beside the file for as
    long as that has a runtime of ours. A kill leaves at most a spare backup.
    """
    ours = {key for key, path in config.runtimes.items() if launchers.is_ours(Path(path))}
    main, old, backup = config.main, config.text, Path(f"{config.main}{BACKUP}")
    if name in {"runc", *config.runtimes, *(config.root.get("runtimes") or {})} - ours:
        problem = f"dockerd has a runtime called {name} that is not ocishim's"
        raise Refusal(problem, "choose another --name")
    if launcher and daemons.flag(config.flags, "--add-runtime"):
        problem = f"dockerd runs with --add-runtime, and won't start if {main} has runtimes too"
        raise Refusal(problem, f"add --add-runtime {name}={launcher.path} to its unit")
    kept = text_of(backup)
    if launcher:
        is_there = config.runtimes.get(name) == str(launcher.path)
        new = old if is_there else _with(old, name, str(launcher.path))
        planned = [Rewrite(backup, kept, kept if ours else old, main), Rewrite(main, old, new)]
    else:
        new = _without(old, name) if old and name in ours else old
        if ours == {name} and new == _without(_with(kept, name, "/"), name):
            new = kept  # No one has changed the file since.
        planned = [Rewrite(main, old, new), Rewrite(backup, kept, kept if ours - {name} else None)]
    if new != old:
        _validate(main, old, new)
    return [one for one in planned if one.old != one.new]


def loaded_runtimes() -> dict[str, str] | None:
    """Return those of the running dockerd, or None if it does not answer."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        listed = json.loads(daemons.get(SOCKET, "/info") or "")["Runtimes"]
        return {name: str(table.get("path")) for name, table in listed.items()}
    return None


def _split(text: str) -> tuple[str, str]:
    start = len(text) - len(text.lstrip(_BOM + " \t\r\n"))
    return text[:start], text[start:]


def _with(text: str | None, name: str, path: str) -> str:
    """Add a member in the layout of the file's first one."""
    head, body = _split(text or "")
    first = re.match(r'\{(\s*)"', body)
    if not first:
        return snippet(name, path)
    space = first[1]
    if not jsontext.get(body, "runtimes"):
        return head + jsontext.put(body, ("runtimes",), json.dumps({name: {"path": path}}), space)
    space += space.rpartition("\n")[2]
    if jsontext.get(body, "runtimes", name):
        return head + jsontext.put(body, ("runtimes", name, "path"), json.dumps(path), space)
    return head + jsontext.put(body, ("runtimes", name), json.dumps({"path": path}), space)


def _without(text: str, name: str) -> str:
    head, body = _split(text)
    return head + jsontext.put(body, ("runtimes", name), "")


def _validate(main: Path, old: str | None, new: str | None) -> None:
    """Have dockerd check the result. Before Docker 23 it can't, and rejects the flag."""
    for dockerd in programs.find_all("dockerd", programs.user_path() + programs.SYSTEM_PATH)[:1]:
        if (reason := _rejection(dockerd, new)) and not _rejection(dockerd, old):
            problem = f"dockerd would reject {main} ({printable(reason, 600)})"
            raise Refusal(problem, "make the change by hand")


def _rejection(dockerd: Path, text: str | None) -> str:
    with tempfile.TemporaryFile() as copy:
        copy.write(files.encode(text or "{}"))
        copy.flush()
        command = [str(dockerd), "--validate", "--config-file", f"/proc/self/fd/{copy.fileno()}"]
        result = daemons.run(*command, fds=[copy.fileno()])
    return (files.decode(result.stderr).strip() or "it fails") if result.returncode else ""
