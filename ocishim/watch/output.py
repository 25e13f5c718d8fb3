"""Output that never holds its writer up. What a slow reader has no room for is dropped."""

import os
import select
import threading
from collections import deque
from collections.abc import Callable

MOST_BYTES = 1 << 20
_GRACE_SECONDS = 2


class Output:
    """A thread does the writes. O_NONBLOCK would also change the file for all who share it."""

    def __init__(self, fd: int) -> None:
        self.dropped = 0  # Lines.
        self.is_broken = False
        self._fd = fd
        self._texts: deque[bytes] = deque()
        self._taken = self._written = 0  # Bytes.
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_behind(self) -> bool:
        return self._taken > self._written

    def write(self, text: str, *, always: bool = False) -> None:
        """It is taken whole or not at all."""
        data = text.encode(errors="backslashreplace")
        with self._changed:
            is_full = self._taken - self._written + len(data) > MOST_BYTES
            if self.is_broken or (is_full and not always):
                self.dropped += text.count("\n")
                return
            self._texts.append(data)
            self._taken += len(data)
            self._changed.notify_all()

    def drain(self, is_urgent: Callable[[], bool]) -> None:
        """Wait for the reader; once `is_urgent`, only for a moment."""
        with self._changed:
            while True:
                is_last = is_urgent()
                if self._changed.wait_for(self._is_done, _GRACE_SECONDS) or is_last:
                    return

    def _is_done(self) -> bool:
        return self.is_broken or not self.is_behind

    def _run(self) -> None:
        while not self.is_broken:
            with self._changed:
                self._changed.wait_for(lambda: self._texts)
                data = self._texts.popleft()
            is_written = self._write(memoryview(data))
            with self._changed:
                self._written += len(data)
                self.is_broken = not is_written
                self._changed.notify_all()

    def _write(self, data: memoryview) -> bool:
        while data:
            try:
                data = data[os.write(self._fd, data) :]
            except BlockingIOError:  # Another process has set that flag.
                select.select([], [self._fd], [])
            except BrokenPipeError:
                return False
            except OSError:  # A full disk may have room again.
                with self._changed:
                    self.dropped += bytes(data).count(b"\n")
                break
        return True
