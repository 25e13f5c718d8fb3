"""Podman as an engine."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from ...core.quickjson import dig
from ...errors import Refusal, named
from ...launchers import launcher as launchers
from ...launchers.launcher import Launcher
from ...node import files
from ...node.container import Container
from ...system import programs, rewrite
from ...system.rewrite import ConfigChange, Rewrite, text_of
from .. import monitors, toml
from ..engine import HANDLER, Audit, Handler, Stored, Wanted
from ..monitors import MANAGER, Monitor
from ..standalone import Standalone, refuse_if_needed
from ..toml import Table
from . import users

Tables = dict[Path, Table]  # Each file's `engine`, in the order in which Podman reads them.

_PACKAGED = "/usr/share/containers/containers.conf"
_MARK = "# `ocishim configure podman` rewrites this file."
_MADE_FOLDER = " It has also made its folder."
# Podman grants features by a runtime's name, and a file's list replaces these of its own
# (pkg/config/default.go in containers/common).
_FEATURES = {
    "runtime_supports_json": ["crun", "runc", "kata", "runsc", "youki", "krun", "ocijail"],
    "runtime_supports_nocgroups": ["crun", "krun"],
}


class Podman(Standalone):
    name, title = "podman", "Podman"
    default_config = Path("/etc/containers/containers.conf")
    callers = ("podman", "conmon")

    def runs(self, container: Container) -> bool:
        return container.annotations.get(MANAGER) == "libpod"

    def name_of(self, container: Container) -> str:
        """containers/storage lists all beside their bundles, and those of `--rm` apart."""
        folder = self.host.sysroot + container.bundle.removesuffix(f"/{container.id}/userdata")
        for path in (f"{folder}/containers.json", f"{folder}/volatile-containers.json"):
            if files.exists(path) and (name := _names(path, files.stamp(path)).get(container.id)):
                return name
        return ""

    def handlers(self) -> Iterator[Handler]:
        for tables in [self._of_root, *self._of_users()]:
            runtimes = _runtimes(tables)
            defaults = (str(table.get("runtime")) for table in tables.values())
            runtimes |= {path: path for path in defaults if path.startswith("/")}
            for name, path in runtimes.items():
                yield self._handler(name, path, is_roots=tables is self._of_root)

    def containers(self) -> Iterator[Stored]:
        podman, runtimes = programs.find("podman"), _runtimes(self._of_root)
        for user in users.find() if podman else []:
            if ids := users.ask(podman, user, "ps", "--all", "--quiet", "--no-trunc").split():
                fields = "--format={{.Id}} {{.Name}} {{.OCIRuntime}}"
                details = users.ask(podman, user, "container", "inspect", fields, *ids)
                for line in details.splitlines():
                    id, name, runtime = line.split(" ", 2)
                    yield self._stored(id, name, runtime, runtimes)

    def snippet(self, wanted: Wanted, launcher: Launcher) -> str:
        name = wanted.name or HANDLER
        use = f"podman --runtime {name} run"
        head = f"# Save this as {self._drop_in(name)} (--write does); then: {use}"
        return f"{head}\n{self._drop_in_text(name, launcher)}"

    def plan(self, wanted: Wanted) -> ConfigChange:
        name, launcher = wanted.name or HANDLER, wanted.launcher
        path = self._drop_in(name)
        if wanted.writes:
            rewrite.clear_drafts([path])
        old = text_of(path)
        if old is not None and _MARK not in old and not _has_only(path, name):
            raise Refusal(f"{path} is not ocishim's", "move it, or choose another --name")
        made_folder = _MARK + _MADE_FOLDER in (old or "") or not path.parent.exists()
        if not launcher:
            if old is None:
                return ConfigChange([])
            self._check_unused(name)
            own_folder = path.parent if made_folder else None
            return ConfigChange([Rewrite(path, old, None)], own_folder=own_folder)

        others = {file: table for file, table in self._of_root.items() if file != path}
        if name in _runtimes(others) or name in _FEATURES["runtime_supports_json"]:
            raise Refusal(f"Podman has a runtime called {name}", "choose another --name")
        if not self.main_config.parent.is_dir():
            raise Refusal(f"{self.main_config.parent} does not exist", "install Podman first")
        self._check_kind(name, launcher)
        new = f"{_MARK}{_MADE_FOLDER if made_folder else ''}\n{self._drop_in_text(name, launcher)}"
        rewrites = [] if old == new else [Rewrite(path, old, new)]
        return ConfigChange(rewrites, f"Next: podman --runtime {name} run")

    def examine(self, launchers: list[Launcher]) -> Audit:
        audit = Audit(self.main_config, " --write", "podman info")
        audit.is_in_use = any(Path(f"{self.main_config}.d").glob(f"{HANDLER}*.conf"))
        running = monitors.running(self.host)
        with audit.reading():
            runtimes = _runtimes(self._of_root)
            # `--runtime` takes a path as well.
            conmons = (monitor for monitor in running if monitor.manager == "libpod")
            by_path = {conmon.id: str(conmon.program) for conmon in conmons}
            audit.ours = list(self._ours(runtimes).values())
            audit.is_given_ours = bool(self._ours(by_path))
            # Being asked makes Podman set up its store.
            if audit.is_in_use or audit.ours or audit.is_given_ours:
                audit.findings += self._broken_runtimes(runtimes)
        return audit

    def _drop_in(self, name: str) -> Path:
        stem = name if name.startswith(HANDLER) else f"{HANDLER}-{name}"
        return Path(f"{self.main_config}.d", f"{stem}.conf")

    @cached_property
    def _of_root(self) -> Tables:
        return self._system_tables("rootful")

    def _of_users(self) -> Iterator[Tables]:
        """Yield what any rootless user gets, and then what each has. Podman 5 reads root's too."""
        yield (rootless := self._system_tables("rootless"))
        for user in users.find():
            main = Path(user.pw_dir, ".config/containers/containers.conf")
            yield rootless | _read([main, *sorted(Path(f"{main}.d").glob("*.conf"))])

    def _system_tables(self, kind: str) -> Tables:
        """Podman 6 adds the folders containers.rootful.conf.d and containers.rootless.conf.d."""
        mains = [Path(self.host.sysroot + _PACKAGED), self.main_config]
        patterns = ("containers.conf.d/*.conf", f"containers.{kind}.conf.d/**/*.conf")
        drop_ins = {path for main in mains for glob in patterns for path in main.parent.glob(glob)}
        drop_ins.update(Path(f"{self.main_config}.d").glob("*.conf"))
        return _read([*mains, *sorted(drop_ins, key=lambda path: (path.name, path))])

    def _drop_in_text(self, name: str, launcher: Launcher) -> str:
        own, engine = self._drop_in(name), {}
        earlier = [
            table
            for path, table in self._of_root.items()
            if path.parent.suffix != ".d" or path.name < own.name
        ]
        for key, built_in in _FEATURES.items():
            listed = list(built_in)
            for value in (table[key] for table in earlier if isinstance(table.get(key), list)):
                names = [item for item in value if isinstance(item, str)]
                # Since Podman 4.8 a list may be marked as one that adds to the last.
                listed = listed + names if {"append": True} in value else names
            if launcher.settings.kind in built_in:
                engine[key] = list(dict.fromkeys([*listed, name]))
        lines = toml.lines(["engine"], {**engine, "runtimes": {name: [str(launcher.path)]}})
        return "\n".join([*lines, ""])

    def _running_with(self, name: str) -> list[Monitor]:
        """Return those of any store. When its path has gone, Podman looks for the name on PATH."""
        paths = (_runtimes(self._of_root).get(name, name), name)
        found = monitors.calling(self.host, *(programs.resolve(self.host, path) for path in paths))
        return [m for m in found if m.manager != "cri-o" and m.bundle.endswith("/userdata")]

    def _check_unused(self, name: str) -> None:
        # Without its default runtime Podman does not start at all.
        for tables in [self._of_root, *self._of_users()]:
            rest = {path: table for path, table in tables.items() if path != self._drop_in(name)}
            for path, table in rest.items():
                if table.get("runtime") == name and name not in _runtimes(rest):
                    raise Refusal(f"{path} makes {name} Podman's runtime", "change that first")
        stored = {container.id: container for container in self.containers()}
        needy = [container.label for container in stored.values() if container.handler == name]
        needy += [monitor.label for monitor in self._running_with(name) if monitor.id not in stored]
        refuse_if_needed(name, needy)

    def _check_kind(self, name: str, new: Launcher) -> None:
        """runc and crun can't read each other's state."""
        old = launchers.kind_behind(Path(_runtimes(self._of_root).get(name, new.path)))
        if old not in ("", new.settings.kind) and (running := self._running_with(name)):
            labels = named([monitor.label for monitor in running])
            problem = f"the runtime {name} serves running {old} containers: {labels}"
            raise Refusal(problem, "choose another --name")


