"""Gaps: the unbroken stretches in which a CPU's owner was ready to run, and did not. Pure."""

from __future__ import annotations

import bisect
import heapq
from dataclasses import dataclass, field
from operator import attrgetter

from .who import OTHERS, OWN, Who

BOUNDS_NS = (10_000, 20_000, 50_000, 100_000, 10**6, 10**7, 10**8)
# From an interrupt's last event to the next one or to a switch, the kernel is still at work.
JOIN_NS = 5_000
WORST, SPIKES_A_TURN = 10, 5
_MOST_PARTS = 32
_length = attrgetter("ns")


@dataclass
class Part:
    who: Who
    pid: int  # 0 for an interrupt.
    ns: int = 0


@dataclass
class Gap:
    cpu: int
    start: int
    end: int
    parts: dict[Who, Part] = field(default_factory=dict)

    @property
    def ns(self) -> int:
        return self.end - self.start

    def by_time(self) -> list[Part]:
        return sorted(self.parts.values(), key=_length, reverse=True)


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_NS) + 1))
    ns: int = 0
    longest: int = 0

    def add(self, ns: int) -> None:
        self.counts[bisect.bisect_left(BOUNDS_NS, ns)] += 1
        self.ns, self.longest = self.ns + ns, max(self.longest, ns)


class Gaps:
    def __init__(self, spike_ns: int) -> None:
        self.histograms: dict[int, Histogram] = {}
        self.worst: list[Gap] = []  # The longest first.
        self.spike_count = 0
        self._spike_ns = spike_ns
        self._spikes: list[Gap] = []
        self._open: dict[int, Gap] = {}

    def extend(self, cpu: int, start: int, end: int, who: Who, pid: int) -> None:
        """The owner has been kept from `cpu` for this time, by `who`."""
        self.close(cpu, start)
        if not (gap := self._open.get(cpu)):
            gap = self._open[cpu] = Gap(cpu, start, end)
        gap.end = end
        if len(gap.parts) >= _MOST_PARTS and who not in gap.parts:
            who, pid = Who(who.kind, who.source, OTHERS), 0
        gap.parts.setdefault(who, Part(who, pid)).ns += end - start

    def close(self, cpu: int, now: int | None = None) -> None:
        """End its gap, unless something that starts `now` would still belong to it."""
        gap = self._open.get(cpu)
        if not gap or (now is not None and now - gap.end < JOIN_NS):
            return
        del self._open[cpu]
        # A softirq that the owner has raised runs inside its system call, as a part of that.
        if all(who.kind == OWN and who.source == "softirq" for who in gap.parts):
            return
        self.histograms[cpu].add(gap.ns)
        if len(self.worst) < WORST or gap.ns > self.worst[-1].ns:
            self.worst = heapq.nlargest(WORST, [*self.worst, gap], key=_length)
        if gap.ns > self._spike_ns:
            self.spike_count += 1
            self._spikes.append(gap)

    def take_spikes(self) -> list[Gap]:
        """Return the longest few since the last call, in order of time."""
        spikes, self._spikes = heapq.nlargest(SPIKES_A_TURN, self._spikes, key=_length), []
        return sorted(spikes, key=attrgetter("start"))
