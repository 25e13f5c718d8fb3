"""The fix for an intruder, a gap or a hang, as it fits this node now."""

from __future__ import annotations

import re
import time

from ..core.request import EXEC_CPUS
from ..cpulist import NO_CPUS, render
from ..inventory import rivals
from ..node import cgroup, procfs
from ..node.host import Host
from ..tuning import interrupts, table
from ..tuning.setting import Setting, split_of
from ..tuning.split import Split
from . import Watch, reasons, tick, wording
from .gaps import Gap
from .members import Member
from .who import KTHREAD, OTHERS, OWN, TASK, Sender, Who

_FRESH_SECONDS = 5
_OF_TASKS = {
    "exec": f"Give the pod a transition and {EXEC_CPUS}: auto, unless ocishim list "
    "shows that; then see ocishim doctor.",
    "runtime": "Give the pod a transition, and keep the engine on housekeeping CPUs.",
    "unknown": "",
}
_LOCK_MEMORY = (
    "Have it lock its memory with mlockall, which takes CAP_IPC_LOCK or a higher RLIMIT_MEMLOCK, "
    "and touch all that it needs before its loop starts."
)
_BY_GAP = {
    reasons.FAULTS: _LOCK_MEMORY,
    reasons.SLACK: "Give it a real-time priority, or have it call prctl(PR_SET_TIMERSLACK, 1).",
    reasons.FROZEN: "Do not pause or checkpoint it while it works; on cgroup v1, nor update it.",
    reasons.STOPPED: "Find who sends it SIGSTOP, or has attached strace or a debugger.",
    reasons.BLOCKED: "Leave its I/O, and changes to its mappings, to a thread that can wait.",
    reasons.OVERRUN: "Give it less work in each cycle, or a longer period.",
}
_MANY_FAULTS = 100
_DROP_QUOTA = "Drop the CPU quota of {}; its cpuset is limit enough."
_BY_SENDER = {"khugepaged": table.HUGE_PAGES, "ksmd": table.PAGE_MERGING}
_BY_FUNCTION: dict[str, Setting] = {
    "vmstat_update": table.STAT_INTERVAL,
    "watchdog_timer_fn": table.WATCHDOG,
    "mce_timer_fn": table.CORRECTED_ERRORS,
    "rps_trigger_softirq": table.PACKET_STEERING,
}
_BY_REASON = {tick.NOT_NOHZ_FULL: table.TICK, tick.CLOCK_UNSTABLE: table.CLOCK}