def _read(paths: Iterable[Path]) -> Tables:
    tables = {path: toml.read(path).get("engine", {}) for path in filter(os.path.isfile, paths)}
    for path, table in tables.items():
        if not isinstance(table, dict) or not isinstance(table.get("runtimes", {}), dict):
            raise Refusal(f"{path} is not a config of Podman", "fix its table engine")
    return tables


def _runtimes(tables: Tables) -> dict[str, str]:
    """Return each with the program that Podman takes: the first of its list that exists."""
    found = {}
    for table in tables.values():
        for name, listed in table.get("runtimes", {}).items():
            paths = [str(path) for path in listed] if isinstance(listed, list) else []
            found[name] = next(filter(os.path.isfile, paths), paths[0] if paths else name)
    return found


def _has_only(path: Path, name: str) -> bool:
    """Whether a file is just the runtime, as when the printed drop-in was saved by hand."""
    root = toml.read(path)
    is_bare = root.keys() == {"engine"} and root["engine"].keys() <= {*_FEATURES, "runtimes"}
    return is_bare and list(dig(root, "engine", "runtimes") or ()) == [name]


@lru_cache(maxsize=8)
def _names(path: str, stamp: str) -> dict[str, str]:
    listed = json.loads(files.read(path)) or []
    return {container["id"]: "".join(container.get("names", [])[:1]) for container in listed}
