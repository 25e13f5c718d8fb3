"""The cause of an intrusion of the kernel's, as a sentence. Pure."""

from __future__ import annotations

from . import tick
from .who import IDLE, OTHERS, OWN, Sender, Who

MSR_READS = ("rdmsr", "__rdmsr_on_cpu", "__rdmsr_safe_on_cpu", "__rdmsr_safe_regs_on_cpu")
_REQUESTS = {
    **dict.fromkeys(MSR_READS, "read an MSR of this CPU"),
    "refresh_vm_stats": "read or wrote /proc/sys/vm/stat_refresh",
    "vmstat_update": "had this CPU's memory statistics summed up",
    "flush_tlb_func": "changed page tables that this CPU uses",
    "do_flush_tlb_all": "changed the kernel's page tables",
    "do_kernel_range_flush": "changed the kernel's page tables",
    "tlb_remove_table_smp_sync": "removed a page table",
    "do_sync_core": "had the kernel patch its code",
    "lru_add_drain_per_cpu": "had this CPU's page lists drained",
    "remote_function": "used this CPU's perf events",
    "sched_ttwu_pending": "woke a task on this CPU",
    "scheduler_ipi": "made this CPU switch tasks",
    tick.KICK: "made this CPU look whether its tick must run",
    "hrtimer_wakeup": "slept with a timeout",
}
# No task asks for these.
_PERIODIC = {
    "mce_timer_fn": "The kernel polled this CPU for corrected hardware errors.",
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


def cause(who: Who, sender: Sender | None, *, sees_calls: bool, sees_names: bool) -> str:
    """Return nothing for a task, or a thread of the kernel's, whose name says it all."""
    if who == IDLE:
        return "The owner was ready while the CPU was idle: it was waking up, or throttled."
    if who.name == OTHERS or not (who.function or sender or who.source in ("ipi", "timer")):
        return ""
    if who.function in tick.FUNCTIONS:
        return _of_tick(who, sender)
    if who.function in _PERIODIC:
        return _PERIODIC[who.function]
    request = _REQUESTS.get(who.function, f"asked for {who.function or 'it'}")
    if who.kind == OWN and who.function == "net_rx_action":
        request = "sent packets, which the kernel delivers on the sender's CPU"
    if who.kind == OWN and who.function in ("sched_ttwu_pending", "scheduler_ipi", ""):
        request = "slept, and was woken"
    if sender:
        return f"{subject(sender)} {request}."
    if not sees_names:
        return "The kernel hides its functions' names: see CAP_SYSLOG and kernel.kptr_restrict."
    if who.source == "ipi" and not sees_calls:
        start = f"Something {request}" if who.function else "Another CPU sent it"
        return f"{start}. The sender is unknown: only Linux 6.5 and later tell it."
    if who.source == "device":
        return "A device raised it."
    return "The sender is unknown: no task was seen to ask for it."


def subject(sender: Sender) -> str:
    if sender.is_owner:
        return f"The owner itself ({sender.name})"
    if sender.is_kernel:
        return f"The kernel's thread {sender.name}"
    if sender.label.id:
        return f"{sender.name}, in {'pod' if sender.label.pod else 'container'} {sender.label},"
    return f"{sender.name}, in {sender.unit}," if sender.unit else sender.name


def _of_tick(who: Who, sender: Sender | None) -> str:
    if not who.reason:
        return "The tick runs, and the kernel has not yet said why."
    if sender and sender.work:
        request = _REQUESTS.get(sender.work, f"asked for {sender.work}")
        return f"{subject(sender)} {request}, and the tick runs while a worker does that."
    if sender and who.reason == tick.SCHED:
        return f"{subject(sender)} gave this CPU a second task to run, so the tick runs."
    because = f"The tick runs because {_TICK_REASONS[who.reason]}."
    if sender:
        return f"{because} {subject(sender)} asked for that."
    return because + (" The sender is unknown." if who.reason == tick.SCHED else "")
