"""Every running container has a shim or a conmon, whichever store its engine keeps it in.

That calls the program that it was started with, to kill and to delete the container too.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..core import quickjson
from ..core.request import Pod
from ..errors import Refusal
from ..node import files, procfs
from ..node.host import Host
from ..system import daemons, programs
from .containerd import distributions
from .engine import label

MANAGER = "io.container.manager"  # CRI-O and Podman put their names in this annotation.


class Monitor(NamedTuple):
    id: str  # Of its container.
    name: str
    program: Path
    bundle: str
    annotations: dict[str, str]

    @property
    def pod(self) -> Pod:
        return Pod(self.annotations)

    @property
    def label(self) -> str:
        return label(self.id, self.name, self.pod.namespace, self.pod.name)

    @property
    def manager(self) -> str:
        return self.annotations.get(MANAGER, "")


def running(host: Host) -> Iterator[Monitor]:
    for pid in procfs.pids(f"{host.sysroot}/proc"):
        comm = host.text(f"/proc/{pid}/comm")
        if not comm.startswith(("containerd-shim", "conmon")):
            continue
        words = host.text(f"/proc/{pid}/cmdline").split("\0")
        if comm.startswith("conmon"):
            runtime, bundle = conmons_runtime(host, pid), daemons.flag(words, "-b", "--bundle")
        else:  # Its working directory is a bundle, where it has noted the runtime.
            runtime, bundle = host.text(f"/proc/{pid}/cwd/runtime") or "runc", f"/proc/{pid}/cwd"
        if runtime and any(words):  # One that has ended has no command line.
            id, name = daemons.flag(words, "-id", "-c", "--cid"), daemons.flag(words, "-n")
            program = called_by(host, pid, runtime)
            yield Monitor(id or str(pid), name, program, bundle, annotations_in(host, bundle))


def annotations_in(host: Host, bundle: str) -> dict[str, str]:
    try:
        found = quickjson.loads(files.read(f"{host.sysroot}{bundle}/config.json"))["annotations"]
        return {key: str(value) for key, value in dict(found).items()}
    except (KeyError, OSError, TypeError, ValueError, Refusal):
        return {}


def conmons_runtime(host: Host, pid: int) -> str:
    """Return the runtime that a conmon or conmon-rs was given; nothing for another process."""
    if not host.text(f"/proc/{pid}/comm").startswith("conmon"):
        return ""
    return daemons.flag(host.text(f"/proc/{pid}/cmdline").split("\0"), "-r", "--runtime")


def called_by(host: Host, monitor: int, name: str) -> Path:
    """Return the file that a monitor finds on its PATH, where it looks at each call."""
    if name.startswith("/"):
        return Path(host.sysroot + name)
    environ = host.text(f"/proc/{monitor}/environ").split("\0")
    path = next((entry[5:] for entry in environ if entry.startswith("PATH=")), "")
    # Reading that takes CAP_SYS_PTRACE, which neither watch's unit nor its pod has.
    usual = [*programs.SHIM_PATH, *distributions.bin_dirs(host.sysroot), *programs.SYSTEM_PATH]
    return programs.resolve(host, name, programs.absolute_folders(path) or usual)


def calling(host: Host, *paths: Path) -> list[Monitor]:
    targets = set(map(os.path.realpath, paths))
    return [monitor for monitor in running(host) if os.path.realpath(monitor.program) in targets]
