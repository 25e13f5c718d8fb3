"""Settings with a price on each side. They are reported, and in no profile."""

from __future__ import annotations

from ..core import kernels
from ..cpulist import render
from ..node import load
from ..node.host import Host
from .setting import Difference, Setting
from .split import Split

_THROTTLE = "/proc/sys/kernel/sched_rt_runtime_us"
_TIMER_MIGRATION = "/proc/sys/kernel/timer_migration"


class RtThrottling(Setting):
    id = "rt-throttling"
    why = (
        "With it, a real-time loop loses up to 50 ms in a second. Without it, the kernel's workers "
        "can starve behind the loop, and hang whoever waits for them."
    )
    is_trade_off = True

    def check(self, host: Host, split: Split) -> Difference | None:
        if not host.text(_THROTTLE):
            return None
        cpu = min(split.isolated)
        limit = load.rt_limit(host, cpu) or ("stalld" if load.has_stalld(host) else "")
        problem = f"{limit or 'nothing'} lets other threads run behind a real-time loop"
        return Difference(problem, "" if limit else self.turn_on(host, cpu))

    def turn_on(self, host: Host, cpu: int) -> str:
        ways = "Have the loop sleep now and then"
        ways += "" if load.has_stalld(host) else ", or run stalld"
        if host.text(server := f"{load.DEBUG_DIR}/fair_server/cpu{cpu}/runtime") == "0":
            return f"{ways}; or turn the fair server on, for up to 5%: `echo 50000000 > {server}`."
        if not load.rt_limit(host, cpu) and not kernels.may_have_fair_server(host.release()):
            return f"{ways}; or throttle it, by 5%: `echo 950000 > {_THROTTLE}`."
        return f"{ways}."

    def end_throttling(self, host: Host, cpu: int) -> str:
        is_throttled = load.rt_limit(host, cpu) == load.THROTTLING
        if not is_throttled or kernels.may_have_fair_server(host.release()):
            return ""
        return f"If it is a real-time loop, `echo -1 > {_THROTTLE}` ends its throttling. {self.why}"


class TimerMigration(Setting):
    id = "timer-migration"
    why = (
        "A sleeper then wakes with no help from another CPU, but the kernel's timers fire there "
        "too, where they would else go to housekeeping CPUs."
    )
    is_trade_off = True

    def check(self, host: Host, split: Split) -> Difference | None:
        if host.text(_TIMER_MIGRATION) != "0":
            return None
        return Difference(
            f"timers that are set on CPU {render(split.isolated)} stay there",
            f"For a loop that never sleeps, run `echo 1 > {_TIMER_MIGRATION}`.",
        )

    def turn_off(self, host: Host) -> str:
        if host.text(_TIMER_MIGRATION) != "1":
            return ""
        return f"To keep each timer on its own CPU, run `echo 0 > {_TIMER_MIGRATION}`. {self.why}"
