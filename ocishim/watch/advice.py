"""Which fix is for an intruder, a gap or a hang, on this node as it is now."""

from __future__ import annotations

import re
import time
from typing import Any

from ..cpulist import NO_CPUS
from ..errors import Refusal
from ..inventory import rivals
from ..node import cgroup
from ..node.host import Host
from ..tuning import fixes, interrupts, table
from ..tuning.fix import UNKNOWN, Fix, offer
from ..tuning.setting import Setting, split_of
from . import Watch, acts, reasons, tick, wording
from .gaps import Gap
from .members import Member
from .who import KTHREAD, OTHERS, OWN, TASK, Sender, Who

_FRESH_SECONDS = 5
_MANY_FAULTS = 100
_OF_RUNTIMES = {"exec": fixes.PLACE_EXECS, "runtime": fixes.PLACE_RUNTIME}
_BY_GAP = {
    reasons.FAULTS: fixes.LOCK_MEMORY,
    reasons.SLACK: fixes.END_SLACK,
    reasons.FROZEN: fixes.DO_NOT_FREEZE,
    reasons.STOPPED: fixes.DO_NOT_STOP,
    reasons.BLOCKED: fixes.DO_NOT_BLOCK,
    reasons.OVERRUN: fixes.LESS_WORK,
    reasons.QUOTA: fixes.DROP_QUOTA,
}
_BY_SENDER = {"khugepaged": table.HUGE_PAGES, "ksmd": table.PAGE_MERGING}
_BY_FUNCTION: dict[str, Setting] = {
    "vmstat_update": table.STAT_INTERVAL,
    "watchdog_timer_fn": table.WATCHDOG,
    "mce_timer_fn": table.CORRECTED_ERRORS,
    "rps_trigger_softirq": table.PACKET_STEERING,
    "clocksource_watchdog": table.CLOCK_WATCHDOG,
}
_BY_REASON = {tick.NOT_NOHZ_FULL: table.TICK, tick.CLOCK_UNSTABLE: table.CLOCK}


