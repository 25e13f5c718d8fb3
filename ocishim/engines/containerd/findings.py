"""Whether containerd calls the launcher, passes the annotations on, and has loaded all that."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...core.request import PATTERNS, TRANSITION
from ...errors import printable
from ...finding import ERROR, WARNING, Finding
from ...launchers import launcher
from ...launchers.launcher import Launcher
from ...node.host import Host
from ...system import programs
from ..toml import Table
from . import config, cri
from .distributions import Setup


@dataclass
class Checks:
    host: Host
    launchers: list[Launcher]
    setup: Setup
    reading: Table

    def all(self) -> Iterator[Finding]:
        for name, table in self.ours(config.handlers(self.reading)).items():
            yield from self._of_handler(f"containerd's handler {printable(name)}", table)
        socket = self.setup.socket(self.reading)
        if not self.host.sysroot and os.access(socket, os.W_OK):
            yield from self._of_daemon(socket)

    def ours(self, handlers: dict[str, Table]) -> dict[str, Table]:
        """Return those that name a launcher, in any spelling of the option."""
        return {
            name: table
            for name, table in handlers.items()
            for binary in _binaries(table)
            if launcher.is_ours(self._program(binary), self.host.sysroot)
        }

    def programs(self) -> list[Path]:
        tables = self.ours(config.handlers(self.reading)).values()
        return [self._program(config.binary(table)) for table in tables]

    def _program(self, binary: str) -> Path:
        # Each distribution gives its shims another PATH, so a name fits a launcher in any folder.
        folders = [str(ours.path.parent).removeprefix(self.host.sysroot) for ours in self.launchers]
        return programs.resolve(self.host, binary or "runc", folders + programs.SYSTEM_PATH)

    def _of_handler(self, label: str, table: Table) -> Iterator[Finding]:
        again = f"ocishim configure containerd again, and then {self.setup.restart}."
        binary, default = config.binary(table), config.default_handler(self.reading)
        if len(set(_binaries(table))) > 1:
            problem = f"{label} has {' and '.join(config.spellings(table, 'BinaryName'))}"
            consequence = f"containerd 2 takes the last, {printable(binary)}."
            yield Finding("handler-shadowed", ERROR, problem, consequence, f"Run {again}")
        if _driver(table) != _driver(default) and default.get("runtime_type") == config.SHIM:
            yield Finding(
                "cgroup-driver-differs",
                WARNING,
                f"{label} has the cgroup driver {_driver(table)}, "
                f"and the default handler {_driver(default)}",
                "The kubelet uses one driver, so these pods fail or escape their limits.",
                f"Give both the same SystemdCgroup: run {again}",
            )
        program = self._program(binary)
        if launcher.is_retired(program) or not (self.host.sysroot or program.exists()):
            yield Finding(
                "containerd-runtime-broken",
                ERROR,
                f"{label} names {program}, which is uninstalled",
                "Its pods can't start, or don't pass through ocishim.",
                f"Run ocishim install, {again}",
            )
        serving = launcher.read_if_any(program)
        yield from _annotations(label, table, bool(serving and serving.settings.default_transition))

    def _of_daemon(self, socket: str) -> Iterator[Finding]:
        try:
            running = cri.handlers(socket)
        except OSError:
            return  # It is stopped, or serves Docker alone.
        ours = self.ours(config.handlers(self.reading)) | self.ours(running)
        for name in (name for name in cri.outdated(running, self.reading) if name in ours):
            is_missing = name not in self.ours(running)
            yield Finding(
                "containerd-not-restarted",
                ERROR if is_missing else WARNING,
                f"the running containerd lacks the handler {printable(name)} "
                f"as {self.setup.main} has it",
                "Its pods can't start, or don't pass through ocishim."
                if is_missing
                else "Pods still start with the old settings.",
                f"Run {self.setup.restart}.",
            )


def _binaries(table: Table) -> list[str]:
    named = (str(table["options"][key]) for key in config.spellings(table, "BinaryName"))
    return [*filter(None, named)] or [""]


def _driver(table: Table) -> str:
    return "systemd" if config.option(table, "SystemdCgroup") else "cgroupfs"


def _annotations(label: str, table: Table, has_default: bool) -> Iterator[Finding]:
    patterns = [PurePosixPath(str(pattern)) for pattern in table.get("pod_annotations") or []]
    for key in PATTERNS:
        sample = PurePosixPath(key.replace("*", "a-name"))
        if not any(config.fits(sample, pattern) for pattern in patterns):
            yield Finding(
                "annotation-not-passed",
                ERROR if key == TRANSITION and not has_default else WARNING,
                f"{label} does not pass on {key}",
                "On a pod, that annotation has no effect.",
                "Run ocishim configure containerd again, or add it to the handler's "
                "pod_annotations; then restart containerd.",
            )