class Advice:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._host = watch, Host()
        self._fixes: dict[str, str] = {}
        self._interrupts: list[interrupts.Interrupt] | None = None
        self._read_at = 0.0

    @property
    def _split(self) -> Split:
        return split_of(self._host, self._watch.scope.isolated)

    def cause(self, who: Who, sender: Sender | None) -> str:
        tracers = self._watch.tracers
        sees_names = not tracers.symbols.are_hidden
        return wording.cause(who, sender, sees_calls=tracers.sees_calls, sees_names=sees_names)

    def fix(self, cpu: int, who: Who, pid: int, sender: Sender | None) -> str:
        """Return nothing if none is known, or the known one is in force already."""
        self._refresh()
        if who.kind == OWN or who.name == OTHERS:
            return ""
        if who.kind == TASK:
            task = Sender(who.name, pid, who.label, who.unit)
            return _OF_TASKS[who.source] if who.source in _OF_TASKS else self._keep_away(cpu, task)
        if sender and sender.work:
            who = who._replace(function=sender.work, reason="")
        if sender and sender.is_kernel and sender.name in _BY_SENDER:
            return self._set(_BY_SENDER[sender.name])
        if setting := _BY_FUNCTION.get(who.function) or _BY_REASON.get(who.reason):
            return self._set(setting)
        if who.reason == tick.SCHED:
            is_task = sender and not sender.is_kernel
            return self._keep_away(cpu, sender) if sender and is_task else self._drop_quota(cpu)
        return self._of_request(cpu, who, sender) or self._of_source(who, pid)

    def cause_of_gap(self, gap: Gap) -> str:
        main = gap.by_time()[0].who if gap.reason == reasons.INTRUDER else None
        return (main and self.cause(main, main.sender)) or wording.of_gap(gap)

    def fix_gap(self, gap: Gap) -> str:
        self._refresh()
        if gap.reason == reasons.INTRUDER:
            main = gap.by_time()[0]
            return self.fix(gap.cpu, main.who, main.pid, main.who.sender)
        if gap.reason == reasons.SIBLING:
            return self._part(gap.cpu, gap.by_time()[0].pid)
        if gap.reason == reasons.TIMER:
            return table.TIMER_MIGRATION.turn_off(self._host)
        if gap.reason == reasons.QUOTA:
            return _DROP_QUOTA.format(gap.workload)
        if gap.reason == reasons.RT_THROTTLING:
            return table.RT_THROTTLING.end_throttling(self._host, gap.cpu)
        if gap.reason == reasons.WAKING:
            return self._set(table.RESUME_LATENCY)
        return _BY_GAP.get(gap.reason, "")

    def fix_thread(self, member: Member) -> str:
        """Return what its own figures call for."""
        members, thread = self._watch.members, member.thread
        if member.major_faults or (member.is_realtime and member.minor_faults > _MANY_FAULTS):
            return _LOCK_MEMORY
        loops = [
            m.thread for m in members.live.values() if m.is_busy and m.thread.cpu == thread.cpu
        ]
        if thread in loops and len(loops) > 1:
            return "It shares its CPU with another busy thread. " + self._part(
                thread.cpu, loops[-1].tid
            )
        return ""

    def _part(self, cpu: int, tid: int) -> str:
        """Return how to get a workload's thread out of the way of another."""
        members = self._watch.members
        member = next((m for m in members.live.values() if m.thread.tid == tid), None)
        own = member.watched.claim.cpus if member and member.watched else NO_CPUS
        taken = {m.thread.cpu for m in members.live.values() if members.is_at_work(m)}
        return rivals.spread(tid, own & self._split.isolated - taken - {cpu})

    def _refresh(self) -> None:
        if time.monotonic() > self._read_at + _FRESH_SECONDS:
            self._host, self._fixes, self._interrupts = Host(), {}, None
            self._read_at = time.monotonic()

    def fix_hang(self, cpu: int, who: Who, pid: int) -> str:
        """A thread that belongs to one CPU can't be moved, so the loop there must give way."""
        if who.kind != KTHREAD:
            return self.fix(cpu, who, pid, None)
        return table.RT_THROTTLING.turn_on(Host(), cpu)

    def _set(self, setting: Setting) -> str:
        if setting.id not in self._fixes:
            difference = setting.check(self._host, self._split)
            price = f" {setting.why}" if setting.option else ""
            self._fixes[setting.id] = difference.fix + price if difference else ""
        return self._fixes[setting.id]

    def _keep_away(self, cpu: int, task: Sender) -> str:
        """A cpuset also holds a task that sets its own mask."""
        if task.label.id:
            owner = self._watch.containers.owners.get(cpu)
            if owner and owner.label == task.label:
                return _OF_TASKS["exec"]
            policy = self._set(table.KUBELET_POLICY) if task.label.pod else ""
            return policy or f"Give that container a cpuset without CPU {cpu}."
        cpus = render(self._split.housekeeping)
        if self._host.is_unified and re.fullmatch(r"\w[\w@.:-]*", task.unit, re.ASCII):
            fix = f"Run `systemctl set-property {task.unit} AllowedCPUs={cpus}`."
        else:
            fix = f"Start it in a cpuset of CPU {cpus}."
            if procfs.is_alive(task.pid):
                move = f"taskset -apc {cpus} {task.pid}"
                fix += f" For now, `{move}` moves it until it sets its own mask."
        for_all = self._set(table.SYSTEMD)
        return f"{fix} For all services: {for_all}" if for_all else fix

    def _of_request(self, cpu: int, who: Who, sender: Sender | None) -> str:
        name = sender.name if sender else "the reader"
        if who.function in wording.MSR_READS and self._host.has(file := f"/dev/cpu/{cpu}/msr"):
            return (
                f"Set {name} to leave out CPU {render(self._split.isolated)}; or run `rm {file}`, "
                f"which lasts until the next boot, and restart {name}."
            )
        if who.function == "refresh_vm_stats" and sender and sender.label.id:
            return f"Set {name} to leave that file alone, or run it as a user other than root."
        if who.function == "refresh_vm_stats":
            return (
                f"Set {name} to leave that file alone, or hide it until the next boot: "
                "`mount --bind /dev/null /proc/sys/vm/stat_refresh`."
            )
        if who.reason == tick.PERF_EVENTS or who.function == "remote_function":
            return f"Keep perf's events to CPU {render(self._split.housekeeping)}, as with perf -C."
        return ""

    def _of_source(self, who: Who, pid: int) -> str:
        if who.source in ("device", "irq-thread"):
            return self._move_interrupt(who)
        if who.source == "rcu" and who.name.startswith("rcuo"):
            return f"Run `taskset -pc {render(self._split.housekeeping)} {pid}`."
        if who.source == "rcu" or who.function == "rcu_core":
            return self._set(table.TICK)  # nohz_full implies rcu_nocbs.
        if who.source == "migration" or who.function in ("sched_balance_softirq", "nohz_csd_func"):
            return self._set(table.DOMAINS)
        if who.name.startswith("kworker/u"):
            return self._set(table.WORKQUEUES)
        if who.source == "ksoftirqd" or who.function == "net_rx_action":
            return self._set(table.PACKET_STEERING) or self._set(table.IRQ_AFFINITIES)
        return ""

    def _move_interrupt(self, who: Who) -> str:
        if self._interrupts is None:
            self._interrupts = list(interrupts.read(self._host))
        split, thread = self._split, re.match(r"irq/(\d+)-", who.name)
        name = "".join(who.name.split()[-1:])
        named = [
            irq
            for irq in self._interrupts
            if (irq.number == thread[1] if thread else irq.name == name)
            and irq.allowed & split.isolated
        ]
        if movable := [irq for irq in named if not irq.is_managed]:
            return f"{interrupts.move(movable, split)} {self._set(table.IRQBALANCE)}".strip()
        return self._set(table.MANAGED_IRQS) if named else ""

    def _drop_quota(self, cpu: int) -> str:
        owner = self._watch.containers.owners.get(cpu)
        if not owner or not cgroup.with_quota(self._host, owner.cpu_dir):
            return ""
        return _DROP_QUOTA.format(owner.label)
