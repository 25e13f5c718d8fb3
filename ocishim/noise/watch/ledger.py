"""Turns the events of isolated CPUs into time for each intruder, and into waits. Pure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Optional

from .lineage import Call
from .who import Who

Identify = Callable[[int, str, int], tuple[Optional[Who], Optional[Call]]]
HUNG_NS = 10**9
# An exec's command that has pinned itself is the workload if it runs this long within the trial.
BUSY_NS, TRIAL_NS = 3 * 10**9, 30 * 10**9
MAX_ROWS = 2000
OTHERS = "(others)"
_IRQ = -1  # In place of a task's id.


@dataclass
class Sum:
    count: int = 0
    ns: int = 0
    longest: int = 0
    last: int = 0

    def add(self, other: Sum) -> None:
        self.count, self.ns = self.count + other.count, self.ns + other.ns
        self.longest, self.last = max(self.longest, other.longest), max(self.last, other.last)


@dataclass
class _Trial:
    """The time of a call that may yet turn out to be the workload. A counter can't go back."""

    since: int
    rows: dict[tuple[int, Who], Sum] = field(default_factory=dict)


@dataclass
class _Run:
    """A task's unbroken time on a CPU, or one interrupt."""

    tid: int
    name: str
    who: Who | None
    call: Call | None = None
    ns: int = 0


@dataclass
class Wait:
    tid: int
    name: str
    cpu: int
    since: int
    who: Who | None = None  # Once it counts as hung.
    ns: int = 0


