"""The kernel's events that a watch follows."""

from ..feed import Events

VECTORS = ("local_timer", "reschedule", "call_function", "call_function_single", "irq_work")
OF_LIVES: Events = {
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
    # Only x86 has these apart; elsewhere they are handlers too.
    **{f"irq_vectors/{name}_{end}": ("", "CPU") for name in VECTORS for end in ("entry", "exit")},
}
