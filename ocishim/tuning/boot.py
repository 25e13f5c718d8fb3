"""Settings that only a boot changes, and the boot line."""

from __future__ import annotations

from ..core import bootline, kernels
from ..cpulist import NO_CPUS, Cpus, render
from ..finding import BOOT
from ..node.host import CPU_DIR, Host
from . import fixes, interrupts, kubelet, needs, topology
from .fix import UNKNOWN, Case, offer
from .setting import Difference, Setting
from .split import Split, propose

_CLOCKSOURCE = "/sys/devices/system/clocksource/clocksource0"
_NO_WATCHDOG = "tsc=nowatchdog"


class Housekeeping(Setting):
    id = "housekeeping-too-small"
    why = "The engine, the kernel's work, every interrupt and all other processes must fit there."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        cpus = render(split.housekeeping)
        if topology.is_unsplit(host, split):
            problem = f"nohz_full names every CPU, which leaves only CPU {cpus} for housekeeping"
            return Difference(problem, offer(host, split, fixes.CHOOSE_PARTITION))
        if not split.is_cramped:
            return None
        enough = host.online() - propose(topology.cores(host), host.numa_nodes()).isolated
        return Difference(
            f"only CPU {cpus} is left for housekeeping, beside {len(split.isolated)} isolated ones",
            offer(host, split, fixes.CHOOSE_SPLIT, enough=render(enough | split.housekeeping)),
        )


class NohzFull(Setting):
    id = "tick-on-isolated"
    why = "The tick interrupts a busy CPU up to 1,000 times a second, and brings RCU's work along."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := split.isolated - host.cpus(f"{CPU_DIR}/nohz_full")):
            return None
        first, ways = topology.first_cpu(split), [fixes.BOOT_OTHER_KERNEL, fixes.SPARE_BOOT_CPU]
        is_asked = host.boot_isolation().flags.get("nohz", NO_CPUS) >= split.isolated
        way = fixes.READ_BOOT_LOG if is_asked and first not in split.isolated else fixes.STOP_TICK
        problem = f"the tick does not stop on the isolated CPU {render(cpus)}"
        return Difference(problem, offer(host, split, way, *ways, first=first))


class Domains(Setting):
    id = "balanced-isolated"
    why = "The scheduler moves any task there that may run there, and looks for some at each tick."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := split.isolated - unbalanced(host)):
            return None
        problem = f"the isolated CPU {render(cpus)} is in the scheduler's domains"
        fix = offer(host, split, fixes.LEAVE_DOMAINS)
        return Difference(problem, fix, is_trade_off=kubelet.pool_is_isolated(host, split))


class BalancedPool(Setting):
    id = "pool-not-balanced"
    why = "The scheduler spreads no task over those CPUs, so busy pods pile up on one of them."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        cpus = split.isolated & host.cpus(f"{CPU_DIR}/isolated")
        if cpus != split.isolated or not kubelet.pool_is_isolated(host, split):
            return None
        return Difference(
            f"with strict-cpu-reservation, ordinary pods have only CPU {render(cpus)} of isolcpus",
            offer(host, split, fixes.KEEP_DOMAINS),
        )


class ManagedInterrupts(Setting):
    id = "managed-irq-on-isolated"
    why = "The kernel places these itself, so I/O from other CPUs may complete there."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        exposed = split.isolated - host.boot_isolation().flags.get("managed_irq", NO_CPUS)
        # One that has only isolated CPUs fires only for I/O that was started on them.
        wrong = [
            irq
            for irq in (interrupts.read(host, split) if exposed else ())
            if irq.is_managed and irq.allowed & exposed and irq.allowed & split.housekeeping
        ]
        if not wrong:
            return None
        problem = f"managed interrupts may fire on isolated CPUs: {interrupts.some(wrong, split)}"
        fix = offer(host, split, fixes.SPARE_MANAGED, word=_isolcpus(host, split))
        return Difference(problem, fix, is_trade_off=is_partitioned(host, split))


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
        whole = (split.isolated | siblings) - host.siblings(topology.first_cpu(split))
        fix = offer(host, split, fixes.ISOLATE_CORES, whole=render(whole))
        return Difference(
            f"the isolated CPU {render(mixed)} shares a core with the housekeeping CPU "
            + render(siblings),
            fix if whole else f"{UNKNOWN}: that is the only core.",
        )


class StableClock(Setting):
    id = "clock-unstable"
    why = "While the scheduler's clock is unstable, the tick never stops."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        source = host.text(f"{_CLOCKSOURCE}/current_clocksource")
        if source not in ("hpet", "acpi_pm", "refined-jiffies"):
            return None
        problem = f"the clock source is {source}, so the kernel does not trust the TSC"
        return Difference(problem, offer(host, split, fixes.TRUST_TSC))


