"""Gives each gap that may be reported what ran in it, and its reason."""

from __future__ import annotations

import heapq

from ..node.host import Host
from . import reasons
from .gaps import BLOCKED, Gap
from .ledger import Ledger
from .limits import Limits
from .members import Member, Members
from .who import IDLE

MOST_A_TURN = 40
_MOST_SPANS = 3000  # Of a gap's timeline.
_MARGIN_NS = (10**6, 10**8)  # The least and the most of a timeline on each side of its gap.


def margin(gap: Gap) -> int:
    return max(_MARGIN_NS[0], min(gap.ns // 4, _MARGIN_NS[1]))


class Explainer:
    def __init__(self, ledger: Ledger, members: Members, limits: Limits) -> None:
        self.keeps_timelines = False
        self._ledger, self._members, self._limits = ledger, members, limits

    def explain(self, now: int, floor: int) -> None:
        """Only gaps that are longer than `floor` can be reported."""
        for member in self._members.live.values():
            if gap := member.thread.open:  # The ledger would not keep its spans until it ends.
                self._gather(gap)
        ended = [pair for pair in self._members.new_gaps() if pair[1].ns > floor]
        names = {member.thread.tid: member.name for member in self._members.live.values()}
        for is_judged in (True, False):  # The others must not crowd them out.
            pairs = (pair for pair in ended if bool(pair[0].judged_as) == is_judged)
            for member, gap in heapq.nlargest(MOST_A_TURN, pairs, key=lambda pair: pair[1].ns):
                self._gather(gap)
                gap.name, gap.workload = member.name, member.workload
                gap.reason = reasons.of(gap, self._circumstances(now, member, gap))
                gap.rename(names)

    def _gather(self, gap: Gap) -> None:
        cpus, start = self._ledger.cpus, gap.explained_until or gap.start - margin(gap)
        if gap.cpu in cpus:
            gap.add_parts(cpus[gap.cpu].spans_between(start, gap.end))
        if self.keeps_timelines:
            for cpu in sorted(cpus.values(), key=lambda cpu: cpu.number != gap.cpu):
                spans = cpu.spans_between(start, gap.end + margin(gap))
                gap.timeline += spans[: _MOST_SPANS - len(gap.timeline)]

    def _circumstances(self, now: int, member: Member, gap: Gap) -> reasons.Circumstances:
        main = next(iter(gap.by_time()), None)
        own = self._limits.of.get(member.workload)
        may_be_quota = not member.is_realtime and (not main or main.who == IDLE)
        if own and may_be_quota and own.last_throttle < gap.start:
            own.read_quota(Host())
        if member.sampled < now and (gap.began == BLOCKED or (main and main.pid == gap.tid)):
            member.sample(now)
        siblings = (
            other.thread.tid
            for other in self._members.live.values()
            if other.workload == member.workload
            and (not other.is_of_exec or other.judged_as or self._members.is_at_work(other))
        )
        return reasons.Circumstances(
            is_realtime=member.is_realtime,
            was_frozen=bool(own and own.last_freeze > gap.end - 10**7),
            was_throttled=bool(own and own.last_throttle >= gap.start),
            had_major_faults=member.last_major_fault >= gap.start,
            siblings=frozenset(siblings),
        )
