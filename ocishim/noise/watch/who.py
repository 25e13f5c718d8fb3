"""The names and kinds of intruders, and the fix for each. Pure."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...core.request import EXEC_CPUS, Pod

TASK, KTHREAD, IRQ = "task", "kthread", "irq"
TASK_SOURCES = ("exec", "runtime", "pod", "host")
FIXES = {
    "exec": f"Give the pod a transition and {EXEC_CPUS}: idle or shared, unless ocishim list "
    "shows that; then see ocishim doctor.",
    "runtime": "Give the pod a transition, and keep the engine on housekeeping CPUs.",
    "pod": "Use the kubelet's static CPU manager, or give that container another cpuset.",
    "host": "Set CPUAffinity= in systemd's system.conf, or boot with isolcpus=domain.",
    "unknown": "Its birth was lost in a flood, and it had gone before it could be read.",
    "kworker": "Set /sys/devices/virtual/workqueue/cpumask, and vm.stat_interval higher.",
    "ksoftirqd": "Move device interrupts and packet steering to housekeeping CPUs.",
    "migration": "It moves other tasks to or from this CPU; fix those.",
    "rcu": "Boot with rcu_nocbs=, and pin the rcuo threads to housekeeping CPUs.",
    "irq-thread": "Set that interrupt's /proc/irq/N/smp_affinity_list.",
    "kernel": "",
    "timer": "The tick stops only under nohz_full=, with one runnable task and no CFS quota.",
    "ipi": "Other CPUs send these to wake a task here, or to flush its TLB.",
    "softirq": "These follow a timer's or a device's interrupt; fix that.",
    "device": "Boot with irqaffinity= and isolcpus=managed_irq; ban the CPU in irqbalance.",
}
_KTHREADS = {
    "kworker": "kworker",
    "ksoftirqd": "ksoftirqd",
    "ktimers": "ksoftirqd",
    "migration": "migration",
    "rcu": "rcu",
    "irq/": "irq-thread",
}
# include/linux/interrupt.h
_SOFTIRQS = (
    *("HI", "TIMER", "NET_TX", "NET_RX", "BLOCK"),
    *("IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"),
)


class Label(NamedTuple):
    """A container's names. If it has none, its id stands for it."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    id: str = ""

    @classmethod
    def of(cls, id: str, annotations: dict[str, str], name: str = "") -> Label:
        pod = Pod(annotations)
        name = name or ("(pause)" if pod.is_pause else pod.container or id)
        return cls(*(text[:253] for text in (pod.namespace, pod.name, name, id)))

    def __str__(self) -> str:
        return "/".join(filter(None, self[:3]))


class Who(NamedTuple):
    kind: str
    source: str  # A key of FIXES.
    name: str
    label: Label = Label()


def kthread(name: str) -> Who:
    sources = (source for start, source in _KTHREADS.items() if name.startswith(start))
    return Who(KTHREAD, next(sources, "kernel"), name)


def interrupt(event: str, detail: Any = None) -> Who:
    if event == "irq_handler":
        return Who(IRQ, {"arch_timer": "timer", "IPI": "ipi"}.get(detail, "device"), detail)
    if event == "softirq":
        return Who(IRQ, event, f"softirq {dict(enumerate(_SOFTIRQS)).get(detail, detail)}")
    return Who(IRQ, "timer" if event == "local_timer" else "ipi", event)
