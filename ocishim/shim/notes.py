"""ocishim's files in a container's state directory, which the runtime deletes with the container.

A note that can't be written is left out, or stays as it was.
"""

from __future__ import annotations

import posix

from ..node import files, procfs


class Notes:
    def __init__(self, state_dir: str, init_pid: int = 0) -> None:
        self.state_dir = state_dir
        self.init_pid = init_pid  # The container's init, once it is known.
        try:
            # Before the container is read. If its id is then used again, our notes go nowhere.
            self.fd = posix.open(state_dir, posix.O_RDONLY | posix.O_DIRECTORY)
        except OSError:
            self.fd = -1

    def __enter__(self) -> Notes:
        return self

    def __exit__(self, *_: object) -> None:
        if self.fd >= 0:
            posix.close(self.fd)

    def read(self, name: str) -> str:
        try:
            return files.read(self._path(name))
        except (OSError, files.TooLarge):
            return ""

    def replace(self, name: str, text: str, mtime_ns: int | None = None) -> bool:
        """Return whether the note now has `text`. A reader gets the old one or the new."""
        if mtime_ns is None and text and self.read(name) == text:
            return True
        draft = f"{name}.{posix.getpid()}"
        self.remove(draft)
        return self._make(text, mtime_ns, draft, name)

    def lock(self, seconds: float) -> bool:
        """Return whether this call got the lock. It lasts until `with` or the call ends."""
        return files.lock(self.fd, seconds)

    def remove(self, name: str) -> None:
        try:
            posix.unlink(self._path(name))
        except OSError:
            pass

    def append(self, name: str, text: str) -> None:
        if not self.add(name, text):
            try:
                files.write(self._path(name), text, posix.O_APPEND)
            except OSError:
                pass

    def write_at(self, name: str, offset: int, text: str) -> None:
        self.add(name, "")
        try:
            fd = posix.open(self._path(name), posix.O_WRONLY)
            try:
                posix.pwrite(fd, files.encode(text), offset)
            finally:
                posix.close(fd)
        except OSError:
            pass

    def add(self, name: str, text: str) -> bool:
        """Return whether this call made the note. It has no name until it is whole."""
        return self._make(text, None, name, name)

    def _make(self, text: str, mtime_ns: int | None, first_name: str, name: str) -> bool:
        try:
            fd = posix.open(self._path("."), posix.O_TMPFILE | posix.O_WRONLY, 0o600)
            try:
                files.write_all(fd, files.encode(text))
                if mtime_ns is not None:
                    posix.utime(fd, ns=(0, mtime_ns))
                return self._link(fd, first_name, name)
            finally:
                posix.close(fd)
        except OSError:
            return False

    def _link(self, fd: int, first_name: str, name: str) -> bool:
        """Name a file, unless the container may be going. Only a rename can replace another.

        A file that appears while the runtime empties the directory makes `delete` fail. The
        runtime gets that far only after init has died.
        """
        init = self.init_pid or posix.getpid()
        if not procfs.is_alive(init):
            return False
        # The detour fails once init has been reaped, however long we stall after the look above.
        descriptors = f"/proc/{init}/../self/fd"
        posix.link(f"{descriptors}/{fd}", first_name, dst_dir_fd=self.fd)
        if first_name != name:
            try:
                posix.rename(f"{descriptors}/{self.fd}/{first_name}", name, dst_dir_fd=self.fd)
            except OSError:
                self.remove(first_name)
                raise
        if procfs.is_alive(init):
            return True
        self.remove(name)
        return False

    def _path(self, name: str) -> str:
        return f"/proc/self/fd/{self.fd}/{name}"
