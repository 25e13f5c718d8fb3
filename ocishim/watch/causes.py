"""Joins what the kernel does on an isolated CPU to the request for it. A handler for each event.

A request that is made in an interrupt is not the current task's, which only happened to be running.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

from ..cpulist import Cpus
from ..trace.feed import NOT_RUNNABLE
from ..trace.pages import LOST
from ..trace.ring import Event
from . import tick, who
from .events import IN_INTERRUPT, NMI_WRAP_NS, VECTORS
from .ledger import Cpu, Ledger
from .tick import Tick
from .timers import ALARMS, SLEEP
from .who import TASK, Sender, Who

_TLB_REMOTE_SHOOTDOWN = 1
# These can follow sched_switch while the old task is still current: the switch loads page tables,
# and perf and BPF programs act in it.
_INSIDE_A_SWITCH = frozenset(
    {"tlb_flush", "read_msr", "hrtimer_start", "ipi_send_cpu", "nmi_handler"}
)
# The scheduler and RCU ask for these on their own account, in whichever task they find themselves.
_WITHOUT_SENDER = frozenset(
    {"rto_push_irq_work_func", "nohz_csd_func", "__hrtick_start", "__cfsb_csd_unthrottle"}
    | {"rcu_preempt_deferred_qs_handler", "late_wakeup_func", "sugov_irq_work", "sugov_work"}
)
_WAKE_UPS = ("sched_ttwu_pending", "scheduler_ipi", SLEEP)
_WAKE_UP_NS = 10**6  # A call that takes longer has served another's function too.
_MOST_CALLS, _MOST_REQUESTS = 32, 128
_IPI_NS = 10**8  # A request that is older was served with no interrupt, by an idle CPU.
T = TypeVar("T")


class Names(NamedTuple):
    function: Callable[[int], str]  # By its address.
    task: Callable[[int], str]
    sender: Callable[[int, int], Sender | None]  # A task, and the CPU that it asks.
    is_kept: Callable[[str], bool] = lambda _: False  # An interrupt's handler.


class _Ipi(NamedTuple):
    time: int
    vector: str
    function: str
    csd: int
    sender: Sender | None


@dataclass
class _Requests:
    """What has been asked of one CPU, and is yet to be served."""

    calls: deque[_Ipi] = field(default_factory=lambda: deque(maxlen=_MOST_CALLS))
    # By the address of a work item or a timer, or the number of a softirq.
    works: dict[int, tuple[str, Sender | None]] = field(default_factory=dict)
    askers: dict[int, Sender | None] = field(default_factory=dict)
    tick: Tick = field(default_factory=Tick)
    woken: Sender | None = None  # A thread of the owner's, until it runs.
    woken_at: int = 0


class Causes:
    def __init__(self, ledger: Ledger, names: Names, nohz_full: Cpus) -> None:
        self._ledger, self._names, self._nohz_full = ledger, names, nohz_full
        self._requests: defaultdict[int, _Requests] = defaultdict(_Requests)
        # These come on any CPU, and get its number. All others get an isolated CPU's record.
        self._of_any_cpu: dict[str, Callable[..., None]] = {
            LOST: self._lost,
            "sched_waking": self._waking,
            "sched_wakeup_new": self._waking,
            "sched_migrate_task": self._migrate,
            "csd_queue_cpu": self._call_queued,
            "ipi_send_cpu": self._ipi_sent,
            "workqueue_queue_work": self._work_queued,
        }
        self._of_isolated: dict[str, Callable[..., None]] = {
            "sched_switch": self._switch,
            "irq_handler_entry": self._handler_entry,
            "irq_handler_exit": self._interrupt_exit,
            **{f"{name}_entry": partial(self._vector_entry, who.vector(name)) for name in VECTORS},
            **{f"{name}_exit": self._interrupt_exit for name in VECTORS},
            "nmi_handler": self._nmi,
            "softirq_raise": self._started,
            "softirq_entry": self._softirq_entry,
            "softirq_exit": self._interrupt_exit,
            "csd_function_entry": self._call_entry,
            "tlb_flush": self._tlb_flush,
            "read_msr": self._read_msr,
            "workqueue_execute_start": self._work_start,
            "workqueue_execute_end": self._work_end,
            "timer_start": self._started,
            "timer_expire_entry": self._timer_entry,
            "hrtimer_start": self._hrtimer_start,
            "hrtimer_expire_entry": self._timer_entry,
            "tick_stop": self._tick_stop,
        }

    def take(self, event: Event) -> None:
        now, number, name, values = event
        cpu, tid = self._ledger.cpus.get(number), values[0]
        if cpu and tid != cpu.tid and name not in _INSIDE_A_SWITCH and name != LOST:
            task = values[1] if name == "sched_switch" else self._names.task(tid)
            cpu.since = max(now, cpu.since) if cpu.task else cpu.since  # Since when is not known.
            self._ledger.runs(now, cpu, tid, task)
        if handler := self._of_any_cpu.get(name):
            handler(now, number, *values)
        elif cpu and (handler := self._of_isolated.get(name)):
            handler(now, cpu, *values)

    def with_waiting_work(self, worker: Who, cpu: int) -> Who:
        """Return a kworker that has yet to run, with the latest work that waits for its CPU."""
        works = reversed(self._requests[cpu].works.values())
        work = next(works, None) if worker.source == "kworker" else None
        return worker._replace(function=work[0], sender=work[1]) if work else worker

    def _asker(self, number: int, tid: int, flags: int, target: int) -> Sender | None:
        """Return the task that makes a request to `target`, or on whose behalf it is made."""
        cpu = self._ledger.cpus.get(number)
        if cpu and (running := self._ledger.kernel_work(cpu)):
            sender = None if running.reason else running.sender  # A tick does anyone's work.
            return self._names.sender(sender.tid, target) if sender and number != target else sender
        return self._names.sender(tid, target) if tid and not flags & IN_INTERRUPT else None

    def _lost(self, now: int, number: int, _: int, has_begun: bool) -> None:
        if cpu := self._ledger.cpus.get(number):
            self._ledger.skip(now, cpu)
            if has_begun:  # Those that come meanwhile may be served right after it.
                self._requests.pop(number, None)

    def _switch(
        self, now: int, cpu: Cpu, _: int, _old: str, state: int, tid: int, new: str
    ) -> None:
        self._requests[cpu.number].woken = None
        self._ledger.switched(now, cpu, not state & NOT_RUNNABLE, tid, new)

    def _waking(self, now: int, _cpu: int, _: int, tid: int, name: str, target: int) -> None:
        if cpu := self._ledger.cpus.get(target):
            self._ledger.queued(cpu, tid, name)
            if tid in cpu.waiting and cpu.waiting[tid].is_owner:
                requests = self._requests[target]
                requests.woken, requests.woken_at = self._names.sender(tid, target), now

    def _migrate(
        self, _now: int, _cpu: int, _: int, tid: int, name: str, old: int, new: int
    ) -> None:
        if cpu := self._ledger.cpus.get(old):
            cpu.waiting.pop(tid, None)
        if cpu := self._ledger.cpus.get(new):
            self._ledger.queued(cpu, tid, name)

    def _handler_entry(self, now: int, cpu: Cpu, _: int, name: str) -> None:
        self._ledger.interrupted(now, cpu, who.handler(name, self._names.is_kept(name)))

    def _vector_entry(self, vector: Who, now: int, cpu: Cpu, _: int) -> None:
        self._ledger.interrupted(now, cpu, vector)

    def _softirq_entry(self, now: int, cpu: Cpu, _: int, number: int) -> None:
        sender = self._requests[cpu.number].askers.pop(number, None)
        self._ledger.interrupted(now, cpu, who.softirq(number, sender))

    def _interrupt_exit(self, now: int, cpu: Cpu, _: int) -> None:
        if not (run := cpu.interrupt):
            return
        requests = self._requests[cpu.number]
        if run.who.source == "ipi":
            # A reschedule and an irq_work have no event on this side. arm64 names every IPI alike.
            vector, calls = run.name.removesuffix("_single"), requests.calls
            served = [
                ipi for ipi in calls if ipi.time <= run.since and vector in (ipi.vector, "IPI")
            ]
            for call in served:
                calls.remove(call)
            if served and not run.who.function and served[-1].time > run.since - _IPI_NS:
                self._ledger.named(now, cpu, served[-1].function, served[-1].sender)
        # The timers of a nohz_full CPU expire on another, which then has to wake the sleeper.
        is_nameless = run.who.source == "ipi" and not run.who.function  # Before Linux 6.5.
        is_wake_up = run.who.function in _WAKE_UPS or (
            is_nameless and requests.woken_at < run.since and now - run.since < _WAKE_UP_NS
        )
        if is_wake_up and requests.woken and not run.who.sender:
            run.who, requests.woken = run.who.running(run.who.function, requests.woken), None
        self._ledger.resumed(now, cpu)

    def _nmi(self, now: int, cpu: Cpu, _: int, handler: int, ns: int) -> None:
        """This event comes when the handler has returned."""
        nmi = who.NMI.running(self._names.function(handler), None)
        self._ledger.interrupted(now - ns % NMI_WRAP_NS, cpu, nmi)
        self._ledger.resumed(now, cpu)

    def _call_queued(
        self, now: int, cpu: int, tid: int, flags: int, target: int, address: int, csd: int
    ) -> None:
        function = self._names.function(address)
        self._ask(cpu, tid, flags, target, _Ipi(now, "call_function", function, csd, None))

    def _ipi_sent(self, now: int, cpu: int, tid: int, flags: int, target: int, work: int) -> None:
        function = self._names.function(work)
        if not work:
            self._ask(cpu, tid, flags, target, _Ipi(now, "reschedule", "scheduler_ipi", 0, None))
        elif cpu == target:  # For another CPU it is queued as a call.
            self._ask(cpu, tid, flags, target, _Ipi(now, "irq_work", function, 0, None))

    def _ask(self, cpu: int, tid: int, flags: int, target: int, call: _Ipi) -> None:
        if target not in self._ledger.cpus:
            return
        sender = None if call.function in _WITHOUT_SENDER else self._asker(cpu, tid, flags, target)
        self._requests[target].calls.append(call._replace(sender=sender))
        if call.function == tick.KICK:
            self._requests[target].tick.kicker = sender

    def _call_entry(self, now: int, cpu: Cpu, _: int, address: int, csd: int) -> None:
        function, calls = self._names.function(address), self._requests[cpu.number].calls
        if function == "sched_ttwu_pending":  # One call serves all wake-ups, under any csd.
            served = [call for call in calls if call.function == function]
        else:
            served = [call for call in calls if csd and call.csd == csd]
        for call in served:
            calls.remove(call)
        if cpu.interrupt and csd:  # Or else this CPU has called itself.
            self._ledger.named(now, cpu, function, served[-1].sender if served else None)

    def _tlb_flush(self, now: int, cpu: Cpu, _: int, reason: int) -> None:
        if reason == _TLB_REMOTE_SHOOTDOWN:
            self._name_a_call(now, cpu, "flush_tlb_func")

    def _read_msr(self, now: int, cpu: Cpu, _: int) -> None:
        self._name_a_call(now, cpu, "rdmsr")

    def _name_a_call(self, now: int, cpu: Cpu, function: str) -> None:
        run = cpu.interrupt
        if run and run.name.startswith("call_function") and not run.who.function:
            self._ledger.named(now, cpu, function, None)

    def _work_queued(
        self, _: int, cpu: int, tid: int, flags: int, target: int, work: int, address: int
    ) -> None:
        function = self._names.function(address)
        if target in self._ledger.cpus:
            has_sender = function not in _WITHOUT_SENDER
            sender = self._asker(cpu, tid, flags, target) if has_sender else None
            _note(self._requests[target].works, work, (function, sender))

    def _work_start(self, now: int, cpu: Cpu, _: int, work: int, address: int) -> None:
        function = self._names.function(address)
        if function == "wq_barrier_func":  # It only tells a waiter that the last item is done.
            return
        queued, sender = self._requests[cpu.number].works.pop(work, ("", None))
        self._ledger.work_started(now, cpu, function, sender if queued == function else None)

    def _work_end(self, _now: int, _cpu: Cpu, tid: int) -> None:
        self._ledger.work_ended(tid)

    def _started(self, _: int, cpu: Cpu, tid: int, flags: int, key: int) -> None:
        sender = self._asker(cpu.number, tid, flags, cpu.number)
        _note(self._requests[cpu.number].askers, key, sender)

    def _hrtimer_start(
        self, now: int, cpu: Cpu, tid: int, flags: int, timer: int, address: int
    ) -> None:
        """Most hrtimers are the scheduler's own. A system call starts these."""
        if self._names.function(address) in (SLEEP, *ALARMS):
            self._started(now, cpu, tid, flags, timer)

    def _timer_entry(self, now: int, cpu: Cpu, _: int, timer: int, address: int) -> None:
        function, reason, requests = self._names.function(address), "", self._requests[cpu.number]
        sender = requests.askers.pop(timer, None)
        if function in tick.FUNCTIONS and cpu.number not in self._nohz_full:
            reason = tick.NOT_NOHZ_FULL
        elif function in tick.FUNCTIONS:
            reason, sender = requests.tick.fired(partial(self._rival, cpu))
        if cpu.interrupt:
            self._ledger.named(now, cpu, function, sender, reason)

    def _tick_stop(self, _: int, cpu: Cpu, tid: int, dependency: int) -> None:
        current = partial(self._names.sender, tid, cpu.number)
        self._requests[cpu.number].tick.checked(dependency, partial(self._rival, cpu), current)

    def _rival(self, cpu: Cpu) -> Sender | None:
        """Return the task for whose sake a CPU has more than one to run."""
        runnable = [(cpu.task.tid, cpu.task.who)] if cpu.task and cpu.task.tid else []
        runnable += cpu.waiting.items()
        if len(runnable) < 2:
            return None
        # An intruder before one of the kernel's threads, and those before the owner's own.
        tid, task = min(runnable, key=lambda pair: (pair[1].is_owner, pair[1].kind != TASK))
        if task.source == "kworker":
            worker = task if task.function else self.with_waiting_work(task, cpu.number)
            return worker.sender and replace(worker.sender, work=worker.function or "work")
        return self._names.sender(tid, cpu.number)


def _note(requests: dict[int, T], key: int, request: T) -> None:
    """Keep the latest, since one that is cancelled is never served."""
    requests.pop(key, None)
    requests[key] = request
    if len(requests) > _MOST_REQUESTS:
        del requests[next(iter(requests))]
