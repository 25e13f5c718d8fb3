"""What ran on each isolated CPU, and for how long: in all for each intruder, and as spans. Pure."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from typing import Optional

from .gaps import Span
from .lineage import RuntimeCall
from .who import IDLE, OTHERS, OWN, Sender, Who

Identify = Callable[[int, str, int], tuple[Who, Optional[RuntimeCall]]]
# An exec's command that has pinned itself is the workload if it runs this long within the trial.
BUSY_NS, TRIAL_NS = 3 * 10**9, 30 * 10**9
MAX_ROWS = 2000
_SPANS_KEPT_NS = 5 * 10**8  # From before a turn, which may itself be long.


@dataclass
class Sum:
    count: int = 0
    ns: int = 0
    longest: int = 0
    last: int = 0
    # As they were the last time.
    pid: int = 0
    sender: Sender | None = None

    def add(self, other: Sum) -> None:
        self.count, self.ns = self.count + other.count, self.ns + other.ns
        self.longest = max(self.longest, other.longest)
        if other.last >= self.last:
            self.last, self.pid, self.sender = other.last, other.pid, other.sender


@dataclass
class _Trial:
    """The time of a call that may yet turn out to be the owner's. A counter can't go back."""

    since: int
    rows: dict[tuple[int, Who], Sum] = field(default_factory=dict)


@dataclass
class Run:
    """A task's unbroken time on a CPU, or one function of a worker or of an interrupt."""

    tid: int  # 0 for the idle task, and for an interrupt.
    name: str
    who: Who
    call: RuntimeCall | None = None
    ns: int = 0
    since: int = 0
    is_named: bool = False


class State(Enum):
    UNKNOWN = "its events are missing, or were passed over in a flood"
    IDLE = "nothing runs"
    OWNER = "a thread of its owner runs"
    INTRUDER = "another task runs"
    INTERRUPT = "an interrupt runs on top of any of those"


@dataclass
class Cpu:
    number: int
    since: int  # Its time is accounted for until then.
    task: Run | None = None
    interrupts: list[Run] = field(default_factory=list)  # The innermost last.
    waiting: dict[int, Who] = field(default_factory=dict)  # The other runnable tasks.
    spans: list[Span] = field(default_factory=list)  # Of the last second or so.
    unknown_ns: int = 0

    @property
    def state(self) -> State:
        if not self.task:
            return State.UNKNOWN
        if self.interrupts:
            return State.INTERRUPT
        if not self.task.tid:
            return State.IDLE
        return State.OWNER if self.task.who.is_owner else State.INTRUDER

    @property
    def tid(self) -> int | None:
        return self.task.tid if self.task else None

    @property
    def interrupt(self) -> Run | None:
        return self.interrupts[-1] if self.interrupts else None

    def spans_between(self, start: int, end: int) -> list[Span]:
        later = self.spans[bisect.bisect(self.spans, (start + 1,)) :]
        return list(takewhile(lambda span: span.start < end, later))


