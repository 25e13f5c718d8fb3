"""The names and kinds of intruders. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.request import Pod

TASK, KTHREAD, IRQ = "task", "kthread", "irq"
OWN = "own"  # In place of those, for the doing of the CPU's owner.
THREAD = "thread"  # The source of the owner itself, which is no intruder.
TASK_SOURCES = ("exec", "runtime", "pod", "host")
OTHERS = "(others)"
_KTHREADS = {
    "kworker": "kworker",
    "ksoftirqd": "ksoftirqd",
    "ktimers": "ksoftirqd",
    "migration": "migration",
    "rcu": "rcu",
    "irq/": "irq-thread",
}
# include/linux/interrupt.h, each with the function that serves it.
_SOFTIRQS = (
    ("HI", "tasklet_hi_action"),
    ("TIMER", "run_timer_softirq"),
    ("NET_TX", "net_tx_action"),
    ("NET_RX", "net_rx_action"),
    ("BLOCK", "blk_done_softirq"),
    ("IRQ_POLL", "irq_poll_softirq"),
    ("TASKLET", "tasklet_action"),
    ("SCHED", "sched_balance_softirq"),
    ("HRTIMER", "hrtimer_run_softirq"),
    ("RCU", "rcu_core"),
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


class Workload(NamedTuple):
    """A container, or else what `--owner` has named."""

    label: Label = Label()
    owner: str = ""

    def __str__(self) -> str:
        return str(self.label) or (f"pid {self.owner}" if self.owner.isdigit() else self.owner)


@dataclass(frozen=True)
class Sender:
    """The task that asked the kernel for something. Each run of a program is the same sender."""

    name: str
    pid: int = field(compare=False)
    label: Label = Label()  # noqa: RUF009
    unit: str = ""
    is_kernel: bool = False
    is_owner: bool = False  # Of the CPU that was asked.
    thread: str = ""  # Only the owner's are told apart.
    tid: int = field(default=0, compare=False)
    is_device: bool = False  # In place of a task: an interrupt of `--keep-irq`.
    work: str = ""  # For the tick: not it, but a worker was runnable there, with this function.


class Who(NamedTuple):
    kind: str
    source: str
    name: str
    label: Label = Label()
    unit: str = ""
    function: str = ""
    sender: Sender | None = None
    reason: str = ""  # Why the tick runs.

    @property
    def is_owner(self) -> bool:
        return self.source == THREAD

    def running(self, function: str, sender: Sender | None, reason: str = "") -> Who:
        """Return this thread or interrupt of the kernel's, with what it does and for whom."""
        kind = KTHREAD if self.source in _KTHREADS.values() else IRQ
        kind = OWN if sender and sender.is_owner else kind
        return Who(kind, self.source, self.name, function=function, sender=sender, reason=reason)


IDLE = Who(KTHREAD, "idle", "idle")  # It is no intruder either.
NMI = Who(IRQ, "nmi", "nmi")


def kthread(name: str) -> Who:
    sources = (source for start, source in _KTHREADS.items() if name.startswith(start))
    return Who(KTHREAD, next(sources, "kernel"), name)


def vector(name: str) -> Who:
    return Who(IRQ, "timer" if name == "local_timer" else "ipi", name)


def handler(name: str, is_kept: bool = False) -> Who:
    if source := {"arch_timer": "timer", "IPI": "ipi"}.get(name):
        return Who(IRQ, source, name)
    device = Sender(name, 0, is_owner=True, is_device=True) if is_kept else None
    return Who(IRQ, "device", name).running(name, device)


def softirq(number: int, sender: Sender | None) -> Who:
    name, function = _SOFTIRQS[number] if 0 <= number < len(_SOFTIRQS) else (str(number), "")
    return Who(IRQ, "softirq", f"softirq {name}").running(function, sender)
