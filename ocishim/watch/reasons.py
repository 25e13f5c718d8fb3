"""What kept a thread from running in a gap. Pure."""

from typing import NamedTuple

from . import gaps
from .gaps import Gap
from .who import IDLE

INTRUDER, SIBLING, OVERRUN = "intruder", "thread", "overrun"
TIMER, SLACK, WAKING = "timer", "slack", "waking"
FROZEN, STOPPED, BLOCKED, FAULTS = "frozen", "stopped", "blocked", "page_faults"
QUOTA, RT_THROTTLING, UNNAMED = "quota", "rt_throttling", "unknown"


class Circumstances(NamedTuple):
    """What the trace does not tell of the thread, around the time of the gap."""

    is_realtime: bool = False
    was_frozen: bool = False  # By cgroup v1, which has no event for that.
    was_throttled: bool = False  # By its CFS quota.
    had_major_faults: bool = False
    siblings: frozenset[int] = frozenset()  # The other threads of its workload.


def of(gap: Gap, around: Circumstances) -> str:
    """Return whatever has taken the most of it."""
    was_held = gap.began >= gaps.BLOCKED
    # The time until it was runnable.
    held = (gap.ready or gap.end) - gap.start if was_held or gap.timer_cpu is not None else 0
    parts = gap.by_time()
    was_idle = not parts or parts[0].who == IDLE
    if gap.began == gaps.FROZEN or (around.was_frozen and (was_idle or was_held)):
        return FROZEN
    if held > gap.ns // 2:
        if gap.began == gaps.STOPPED:
            return STOPPED
        if gap.began == gaps.BLOCKED:
            return FAULTS if around.had_major_faults else BLOCKED
        if min(gap.slack, held) > gap.ns // 2:
            return SLACK
        if gap.timer_cpu != gap.cpu:
            return TIMER
    if not parts:
        return UNNAMED
    if not was_idle:
        if parts[0].pid == gap.tid:
            return FAULTS if around.had_major_faults else OVERRUN
        return SIBLING if parts[0].pid in around.siblings else INTRUDER
    if around.is_realtime and gap.began == gaps.PREEMPTED:
        return RT_THROTTLING
    return QUOTA if around.was_throttled and not around.is_realtime else WAKING