class Ledger:
    def __init__(self, identify: Identify) -> None:
        self.rows: dict[tuple[int, Who], Sum] = {}
        self.totals: dict[tuple[int, str, str], Sum] = {}  # By CPU, kind and source.
        self.waits: dict[int, Wait] = {}
        self.newly_hung: list[Wait] = []
        self._identify = identify
        self._stacks: dict[int, list[_Run]] = {}  # The task, and the interrupts on top of it.
        self._since: dict[int, int] = {}
        self._trials: dict[Call, _Trial] = {}

    def follow(self, now: int, runnable: dict[int, list[tuple[int, str]]]) -> None:
        """Start from each isolated CPU's tasks, the running one first: it may never switch."""
        self._stacks, self._since, self.waits = {}, dict.fromkeys(runnable, now), {}
        for cpu, tasks in runnable.items():
            self._run(cpu, *next(iter(tasks), (0, "")))
            for tid, name in tasks[1:]:
                self.queued(now, tid, name, cpu)

    def current(self, cpu: int) -> int:
        return self._stacks[cpu][0].tid

    def correct(self, cpu: int, tid: int, name: str) -> None:
        """Each event tells which task ran, also after a gap."""
        self.waits.pop(tid, None)
        self._stacks[cpu][0] = _Run(tid, name, *self._identify(tid, name, cpu))

    def switched(
        self, now: int, cpu: int, old_name: str, is_runnable: bool, tid: int, name: str
    ) -> None:
        self._charge(now, cpu)
        if (old := self.current(cpu)) and is_runnable:
            self.waits[old] = Wait(old, old_name, cpu, now)
        self._end_wait(now, tid)
        self._run(cpu, tid, name)

    def renamed(self, now: int, cpu: int, name: str) -> None:
        self._charge(now, cpu)
        self._run(cpu, self.current(cpu), name)

    def queued(self, now: int, tid: int, name: str, cpu: int) -> None:
        """A task has been woken on `cpu`, or moved to it."""
        self._end_wait(now, tid)
        if cpu in self._stacks and tid != self.current(cpu):
            self.waits[tid] = Wait(tid, name, cpu, now)

    def interrupted(self, now: int, cpu: int, who: Who) -> None:
        self._charge(now, cpu)
        self._stacks[cpu].append(_Run(_IRQ, who.name, who))

    def resumed(self, now: int, cpu: int) -> None:
        if len(self._stacks[cpu]) > 1:
            self._charge(now, cpu)
            self._stacks[cpu].pop()

    def skip(self, now: int, cpu: int) -> None:
        """Events were lost, so the time up to now is no one's."""
        self._since[cpu] = now = max(now, self._since[cpu])
        del self._stacks[cpu][1:]
        for wait in self.waits.values():
            if wait.cpu == cpu and not wait.who:
                wait.since = now

    def settle(self, now: int, is_runnable: Callable[[int], bool]) -> None:
        """Count what still runs, and see what still waits."""
        for cpu, (task, *interrupts) in self._stacks.items():
            if not interrupts:
                # It may have joined a cgroup, or the CPU may have another owner.
                if self._identify(task.tid, task.name, cpu)[0] != task.who:
                    self._run(cpu, task.tid, task.name)
                self._charge(now, cpu)
        self._judge_trials(now)
        for wait in list(self.waits.values()):
            if now - wait.since > HUNG_NS:
                if is_runnable(wait.tid):
                    self._check(now, wait)
                elif wait.who or now - wait.since > 3 * HUNG_NS:  # Else its end is on its way.
                    del self.waits[wait.tid]
        if len(self.rows) > MAX_ROWS:
            self._fold()

    def end_trials(self) -> None:
        """Count all that is held back, for a last report."""
        for call in list(self._trials):
            self._convict(call)

    def _judge_trials(self, now: int) -> None:
        for call, trial in list(self._trials.items()):
            if sum(row.ns for row in trial.rows.values()) >= BUSY_NS:
                call.is_workload = True
                del self._trials[call]
            elif call.members <= 0 or now - trial.since > TRIAL_NS or len(trial.rows) > MAX_ROWS:
                self._convict(call)

    def _convict(self, call: Call) -> None:
        for (cpu, who), row in self._trials.pop(call).rows.items():
            self._count(cpu, who, call, row)

    def _run(self, cpu: int, tid: int, name: str) -> None:
        self._stacks[cpu] = [_Run(tid, name, *self._identify(tid, name, cpu))]

    def _end_wait(self, now: int, tid: int) -> None:
        if (wait := self.waits.pop(tid, None)) and now - wait.since > HUNG_NS:
            self._check(now, wait)

    def _check(self, now: int, wait: Wait) -> None:
        wait.ns = now - wait.since
        if not wait.who:
            wait.who = self._identify(wait.tid, wait.name, wait.cpu)[0]
            if wait.who:
                self.newly_hung.append(wait)

    def _charge(self, now: int, cpu: int) -> None:
        run, ns = self._stacks[cpu][-1], now - self._since[cpu]
        if ns <= 0:
            return
        self._since[cpu] = now
        if run.call and run.call.is_workload and run.who:
            run.who = self._identify(run.tid, run.name, cpu)[0]  # It may be older than that.
        if not (who := run.who):
            return
        time = Sum(int(not run.ns), ns, run.ns + ns, now)
        run.ns += ns
        if call := run.call:
            call.cpus.add(cpu)
        if call and call.has_pinned_itself and not call.is_workload:
            trial = self._trials.setdefault(call, _Trial(now))
            trial.rows.setdefault((cpu, who), Sum()).add(time)
        else:
            self._count(cpu, who, call, time)

    def _count(self, cpu: int, who: Who, call: Call | None, time: Sum) -> None:
        if call:
            call.isolated_ns += time.ns
        self.rows.setdefault((cpu, who), Sum()).add(time)
        self.totals.setdefault((cpu, who.kind, who.source), Sum()).add(time)

    def _fold(self) -> None:
        """Make one row of the older half, for each CPU and source."""
        named = [key for key in self.rows if key[1].name != OTHERS]
        named.sort(key=lambda key: self.rows[key].last)
        for cpu, who in named[: -MAX_ROWS // 2]:
            row = self.rows.pop((cpu, who))
            self.rows.setdefault((cpu, Who(who.kind, who.source, OTHERS)), Sum()).add(row)
