"""The kernel's events that a watch follows, with their fields. Each is filtered in the kernel."""

from pathlib import Path

from ..trace.feed import Events, available

VECTORS = ("local_timer", "reschedule", "call_function", "call_function_single", "irq_work")
OF_TASKS: Events = {
    "task/task_newtask": ("pid clone_flags", ""),
    "sched/sched_process_exec": ("filename old_pid", ""),
    "sched/sched_process_exit": ("", ""),
    "cgroup/cgroup_attach_task": ("pid dst_root dst_path", ""),
}
OF_CPUS: Events = {
    "sched/sched_switch": ("prev_comm prev_state next_pid next_comm", "CPU"),
    "sched/sched_wakeup": ("pid comm target_cpu", "target_cpu"),
    "sched/sched_wakeup_new": ("pid comm target_cpu", "target_cpu"),
    "sched/sched_migrate_task": ("pid comm dest_cpu", "orig_cpu dest_cpu"),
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
# Before Linux 6.5 no event names a cross-CPU call, but these fire inside the two commonest.
INSIDE_CALLS: Events = {"tlb/tlb_flush": ("reason", "CPU"), "msr/read_msr": ("", "CPU")}


def of_this_kernel(instance: Path) -> Events:
    """Return the events of the isolated CPUs."""
    found = OF_CPUS | available(instance, OF_CAUSES)
    return found if sees_calls(found) else found | available(instance, INSIDE_CALLS)


def sees_calls(events: Events) -> bool:
    return "csd/csd_queue_cpu" in events
