"""Where devices' interrupts go."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..errors import named, printable
from ..finding import RESTART
from ..node import procfs
from ..node.host import CPU_DIR, Host
from . import tuned
from .setting import NAMED, Difference, Mask, ProfileLine, Setting, from_hex, to_hex
from .split import Split

DEFAULT_MASK = "/proc/irq/default_smp_affinity"
_IRQBALANCE_FILES = ("/etc/default/irqbalance", "/etc/sysconfig/irqbalance")
# Queues whose interrupts the kernel spreads itself. Only from Linux 6.11 does /proc tell.
_MANAGED = re.compile(r"nvme\d+q[1-9]\d*|virtio\d+-(req\.\d+|request)|(megasas|mpt3sas)\d+-msix.+")


class Interrupt(NamedTuple):
    number: str
    name: str
    allowed: Cpus
    effective: Cpus
    is_managed: bool

    def __str__(self) -> str:
        return f"{self.number} ({printable(self.name, 40)})"


class Affinities(Setting):
    id = "irq-on-isolated"
    why = "Each takes time from the workload, unless it is the workload's own device."

    def check(self, host: Host, split: Split) -> Difference | None:
        # One that has been moved keeps its effective CPU until it next fires.
        wrong = [irq for irq in read(host) if irq.allowed & split.isolated and not irq.is_managed]
        if not wrong:
            return None
        wrong.sort(key=lambda irq: not irq.effective & split.isolated)
        problem = f"device interrupts may fire on isolated CPUs: {some(wrong, split)}"
        return Difference(problem, move(wrong, split))

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        # isolated_cores alone also moves every thread of the node, a container's pinned ones too.
        return [
            ProfileLine("scheduler", "isolated_cores", render(split.isolated & host.online())),
            ProfileLine("scheduler", "ps_blacklist", ".*"),
            ProfileLine("scheduler", "runtime", "0"),
        ]


class DefaultAffinity(Setting):
    id = "irq-default"
    why = "A device that is added or reset gets new interrupts, which may go there."

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := from_hex(host.text(DEFAULT_MASK)) & split.isolated):
            return None
        return Difference(
            f"the default affinity of new interrupts has the isolated CPU {render(cpus)}",
            f"Run `echo {to_hex(split.housekeeping)} > {DEFAULT_MASK}`; "
            f"{self.parameter(split)} on the boot line makes that last.",
        )

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        return [ProfileLine("scheduler", "default_irq_smp_affinity", "calc")]

    def parameter(self, split: Split) -> str:
        return f"irqaffinity={render(split.housekeeping)}"


class PacketSteering(Mask):
    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        """A queue with no mask is left so. One that is right only by our profile stays in it."""
        kept = {key for unit in tuned.ours(host).values() for key in unit}
        return [
            ProfileLine("sysfs", path, self.narrowed(mask, split))
            for path, mask in self.masks(host).items()
            if mask & split.isolated or (mask and path in kept)
        ]


class Irqbalance(Setting):
    id = "irqbalance"
    why = "It moves interrupts back to those CPUs within seconds."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        if not procfs.called("irqbalance", f"{host.sysroot}/proc"):
            return None
        variable, banned = _ban_list(host)
        if not variable:  # A list of its own replaces these.
            banned = host.cpus(f"{CPU_DIR}/isolated") | host.cpus(f"{CPU_DIR}/nohz_full")
        if not (used := split.isolated - banned):
            return None
        variable = variable or "IRQBALANCE_BANNED_CPULIST"
        wanted = banned | split.isolated
        value = render(wanted) if variable.endswith("LIST") else to_hex(wanted)
        file = next(filter(host.has, _IRQBALANCE_FILES), _IRQBALANCE_FILES[0])
        return Difference(
            f"irqbalance runs, and does not spare the isolated CPU {render(used)}",
            f"Set {variable}={value} in {file}, and run `systemctl restart irqbalance`.",
        )

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        """tuned would delete the operator's own list, and not put it back."""
        variable, banned = _ban_list(host)
        is_ours = render(banned) == tuned.ours(host).get("irqbalance", {}).get("banned_cpus")
        if not is_ours and (variable or not self.check(host, split)):
            return []
        return [ProfileLine("irqbalance", "banned_cpus", render(split.isolated & host.online()))]


