"""Where devices' interrupts go."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..errors import Refusal, named, printable
from ..node import procfs
from ..node.host import Host
from . import fixes, tuned
from .fix import UNKNOWN, offer
from .setting import NAMED, Difference, Mask, ProfileLine, Setting, for_shell, from_hex, to_hex
from .split import Split

DEFAULT_MASK = "/proc/irq/default_smp_affinity"
# Queues whose interrupts the kernel spreads itself. Only from Linux 6.11 does /proc tell.
_MANAGED = re.compile(
    r"nvme\d+q[1-9]\d*|virtio\d+-(req\.\d+|request)|(megasas|mpt3sas|mpi3mr)\d+-msix.+"
)
# Controllers with no affinity: a Raspberry Pi's before the fourth, and those of GPIO pins.
_FIXED_CHIP = re.compile(r"ARMCTRL.*|bcm283\d.*|.*(pinctrl|gpio).*", re.IGNORECASE)
_MOST_LINES, _MOST_BYTES_A_LINE, _MOST_BYTES = 1 << 16, 1 << 17, 256 << 20


class Interrupt(NamedTuple):
    number: str
    name: str
    allowed: Cpus
    effective: Cpus
    is_managed: bool
    is_fixed: bool  # It fires where its controller does.

    def __str__(self) -> str:
        return f"{self.number} ({printable(self.name, 40)})"


class Affinities(Setting):
    id = "irq-on-isolated"
    why = "Each takes time from the workload, unless it is the workload's own device."
    is_in_profile = True

    def check(self, host: Host, split: Split) -> Difference | None:
        # One that has been moved keeps its effective CPU until it next fires.
        found = [irq for irq in read(host, split) if not irq.is_managed]
        if not (wrong := [irq for irq in found if not irq.allowed.isdisjoint(split.isolated)]):
            return None
        wrong.sort(key=lambda irq: irq.effective.isdisjoint(split.isolated))
        problem = f"device interrupts may fire on isolated CPUs: {some(wrong, split)}"
        return Difference(problem, move(host, split, wrong, len(found)))


class DefaultAffinity(Setting):
    id = "irq-default"
    why = "A device that is added or reset gets new interrupts, which may go there."
    is_in_profile = True

    def check(self, host: Host, split: Split) -> Difference | None:
        if not (cpus := from_hex(host.text(DEFAULT_MASK)) & split.isolated):
            return None
        return Difference(
            f"the default affinity of new interrupts has the isolated CPU {render(cpus)}",
            offer(host, split, fixes.DEFAULT_AFFINITY, mask=to_hex(split.housekeeping)),
        )


class InterruptThreads(Setting):
    id = "irq-thread-on-isolated"
    why = "It is real-time, and takes that CPU each time that its interrupt fires elsewhere."

    def check(self, host: Host, split: Split) -> Difference | None:
        proc, astray = f"{host.sysroot}/proc", {}
        for pid in procfs.pids(proc):
            if match := re.match(r"irq/(\d+)-", name := host.text(f"/proc/{pid}/comm")):
                mask, task = procfs.mask(pid, proc), procfs.task(pid, proc)
                is_there = mask <= split.isolated or (task and task.cpu in split.isolated)
                is_kernels = not task or task.flags & procfs.PF_KTHREAD
                wanted = host.cpus(f"/proc/irq/{match[1]}/smp_affinity_list")
                if (
                    is_kernels
                    and mask & split.isolated
                    and is_there
                    and wanted <= split.housekeeping
                ):
                    astray[pid] = f"{printable(name)} ({pid})"
        if not astray:
            return None
        return Difference(
            f"an interrupt's thread stays on an isolated CPU: {named([*astray.values()], NAMED)}",
            offer(host, split, fixes.MOVE_KERNEL_THREADS, numbers=for_shell(astray)),
        )


class PacketSteering(Mask):
    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        """A queue with no mask is left so. One that is right only by our profile stays in it."""
        kept = {key for unit in tuned.ours(host).values() for key in unit}
        return [
            ProfileLine("sysfs", path, self.narrowed(mask, split))
            for path, mask in self.masks(host).items()
            if mask & split.isolated or (mask and path in kept)
        ]


def move(host: Host, split: Split, interrupts: list[Interrupt], total: int) -> str:
    """`total` counts all that the housekeeping CPUs would then serve."""
    if not (numbers := [int(irq.number) for irq in interrupts if not irq.is_fixed]):
        return f"{UNKNOWN}: their controller has no affinity, so isolate other CPUs."
    return offer(host, split, fixes.MOVE_INTERRUPTS, numbers=for_shell(numbers), total=total)


def some(interrupts: list[Interrupt], split: Split) -> str:
    labels = [f"{irq} on CPU {render(irq.allowed & split.isolated)}" for irq in interrupts[:NAMED]]
    more = f", and {len(interrupts) - NAMED} more" if interrupts[NAMED:] else ""
    return ", ".join(labels) + more


def read(host: Host, split: Split) -> list[Interrupt]:
    """Return those that a driver has asked for, fired or not, but for the workload's own."""
    return [irq for irq, names in _all(host) if not split.keeps(*names)]


