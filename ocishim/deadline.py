"""A watchdog for `create`, `start` and detached `exec`. Its work is in `rescue`."""

from __future__ import annotations

import posix
import time

from . import files, helper, libc, procfs
from .argv import Call
from .settings import Settings


def arm(call: Call, settings: Settings, state_dir: str) -> None:
    """Bound the runtime that this process will become."""
    end = time.monotonic() + float(settings.deadline)
    is_new = call.verb == "create" and not files.exists(state_dir)
    # A caller that forked before it became the launcher has children that are not ours.
    foreign = procfs.children(posix.getpid())
    # crun's init is an orphan from the start; this keeps it in sight.
    libc.become_subreaper()

    def watch(runtime: helper.Watch) -> None:
        while runtime.runs() and time.monotonic() < end:
            runtime.wait(end - time.monotonic())
        if runtime.runs():
            from .rescue import Rescue

            Rescue(call, settings, state_dir, runtime.pid, foreign).run(clean_up=is_new)

    # Callers without a log read the reason from stderr.
    helper.spawn(watch, read=[], keep=[2])