def move(interrupts: list[Interrupt], split: Split) -> str:
    numbers = " ".join(irq.number for irq in interrupts)
    write = f"echo {render(split.housekeeping)} > /proc/irq/{{}}/smp_affinity_list"
    if len(interrupts) == 1:
        return f"Run `{write.format(numbers)}`."
    if len(interrupts) > 4 * NAMED:
        numbers = "$(ls /proc/irq | grep '^[0-9]')"
    return f"Run `for n in {numbers}; do {write.format('$n')}; done`."


def some(interrupts: list[Interrupt], split: Split) -> str:
    labels = [f"{irq} on CPU {render(irq.allowed & split.isolated)}" for irq in interrupts]
    return named(labels, NAMED)


def read(host: Host) -> Iterator[Interrupt]:
    """Yield those that a device's driver has asked for, whether or not they have fired."""
    # With a column for each CPU, it may be over the limit of `files.read`.
    with suppress(OSError), open(f"{host.sysroot}/proc/interrupts", errors="replace") as lines:
        cpus = [int(name[3:]) for name in next(lines, "").split() if name[3:].isdecimal()]
        for line in lines:
            number, _, rest = line.strip().partition(":")
            counts = rest.split()
            words = counts[len(cpus) :]
            if not number.isdigit() or not words or _is_cpus_own(words):
                continue
            irq = _interrupt(host, number, words[-1])
            if not irq.allowed:  # An archive without /proc/irq shows where it has fired.
                fired = frozenset(cpu for cpu, count in zip(cpus, counts) if count != "0")
                irq = irq._replace(allowed=fired)
            yield irq


def _interrupt(host: Host, number: str, name: str) -> Interrupt:
    path = f"/proc/irq/{number}/smp_affinity_list"
    effective = host.cpus(f"/proc/irq/{number}/effective_affinity_list")
    is_managed = bool(_MANAGED.fullmatch(name))
    if not host.sysroot:  # An archive may not keep a file's mode.
        with suppress(OSError):
            is_managed |= not os.stat(path).st_mode & 0o200
    return Interrupt(number, name, host.cpus(path) or effective, effective, is_managed)


def _is_cpus_own(words: list[str]) -> bool:
    """The words are chip, line, trigger and name. These are timers and the like, which stay."""
    chip, line = [*words, ""][:2]
    # A GIC's lines below 32 are private to each CPU, as are all of a RISC-V hart's controller.
    is_private = chip.startswith("GIC") and line.isdigit() and int(line) < 32
    is_private = is_private or (chip, line) == ("RISC-V", "INTC")
    # x86's line 0 is the boot timer, which refuses any affinity, and line 2 joins two PICs.
    return is_private or words[-1] in ("arch_timer", "arm-pmu", "timer", "cascade")


def _ban_list(host: Host) -> tuple[str, Cpus]:
    """Return the variable that the daemon goes by, if any. Its file may have changed since."""
    pids = procfs.called("irqbalance", f"{host.sysroot}/proc")
    text = "".join(host.text(f"/proc/{pid}/environ") for pid in pids[:1]).replace("\0", "\n")
    text = text or "\n".join(map(host.text, _IRQBALANCE_FILES))
    pattern = r"""(?m)^[ \t]*(IRQBALANCE_BANNED_CPU(?:S|LIST))=["']?([\w,-]*)"""
    given = dict(re.findall(pattern, text))
    if mask := given.get("IRQBALANCE_BANNED_CPUS"):
        return "IRQBALANCE_BANNED_CPUS", from_hex(mask)
    if listed := given.get("IRQBALANCE_BANNED_CPULIST"):
        with suppress(cpulist.CpuListError):
            return "IRQBALANCE_BANNED_CPULIST", cpulist.parse(listed)
    return "", NO_CPUS