class Ledger:
    def __init__(self, identify: Identify) -> None:
        self.cpus: dict[int, Cpu] = {}
        self.rows: dict[tuple[int, Who], Sum] = {}
        self.totals: dict[tuple[int, str, str], Sum] = {}  # By CPU, kind and source.
        self._identify = identify
        self._settled = 0
        self._at_work: dict[int, Who] = {}  # Workers that are in the middle of an item.
        self._trials: dict[RuntimeCall, _Trial] = {}

    def follow(self, now: int, isolated: frozenset[int]) -> None:
        self.cpus = {number: self.cpus.get(number) or Cpu(number, now) for number in isolated}

    def kernel_work(self, cpu: Cpu) -> Who | None:
        """Return the interrupt or the work item that runs, if any."""
        return cpu.interrupt.who if cpu.interrupt else self._at_work.get(cpu.tid or 0)

    def runs(self, now: int, cpu: Cpu, tid: int, name: str) -> None:
        """This task runs from now: after a switch, under a new name, or as an event shows."""
        self._charge(now, cpu)
        cpu.waiting.pop(tid, None)
        if who := self._at_work.get(tid):
            cpu.task = Run(tid, name, who, is_named=True)
        else:
            cpu.task = Run(tid, name, *self._identify(tid, name, cpu.number))

    def switched(self, now: int, cpu: Cpu, is_runnable: bool, tid: int, name: str) -> None:
        if is_runnable and cpu.task and cpu.task.tid:
            cpu.waiting[cpu.task.tid] = cpu.task.who
        self.runs(now, cpu, tid, name)
        cpu.interrupts.clear()

    def queued(self, cpu: Cpu, tid: int, name: str) -> None:
        if tid != cpu.tid:
            cpu.waiting[tid] = self._identify(tid, name, cpu.number)[0]

    def interrupted(self, now: int, cpu: Cpu, who: Who) -> None:
        if now < cpu.since:  # An NMI is traced at its end, and a turn may have passed since.
            cut = [span._replace(end=now) for span in cpu.spans if span.start < now < span.end]
            cpu.spans[bisect.bisect(cpu.spans, (now + 1,)) :], cpu.since = cut, now
        self._charge(now, cpu)
        cpu.interrupts.append(Run(0, who.name, who, since=now))

    def named(
        self, now: int, cpu: Cpu, function: str, sender: Sender | None, reason: str = ""
    ) -> None:
        """An interrupt or a worker runs this function. The first also gets the way there."""
        run = cpu.interrupt or cpu.task
        if not run or cpu.state in (State.IDLE, State.OWNER):
            return
        if run.is_named:
            self._charge(now, cpu)
        run.who, run.ns, run.is_named = run.who.running(function, sender, reason), 0, True

    def resumed(self, now: int, cpu: Cpu) -> None:
        if cpu.interrupts:
            self._charge(now, cpu)
            cpu.interrupts.pop()

    def work_started(self, now: int, cpu: Cpu, function: str, sender: Sender | None) -> None:
        self.named(now, cpu, function, sender)
        if cpu.task and cpu.state is State.INTRUDER:
            self._at_work[cpu.task.tid] = cpu.task.who

    def work_ended(self, tid: int) -> None:
        self._at_work.pop(tid, None)

    def skip(self, now: int, cpu: Cpu) -> None:
        """Events are missing from now on."""
        self._charge(now, cpu)
        self._at_work.pop(cpu.tid or 0, None)
        for tid in cpu.waiting:
            self._at_work.pop(tid, None)
        cpu.task, cpu.interrupts, cpu.waiting = None, [], {}

    def settle(self, now: int, is_waiting: Callable[[int, int], bool]) -> None:
        """Count what still runs."""
        for cpu in self.cpus.values():
            task = cpu.task
            # A CPU goes offline from within its stopper thread, and no event tells of that.
            if task and task.who.source == "migration" and now - cpu.since > 10**8:
                cpu.task = Run(0, "", IDLE)
            elif task and task.tid and not task.is_named:
                # It may have joined a cgroup, or the CPU may have another owner.
                who, call = self._identify(task.tid, task.name, cpu.number)
                if who != task.who:
                    cpu.task = Run(task.tid, task.name, who, call)
            if cpu.state is not State.INTERRUPT:  # That may have yet to be named.
                self._charge(now, cpu)
            cpu.waiting = {t: who for t, who in cpu.waiting.items() if is_waiting(t, cpu.number)}
            del cpu.spans[: bisect.bisect(cpu.spans, (self._settled - _SPANS_KEPT_NS,))]
        self._settled = now
        self._judge_trials(now)
        if len(self.rows) > MAX_ROWS:
            self._fold()

    def finish(self, now: int) -> None:
        """Count all that is held back, for a last report."""
        for cpu in self.cpus.values():
            self._charge(now, cpu)
        for call in list(self._trials):
            self._end_trial(call)

    def _judge_trials(self, now: int) -> None:
        for call, trial in list(self._trials.items()):
            is_over = call.members <= 0 or now - trial.since > TRIAL_NS
            if call.is_start:
                is_over = is_over or call.starts_on is not None
            elif call.is_workload or sum(row.ns for row in trial.rows.values()) >= BUSY_NS:
                call.is_workload = True
                del self._trials[call]
                continue
            if is_over or len(trial.rows) > MAX_ROWS:
                self._end_trial(call)

    def _end_trial(self, call: RuntimeCall) -> None:
        for (cpu, who), row in self._trials.pop(call).rows.items():
            self._count(cpu, who, call, row)

    def _charge(self, now: int, cpu: Cpu) -> None:
        since = cpu.since
        if (ns := now - since) <= 0:
            return
        cpu.since = now
        if not cpu.task:
            cpu.unknown_ns += ns
            return
        run, spans = cpu.interrupt or cpu.task, cpu.spans
        if run.call and run.call.is_workload:  # The run may be older than that.
            run.who, run.call = self._identify(run.tid, run.name, cpu.number)
        if spans and spans[-1].end == since and spans[-1][3:] == (run.who, run.tid):
            since = spans.pop().start
        spans.append(Span(now, since, cpu.number, run.who, run.tid))
        if cpu.state in (State.IDLE, State.OWNER):
            return
        time = Sum(int(not run.ns), ns, run.ns + ns, now, run.tid, run.who.sender)
        run.ns += ns
        if call := run.call:
            call.cpus.add(cpu.number)
        if call and call.is_in_doubt:
            trial = self._trials.setdefault(call, _Trial(now))
            trial.rows.setdefault((cpu.number, run.who), Sum()).add(time)
        else:
            self._count(cpu.number, run.who, call, time)

    def _count(self, cpu: int, who: Who, call: RuntimeCall | None, time: Sum) -> None:
        if call:
            call.isolated_ns += time.ns
            if cpu in (call.starts_on or ()):
                who = who._replace(kind=OWN)
        self.rows.setdefault((cpu, who), Sum()).add(time)
        self.totals.setdefault((cpu, who.kind, who.source), Sum()).add(time)

    def _fold(self) -> None:
        """Make one row of the older half, for each CPU and source."""
        named = [key for key in self.rows if key[1].name != OTHERS]
        named.sort(key=lambda key: self.rows[key].last)
        for cpu, who in named[: -MAX_ROWS // 2]:
            row = self.rows.pop((cpu, who))
            row.pid, row.sender = 0, None
            self.rows.setdefault((cpu, Who(who.kind, who.source, OTHERS)), Sum()).add(row)
