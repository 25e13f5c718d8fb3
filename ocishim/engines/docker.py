"""Docker: its daemon.json, and the containers that dockerd keeps."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core import jsontext
from ..core.quickjson import dig
from ..errors import Refusal, printable
from ..finding import ERROR, Finding
from ..launchers import launcher as launchers
from ..launchers.launcher import Launcher
from ..node import files
from ..node.container import Container
from ..system import daemons, programs, rewrite
from ..system.rewrite import BACKUP, ConfigChange, Rewrite, text_of
from .engine import HANDLER, Audit, Handler, Stored, Wanted
from .standalone import Standalone, refuse_if_needed
from .toml import Table

_BOM, _JSON_SPACE = "\ufeff", " \t\r\n"


class Docker(Standalone):
    name, title = "docker", "Docker"
    default_config = Path("/etc/docker/daemon.json")
    callers = ("dockerd", "containerd-shim-runc-v2")

    def runs(self, container: Container) -> bool:
        # That is its namespace in containerd. With userns-remap it is moby-UID.GID.
        return Path(container.bundle).parent.name.partition("-")[0] == "moby"

    def name_of(self, container: Container) -> str:
        """dockerd's data root holds both the container's root and its hostname's file."""
        id, config = container.id, container.config
        sources = [mount.get("source", "") for mount in config.get("mounts") or []]
        for path in [*(path for path in sources if id in path), str(dig(config, "root", "path"))]:
            while path := path.rpartition("/")[0]:
                if text := self.host.text(f"{path}/containers/{id}/config.v2.json"):
                    return str(json.loads(text)["Name"]).lstrip("/")
        return ""

    def state_roots(self) -> Iterator[Path]:
        return Path(f"{self.host.sysroot}/run/docker").glob("runtime-runc/*")

    def handlers(self) -> Iterator[Handler]:
        return (self._handler(name, path) for name, path in self._runtimes.items())

    def containers(self) -> Iterator[Stored]:
        """None are known while dockerd is stopped, but each needs one of `handlers` to start."""
        return iter(self._listed() or [])

    def snippet(self, wanted: Wanted, launcher: Launcher) -> str:
        name = wanted.name or HANDLER
        head = f"# Merge this into {self.main_config} (--write does); then: docker run --runtime"
        return f"{head} {name}\n{_with(None, name, str(launcher.path))}"

    def plan(self, wanted: Wanted) -> ConfigChange:
        name, main = wanted.name or HANDLER, self.main_config
        if self.location.config and not main.parent.is_dir():
            raise Refusal(f"{main.parent} does not exist", "name daemon.json with --config")
        if wanted.writes:
            rewrite.clear_drafts([main])
        rewrites = self._rewrites(name, wanted.launcher)
        # A new launcher harms none: a running container keeps its own, and any can start one.
        if name in self._runtimes and not wanted.launcher:
            self._check_unused(name)
        use = f" Then: docker run --runtime {name}" if wanted.launcher else ""
        advice = f"Next: systemctl reload docker, which stops no container.{use}"
        return ConfigChange(rewrites, advice, backup_folder=main.parent)

    def examine(self, launchers: list[Launcher]) -> Audit:
        steps = " --write, and then systemctl reload docker"
        audit = Audit(self.main_config, steps, "dockerd --validate")
        with audit.reading():
            audit.is_in_use = HANDLER in (self._text or "")
            ours = self._ours(self._runtimes)
            audit.ours = list(ours.values())
            audit.findings += self._broken_runtimes(self._runtimes)
            loaded = dig(self._ask("/info"), "Runtimes") if ours else None
            for name in ours if loaded else ():
                if dig(loaded, name, "path") != self._runtimes[name]:
                    audit.findings.append(_not_reloaded(name, self.main_config))
        return audit

    @cached_property
    def _flags(self) -> list[str]:
        """The running dockerd's command line; empty if none runs."""
        return [] if self.host.sysroot else next(iter(daemons.command_lines("dockerd")), [])

    @property
    def main_config(self) -> Path:
        named = daemons.flag(self._flags, "--config-file") or str(self.default_config)
        return self.location.config or Path(self.host.sysroot + named)

    @cached_property
    def _text(self) -> str | None:
        return text_of(self.main_config)

    @cached_property
    def _config(self) -> Table:
        text = (self._text or "").removeprefix(_BOM)
        if "\0" in text:
            raise Refusal(f"{self.main_config} is not UTF-8 text", "save it as UTF-8")
        try:
            config = json.loads(text if text.strip(_JSON_SPACE) else "{}")
        except (RecursionError, ValueError) as error:
            raise Refusal(f"{self.main_config} is not valid JSON ({error})", "fix it") from None
        tables = (config.get("runtimes") or {}) if isinstance(config, dict) else None
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise Refusal(f"{self.main_config} is not a config of dockerd", "fix its runtimes")
        return dict(config)

    @property
    def _runtimes(self) -> dict[str, str]:
        """Each with its program."""
        listed = (self._config.get("runtimes") or {}).items()
        found = {name: str(table["path"]) for name, table in listed if table.get("path")}
        for value in daemons.flags(self._flags, "--add-runtime"):
            name, _, path = value.partition("=")
            found[name] = path
        return found

    def _ask(self, path: str) -> Any:
        """Return None if there is no answer. To call a stopped dockerd's socket would start it."""
        if os.geteuid() and "DOCKER_HOST" in os.environ:  # A rootless one.
            hosts = [os.environ["DOCKER_HOST"]]
        elif self._flags:
            hosts = daemons.flags(self._flags, "-H", "--host") or self._config.get("hosts") or []
        else:
            return None
        sockets = (str(host)[7:] for host in hosts if str(host).startswith("unix:///"))
        with suppress(ValueError):
            return json.loads(daemons.get(next(sockets, "/run/docker.sock"), path) or "")
        return None

    def _listed(self) -> list[Stored] | None:
        if (listed := self._ask("/containers/json?all=1")) is None:
            return None
        found = []
        for id in (container["Id"] for container in listed):
            if not (details := self._ask(f"/containers/{id}/json")):
                return None
            name, runtime = details["Name"].lstrip("/"), details["HostConfig"]["Runtime"]
            found.append(self._stored(id, name, runtime, self._runtimes))
        return found

    def _check_unused(self, name: str) -> None:
        default = daemons.flag(self._flags, "--default-runtime")
        if name in (default, self._config.get("default-runtime")):
            raise Refusal(f"{name} is dockerd's default-runtime", "change that first")
        containers = self._listed()
        if containers is None and (self._flags or programs.find("dockerd")):
            problem = f"dockerd does not say which containers need the runtime {name}"
            raise Refusal(problem, "run this again when docker ps works")
        refuse_if_needed(name, [c.label for c in containers or [] if c.handler == name])

    def _rewrites(self, name: str, launcher: Launcher | None) -> list[Rewrite]:
        """JSON has no comments in which to mark a change, so the original is kept beside the file.

        It stays while that has a runtime of ours. A kill leaves at most a spare backup.
        """
        ours = {key for key, path in self._runtimes.items() if launchers.is_ours(Path(path))}
        main, old, backup = self.main_config, self._text, Path(f"{self.main_config}{BACKUP}")
        if name in {"runc", *self._runtimes, *(self._config.get("runtimes") or {})} - ours:
            problem = f"dockerd has a runtime called {name} that is not ocishim's"
            raise Refusal(problem, "choose another --name")
        if launcher and daemons.flag(self._flags, "--add-runtime"):
            problem = f"dockerd runs with --add-runtime, and won't start if {main} has runtimes too"
            raise Refusal(problem, f"add --add-runtime {name}={launcher.path} to its unit")
        original = text_of(backup)
        if launcher:
            is_there = self._runtimes.get(name) == str(launcher.path)
            new = old if is_there else _with(old, name, str(launcher.path))
            planned = [Rewrite(main, old, new)]
            if not ours:
                planned.insert(0, Rewrite(backup, original, old, like=main))
        else:
            new = _without(old, name) if old and name in ours else old
            if ours == {name} and new == _without(_with(original, name, "/"), name):
                new = original  # No one has changed the file since.
            planned = [Rewrite(main, old, new)]
            if ours <= {name}:
                planned.append(Rewrite(backup, original, None))
        if new != old:
            _validate(main, old, new)
        return [step for step in planned if step.old != step.new]


