"""The cause of an intrusion or of a gap, as a sentence. Pure."""

from __future__ import annotations

from typing import NamedTuple

from . import acts, books, reasons, tick
from .books import Amount, Untraced
from .gaps import Gap
from .who import OTHERS, TASK, Sender, Who


class Sight(NamedTuple):
    """What a watch can tell on this node."""

    sees_calls: bool = True
    sees_names: bool = True
    risen: frozenset[str] = frozenset()  # See `acts.of`.


# No task asks for these.
_PERIODIC = {
    "mce_timer_fn": "The kernel polled this CPU for corrected hardware errors.",
    "clocksource_watchdog": "The kernel checked its clock source, as it does on each CPU in turn.",
    "watchdog_timer_fn": "The lockup watchdog checked this CPU.",
}
_TICK_REASONS = {
    tick.SCHED: "of a second task that is or just was runnable, a deadline task or a CFS quota",
    tick.POSIX_TIMER: "a timer or a limit on CPU time is set",
    tick.PERF_EVENTS: "a perf event samples by frequency, or is throttled",
    tick.CLOCK_UNSTABLE: "the scheduler's clock is unstable",
    tick.RCU: "RCU waits for this CPU",
    tick.TIMER_DUE: "one of the kernel's timers is due",
    tick.NOT_NOHZ_FULL: "this CPU is not in nohz_full",
}

_REASONS = {
    reasons.OVERRUN: "It was still running when its next timer was due.",
    reasons.SLACK: "The kernel put its timer off by its slack, as it may for an ordinary thread.",
    reasons.WAKING: "Its CPU was idle, and slow to wake.",
    reasons.FROZEN: "Its cgroup was frozen, as by a pause, a checkpoint or an update on cgroup v1.",
    reasons.STOPPED: "A signal or a debugger had stopped it.",
    reasons.BLOCKED: "It waited in the kernel, where no signal reaches it: for I/O, or for a lock.",
    reasons.FAULTS: "It waited for pages that were not in memory.",
    reasons.QUOTA: "It had used up its CPU quota, and was throttled, as cpu.stat shows.",
    reasons.RT_THROTTLING: "It had used up its real-time budget, and was throttled.",
    reasons.UNNAMED: "What ran instead is not known, as its events were passed over in a flood.",
}
_UNTRACED = {
    books.INTERRUPTS: "CPU {cpu} took {count} interrupts ({name} in /proc/interrupts) that the "
    "trace does not show",
    books.WAIT: "the thread {name} of {workload} waited {time} longer than the trace shows",
    books.THROTTLED: "the CPU quota of {workload} held it for {time} longer than the trace shows",
    books.STEAL: "the hypervisor took {time} in all from CPU {cpu}",
    books.FREEZER: "the workload {workload} may have been frozen, which cgroup v1 does not trace",
    books.TRACING_OFF: "something turned the tracing of watch off for a time",
}


def cause(who: Who, sender: Sender | None, sight: Sight) -> str:
    """Return nothing for a task, or a thread of the kernel's, whose name says it all."""
    if who.source == "unknown":
        return "It had ended before watch could read where it was from."
    if who.name == OTHERS or not (who.function or sender or who.source in ("ipi", "timer")):
        return ""
    if who.function in tick.FUNCTIONS:
        return _of_tick(who, sender, sight)
    if who.function in _PERIODIC:
        return _PERIODIC[who.function]
    if sender and sender.is_device:
        return f"The workload's own device, {sender.name}, raised it."
    request = acts.of(who.function, sender, sight.risen).did
    if sender:
        return f"{subject(sender)} {request}."
    if not sight.sees_names:
        return "The kernel hides its functions' names: see CAP_SYSLOG and kernel.kptr_restrict."
    if who.source == "ipi" and not sight.sees_calls:
        start = f"Something {request}" if who.function else "Another CPU sent it"
        return f"{start}. The sender is unknown: only Linux 6.5 and later tell it."
    if who.source == "nmi":
        return "A non-maskable interrupt came, as for a backtrace, perf or the firmware."
    if who.source == "device":
        return "A device raised it."
    return "The sender is unknown: no task was seen to ask for it."


def of_gap(gap: Gap) -> str:
    """For an intruder, `cause` may have more to say."""
    if gap.reason == reasons.TIMER:
        late = time(gap.ready - gap.start)
        return (
            f"Its timer was on CPU {gap.timer_cpu}, which had stalled, and served it {late} late."
        )
    if gap.reason not in (reasons.INTRUDER, reasons.SIBLING):
        return _REASONS[gap.reason]
    main = gap.by_time()[0]
    if gap.reason == reasons.SIBLING:
        return f"The workload's own thread {main.who.name} ({main.pid}) had the CPU."
    if main.who.kind == TASK:
        return f"{subject(Sender(main.who.name, 0, main.who.label, main.who.unit))} had the CPU."
    return f"The kernel's {main.who.name} had the CPU."


def untraced(what: Untraced, amount: Amount) -> str:
    return _UNTRACED[what.counter].format(
        **what._asdict(), count=amount.times, time=time(amount.ns)
    )


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def time(ns: int) -> str:
    scale, unit = (1e3, "us") if ns < 10**6 else (1e6, "ms") if ns < 10**9 else (1e9, "s")
    return f"{ns / scale:.{int(ns / scale < 100)}f} {unit}"


def subject(sender: Sender) -> str:
    if sender.is_owner:
        return f"The owner's thread {sender.thread} ({sender.tid})"
    if sender.is_kernel:
        return f"The kernel's thread {sender.name}"
    if sender.label.id:
        return f"{sender.name}, in {'pod' if sender.label.pod else 'container'} {sender.label},"
    return f"{sender.name}, in {sender.unit}," if sender.unit else sender.name


def _of_tick(who: Who, sender: Sender | None, sight: Sight) -> str:
    if not who.reason:
        return "The tick runs, and the kernel has not yet said why."
    if sender and sender.work:
        request = acts.of(sender.work, sender, sight.risen).did
        return f"{subject(sender)} {request}, and the tick runs while a worker does that."
    if sender and who.reason == tick.SCHED:
        return f"{subject(sender)} gave this CPU a second task to run, so the tick runs."
    because = f"The tick runs because {_TICK_REASONS[who.reason]}."
    if sender:
        return f"{because} {subject(sender)} asked for that."
    return because + (" The sender is unknown." if who.reason == tick.SCHED else "")