class Advice:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._stale = 0.0
        self._counts = _vmstat(Host())
        self._refresh()

    def cause(self, who: Who, sender: Sender | None) -> str:
        self._refresh()
        tracers = self._watch.tracers
        sight = wording.Sight(tracers.sees_calls, not tracers.symbols.are_hidden, self._risen)
        return wording.cause(who, sender, sight)

    def cause_of_gap(self, gap: Gap) -> str:
        main = gap.by_time()[0].who if gap.reason == reasons.INTRUDER else None
        return (main and self.cause(main, main.sender)) or wording.of_gap(gap)

    def fix(self, cpu: int, who: Who, pid: int, sender: Sender | None) -> str:
        """Return nothing for what needs none. One that is in force already is no fix."""
        self._refresh()
        if who.kind == OWN or who.name == OTHERS:
            return ""
        return self._of_intruder(cpu, who, pid, sender) or f"{UNKNOWN}."

    def fix_gap(self, gap: Gap) -> str:
        self._refresh()
        return self._of_gap(gap) or f"{UNKNOWN}."

    def fix_thread(self, member: Member) -> str:
        """Return what its own figures call for."""
        self._refresh()
        members, thread = self._watch.members.live.values(), member.thread
        if member.major_faults or (member.is_realtime and member.minor_faults > _MANY_FAULTS):
            return fixes.LOCK_MEMORY.say()
        loops = [m.thread for m in members if m.is_busy and m.thread.cpu == thread.cpu]
        if thread in loops and len(loops) > 1:
            fix = self._spread(thread.cpu, loops[-1].tid)
            return f"It shares its CPU with another busy thread. {fix}"
        return ""

    def fix_hang(self, cpu: int, who: Who, pid: int) -> str:
        """A thread that belongs to one CPU can't be moved, so the loop there must give way."""
        if who.kind != KTHREAD:
            return self.fix(cpu, who, pid, None)
        self._refresh()
        return table.RT_THROTTLING.turn_on(self._host, self._split, cpu)

    def _refresh(self) -> None:
        if time.monotonic() > self._stale:
            self._host, self._stale = Host(), time.monotonic() + _FRESH_SECONDS
            self._split = split_of(self._host, self._watch.scope.isolated)
            self._of_settings: dict[str, str] = {}
            self._interrupts: list[interrupts.Interrupt] | None = None
            self._counted = 0

    @property
    def _risen(self) -> frozenset[str]:
        if self._counted != self._watch.now:
            self._counted, self._latest = self._watch.now, _vmstat(self._host)
        return frozenset(key for key, count in self._latest.items() if count > self._counts[key])

    def _offer(self, *ways: Fix, **values: Any) -> str:
        return offer(self._host, self._split, *ways, **values)

    def _set(self, setting: Setting) -> str:
        if setting.id not in self._of_settings:
            try:
                difference = setting.check(self._host, self._split)
            except Refusal:  # doctor tells of that.
                difference = None
            self._of_settings[setting.id] = difference.fix if difference else ""
        return self._of_settings[setting.id]

    def _of_gap(self, gap: Gap) -> str:
        if gap.reason == reasons.INTRUDER:
            main = gap.by_time()[0]
            return self.fix(gap.cpu, main.who, main.pid, main.who.sender)
        if gap.reason == reasons.SIBLING:
            return self._spread(gap.cpu, gap.by_time()[0].pid)
        if gap.reason == reasons.TIMER:
            return table.TIMER_MIGRATION.turn_off(self._host, self._split)
        if gap.reason == reasons.RT_THROTTLING:
            return table.RT_THROTTLING.turn_off(self._host, self._split, gap.cpu)
        if gap.reason == reasons.WAKING:
            return self._set(table.RESUME_LATENCY)
        return _BY_GAP[gap.reason].say(workload=gap.workload) if gap.reason in _BY_GAP else ""

    def _of_intruder(self, cpu: int, who: Who, pid: int, sender: Sender | None) -> str:
        if who.source in _OF_RUNTIMES:
            return _OF_RUNTIMES[who.source].say()
        if who.kind == TASK:
            task = Sender(who.name, pid, who.label, who.unit)
            return self._keep_away(cpu, task) if who.source != "unknown" else ""
        if sender and sender.work:
            who = who._replace(function=sender.work, reason="")
        if sender and sender.is_kernel and sender.name in _BY_SENDER:
            return self._set(_BY_SENDER[sender.name])
        if setting := _BY_FUNCTION.get(who.function) or _BY_REASON.get(who.reason):
            return self._set(setting)
        if who.reason == tick.SCHED:
            is_task = sender and not sender.is_kernel
            return self._keep_away(cpu, sender) if sender and is_task else self._drop_quota(cpu)
        if who.reason == tick.PERF_EVENTS:
            return self._offer(fixes.PERF_ELSEWHERE)
        return self._of_request(cpu, who.function, sender) or self._of_source(who, pid)

    def _of_request(self, cpu: int, function: str, sender: Sender | None) -> str:
        if function not in (*acts.MSR_READS, acts.STAT_REFRESH):
            fix = acts.of(function, sender, self._risen).fix
            return self._offer(fix) if fix else ""
        file, stem = "/proc/sys/vm/stat_refresh", "stat-refresh"
        if function in acts.MSR_READS:
            file, stem = f"/dev/cpu/{cpu}/msr", f"msr-{cpu}"
        reader = sender or Sender("the reader", 0)
        if not self._host.has(file):  # The kernel reads them too, as for a sensor's file.
            return ""
        values = {"name": reader.name, "pid": reader.pid, "unit": reader.unit}
        return self._offer(fixes.HIDE_FILE, fixes.LEAVE_FILE, file=file, stem=stem, **values)

    def _of_source(self, who: Who, pid: int) -> str:
        if who.source in ("device", "irq-thread"):
            return self._move_interrupt(who) or self._set(table.IRQ_THREADS)
        if who.source == "rcu" and who.name.startswith("rcuo"):
            return self._offer(fixes.MOVE_KERNEL_THREADS, numbers=pid)
        if who.source == "rcu" or who.function == "rcu_core":
            return self._set(table.TICK)  # nohz_full implies rcu_nocbs.
        if who.source == "migration" or who.function in ("sched_balance_softirq", "nohz_csd_func"):
            return self._set(table.DOMAINS)
        if who.name.startswith("kworker/u"):
            return self._set(table.WORKQUEUES)
        if who.source == "ksoftirqd" or who.function == "net_rx_action":
            return self._set(table.PACKET_STEERING) or self._set(table.IRQ_AFFINITIES)
        return ""

    def _keep_away(self, cpu: int, task: Sender) -> str:
        """A cpuset also holds a task that sets its own mask."""
        owners = self._watch.containers.owners
        if task.label.id:
            if cpu in owners and owners[cpu].label == task.label:
                return fixes.PLACE_EXECS.say()
            policy = self._set(table.KUBELET_POLICY) if task.label.pod else ""
            return policy or fixes.CONTAINER_ELSEWHERE.say(cpu=cpu)
        ways = (
            fixes.CONFINE_UNIT,
            fixes.MOVE_PROCESS,
            fixes.CPUS_TO_CONTAINER,
            fixes.START_ELSEWHERE,
        )
        unowned = self._split.isolated - owners.keys()
        fix = self._offer(*ways, unit=task.unit, pid=task.pid, unowned=unowned)
        for_all = self._set(table.SYSTEMD)
        return f"{fix} For all services: {for_all}" if for_all else fix

    def _move_interrupt(self, who: Who) -> str:
        split, thread = self._split, re.match(r"irq/(\d+)-", who.name)
        if self._interrupts is None:
            self._interrupts = interrupts.read(self._host, split)
        name = "".join(who.name.split()[-1:])
        named = [
            irq
            for irq in self._interrupts
            if (irq.number == thread[1] if thread else irq.name == name)
            and irq.allowed & split.isolated
        ]
        if movable := [irq for irq in named if not irq.is_managed]:
            fix = interrupts.move(self._host, split, movable, len(self._interrupts))
            return f"{fix} {self._set(table.IRQBALANCE)}".strip()
        return self._set(table.MANAGED_IRQS) if named else ""

    def _spread(self, cpu: int, tid: int) -> str:
        """Return how to get a workload's thread out of the way of another."""
        members = self._watch.members
        member = next((m for m in members.live.values() if m.thread.tid == tid), None)
        own = member.watched.claim.cpus if member and member.watched else NO_CPUS
        taken = {m.thread.cpu for m in members.live.values() if members.is_at_work(m)}
        return rivals.spread(tid, own & self._split.isolated - taken - {cpu})

    def _drop_quota(self, cpu: int) -> str:
        owner = self._watch.containers.owners.get(cpu)
        if not owner or not cgroup.with_quota(self._host, owner.cpu_dir):
            return ""
        return fixes.DROP_QUOTA.say(workload=owner.label)


def _vmstat(host: Host) -> dict[str, int]:
    """What kcompactd has scanned is left out, as it is a sender by its own name."""
    counts = {key: int(n) for key, n in re.findall(r"(\w+) (\d+)", host.text("/proc/vmstat"))}
    found = {key: counts.get(key, 0) for key in acts.COUNTERS}
    found["compact_migrate_scanned"] -= counts.get("compact_daemon_migrate_scanned", 0)
    return found
