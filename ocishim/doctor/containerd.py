"""Whether containerd calls the launcher, passes the annotations on, and has loaded all that."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..core.request import PATTERNS, TRANSITION
from ..engines.containerd import config, cri, dump
from ..engines.containerd.distributions import Setup
from ..engines.toml import Table
from ..errors import printable
from ..inventory import Inventory
from ..launchers import launcher
from ..node.host import Host
from ..system import programs
from ..system.programs import SYSTEM_PATH
from .finding import ERROR, WARNING, Finding


def read(host: Host, setup: Setup) -> Table:
    """Raises OSError or Refusal."""
    if setup.containerd and not host.sysroot:
        return dump.of_path(setup.containerd, setup.main)
    return config.merged(config.load(setup.main, host.sysroot))


def handlers(node: Inventory, all_handlers: dict[str, Table]) -> dict[str, Table]:
    """Return those that name a launcher, in any spelling of the option."""
    return {
        name: table
        for name, table in all_handlers.items()
        if any(launcher.is_ours(_program(node, one), node.host.sysroot) for one in _binaries(table))
    }


def _program(node: Inventory, binary: str) -> Path:
    # Each distribution gives its shims another PATH, so a name fits a launcher in any folder.
    folders = [str(one.path.parent).removeprefix(node.host.sysroot) for one in node.launchers]
    return programs.resolve(node.host, binary or "runc", folders + SYSTEM_PATH)


def check(node: Inventory, setup: Setup, reading: Table) -> Iterator[Finding]:
    again = f"Run ocishim configure containerd again, and then {setup.restart}."
    ours = handlers(node, config.handlers(reading))
    for name, table in ours.items():
        label, binary = f"containerd's handler {printable(name)}", config.binary(table)
        if len(set(_binaries(table))) > 1:
            spelled = " and ".join(config.spellings(table, "BinaryName"))
            consequence = f"containerd 2 takes the last, {printable(binary)}."
            yield Finding("handler-shadowed", ERROR, f"{label} has {spelled}", consequence, again)
        own, default = map(_driver, (table, config.default_handler(reading)))
        if own != default and config.default_handler(reading).get("runtime_type") == config.SHIM:
            yield Finding(
                "cgroup-driver-differs",
                WARNING,
                f"{label} has the cgroup driver {own}, and the default handler {default}",
                "The kubelet uses one driver, so these pods fail or escape their limits.",
                f"Give both the same SystemdCgroup: {again[0].lower()}{again[1:]}",
            )
        serving = (one for one in node.launchers if one.path == _program(node, binary))
        has_default = any(one.settings.default_transition for one in serving)
        yield from _annotations(label, table, has_default)
    if not node.host.sysroot:
        yield from _running(node, setup, reading)


def _running(node: Inventory, setup: Setup, reading: Table) -> Iterator[Finding]:
    socket = setup.socket(reading)
    if not os.access(socket, os.W_OK):
        return
    try:
        running = cri.handlers(socket)
    except OSError:
        return  # It is stopped, or serves Docker alone.
    ours = handlers(node, config.handlers(reading)) | handlers(node, running)
    for name in (name for name in cri.outdated(running, reading) if name in ours):
        is_missing = name not in handlers(node, running)
        yield Finding(
            "containerd-not-restarted",
            ERROR if is_missing else WARNING,
            f"the running containerd lacks the handler {printable(name)} as {setup.main} has it",
            "Its pods can't start, or don't pass through ocishim."
            if is_missing
            else "Pods still start with the old settings.",
            f"Run {setup.restart}.",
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
