"""Frees an attached runc that has missed its command's end; see `Runtime.may_miss_exit`.

The bare runtime does that too, on a busy machine. It ignores a SIGCHLD that it did not need.
"""

import os
import signal
import threading
from contextlib import suppress

from ocishim.node import procfs

from .parts import RUNTIMES, WORKAROUNDS, descendants


def start():
    """Look after every such runc below this process. Returns the function that ends that."""
    done = threading.Event()
    threading.Thread(target=_watch, args=(done,), daemon=True).start()
    return done.set


def _watch(done):
    """Only one that has the same dead child at two looks is stuck."""
    before = set()
    while not done.wait(1):
        family = descendants(os.getpid())
        now = {(procfs.parent(pid), pid) for pid in family if procfs.state(pid) == "Z"}
        for parent, _ in now & before:
            with suppress(OSError):
                if _is_affected(parent):
                    os.kill(parent, signal.SIGCHLD)
                    WORKAROUNDS["SIGCHLD for a runc 1.4.1 that had missed its command's end"] += 1
        before = now


def _is_affected(pid):
    # By size, as some tests run a copy under another name.
    return os.path.getsize(f"/proc/{pid}/exe") == RUNTIMES["new-runc"].stat().st_size
