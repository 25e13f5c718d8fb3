"""Settings with a price on each side. They are reported, and in no profile."""

from __future__ import annotations

from ..cpulist import render
from ..node import load
from ..node.host import Host
from . import fixes
from .fix import offer
from .setting import Difference, Setting
from .split import Split

_TIMER_MIGRATION = "/proc/sys/kernel/timer_migration"


class RtThrottling(Setting):
    id = "rt-throttling"
    why = (
        "With it, a real-time loop loses up to 50 ms in a second. Without it, the kernel's workers "
        "can starve behind the loop, and hang whoever waits for them."
    )

    def check(self, host: Host, split: Split) -> Difference | None:
        if not host.text("/proc/sys/kernel/sched_rt_runtime_us"):
            return None
        cpu = min(split.isolated)
        limit = load.rt_limit(host, cpu) or ("stalld" if load.has_stalld(host) else "")
        problem = f"{limit or 'nothing'} lets other threads run behind a real-time loop"
        fix = "" if limit else self.turn_on(host, split, cpu)
        return Difference(problem, fix, is_trade_off=True)

    def turn_on(self, host: Host, split: Split, cpu: int) -> str:
        server = f"{load.DEBUG_DIR}/fair_server/cpu{cpu}"
        return offer(
            host,
            split,
            *(fixes.START_FAIR_SERVER, fixes.THROTTLE, fixes.GIVE_WAY),
            cpu=cpu,
            or_stalld="" if load.has_stalld(host) else ", or run stalld",
            server=f"{server}/runtime",
            share=int(host.text(f"{server}/period") or 10**9) // 20,
            runtime=int(host.text("/proc/sys/kernel/sched_rt_period_us") or 10**6) * 19 // 20,
        )

    def turn_off(self, host: Host, split: Split, cpu: int) -> str:
        is_throttled = load.rt_limit(host, cpu) == load.THROTTLING
        return offer(host, split, fixes.END_THROTTLING) if is_throttled else ""


class TimerMigration(Setting):
    id = "timer-migration"
    why = (
        "A sleeper then wakes with no help from another CPU, but the kernel's timers fire there "
        "too, where they would else go to housekeeping CPUs."
    )

    def check(self, host: Host, split: Split) -> Difference | None:
        if host.text(_TIMER_MIGRATION) != "0":
            return None
        problem = f"timers that are set on CPU {render(split.isolated)} stay there"
        return Difference(problem, offer(host, split, fixes.MIGRATE_TIMERS), is_trade_off=True)

    def turn_off(self, host: Host, split: Split) -> str:
        return offer(host, split, fixes.KEEP_TIMERS) if host.text(_TIMER_MIGRATION) == "1" else ""
