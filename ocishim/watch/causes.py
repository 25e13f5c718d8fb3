"""Joins what the kernel does on an isolated CPU to the request for it. A handler for each event.

A request that is made in an interrupt is not the current task's, which only happened to be running.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ..cpulist import Cpus
from ..trace.feed import LOST, NOT_RUNNABLE
from ..trace.ring import Event
from . import tick, who
from .events import VECTORS
from .ledger import Ledger
from .who import TASK, Sender, Who

_IN_INTERRUPT = 0x08 | 0x10 | 0x40  # TRACE_FLAG_HARDIRQ, _SOFTIRQ and _NMI
_TLB_REMOTE_SHOOTDOWN = 1
_ON_ANY_CPU = frozenset(
    {"sched_wakeup", "sched_wakeup_new", "sched_migrate_task"}
    | {"csd_queue_cpu", "ipi_send_cpu", "workqueue_queue_work"}
)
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
# Likewise most hrtimers are the scheduler's. A system call starts these.
_TASKS_HRTIMERS = frozenset(
    {"hrtimer_wakeup", "posix_timer_fn", "it_real_fn", "timerfd_tmrproc", "io_timeout_fn"}
    | {"tcp_pace_kick"}
)
_WAKE_UPS = ("sched_ttwu_pending", "hrtimer_wakeup", "")  # Before Linux 6.5 a call has no name.
_MOST_CALLS, _MOST_REQUESTS = 32, 128
_IPI_NS = 10**8  # A request that is older was served with no interrupt, by an idle CPU.
T = TypeVar("T")


class Names(NamedTuple):
    function: Callable[[int], str]  # By its address.
    task: Callable[[int], str]
    sender: Callable[[int, int], Sender | None]  # A task, and the CPU that it asks.


class _Ipi(NamedTuple):
    time: int
    vector: str
    function: str
    csd: int
    sender: Sender | None


class Causes:
    def __init__(self, ledger: Ledger, names: Names, nohz_full: Cpus) -> None:
        self._ledger, self._names, self._nohz_full = ledger, names, nohz_full
        self._calls: defaultdict[int, deque[_Ipi]] = defaultdict(lambda: deque(maxlen=_MOST_CALLS))
        self._ticks: defaultdict[int, tick.Tick] = defaultdict(tick.Tick)
        # By CPU, and then by the address of a work item or a timer, or the number of a softirq.
        self._works: defaultdict[int, dict[int, tuple[str, Sender | None]]] = defaultdict(dict)
        self._askers: defaultdict[int, dict[int, Sender | None]] = defaultdict(dict)
        self._handlers: dict[str, Callable[..., None]] = {
            LOST: self._lost,
            "sched_switch": self._switch,
            "sched_wakeup": self._wakeup,
            "sched_wakeup_new": self._wakeup,
            "sched_migrate_task": self._migrate,
            "irq_handler_entry": self._handler_entry,
            "irq_handler_exit": self._interrupt_exit,
            **{f"{name}_entry": partial(self._vector_entry, who.vector(name)) for name in VECTORS},
            **{f"{name}_exit": self._interrupt_exit for name in VECTORS},
            "nmi_handler": self._nmi,
            "softirq_raise": self._started,
            "softirq_entry": self._softirq_entry,
            "softirq_exit": self._interrupt_exit,
            "csd_queue_cpu": self._call_queued,
            "ipi_send_cpu": self._ipi_sent,
            "csd_function_entry": self._call_entry,
            "tlb_flush": self._tlb_flush,
            "read_msr": self._read_msr,
            "workqueue_queue_work": self._work_queued,
            "workqueue_execute_start": self._work_start,
            "workqueue_execute_end": self._work_end,
            "timer_start": self._started,
            "timer_expire_entry": self._timer_entry,
            "hrtimer_start": self._hrtimer_start,
            "hrtimer_expire_entry": self._timer_entry,
            "tick_stop": self._tick_stop,
        }

    def take(self, event: Event) -> None:
        now, cpu, name, tid, values = event
        ledger = self._ledger
        if ledger.follows(cpu):
            if tid != ledger.current(cpu) and name not in _INSIDE_A_SWITCH:
                task = values[0] if name == "sched_switch" else self._names.task(tid)
                ledger.correct(now, cpu, tid, task)
        elif name not in _ON_ANY_CPU:
            return  # The kernel's filter may be wider than the list.
        self._handlers[name](now, cpu, tid, *values)

    def with_waiting_work(self, worker: Who, cpu: int) -> Who:
        """Return a kworker that has yet to run, with the latest work that waits for its CPU."""
        works = reversed(self._works[cpu].values())
        work = next(works, None) if worker.source == "kworker" else None
        return worker._replace(function=work[0], sender=work[1]) if work else worker

    def _asker(self, cpu: int, tid: int, flags: int, target: int) -> Sender | None:
        """Return the task that makes a request to `target`, or on whose behalf it is made."""
        if self._ledger.follows(cpu) and (running := self._ledger.kernel_work(cpu)):
            sender = None if running.reason else running.sender  # A tick does anyone's work.
            return self._names.sender(sender.pid, target) if sender and cpu != target else sender
        return self._names.sender(tid, target) if tid and not flags & _IN_INTERRUPT else None

    def _lost(self, now: int, cpu: int, _: int) -> None:
        self._ledger.skip(now, cpu)
        for requests in (self._calls, self._ticks, self._works, self._askers):
            requests.pop(cpu, None)

    def _switch(self, now: int, cpu: int, _: int, old: str, state: int, tid: int, new: str) -> None:
        self._ledger.switched(now, cpu, old, not state & NOT_RUNNABLE, tid, new)

    def _wakeup(self, now: int, cpu: int, _: int, tid: int, name: str, target: int) -> None:
        if self._ledger.follows(target):
            self._claim_wakeup(cpu, tid, target)
        self._ledger.woken(now, tid, name, target)

    def _claim_wakeup(self, cpu: int, tid: int, target: int) -> None:
        """The timers of a nohz_full CPU expire on another, which then has to wake the sleeper."""
        interrupt = self._ledger.interrupt(cpu)[0] if cpu == target else None
        calls = self._calls[target]
        if interrupt and interrupt.source in ("ipi", "timer") and not interrupt.sender:
            if interrupt.function in _WAKE_UPS and (owner := self._owner(tid, target)):
                self._ledger.amend(cpu, interrupt.running(interrupt.function, owner))
        elif cpu != target and calls and calls[-1].vector == "reschedule" and not calls[-1].sender:
            calls[-1] = calls[-1]._replace(sender=self._owner(tid, target))

    def _owner(self, tid: int, cpu: int) -> Sender | None:
        sender = self._names.sender(tid, cpu)
        return sender if sender and sender.is_owner else None

    def _migrate(self, now: int, _cpu: int, _: int, tid: int, name: str, target: int) -> None:
        self._ledger.moved(now, tid, name, target)

    def _handler_entry(self, now: int, cpu: int, _: int, name: str) -> None:
        self._ledger.interrupted(now, cpu, who.handler(name))

    def _vector_entry(self, vector: Who, now: int, cpu: int, _: int) -> None:
        self._ledger.interrupted(now, cpu, vector)

    def _softirq_entry(self, now: int, cpu: int, _: int, number: int) -> None:
        sender = self._askers[cpu].pop(number, None)
        self._ledger.interrupted(now, cpu, who.softirq(number, sender))

    def _interrupt_exit(self, now: int, cpu: int, _: int) -> None:
        interrupt, since = self._ledger.interrupt(cpu)
        if interrupt and interrupt.source == "ipi" and (calls := self._calls[cpu]):
            # A reschedule and an irq_work have no event on this side. arm64 names every IPI alike.
            vector = interrupt.name.removesuffix("_single")
            served = [ipi for ipi in calls if ipi.time <= since and vector in (ipi.vector, "IPI")]
            for call in served:
                calls.remove(call)
            is_bare = not interrupt.function and not interrupt.sender
            if served and is_bare and served[-1].time > since - _IPI_NS:
                self._ledger.named(now, cpu, served[-1].function, served[-1].sender)
        self._ledger.resumed(now, cpu)

    def _nmi(self, now: int, cpu: int, _: int, handler: int, ns: int) -> None:
        """This event comes when the handler has returned."""
        nmi = who.NMI.running(self._names.function(handler), None)
        self._ledger.interrupted(now - ns, cpu, nmi)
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
        if not self._ledger.follows(target):
            return
        sender = None if call.function in _WITHOUT_SENDER else self._asker(cpu, tid, flags, target)
        self._calls[target].append(call._replace(sender=sender))
        if call.function == tick.KICK:
            self._ticks[target].kicker = sender

    def _call_entry(self, now: int, cpu: int, _: int, address: int, csd: int) -> None:
        function, calls = self._names.function(address), self._calls[cpu]
        if function == "sched_ttwu_pending":  # One call serves all wake-ups, under any csd.
            served = [call for call in calls if call.function == function]
        else:
            served = [call for call in calls if csd and call.csd == csd]
        for call in served:
            calls.remove(call)
        if self._ledger.interrupt(cpu)[0] and csd:  # Or else this CPU has called itself.
            self._ledger.named(now, cpu, function, served[-1].sender if served else None)

    def _tlb_flush(self, now: int, cpu: int, _: int, reason: int) -> None:
        if reason == _TLB_REMOTE_SHOOTDOWN:
            self._name_a_call(now, cpu, "flush_tlb_func")

    def _read_msr(self, now: int, cpu: int, _: int) -> None:
        self._name_a_call(now, cpu, "rdmsr")

    def _name_a_call(self, now: int, cpu: int, function: str) -> None:
        interrupt = self._ledger.interrupt(cpu)[0]
        if interrupt and interrupt.name.startswith("call_function") and not interrupt.function:
            self._ledger.named(now, cpu, function, None)

    def _work_queued(
        self, _: int, cpu: int, tid: int, flags: int, target: int, work: int, address: int
    ) -> None:
        function = self._names.function(address)
        if self._ledger.follows(target):
            has_sender = function not in _WITHOUT_SENDER
            sender = self._asker(cpu, tid, flags, target) if has_sender else None
            _note(self._works[target], work, (function, sender))

    def _work_start(self, now: int, cpu: int, _: int, work: int, address: int) -> None:
        function = self._names.function(address)
        if function == "wq_barrier_func":  # It only tells a waiter that the last item is done.
            return
        queued, sender = self._works[cpu].pop(work, ("", None))
        self._ledger.work_started(now, cpu, function, sender if queued == function else None)

    def _work_end(self, _now: int, _cpu: int, tid: int) -> None:
        self._ledger.work_ended(tid)

    def _started(self, _: int, cpu: int, tid: int, flags: int, key: int) -> None:
        _note(self._askers[cpu], key, self._asker(cpu, tid, flags, cpu))

    def _hrtimer_start(
        self, now: int, cpu: int, tid: int, flags: int, timer: int, address: int
    ) -> None:
        if self._names.function(address) in _TASKS_HRTIMERS:
            self._started(now, cpu, tid, flags, timer)
        else:
            self._askers[cpu].pop(timer, None)

    def _timer_entry(self, now: int, cpu: int, _: int, timer: int, address: int) -> None:
        function, reason = self._names.function(address), ""
        sender = self._askers[cpu].pop(timer, None)
        if function in tick.FUNCTIONS and cpu not in self._nohz_full:
            reason = tick.NOT_NOHZ_FULL
        elif function in tick.FUNCTIONS:
            reason, sender = self._ticks[cpu].fired(partial(self._rival, cpu))
        if self._ledger.interrupt(cpu)[0]:
            self._ledger.named(now, cpu, function, sender, reason)

    def _tick_stop(self, _: int, cpu: int, tid: int, dependency: int) -> None:
        current = partial(self._names.sender, tid, cpu)
        self._ticks[cpu].checked(dependency, partial(self._rival, cpu), current)

    def _rival(self, cpu: int) -> Sender | None:
        """Return the task for whose sake a CPU has more than one to run."""
        runnable = self._ledger.runnable(cpu)
        if len(runnable) < 2:
            return None
        # An intruder before one of the kernel's threads, and those before the owner's own.
        others = [(tid, task) for tid, task in runnable if task]
        intruders = [(tid, task) for tid, task in others if task.kind == TASK]
        tid, task = (intruders or others or runnable)[0]
        if task and task.source == "kworker":
            worker = task if task.function else self.with_waiting_work(task, cpu)
            return worker.sender and replace(worker.sender, work=worker.function or "work")
        return self._names.sender(tid, cpu)


def _note(requests: dict[int, T], key: int, request: T) -> None:
    """Keep the latest, since one that is cancelled is never served."""
    requests.pop(key, None)
    requests[key] = request
    if len(requests) > _MOST_REQUESTS:
        del requests[next(iter(requests))]
