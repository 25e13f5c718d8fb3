"""Gaps: the unbroken stretches in which a thread was due to run, and did not. Pure."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .who import OTHERS, TASK, Who, Workload

BOUNDS_NS = (10_000, 20_000, 50_000, 100_000, 10**6, 10**7, 10**8)
WORST, SPIKES_A_TURN = 10, 5
INCIDENT_NS = 10**8  # Gaps that are as near as this, and have one culprit, are one incident.
# How a gap began. After the first two the thread was runnable all along.
WOKEN, PREEMPTED, BLOCKED, STOPPED, FROZEN = range(5)
_MOST_PARTS, _MOST_OTHERS = 32, 4


class Span(NamedTuple):
    """A time in which one thing ran on a CPU. Spans sort by their end."""

    end: int
    start: int
    cpu: int
    who: Who
    pid: int  # 0 for an interrupt, and for the idle task.


@dataclass
class Part:
    """One thread of the owner's, or all else that ran under one name."""

    who: Who
    pid: int = 0  # Of its longest span.
    ns: int = 0
    longest: int = 0


@dataclass(eq=False)
class Gap:
    tid: int
    cpu: int
    start: int
    end: int
    began: int = WOKEN
    ready: int = 0  # When the thread became runnable; 0 if it has not, or was never switched out.
    timer_cpu: int | None = None  # Where the timer expired that it had waited for.
    slack: int = 0
    # These are filled in later, and only for a gap that may be reported.
    name: str = ""
    workload: Workload = field(default_factory=Workload)
    reason: str = ""  # One of those in reasons.py.
    parts: dict[Who | int, Part] = field(default_factory=dict)
    explained_until: int = 0
    timeline: list[Span] = field(default_factory=list)

    @property
    def ns(self) -> int:
        return self.end - self.start

    def __lt__(self, other: Gap) -> bool:
        return self.end - self.start < other.end - other.start

    def add_parts(self, spans: Iterable[Span]) -> None:
        """Sum up what ran on its CPU, from where the last call left off."""
        start = max(self.start, self.explained_until)
        for span in spans:
            self.explained_until = min(span.end, self.end)
            who, pid = span.who, span.pid
            key = pid if who.is_owner else who  # A new thread has its creator's name.
            if len(self.parts) >= _MOST_PARTS and key not in self.parts:
                key = who = Who(who.kind, who.source, OTHERS)
                pid = 0
            if (ns := min(span.end, self.end) - max(span.start, start)) > 0:
                part = self.parts.setdefault(key, Part(who))
                part.ns += ns
                if ns > part.longest:
                    part.who, part.pid, part.longest = who, pid, ns

    def rename(self, names: dict[int, str]) -> None:
        """The trace has a thread's name at its switch, and a new one often names itself later."""

        def renamed(who: Who, pid: int) -> Who:
            return who._replace(name=names[pid]) if who.is_owner and pid in names else who

        for part in self.parts.values():
            part.who = renamed(part.who, part.pid)
        self.timeline = [span._replace(who=renamed(span.who, span.pid)) for span in self.timeline]

    def by_time(self) -> list[Part]:
        return sorted(self.parts.values(), key=lambda part: -part.ns)

    @property
    def culprit(self) -> object:
        """Return what gaps of one incident have in common; nothing for the kernel's own work."""
        if self.reason != "intruder":
            return self.reason, self.workload
        main = self.by_time()[0]
        if main.who.sender:
            return main.who.sender.pid
        return main.pid if main.who.kind == TASK else None


@dataclass(eq=False)
class Incident:
    """One disturbance, which may have made many gaps on many CPUs."""

    gap: Gap  # The longest.
    cpus: set[int]
    tids: set[int]
    others: list[Gap] = field(default_factory=list)  # The next longest few.

    def take(self, gap: Gap) -> bool:
        shorter, longer = sorted([gap, self.gap])
        distance = max(gap.start, self.gap.start) - min(gap.end, self.gap.end)
        is_same_delay = gap.tid == self.gap.tid and distance < 0
        has_same_culprit = distance < INCIDENT_NS and shorter.culprit in (None, longer.culprit)
        if is_same_delay or has_same_culprit:
            self.gap = longer
            self.others = heapq.nlargest(_MOST_OTHERS, [*self.others, shorter])
            self.cpus.add(gap.cpu)
            self.tids.add(gap.tid)
        return is_same_delay or has_same_culprit


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_NS) + 1))
    ns: int = 0
    longest: int = 0

    def add(self, lengths: list[int]) -> None:
        """They are sorted, and there is at least one."""
        ends = [*(bisect.bisect(lengths, bound) for bound in BOUNDS_NS), len(lengths)]
        for index, (start, end) in enumerate(zip([0, *ends], ends)):
            self.counts[index] += end - start
        self.ns, self.longest = self.ns + sum(lengths), max(self.longest, lengths[-1])


class Gaps:
    """Those of the judged threads."""

    def __init__(self, spike_ns: int) -> None:
        self.histograms: dict[int, Histogram] = {}  # By CPU.
        self.worst: list[Incident] = []  # The longest first.
        self.spike_count = 0
        self._spike_ns = spike_ns
        self._told: dict[Incident, int] = {}  # The last spikes, with the length that they had.

    @property
    def longest(self) -> int:
        return max((histogram.longest for histogram in self.histograms.values()), default=0)

    @property
    def floor(self) -> int:
        """A gap that is no longer than this will not be reported, but only counted."""
        return min(self._spike_ns, self.worst[-1].gap.ns) if len(self.worst) == WORST else 0

    def count(self, cpu: int, lengths: list[int]) -> None:
        self.histograms.setdefault(cpu, Histogram()).add(lengths)
        self.spike_count += len(lengths) - bisect.bisect(lengths, self._spike_ns)

    def add(self, gaps: list[Gap]) -> list[Incident]:
        """Take a turn's gaps, and return its longest few spikes in order of time."""
        incidents, touched = list(dict.fromkeys([*self.worst, *self._told])), {}
        for gap in sorted(gaps, reverse=True):
            incident = next((incident for incident in incidents if incident.take(gap)), None)
            if not incident:
                incidents.append(incident := Incident(gap, {gap.cpu}, {gap.tid}))
            touched[incident] = incident.gap.ns
        self.worst = heapq.nlargest(WORST, incidents, key=lambda incident: incident.gap.ns)
        # One that has had its line gets another only if it has grown to twice that.
        new = [
            incident
            for incident, ns in touched.items()
            if ns > max(self._spike_ns, 2 * self._told.get(incident, 0))
        ]
        spikes = heapq.nlargest(SPIKES_A_TURN, new, key=touched.__getitem__)
        self._told = {incident: incident.gap.ns for incident in spikes}
        return sorted(spikes, key=lambda incident: incident.gap.start)
