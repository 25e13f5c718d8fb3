"""Turns the events of isolated CPUs into time for each intruder, into gaps and into waits. Pure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Optional

from .gaps import Gaps, Histogram
from .lineage import RuntimeCall
from .who import IDLE, OTHERS, OWN, Sender, Who

Identify = Callable[[int, str, int], tuple[Optional[Who], Optional[RuntimeCall]]]
HUNG_NS = 10**9
# An exec's command that has pinned itself is the workload if it runs this long within the trial.
BUSY_NS, TRIAL_NS = 3 * 10**9, 30 * 10**9
MAX_ROWS = 2000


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
class _Run:
    """A task's unbroken time on a CPU, or one function of a worker or of an interrupt."""

    tid: int  # 0 for the idle task, and for an interrupt.
    name: str
    who: Who | None
    call: RuntimeCall | None = None
    ns: int = 0
    since: int = 0
    is_named: bool = False


@dataclass
class Wait:
    tid: int
    name: str
    cpu: int
    since: int
    who: Who | None = None  # Once it counts as hung.
    ns: int = 0


class Ledger:
    def __init__(self, identify: Identify, gaps: Gaps) -> None:
        self.rows: dict[tuple[int, Who], Sum] = {}
        self.totals: dict[tuple[int, str, str], Sum] = {}  # By CPU, kind and source.
        self.gaps = gaps
        self.in_use: set[int] = set()  # The CPUs on which an owner has run, or has tried to.
        self.waits: dict[int, Wait] = {}
        self.newly_hung: list[Wait] = []
        self._identify = identify
        self._stacks: dict[int, list[_Run]] = {}  # The task, and the interrupts on top of it.
        self._since: dict[int, int] = {}
        self._queues: dict[int, dict[int, Who | None]] = {}  # Who waits; no one for the owner.
        self._at_work: dict[int, Who] = {}  # Workers that are in the middle of an item.
        self._trials: dict[RuntimeCall, _Trial] = {}

    def follow(self, now: int, runnable: dict[int, list[tuple[int, str]]]) -> None:
        """Start from each isolated CPU's tasks, the running one first: it may never switch."""
        for cpu in self._stacks:
            self.gaps.close(cpu)
        self._stacks, self._since, self.waits = {}, dict.fromkeys(runnable, now), {}
        self._queues = {cpu: {} for cpu in runnable}
        for cpu, tasks in runnable.items():
            self.gaps.histograms.setdefault(cpu, Histogram())
            self._run(cpu, *next(iter(tasks), (0, "")))
            for tid, name in tasks[1:]:
                self.woken(now, tid, name, cpu)

    def follows(self, cpu: int) -> bool:
        return cpu in self._stacks

    def current(self, cpu: int) -> int:
        return self._stacks[cpu][0].tid

    def interrupt(self, cpu: int) -> tuple[Who | None, int]:
        """Return the one that runs, if any, and the time at which it came."""
        stack = self._stacks[cpu]
        return (stack[-1].who, stack[-1].since) if len(stack) > 1 else (None, 0)

    def kernel_work(self, cpu: int) -> Who | None:
        """Return the interrupt or the work item that runs, if any."""
        return self.interrupt(cpu)[0] or self._at_work.get(self.current(cpu))

    def runnable(self, cpu: int) -> list[tuple[int, Who | None]]:
        task = self._stacks[cpu][0]
        waiting = list(self._queues[cpu].items())
        return [(task.tid, task.who), *waiting] if task.tid else waiting

    def correct(self, now: int, cpu: int, tid: int, name: str) -> None:
        """An event tells which task ran. Since when it has is not known."""
        self._since[cpu] = max(now, self._since[cpu])
        self._end_wait(now, tid)
        self._stacks[cpu][0] = _Run(tid, name, *self._identify(tid, name, cpu))

    def switched(
        self, now: int, cpu: int, old_name: str, is_runnable: bool, tid: int, name: str
    ) -> None:
        self._charge(now, cpu)
        if (old := self._stacks[cpu][0]).tid and is_runnable:
            self.waits[old.tid] = Wait(old.tid, old_name, cpu, now)
            self._queues[cpu][old.tid] = old.who
        self._end_wait(now, tid)
        self._run(cpu, tid, name)

    def renamed(self, now: int, cpu: int, name: str) -> None:
        self._charge(now, cpu)
        self._run(cpu, self.current(cpu), name)

    def woken(self, now: int, tid: int, name: str, cpu: int) -> None:
        self._end_wait(now, tid)
        if cpu in self._stacks and tid != self.current(cpu):
            who = self._identify(tid, name, cpu)[0]
            if not who:
                self._charge(now, cpu)
            self.waits[tid] = Wait(tid, name, cpu, now)
            self._queues[cpu][tid] = who

    def moved(self, now: int, tid: int, name: str, cpu: int) -> None:
        was_waiting = tid in self.waits
        self.woken(now, tid, name, cpu)
        # From Linux 6.12 a task that sleeps may be moved too, and that keeps no owner waiting.
        if tid in self.waits and not was_waiting and not self._queues[cpu][tid]:
            self._end_wait(now, tid)

    def interrupted(self, now: int, cpu: int, who: Who) -> None:
        self._charge(now, cpu)
        self._stacks[cpu].append(_Run(0, who.name, who, since=now))

    def named(
        self, now: int, cpu: int, function: str, sender: Sender | None, reason: str = ""
    ) -> None:
        """An interrupt or a worker runs this function. The first also gets the way there."""
        stack = self._stacks[cpu]
        if not (run := stack[-1]).who:
            return
        if run.is_named:
            self._charge(now, cpu)
        who = run.who.running(function, sender, reason)
        stack[-1] = _Run(run.tid, run.name, who, since=run.since, is_named=True)

    def amend(self, cpu: int, who: Who) -> None:
        self._stacks[cpu][-1].who = who

    def resumed(self, now: int, cpu: int) -> None:
        if len(self._stacks[cpu]) > 1:
            self._charge(now, cpu)
            self._stacks[cpu].pop()

    def work_started(self, now: int, cpu: int, function: str, sender: Sender | None) -> None:
        self.named(now, cpu, function, sender)
        if (run := self._stacks[cpu][-1]).tid and run.who:
            self._at_work[run.tid] = run.who

    def work_ended(self, tid: int) -> None:
        self._at_work.pop(tid, None)

    def skip(self, now: int, cpu: int) -> None:
        """Events were lost, so the time up to now is no one's."""
        self._since[cpu] = now = max(now, self._since[cpu])
        del self._stacks[cpu][1:]
        self._at_work.clear()
        self.gaps.close(cpu)
        for tid, who in list(self._queues[cpu].items()):
            if not who:  # The end of its wait may be among them.
                self._end_wait(now, tid)
            elif not self.waits[tid].who:
                self.waits[tid].since = now

    def settle(self, now: int, is_runnable: Callable[[int], bool]) -> None:
        """Count what still runs, and see what still waits."""
        for cpu, (task, *interrupts) in self._stacks.items():
            # A CPU goes offline from within its stopper thread, and no event tells of that.
            if not interrupts and not (task.who and task.who.source == "migration"):
                # It may have joined a cgroup, or the CPU may have another owner.
                who = self._identify(task.tid, task.name, cpu)[0]
                if not task.is_named and who != task.who:
                    self._run(cpu, task.tid, task.name)
                self._charge(now, cpu)
                self.gaps.close(cpu, now)
        self._judge_trials(now)
        for wait in list(self.waits.values()):
            if now - wait.since > HUNG_NS:
                if is_runnable(wait.tid):
                    self._check(now, wait)
                elif wait.who or now - wait.since > 3 * HUNG_NS:  # Else its end is on its way.
                    del self.waits[wait.tid], self._queues[wait.cpu][wait.tid]
        if len(self.rows) > MAX_ROWS:
            self._fold()

    def finish(self) -> None:
        """Count all that is held back, for a last report."""
        for call in list(self._trials):
            self._end_trial(call)
        for cpu in self._stacks:
            self.gaps.close(cpu)

    def _judge_trials(self, now: int) -> None:
        for call, trial in list(self._trials.items()):
            is_over = call.members <= 0 or now - trial.since > TRIAL_NS
            if call.is_start:
                is_over = is_over or call.starts_on is not None
            elif sum(row.ns for row in trial.rows.values()) >= BUSY_NS:
                call.is_workload = True
                del self._trials[call]
                continue
            if is_over or len(trial.rows) > MAX_ROWS:
                self._end_trial(call)

    def _end_trial(self, call: RuntimeCall) -> None:
        for (cpu, who), row in self._trials.pop(call).rows.items():
            self._count(cpu, who, call, row)

    def _run(self, cpu: int, tid: int, name: str) -> None:
        if who := self._at_work.get(tid):
            self._stacks[cpu] = [_Run(tid, name, who, is_named=True)]
        else:
            self._stacks[cpu] = [_Run(tid, name, *self._identify(tid, name, cpu))]

    def _end_wait(self, now: int, tid: int) -> None:
        if not (wait := self.waits.get(tid)):
            return
        if not self._queues[wait.cpu][tid]:
            self._charge(now, wait.cpu)
        del self.waits[tid], self._queues[wait.cpu][tid]
        if now - wait.since > HUNG_NS:
            self._check(now, wait)

    def _check(self, now: int, wait: Wait) -> None:
        wait.ns = now - wait.since
        if not wait.who:
            wait.who = self._identify(wait.tid, wait.name, wait.cpu)[0]
            if wait.who:
                self.newly_hung.append(wait)

    def _charge(self, now: int, cpu: int) -> None:
        stack, since = self._stacks[cpu], self._since[cpu]
        if (ns := now - since) <= 0:
            return
        self._since[cpu] = now
        task, run = stack[0], stack[-1]
        if task.call and task.call.is_workload and task.who:
            task.who = self._identify(task.tid, task.name, cpu)[0]  # It may be older than that.
        if (task.tid and not task.who) or None in self._queues[cpu].values():
            self.in_use.add(cpu)
            if run.who or not run.tid:
                self.gaps.extend(cpu, since, now, run.who or IDLE, run.tid)
        if not (who := run.who):
            return
        time = Sum(int(not run.ns), ns, run.ns + ns, now, run.tid, who.sender)
        run.ns += ns
        if call := run.call:
            call.cpus.add(cpu)
        if call and call.is_in_doubt:
            trial = self._trials.setdefault(call, _Trial(now))
            trial.rows.setdefault((cpu, who), Sum()).add(time)
        else:
            self._count(cpu, who, call, time)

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