class ClockWatchdog(Setting):
    id = "clock-watchdog"
    why = "Its timer goes round all CPUs, to the next one every half second."
    stage = BOOT

    def check(self, host: Host, split: Split) -> Difference | None:
        """This follows `check_system_tsc_reliable`, which ends it on most machines of today."""
        given, flags = _tsc_options(host), topology.flags(host)
        is_trusted = {"constant_tsc", "nonstop_tsc", "tsc_adjust"} <= flags
        is_trusted &= kernels.version_of(host.release()) >= (5, 16) and _packages(host) <= 2
        is_off = is_trusted or "tsc_reliable" in flags or "reliable" in given
        has_tsc = "tsc" in host.text(f"{_CLOCKSOURCE}/available_clocksource").split()
        if not has_tsc or "nowatchdog" in given or (is_off and "watchdog" not in given):
            return None
        return Difference(
            "the watchdog of the clock source visits the isolated CPUs",
            offer(host, split, fixes.END_CLOCK_WATCHDOG),
            is_trade_off=not _is_tsc_sound(host, split),
        )


def unbalanced(host: Host) -> Cpus:
    return host.cpus(f"{CPU_DIR}/isolated") | host.isolation("partition").cpus


def is_partitioned(host: Host, split: Split) -> bool:
    return split.isolated <= unbalanced(host) and not split.isolated <= host.cpus(
        f"{CPU_DIR}/isolated"
    )


def line(host: Host, split: Split) -> str:
    """Return the words that this node needs. A partition changes without a boot, so it gets few."""
    words, has_partition = [], is_partitioned(host, split)
    is_tickless = has_partition and split.isolated <= host.cpus(f"{CPU_DIR}/nohz_full")
    if host.can_stop_the_tick() and not is_tickless:
        words.append(f"nohz_full={render(split.isolated)}")
    if not has_partition:
        words += [_isolcpus(host, split), f"irqaffinity={render(split.housekeeping)}"]
    is_watched = ClockWatchdog().check(host, split) and _is_tsc_sound(host, split)
    if is_watched or (words and "nowatchdog" in _tsc_options(host)):
        words.append(_NO_WATCHDOG)
    return " ".join(words)


def prices(host: Host, split: Split) -> list[str]:
    """Return what an operator must know about `line`."""
    found, words = [], line(host, split)
    if not host.can_stop_the_tick():
        found.append(
            "This kernel lacks CONFIG_NO_HZ_FULL, so its tick never stops. "
            + offer(host, split, fixes.BOOT_OTHER_KERNEL)
        )
    if "isolcpus=domain" in words:
        found.append(f"domain: {fixes.LEAVE_DOMAINS.price}")
    elif "isolcpus" in words:
        found.append(
            f"It has no domain, because {needs.POOL_HAS_HOUSEKEEPING.unmet}. "
            + fixes.KEEP_DOMAINS.price
        )
    if _NO_WATCHDOG in words:
        found.append(f"{_NO_WATCHDOG}: {fixes.END_CLOCK_WATCHDOG.price}")
    return found


def is_booted(host: Host, split: Split) -> bool:
    """Whether the kernel has taken from its command line all that `line` asks for."""
    text = line(host, split)
    wanted = bootline.BootIsolation(text, host.possible, host.present()).flags
    flags, given = host.boot_isolation().flags, bootline.parameters(host.text("/proc/cmdline"))
    others = [pair for pair in bootline.parameters(text) if pair[0] in ("irqaffinity", "tsc")]
    is_same = wanted.items() <= flags.items() if is_partitioned(host, split) else wanted == flags
    return is_same and set(others) <= set(given)


def _isolcpus(host: Host, split: Split) -> str:
    keeps_domains = kubelet.pool_is_isolated(host, split) or is_partitioned(host, split)
    return f"isolcpus={'' if keeps_domains else 'domain,'}managed_irq,{render(split.isolated)}"


def _tsc_options(host: Host) -> set[str]:
    given = bootline.parameters(host.text("/proc/cmdline"))
    return {value for name, value in given if name == "tsc"}


def _is_tsc_sound(host: Host, split: Split) -> bool:
    return bool(needs.SOUND_TSC.holds(Case(host, split, {})))


def _packages(host: Host) -> int:
    """Return their number as the kernel's rule counts it, which from Linux 6.5 allows four."""
    files = (f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id" for cpu in host.online())
    count = len({*map(host.text, files)})
    return (count + 1) // 2 if kernels.version_of(host.release()) >= (6, 5) else count
