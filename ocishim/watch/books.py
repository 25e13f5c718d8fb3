"""Checks the trace against the kernel's own counters, which can be read without disturbing anyone.

No list of tracepoints is complete. What a counter shows and the trace does not is *untraced*.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ..node import files, procfs
from ..node.host import Host
from .limits import Limits
from .members import Member
from .threads import ASLEEP, HANDLER, NMI, WAITING, Threads
from .who import Workload

INTERRUPTS, WAIT, THROTTLED, STEAL = "interrupts", "wait", "throttled", "steal"
FREEZER, TRACING_OFF = "freezer", "tracing_on"
# The lines of /proc/interrupts that have events. Those with a number have handlers.
_TRACED = {
    "LOC": ("local_timer",),
    "RES": ("reschedule",),
    "CAL": ("call_function", "call_function_single"),
    "IWI": ("irq_work",),
    "NMI": (NMI,),
    "devices": (HANDLER,),
}
# These count a part of another line, or something that is no interrupt.
_NOT_THEIR_OWN = {"TLB", "PMI", "MCP", "RTR", "ERR", "MIS", "Err"}
_MOST_OF_WORKLOADS = 100  # They come and go.
_MARGIN_NS = 2 * 10**6  # An interrupt is not counted and traced in the same instant.


class Untraced(NamedTuple):
    counter: str
    cpu: int | None = None
    name: str = ""  # A line of /proc/interrupts, or a thread.
    workload: Workload = Workload()


class Amount(NamedTuple):
    times: int = 0
    ns: int = 0  # 0 if the counter has no time.


@dataclass
class _Reading:
    before: int
    after: int
    interrupts: Counter[tuple[int, str]]
    steal: dict[int, int]
    waits: dict[Member, int]
    runnable: list[Member]
    traced: Counter[tuple[int, str]] = field(default_factory=Counter)  # As of `before`.
    lost: int = 0


class Books:
    def __init__(self, threads: Threads, limits: Limits, lost: Callable[[], int]) -> None:
        self.untraced: dict[Untraced, Amount] = {}
        self._threads, self._limits, self._lost = threads, limits, lost
        self._first: _Reading | None = None  # The counts go from this one.
        self._earlier: dict[Untraced, Amount] = {}  # What was found before it.
        self._pending: _Reading | None = None
        self._waits: dict[Member, tuple[int, int]] = {}  # The kernel's sum and ours, at first.

    def enrol(self, members: list[Member]) -> None:
        """Those are the judged threads that are still here."""
        known, self._waits = self._waits, {}
        for member in members:
            thread = member.thread
            # The kernel adds a wait when it ends, with the part from before the trace.
            is_older = thread.state is WAITING and thread.start <= thread.first_seen
            if member in known:
                self._waits[member] = known[member]
            elif not is_older:
                self._waits[member] = _wait_of(member), thread.waited

    def read(self) -> tuple[int, int]:
        """Return the times at which the trace must be for `open` and `balance`."""
        before, cpus, host = time.monotonic_ns(), set(self._threads.cpus), Host()
        time.sleep(_MARGIN_NS / 1e9)
        interrupts, steal = _interrupts(cpus), _steal(cpus)
        waits = {member: _wait_of(member) for member in self._waits}
        runnable = [member for member in self._waits if procfs.state(member.thread.tid) == "R"]
        for own in self._limits.of.values():
            own.read_quota(host)
        after = time.monotonic_ns() + _MARGIN_NS
        self._pending = _Reading(before, after, interrupts, steal, waits, runnable)
        return before, after

    def open(self) -> None:
        if self._pending:
            self._pending.traced, self._pending.lost = self._traced(), self._lost()

    def balance(self, judged: list[Member]) -> None:
        first, last, self._pending = self._first, self._pending, None
        if not last:
            return
        self._of_cgroups(judged)
        if first and first.lost == self._lost() and first.steal.keys() == last.steal.keys():
            self._of_cpus(first, last)
            self._of_threads(last)
        else:  # It is known that the trace lacks something, or it follows other CPUs now.
            self._first, self._earlier, self._waits = last, dict(self.untraced), {}

    def note(self, what: Untraced, amount: Amount) -> None:
        """Take its sum so far."""
        self.untraced[what] = max(amount, self.untraced.get(what, amount))
        of_workloads = [key for key in self.untraced if key.workload != Workload()]
        if len(of_workloads) > _MOST_OF_WORKLOADS:
            del self.untraced[min(of_workloads, key=lambda key: self.untraced[key].ns or 10**18)]

    def _traced(self) -> Counter[tuple[int, str]]:
        counts = {
            (cpu, line): sum(queue.counts[name] for name in names)
            for cpu, queue in self._threads.cpus.items()
            for line, names in _TRACED.items()
        }
        return Counter(counts)

    def _of_cpus(self, first: _Reading, last: _Reading) -> None:
        counted = last.interrupts - first.interrupts
        for (cpu, line), times in (counted - (self._traced() - first.traced)).items():
            what = Untraced(INTERRUPTS, cpu, line)
            self.note(what, Amount(self._earlier.get(what, Amount()).times + times))
        for cpu, ns in last.steal.items():
            if (stolen := ns - first.steal[cpu]) > 0:
                what = Untraced(STEAL, cpu)
                self.note(what, Amount(0, self._earlier.get(what, Amount()).ns + stolen))

    def _of_threads(self, last: _Reading) -> None:
        for member in last.waits.keys() & self._waits.keys():
            thread, (theirs, ours) = member.thread, self._waits[member]
            traced = thread.waited - ours
            # The kernel's waits begin and end a little apart from the events.
            ns = last.waits[member] - theirs - traced
            if member in last.runnable and thread.state is ASLEEP and thread.since < last.before:
                ns = max(ns, last.before - thread.since)
            # To it a deadline task that has yielded is waiting too.
            if ns > traced and thread.prio >= 0:
                self.note(Untraced(WAIT, thread.cpu, member.name, member.workload), Amount(0, ns))

    def _of_cgroups(self, judged: list[Member]) -> None:
        for workload, own in self._limits.of.items():
            members = [member for member in judged if member.workload == workload]
            ordinary = [
                member for member in members if not member.is_realtime
            ]  # Quotas hold those.
            traced = sum(member.thread.waited for member in ordinary)
            if ordinary and own.throttled_ns > traced + traced // 2:
                amount = Amount(own.throttles, own.throttled_ns - traced)
                self.note(Untraced(THROTTLED, workload=workload), amount)
            if own.last_freeze:
                self.note(Untraced(FREEZER, workload=workload), Amount(1))


def _wait_of(member: Member) -> int:
    """Return how long it has been runnable without a CPU."""
    tid = member.thread.tid
    return int("".join(files.peek(f"/proc/{tid}/task/{tid}/schedstat").split()[1:2]) or 0)


def _interrupts(cpus: set[int]) -> Counter[tuple[int, str]]:
    found: Counter[tuple[int, str]] = Counter()
    with suppress(OSError), open("/proc/interrupts", errors="replace") as lines:
        names = next(lines, "").split()
        columns = [(at, int(name[3:])) for at, name in enumerate(names) if int(name[3:]) in cpus]
        for text in lines:
            line, _, rest = text.strip().partition(":")
            counts = rest.split(None, len(names))
            line = "devices" if line.removeprefix("IPI").isdigit() else line
            if line not in _NOT_THEIR_OWN and len(counts) > len(names):
                found.update(
                    {(cpu, line): int(counts[at]) for at, cpu in columns if counts[at] != "0"}
                )
    return found


def _steal(cpus: set[int]) -> dict[int, int]:
    lines = (line.split() for line in files.peek("/proc/stat").split("\n") if line[3:4].isdigit())
    ticks = {int(words[0][3:]): int(words[8]) for words in lines if words[0].startswith("cpu")}
    return {cpu: ticks[cpu] * 10**9 // os.sysconf("SC_CLK_TCK") for cpu in cpus & ticks.keys()}