def kept(host: Host, split: Split) -> list[Interrupt]:
    return [irq for irq, names in _all(host) if split.keeps(*names)] if split.kept_irqs else []


def _all(host: Host) -> Iterator[tuple[Interrupt, list[str]]]:
    """Yield each with the names of its handlers."""
    lines = _lines(f"{host.sysroot}/proc/interrupts")
    cpus = [int(name[3:]) for name in next(lines, "").split() if name[3:].isdecimal()]
    for line in lines:
        number, _, rest = line.strip().partition(":")
        counts = rest.split()
        words = counts[len(cpus) :]
        if not number.isdecimal() or not words or _is_cpus_own(words):
            continue
        irq = _interrupt(host, number, words[0], words[-1])
        if irq.is_fixed or not irq.allowed:  # Or it is from an archive without /proc/irq.
            fired = {cpu for cpu, count in zip(cpus, counts) if count != "0"}
            irq = irq._replace(allowed=_cpus(render(fired)))
        yield irq, [word.rstrip(",") for word in words[2:] or words[-1:]]


def _lines(path: str) -> Iterator[str]:
    """With a column for each CPU, it may be far over the limit of `files.read`."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        size = 0
        for count, line in enumerate(iter(lambda: file.readline(_MOST_BYTES_A_LINE), b"")):
            size += len(line)
            if len(line) == _MOST_BYTES_A_LINE or count > _MOST_LINES or size > _MOST_BYTES:
                raise Refusal(f"{printable(path)} is larger than any kernel's", "copy it again")
            yield line.decode(errors="replace")


def _interrupt(host: Host, number: str, chip: str, name: str) -> Interrupt:
    path = f"/proc/irq/{number}/smp_affinity_list"
    effective = _cpus(host.text(f"/proc/irq/{number}/effective_affinity_list"))
    is_managed, is_fixed = bool(_MANAGED.fullmatch(name)), bool(_FIXED_CHIP.fullmatch(chip))
    if not host.sysroot and not is_fixed:  # An archive may not keep a file's mode.
        with suppress(OSError):
            is_managed |= not os.stat(path).st_mode & 0o200
    allowed = _cpus(host.text(path)) or effective
    return Interrupt(number, name, allowed, effective, is_managed, is_fixed)


@lru_cache(maxsize=256)
def _cpus(text: str) -> Cpus:
    """Thousands of interrupts have the same list, whose set takes 32 kB on a large machine."""
    with suppress(cpulist.CpuListError):
        return cpulist.parse(text)
    return NO_CPUS


def _is_cpus_own(words: list[str]) -> bool:
    """The words are chip, line, trigger and name. These are timers and the like, which stay."""
    chip, line = [*words, ""][:2]
    # A GIC's lines below 32 are private to each CPU, as are all of a RISC-V hart's controller.
    is_private = chip.startswith("GIC") and line.isdigit() and int(line) < 32
    is_private = is_private or (chip, line) == ("RISC-V", "INTC")
    # x86's line 0 is the boot timer, which refuses any affinity, and line 2 joins two PICs.
    return is_private or words[-1] in ("arch_timer", "arm-pmu", "timer", "cascade")
