"""Finds and runs the system's programs."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from ..errors import Refusal, printable
from ..node import files
from ..node.host import Host

SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
# containerd puts these first on its shims' PATH.
SHIM_PATH = [
    "/opt/containerd/bin",
    "/var/lib/rancher/k3s/agent/containerd/bin",
    "/var/lib/rancher/rke2/agent/containerd/bin",
]


def user_path() -> list[str]:
    return absolute_folders(os.environ.get("PATH", ""))


def absolute_folders(path: str) -> list[str]:
    return [folder for folder in path.split(":") if folder.startswith("/")]


def find_all(name: str, folders: list[str]) -> list[Path]:
    paths = (Path(folder, name) for folder in folders)
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]


def find(name: str) -> str:
    """Return the one that the user's shell would run, or else the system's; or nothing."""
    return next(map(str, find_all(name, user_path() + SYSTEM_PATH)), "")


def resolve(host: Host, name: str, folders: list[str] = SYSTEM_PATH) -> Path:
    """Return the file that an engine runs for a name or path in its config."""
    paths = [Path(host.sysroot + os.path.join(folder, name)) for folder in folders]
    # A sosreport has lost the files' modes.
    runnable = (p for p in paths if os.path.isfile(p) and (host.sysroot or os.access(p, os.X_OK)))
    return next(runnable, paths[0])


def run(*command: str, fds: Sequence[int] = (), **options: Any) -> CompletedProcess[bytes]:
    """Run a program for an answer, such as what an engine makes of a config."""
    try:
        # In /, as under systemd: old containerds resolve relative globs in the working directory.
        return subprocess.run(
            command, input=b"", capture_output=True, cwd="/", pass_fds=fds, timeout=120, **options
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{' '.join(command[:4])} does not finish", "run it to see why") from None


def output(*command: str) -> str:
    """Return nothing if it fails in any way."""
    with suppress(OSError, Refusal):
        if not (result := run(*command)).returncode:
            return files.decode(result.stdout)
    return ""


def last_complaint(result: CompletedProcess[bytes]) -> str:
    return printable("".join(files.decode(result.stderr).strip().splitlines()[-1:]), 600)
