"""Device interrupts that fire on isolated CPUs."""

from collections.abc import Iterator
from contextlib import suppress

from ..cpulist import Cpus, render
from ..errors import printable
from ..node.host import Host
from .finding import WARNING, Finding

NAMED = 5


def check(host: Host, isolated: Cpus) -> Iterator[Finding]:
    lines = _lines(f"{host.sysroot}/proc/interrupts")
    columns = [int(name[3:]) for name in next(lines, "").split() if name[3:].isdigit()]
    found = []
    for line in lines:
        number, _, rest = line.strip().partition(":")
        words = rest.split()
        counts = {cpu: int(word) for cpu, word in zip(columns, words) if word.isdigit()}
        fired = frozenset(cpu for cpu, count in counts.items() if count) & isolated
        # The named rows are the CPUs' own, such as the timer. One that has been moved is fixed.
        is_devices = number.isdigit() and not _is_cpus_own(words[len(columns) :])
        if is_devices and fired and (cpus := fired & _affinity(host, number)):
            found.append((sum(counts[cpu] for cpu in cpus), number, words[-1], cpus))
    if found:
        names = [
            f"{number} ({printable(name)}) {count} times on CPU {render(cpus)}"
            for count, number, name, cpus in sorted(found, key=lambda one: -one[0])[:NAMED]
        ]
        more = f", and {len(found) - NAMED} more" if len(found) > NAMED else ""
        yield Finding(
            "irq-on-isolated",
            WARNING,
            f"device interrupts fire on isolated CPUs: {', '.join(names)}{more}",
            "Each takes time from the workload, unless it is the workload's own device.",
            f"Write {render(host.online() - isolated)} to /proc/irq/NUMBER/smp_affinity_list, and "
            "boot with irqaffinity= set to that; for those that refuse, add isolcpus=managed_irq.",
        )


def _is_cpus_own(words: list[str]) -> bool:
    """On arm64 and RISC-V these have numbers too. The words are chip, line, trigger and name."""
    chip, line = [*words, "", ""][:2]
    # A GIC's lines below 32 are private to each CPU, as are all of a RISC-V hart's controller.
    is_private = chip.startswith("GIC") and line.isdigit() and int(line) < 32
    is_private = is_private or (chip, line) == ("RISC-V", "INTC")
    return is_private or "".join(words[-1:]) in ("arch_timer", "arm-pmu")


def _lines(path: str) -> Iterator[str]:
    """It has a column for each CPU, so on a large machine it is over the limit of `files.read`."""
    with suppress(OSError), open(path, errors="replace") as file:
        yield from file


def _affinity(host: Host, number: str) -> Cpus:
    effective = host.cpus(f"/proc/irq/{number}/effective_affinity_list")
    return effective or host.cpus(f"/proc/irq/{number}/smp_affinity_list") or host.possible
