"""Mounts a file of ours over a cgroup's file, wherever one mount namespace shows that.

The namespace is the tenant's. So a path there counts only once its descriptor has proved to be
the very file that is meant, and all that is done inside is done on such descriptors.
"""

from __future__ import annotations

import posix

from ...core.shared import Obstacle
from .. import child, files, libc

CLONE_NEWNS = 0x20000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 0x1, 0x2, 0x4, 0x8, 0x20
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_DETACH = 0x2
AT_FDCWD = -100
OPEN_TREE_CLONE = 0x1
MOVE_MOUNT_F_EMPTY_PATH, MOVE_MOUNT_T_EMPTY_PATH = 0x4, 0x40
# Since Linux 5.2, with the same numbers on every architecture. glibc has them only since 2.36.
SYS_OPEN_TREE, SYS_MOVE_MOUNT = 428, 429


class _Mount:
    """One line of /proc/PID/mountinfo; see proc_pid_mountinfo(5)."""

    def __init__(self, line: str) -> None:
        fields = line.partition(" - ")[0].split(" ")
        self.id = fields[0]
        self.device = posix.makedev(*map(int, fields[2].split(":")))
        self.root, self.point = (_unescaped(path).rstrip("/") for path in fields[3:5])
        self.is_shared = any(field.startswith("shared:") for field in fields[6:])


def cover(pid: int, rootfs: str, top: str, sources: dict[str, str]) -> None:
    """Mount each of `sources`, read-only, over the cgroup file that is its key.

    `top` is where we see that hierarchy. Until init has pivoted, its namespace has copies of the
    node's mounts as well, and only those in `rootfs` count. Raises OSError and Obstacle.
    """
    namespaces = [_identity(f"/proc/{process}/ns/mnt") for process in (pid, "self")]
    if namespaces[0] == namespaces[1]:
        raise Obstacle("view")
    mounts = {mount.id: mount for mount in _mounts(pid) if _is_in(mount.point, rootfs)}
    targets: dict[int, str] = {}
    try:
        for real, source in sources.items():
            identity, path = _identity(real), real.removeprefix(top)
            of_device = (mount for mount in mounts.values() if mount.device == identity[0])
            showing = (mount for mount in of_device if _is_in(path, mount.root))
            paths = {mount.point + path.removeprefix(mount.root) for mount in showing}
            targets.update(dict.fromkeys(_open_all(pid, paths, identity), source))
        for fd in targets:
            mount = mounts.get(_mount_id(fd))
            if not mount or mount.is_shared:
                raise Obstacle("propagation")
        if targets:
            child.run(lambda: _attach(pid, targets))
    finally:
        for fd in targets:
            posix.close(fd)


def uncover(pid: int, source: str) -> None:
    """Undo `cover` for one source. Raises OSError."""
    identity, name = _identity(source), source.rpartition("/")[2]
    paths = {m.point for m in _mounts(pid) if m.device == identity[0] and m.root.endswith(name)}
    targets = _open_all(pid, paths, identity)
    try:
        if targets:
            child.run(lambda: _detach(pid, targets))
    finally:
        for fd in targets:
            posix.close(fd)


def _attach(pid: int, targets: dict[int, str]) -> None:
    # A clone has the flags and the peers of its original. So that is made read-only and private
    # first, in a namespace of our own: the container never has it otherwise.
    libc.call("unshare", CLONE_NEWNS)
    libc.call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    for path in map(files.encode, set(targets.values())):
        libc.call("mount", path, path, None, MS_BIND, None)
        flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC
        libc.call("mount", None, path, None, flags, None)
    clones = {
        fd: libc.call("syscall", SYS_OPEN_TREE, AT_FDCWD, files.encode(path), OPEN_TREE_CLONE)
        for fd, path in targets.items()
    }
    _enter(pid)
    by_descriptors = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
    for fd, clone in clones.items():
        libc.call("syscall", SYS_MOVE_MOUNT, clone, b"", fd, b"", by_descriptors)


def _detach(pid: int, targets: list[int]) -> None:
    descriptors = posix.open("/proc/self/fd", posix.O_PATH)  # Not the container's /proc.
    _enter(pid)
    posix.fchdir(descriptors)
    for fd in targets:
        libc.call("umount2", b"%d" % fd, MNT_DETACH)


def _enter(pid: int) -> None:
    """From here on `/` is the tenant's, so nothing may be imported or opened."""
    libc.call("setns", posix.open(f"/proc/{pid}/ns/mnt", posix.O_RDONLY), CLONE_NEWNS)


def _open_all(pid: int, paths: set[str], identity: tuple[int, int]) -> list[int]:
    """Return descriptors of those paths that lead to the file with this identity."""
    found = []
    for path in paths:
        try:
            fd = posix.open(f"/proc/{pid}/root{path}", posix.O_PATH | posix.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):  # Another mount hides it.
            continue
        if _identity(fd) == identity:
            found.append(fd)
        else:
            posix.close(fd)
    return found


def _mounts(pid: int) -> list[_Mount]:
    return [_Mount(line) for line in files.read(f"/proc/{pid}/mountinfo").split("\n") if line]


def _mount_id(fd: int) -> str:
    return files.read(f"/proc/self/fdinfo/{fd}").partition("mnt_id:")[2].split()[0]


def _identity(file: str | int) -> tuple[int, int]:
    status = posix.stat(file)
    return status.st_dev, status.st_ino


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _unescaped(path: str) -> str:
    for character in " \t\n\\":
        path = path.replace(f"\\{ord(character):03o}", character)
    return path
