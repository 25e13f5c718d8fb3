"""Which program an engine really calls for a container's execs, and whether that is ocishim."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ..core import runtimes
from ..engines.containerd import distributions
from ..errors import Refusal, quoted
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import binary, files
from ..node.container import Container
from ..node.host import Host
from ..system import daemons
from ..system.programs import SYSTEM_PATH, absolute_folders, resolve

_CONMON_ENGINES = {"cri-o": "CRI-O", "libpod": "Podman"}
# containerd puts these first on its shims' PATH.
SHIM_FOLDERS = (
    "/opt/containerd/bin",
    "/var/lib/rancher/k3s/agent/containerd/bin",
    "/var/lib/rancher/rke2/agent/containerd/bin",
)


@dataclass(frozen=True)
class Route:
    """With neither a fault nor a doubt, execs pass through ocishim."""

    engine: str = ""  # Empty if none monitors the container.
    program: Path | None = None  # What the engine calls.
    launcher: Launcher | None = None  # With a doubt, the likeliest one.
    fault: str = ""  # Why they do not.
    doubt: str = ""  # Why there is no telling.
    lack: str = ""  # Why they pass through ocishim without an installed launcher's options.


def of(container: Container) -> Route:
    host, monitor = container.host, _monitor(container)
    bundle = f"{host.sysroot}{container.bundle}"
    if container.bundle and files.exists(f"{bundle}/runtime"):
        engine = "Docker" if Path(bundle).parent.name == "moby" else "containerd"
        name = files.peek(f"{bundle}/runtime") or "runc"
    elif name := conmons_runtime(host, monitor):
        manager = container.annotations.get("io.container.manager", "")
        engine = _CONMON_ENGINES.get(manager, "conmon")
    else:
        return Route(doubt="no engine monitors it, so an exec may come through any program")

    called = called_by(host, monitor, name)
    route, words = Route(engine, called), f"{engine} runs it with {quoted(name, 256)}"
    program = launcher.behind(called, host.sysroot)
    if launcher.is_launcher(program):
        try:
            return replace(route, launcher=launcher.read(program))
        except Refusal as error:
            return replace(route, doubt=error.problem)
    if launcher.is_command(program):
        return route
    if not program.is_file():
        if not host.sysroot:
            return replace(route, fault=f"{words}, which does not exist")
        if program.name not in runtimes.OLDEST:  # A sosreport has no programs in it.
            return replace(route, doubt=f"{words}, which the sysroot lacks")
    elif is_foreign_wrapper(program):
        return replace(route, doubt=f"{words}, a wrapper that may or may not call ocishim")
    return replace(route, fault=f"{words}, not through ocishim")


def called_by(host: Host, monitor: int, name: str) -> Path:
    """Return the file that a monitor finds on its PATH, where it looks at each call."""
    if name.startswith("/"):
        return Path(host.sysroot + name)
    environ = host.text(f"/proc/{monitor}/environ").split("\0")
    path = next((one[5:] for one in environ if one.startswith("PATH=")), "")
    # Reading that takes CAP_SYS_PTRACE, which neither watch's unit nor its pod has.
    usual = [*SHIM_FOLDERS, *distributions.bin_dirs(host.sysroot), *SYSTEM_PATH]
    return resolve(host, name, absolute_folders(path) or usual)


def is_foreign_wrapper(program: Path) -> bool:
    """Whether a file is neither a runtime nor ours, and so may call any launcher."""
    tests = (launcher.is_launcher, launcher.is_retired, launcher.is_command)
    if not os.path.isfile(program) or any(is_ours(program) for is_ours in tests):
        return False
    return _is_wrapper(str(program), files.stamp(str(program)))


@lru_cache
def _is_wrapper(path: str, stamp: str) -> bool:
    return runtimes.DIRECT not in binary.traits(path)


def _monitor(container: Container) -> int:
    """containerd's shim and conmon are subreapers, so init is their child."""
    parent = container.host.line(f"/proc/{container.pid}/status", "PPid:").strip()
    return int(parent) if parent.isdigit() else 0


def conmons_runtime(host: Host, pid: int) -> str:
    """Return the runtime that a conmon or conmon-rs was given; nothing for another process."""
    if not host.text(f"/proc/{pid}/comm").startswith("conmon"):
        return ""
    return daemons.flag(host.text(f"/proc/{pid}/cmdline").split("\0"), "-r", "--runtime")
