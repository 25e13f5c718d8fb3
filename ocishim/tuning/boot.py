"""Settings that only a boot changes."""

from __future__ import annotations

from ..cpulist import NO_CPUS, Cpus, render
from ..finding import BOOT
from ..node.host import CPU_DIR, Host
from . import interrupts
from .setting import Difference, Setting
from .split import Split

_CLOCKSOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


class NohzFull(Setting):
    id = "tick-on-isolated"
    why = "The tick interrupts a busy CPU up to 1,000 times a second, and brings RCU's work along."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := split.isolated - host.cpus(f"{CPU_DIR}/nohz_full")):
            return None
        fix = f"Boot with {self.parameter(split)}."
        if (first := min(split.isolated | split.housekeeping)) in split.isolated:
            fix = f"Leave CPU {first} to housekeeping: it keeps the time, so its tick never stops."
        elif not host.can_stop_the_tick():
            fix = f"Boot a kernel that has CONFIG_NO_HZ_FULL, with {self.parameter(split)}."
        elif host.boot_isolation().flags.get("nohz", NO_CPUS) >= split.isolated:
            fix = "The boot line asks for it; run `dmesg | grep -i -e housekeeping -e no_hz`."
        return Difference(f"the tick does not stop on the isolated CPU {render(cpus)}", fix)

    def parameter(self, split: Split) -> str:
        return f"nohz_full={render(split.isolated)}"


class Domains(Setting):
    id = "balanced-isolated"
    why = "The scheduler moves any task there that may run there, and looks for some at each tick."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := split.isolated - unbalanced(host)):
            return None
        return Difference(
            f"the isolated CPU {render(cpus)} is in the scheduler's domains",
            f"Boot with {self.parameter(split)}, or make those CPUs an isolated partition.",
        )

    def parameter(self, split: Split) -> str:
        return f"isolcpus=domain,managed_irq,{render(split.isolated)}"


class ManagedInterrupts(Setting):
    id = "managed-irq-on-isolated"
    why = "The kernel places these itself, so I/O from other CPUs may complete there."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        exposed = split.isolated - host.boot_isolation().flags.get("managed_irq", NO_CPUS)
        # One that has only isolated CPUs fires only for I/O that was started on them.
        wrong = [
            irq
            for irq in (interrupts.read(host) if exposed else ())
            if irq.is_managed and irq.allowed & exposed and irq.allowed & split.housekeeping
        ]
        if not wrong:
            return None
        problem = f"managed interrupts may fire on isolated CPUs: {interrupts.some(wrong, split)}"
        return Difference(problem, f"Boot with {Domains().parameter(split)}.")


class WholeCores(Setting):
    id = "core-split"
    why = "The two threads of a core share its caches and units, so each slows the other."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        mixed = {cpu for cpu in split.isolated if host.siblings(cpu) & split.housekeeping}
        if not mixed:
            return None
        siblings = NO_CPUS.union(*map(host.siblings, mixed)) & split.housekeeping
        # The boot CPU keeps the time for the others, so its core goes to housekeeping.
        first = host.siblings(min(split.isolated | split.housekeeping))
        whole = (split.isolated | siblings) - first
        return Difference(
            f"the isolated CPU {render(mixed)} shares a core with the housekeeping CPU "
            + render(siblings),
            f"Isolate whole cores, such as {render(whole)}." if whole else "Use more cores.",
        )


class StableClock(Setting):
    id = "clock-unstable"
    why = "While the scheduler's clock is unstable, the tick never stops."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        if (source := host.text(_CLOCKSOURCE)) not in ("hpet", "acpi_pm", "refined-jiffies"):
            return None
        return Difference(
            f"the clock source is {source}, so the kernel does not trust the TSC",
            "Run `dmesg | grep -i tsc` for the reason; if it is sound, boot with tsc=reliable.",
        )


def unbalanced(host: Host) -> Cpus:
    return host.cpus(f"{CPU_DIR}/isolated") | host.isolation("partition").cpus
