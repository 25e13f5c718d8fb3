"""Why the tick runs on a CPU, as `can_stop_full_tick` tells it. Pure."""

from __future__ import annotations

from collections.abc import Callable
from typing import Optional

from .who import Sender

FUNCTIONS = ("tick_nohz_handler", "tick_nohz_highres_handler", "tick_sched_timer")
KICK = "nohz_full_kick_func"  # Whoever sets a dependency sends this.
POSIX_TIMER, PERF_EVENTS, SCHED, CLOCK_UNSTABLE, RCU = (
    "posix_timer",
    "perf_events",
    "sched",
    "clock_unstable",
    "rcu",
)
TIMER_DUE, NOT_NOHZ_FULL = "timer_due", "not_nohz_full"
# include/linux/tick.h
_DEPENDENCIES = {1: POSIX_TIMER, 2: PERF_EVENTS, 4: SCHED, 8: CLOCK_UNSTABLE, 16: RCU, 32: RCU}
Find = Callable[[], Optional[Sender]]


class Tick:
    def __init__(self) -> None:
        self.kicker: Sender | None = None
        self._reason = ""
        self._sender: Sender | None = None

    def checked(self, dependency: int, rival: Find, current: Find) -> None:
        """The kernel has tried to stop it, as it does after each interrupt."""
        reason = _DEPENDENCIES.get(dependency, "") if dependency else TIMER_DUE
        if reason != self._reason:
            self._sender = self.kicker if reason in (POSIX_TIMER, PERF_EVENTS) else None
        if reason == SCHED:
            self._sender = rival() or self._sender
        elif reason == POSIX_TIMER:  # Such a timer belongs to the task that runs.
            self._sender = self._sender or current()
        self._reason, self.kicker = reason, None

    def fired(self, rival: Find) -> tuple[str, Sender | None]:
        """Return the reason and the sender of this tick."""
        sender = self._sender
        if self._reason == SCHED:
            # It fires once more after a rival has gone. Later ticks are not that task's doing.
            self._sender = rival()
            sender = self._sender or sender
        return self._reason, sender
