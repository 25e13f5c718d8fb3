"""The kernel's events that a watch follows, with their fields. Each is filtered in the kernel.

To turn one on or off, the kernel interrupts every CPU nine times or more. So the rare vectors are
not here, and are left to the counters in /proc/interrupts.
"""

from pathlib import Path

from ..node.host import CPU_DIR, Host
from ..trace.feed import Events, available

IN_INTERRUPT = 0x08 | 0x10 | 0x40  # In `common_flags`: TRACE_FLAG_HARDIRQ, _SOFTIRQ and _NMI.
NMI_WRAP_NS = 1 << 32  # The kernel cuts an NMI's length to an int, so a long one looks negative.
VECTORS = ("local_timer", "reschedule", "call_function", "call_function_single", "irq_work")
OF_TASKS: Events = {
    "task/task_newtask": ("pid clone_flags", ""),
    "sched/sched_process_exec": ("filename old_pid", ""),
    "sched/sched_process_exit": ("", ""),
    "cgroup/cgroup_attach_task": ("pid dst_root dst_path", ""),
}
OF_CPUS: Events = {
    "sched/sched_switch": ("prev_comm prev_state next_pid next_comm", "CPU"),
    # It comes on the waker's CPU. sched_wakeup may wait for the other CPU to take an interrupt.
    "sched/sched_waking": ("pid comm target_cpu", "target_cpu"),
    "sched/sched_wakeup_new": ("pid comm target_cpu", "target_cpu"),
    "sched/sched_migrate_task": ("pid comm orig_cpu dest_cpu", "orig_cpu dest_cpu"),
    "irq/irq_handler_entry": ("name", "CPU"),
    "irq/irq_handler_exit": ("", "CPU"),
    "irq/softirq_entry": ("vec", "CPU"),
    "irq/softirq_exit": ("", "CPU"),
}
# A kernel may lack any of these.
OF_CAUSES: Events = {
    # Only x86 has these apart; elsewhere they are handlers too.
    **{f"irq_vectors/{name}_{end}": ("", "CPU") for name in VECTORS for end in ("entry", "exit")},
    "nmi/nmi_handler": ("handler delta_ns", "CPU"),
    "irq/softirq_raise": ("common_flags vec", "CPU"),
    "csd/csd_queue_cpu": ("common_flags cpu func csd", "cpu"),
    "csd/csd_function_entry": ("func csd", "CPU"),
    "ipi/ipi_send_cpu": ("common_flags cpu callback", "cpu"),
    "workqueue/workqueue_queue_work": ("common_flags cpu work function", "cpu"),
    "workqueue/workqueue_execute_start": ("work function", "CPU"),
    "workqueue/workqueue_execute_end": ("", "CPU"),
    "timer/timer_start": ("common_flags timer", "CPU"),
    "timer/timer_expire_entry": ("timer function", "CPU"),
    "timer/hrtimer_start": ("common_flags hrtimer function", "CPU"),
    "timer/hrtimer_expire_entry": ("hrtimer function", "CPU"),
    "timer/tick_stop": ("dependency", "CPU"),
}
OF_TIMERS = {"timer/hrtimer_start", "timer/hrtimer_expire_entry"}
# These are for `Threads` alone. From Linux 7.1 a timer that is due already may never expire.
OF_SLEEPS: Events = {"timer/hrtimer_start_expired": ("hrtimer", "CPU")}
OF_FREEZES: Events = {"cgroup/cgroup_freeze": ("path", ""), "cgroup/cgroup_unfreeze": ("path", "")}
# Before Linux 6.5 no event names a cross-CPU call, but these fire inside the two commonest.
INSIDE_CALLS: Events = {"tlb/tlb_flush": ("reason", "CPU"), "msr/read_msr": ("", "CPU")}


def of_this_kernel(instance: Path, host: Host) -> Events:
    """Return the events of the isolated CPUs."""
    optional = OF_CAUSES | OF_SLEEPS | (OF_FREEZES if host.is_unified else {})
    if not host.cpus(f"{CPU_DIR}/nohz_full"):
        del optional["timer/tick_stop"]
    found = OF_CPUS | available(instance, optional)
    return found if sees_calls(found) else found | available(instance, INSIDE_CALLS)


def to_be_named() -> dict[str, str]:
    """Return the fields of those that tell what ran, and for whom."""
    events = OF_CPUS | OF_CAUSES | INSIDE_CALLS
    return {path.partition("/")[2]: fields for path, (fields, _) in events.items()}


def sees_calls(events: Events) -> bool:
    return "csd/csd_queue_cpu" in events