def _not_reloaded(name: str, main: Path) -> Finding:
    return Finding(
        "docker-not-reloaded",
        ERROR,
        f"the running dockerd lacks the runtime {printable(name)} as {main} has it",
        "Its containers can't start, or don't pass through this launcher.",
        "Run systemctl reload docker.",
    )


def _split(text: str) -> tuple[str, str]:
    start = len(text) - len(text.lstrip(_BOM + _JSON_SPACE))
    return text[:start], text[start:]


def _with(text: str | None, name: str, path: str) -> str:
    """Add a member in the layout of the file's first one."""
    head, body = _split(text or "")
    first = re.match(r'\{(\s*)"', body)
    if not first:
        return json.dumps({"runtimes": {name: {"path": path}}}, indent=2) + "\n"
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
    dockerd = programs.find("dockerd")
    if dockerd and (reason := _rejection(dockerd, new)) and not _rejection(dockerd, old):
        problem = f"dockerd would reject {main} ({printable(reason, 600)})"
        raise Refusal(problem, "make the change by hand")


def _rejection(dockerd: str, text: str | None) -> str:
    with tempfile.TemporaryFile() as copy:
        copy.write(files.encode(text or "{}"))
        copy.flush()
        command = [dockerd, "--validate", "--config-file", f"/proc/self/fd/{copy.fileno()}"]
        result = programs.run(*command, fds=[copy.fileno()])
    return (files.decode(result.stderr).strip() or "it fails") if result.returncode else ""
