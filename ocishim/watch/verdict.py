"""What a run with `--max-gap` has shown. Pure.

PASS means that no judged thread was ever later than the limit. If unsure, there is none.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from . import books, wording
from .books import Amount, Untraced
from .members import PROBE_NS, Member
from .threads import AWAY

PASS, FAIL, NONE = "pass", "fail", "none"
STATUSES = {PASS: 0, FAIL: 1, NONE: 2}
UNSEEN = (
    "A trace sees no SMI, no wait for memory or a cache, no delay before a device's interrupt, and "
    "not the time of a thread's own system calls and minor page faults. Only a spinning loop, such "
    "as oslat, sees all."
)
_MOST_DOUBTS = 10


class Observed(NamedTuple):
    start: int
    end: int
    judged: list[Member]
    untraced: dict[Untraced, Amount]
    hangs: int = 0
    lost: int = 0
    is_whole: bool = True
    sees_timers: bool = True
    owners: tuple[str, ...] = ()  # Those of `--owner`.


class Verdict(NamedTuple):
    result: str
    reason: str
    doubts: list[str]  # All that stands in the way of a pass, besides gaps and hangs.
    max_gap: float
    cpus: list[int]


def judge(seen: Observed, limit: int) -> Verdict:
    """What was seen stands, whatever else was missed."""
    doubts = list(dict.fromkeys(_doubts(seen, limit)))[:_MOST_DOUBTS]
    if any(member.histogram.longest > limit for member in seen.judged):
        result, reason = FAIL, "a gap was longer than the limit"
    elif seen.hangs:
        result, reason = FAIL, "a task hung"
    elif doubts:
        result, reason = NONE, doubts[0]
    else:
        result, reason = PASS, "no judged thread was later than the limit, and no task hung"
    cpus = sorted({member.thread.cpu for member in seen.judged if _has_tried(member)})
    return Verdict(result, reason, doubts, limit / 1e9, cpus)


def _doubts(seen: Observed, limit: int) -> Iterator[str]:
    if seen.lost:
        yield f"{seen.lost} events were lost"
    if not seen.is_whole:
        yield "a signal ended the run early"
    if (off := Untraced(books.TRACING_OFF)) in seen.untraced:
        yield wording.untraced(off, seen.untraced[off])
    active = [member for member in seen.judged if _has_tried(member)]
    if not active:
        yield "no thread that is judged ran on an isolated CPU"
    for owner in seen.owners:
        if not any(member.workload.owner == owner for member in active):
            yield f"no thread of --owner {owner} that is judged ran on an isolated CPU"
    for member in seen.judged:
        name = f"the thread {member.name} of {member.workload}"
        yield from (f"{name} {doubt}" for doubt in _of_thread(member, seen, limit))
    cpus = {None, *(member.thread.cpu for member in seen.judged)}
    for what, amount in seen.untraced.items():
        if what.cpu in cpus and not 0 < amount.ns <= limit:
            yield wording.untraced(what, amount)


def _of_thread(member: Member, seen: Observed, limit: int) -> Iterator[str]:
    thread = member.thread
    # A workload may start helpers that are soon done, and which inherit its priority.
    has_stayed = thread.first_seen <= seen.start or member.present_ns(seen.end) >= PROBE_NS
    when = wording.time(thread.since - seen.start)
    if thread.state is AWAY:
        yield f"left the isolated CPUs after {when}"
    elif member.has_ended and has_stayed:
        yield f"ended after {when}"
    if thread.wakeups and not seen.sees_timers:
        yield "sleeps, and this kernel hides its timers: see CAP_SYSLOG and kernel.kptr_restrict"
    if thread.doubt[0] > limit:
        yield f"may have been late: {thread.doubt[1]}"
    if member.major_faults:
        yield f"had {member.major_faults} major page faults, whose times add up"


def _has_tried(member: Member) -> bool:
    return bool(member.thread.ran or member.histogram.ns)
