"""What a run with `--max-gap` has shown. Pure."""

from typing import NamedTuple

PASS, FAIL, NONE = "pass", "fail", "none"
STATUSES = {PASS: 0, FAIL: 1, NONE: 2}
UNSEEN = (
    "A trace sees no SMI, nothing that a hypervisor takes, no wait for memory or a cache, and not "
    "the owner's own page faults and system calls. Only a spinning loop, such as oslat, sees all."
)


class Observed(NamedTuple):
    longest_ns: int
    hangs: int
    lost: int
    has_owner: bool  # One has run on an isolated CPU.
    is_whole: bool


class Verdict(NamedTuple):
    result: str
    reason: str


def judge(seen: Observed, max_gap_ns: int) -> Verdict:
    """What was seen stands, whatever else was missed."""
    if seen.longest_ns > max_gap_ns:
        return Verdict(FAIL, "a gap was longer than the limit")
    if seen.hangs:
        return Verdict(FAIL, "a task hung")
    if seen.lost:
        return Verdict(NONE, f"{seen.lost} events were lost")
    if not seen.is_whole:
        return Verdict(NONE, "a signal ended the run early")
    if not seen.has_owner:
        return Verdict(NONE, "no container that owns an isolated CPU ran on it")
    return Verdict(PASS, "no gap was longer than the limit, and no task hung")
