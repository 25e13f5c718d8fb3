"""A watchdog for `create`, `start` and detached `exec`. Its work is in `rescue`."""

import time

from ..node import files, libc
from . import helper
from .invocation import Invocation


def arm(invocation: Invocation, seconds: float, state_dir: str) -> None:
    """Bound the rest of this call, and the runtime that it will become."""
    end = time.monotonic() + seconds
    is_new = invocation.call.verb == "create" and not files.exists(state_dir)

    def watch(peer: helper.Peer) -> None:
        peer.release()
        while peer.runs() and time.monotonic() < end:
            peer.wait(end - time.monotonic())
        if peer.runs():
            from .rescue import Rescue  # Hardly ever needed, and not lean.

            Rescue(invocation, seconds, state_dir, peer).run(clean_up=is_new)

    # Callers without a log read the reason from stderr.
    helper.start(watch, invocation, keep=[2])
    # crun's process is an orphan from the start; this keeps it in sight.
    libc.become_subreaper()
