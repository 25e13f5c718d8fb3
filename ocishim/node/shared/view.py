"""What a container reads in its cpuset's files: files of ours, mounted over the kernel's.

They are in the runtime's state directory, and so go with the container. Nothing reads them back
as a fact. `mount` puts them in place.
"""

from __future__ import annotations

import posix

from ... import cpulist
from ...core import quickjson
from ...core.shared import CHANGE_NOTE, NOTE, Obstacle, Sharing
from ...cpulist import Cpus
from .. import cgroup, files
from ..container import Container
from ..host import Host

PREFIX = "ocishim."
_LABEL = "security.selinux"


def names(host: Host) -> tuple[str, str]:
    return "cpuset.cpus", "cpuset.cpus.effective" if host.is_unified else "cpuset.effective_cpus"


def texts(host: Host, cpuset_dir: str, added: Cpus) -> dict[str, str]:
    """Return what each file should say, by the name of our copy."""
    cpus = {name: host.cpus(f"{cpuset_dir}/{name}") - added for name in names(host)}
    return {PREFIX + name: cpulist.render(own) + "\n" for name, own in cpus.items()}


def is_stale(container: Container) -> bool:
    """Whether a change was cut short, or the cpuset has changed behind ocishim's back."""
    if files.exists(f"{container.state_dir}/{CHANGE_NOTE}"):
        return True
    added = Sharing.from_line(files.peek(f"{container.state_dir}/{NOTE}")).added
    host = Host(container.host.sysroot)  # The container's may be a snapshot.
    if not added or not host.has(container.cpuset_dir):
        return False
    if lacks_label(container.state_dir, container.linux("mountLabel")):
        return True
    wanted = texts(host, container.cpuset_dir, added).items()
    differs = any(files.peek(f"{container.state_dir}/{n}") != text.strip() for n, text in wanted)
    return differs or cgroup.is_exclusive(host, container.cpuset_dir)


def labels_in(config: quickjson.Object) -> tuple[str, str]:
    paths = ("linux", "mountLabel"), ("process", "selinuxLabel")
    of_mounts, of_process = (str(quickjson.dig(config, *path) or "") for path in paths)
    return of_mounts, of_process


def label_of(path: str) -> bytes:
    """Return nothing without SELinux. An engine may not be allowed to look at /sys/fs/selinux."""
    try:
        return posix.getxattr(path, _LABEL)
    except OSError:
        return b""


def lacks_label(state_dir: str, of_mounts: str) -> bool:
    """Whether the view still has that of its folder, as release 0.3.0 could leave it."""
    own = label_of(f"{state_dir}/{PREFIX}cpuset.cpus") if of_mounts else b""
    return bool(own) and own == label_of(f"{state_dir}/{NOTE}")


def label(path: str, of_mounts: str, of_process: str) -> None:
    """Let a confined workload read it, as it does its /dev. Raises OSError and Obstacle."""
    if not label_of(path):
        return
    if of_mounts:
        posix.setxattr(path, _LABEL, files.encode(of_mounts))
    elif of_process:
        raise Obstacle("no-mount-label")


def rewrite(path: str, text: str) -> None:
    """In place, because a mount keeps the file that it was made of."""
    fd = posix.open(path, posix.O_WRONLY)
    try:
        # One write covers the old list, so that a reader gets the old or the new.
        posix.write(fd, files.encode(text).ljust(posix.fstat(fd).st_size, b"\n"))
        posix.ftruncate(fd, len(text))
    finally:
        posix.close(fd)
