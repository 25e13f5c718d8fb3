"""What a setting is, and the two kinds that are just a file."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..cpulist import NO_CPUS, Cpus, render
from ..errors import Refusal, printable
from ..finding import NOW
from ..node.host import Host
from . import tuned
from .fix import Fix, Need, offer
from .split import Split

# Groups that are in a profile only on request.
NODE_WIDE, POWER = "node-wide", "power"
NAMED = 5


class Difference(NamedTuple):
    """How a node differs from what a quiet CPU wants."""

    problem: str
    fix: str  # From `fix.offer`. It works without tuned.
    is_trade_off: bool = False  # The node may be right as it is.


class ProfileLine(NamedTuple):
    plugin: str
    key: str
    value: str


class Setting:
    id: str
    why: str
    stage = NOW
    option = ""
    is_in_profile = False  # Even though `profile` gives no line for it.

    def check(self, host: Host, split: Split) -> Difference | None:
        """Judge by what is in force. A file that this node lacks is no difference."""
        raise NotImplementedError

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        return []


@dataclass
class Mask(Setting):
    """Files that say on which CPUs some of the kernel's work may run."""

    id: str
    what: str
    why: str
    pattern: str
    fix: Fix
    is_list: bool = False

    def check(self, host: Host, split: Split) -> Difference | None:
        wrong = {path: mask for path, mask in self.masks(host).items() if mask & split.isolated}
        if not wrong:
            return None
        cpus = NO_CPUS.union(*wrong.values()) & split.isolated
        by_text = defaultdict(list)
        for path, mask in wrong.items():
            by_text[self.narrowed(mask, split)].append(path)
        writes = "; ".join(
            f"echo {text} {'| tee' if own[1:] else '>'} {' '.join(own)}"
            for text, own in by_text.items()
        )
        problem = f"{self.what} may run on the isolated CPU {render(cpus)}"
        return Difference(problem, offer(host, split, self.fix, writes=writes))

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        text = self._text(split.housekeeping)
        return [profile_line(path, text) for path in paths(host, self.pattern)]

    def masks(self, host: Host) -> dict[str, Cpus]:
        return {
            path: host.cpus(path) if self.is_list else from_hex(host.text(path))
            for path in paths(host, self.pattern)
        }

    def narrowed(self, mask: Cpus, split: Split) -> str:
        return self._text(mask & split.housekeeping or split.housekeeping)

    def _text(self, cpus: Cpus) -> str:
        return render(cpus) if self.is_list else to_hex(cpus)


@dataclass
class Value(Setting):
    """Files with one value each, which a profile sets only on request."""

    id: str
    why: str
    price: str
    pattern: str  # With {cpu}, one for each isolated CPU.
    wanted: str
    fine: str  # A regular expression for the values that need no change.
    option: str = NODE_WIDE
    only_with: str = ""  # A file without which it has no effect.
    needs: tuple[Need, ...] = ()

    def __post_init__(self) -> None:
        command = f"echo {self.wanted} > {self.pattern.format(cpu='$n')}"
        if "{cpu}" in self.pattern:
            command = f"for n in {{numbers}}; do {command}; done"
        self.fix = Fix(self.id, command=command, price=self.price, needs=self.needs)

    def check(self, host: Host, split: Split) -> Difference | None:
        values = {cpu: _chosen(host.text(path)) for cpu, path in self._paths(host, split).items()}
        wrong = [cpu for cpu, value in values.items() if not re.fullmatch(self.fine, value)]
        if not wrong:
            return None
        problem = f"{self.id} is {printable(values[wrong[0]], 32)}"
        fix = offer(host, split, self.fix, numbers=for_shell(wrong), cpu=wrong[0])
        return Difference(problem, fix)

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        return [profile_line(path, self.wanted) for path in self._paths(host, split).values()]

    def _paths(self, host: Host, split: Split) -> dict[int, str]:
        cpus = sorted(split.isolated)[: None if "{cpu}" in self.pattern else 1]
        needed = self.only_with or self.pattern
        found = {
            cpu: self.pattern.format(cpu=cpu) for cpu in cpus if host.has(needed.format(cpu=cpu))
        }
        return {cpu: path for cpu, path in found.items() if host.text(path)}


def split_of(host: Host, isolated: Cpus) -> Split:
    """A boot line may name CPUs that this machine lacks, and a sysroot may lack `online`."""
    split = Split(isolated & host.present(), (host.online() or host.present()) - isolated)
    with suppress(Refusal):  # The check of tuned's profile tells of that.
        return split._replace(kept_irqs=tuned.kept_irqs(host))
    return split


def for_shell(numbers: Iterable[int]) -> str:
    """Return them as the words of a `for`."""
    spans = (span.partition("-") for span in render(frozenset(numbers)).split(","))
    return " ".join(f"$(seq {low} {high})" if high else low for low, _, high in spans)


def paths(host: Host, pattern: str) -> list[str]:
    """Leave out a path that a shell would not take as it stands: a device's name is free text."""
    found = (path[len(host.sysroot) :] for path in glob.glob(glob.escape(host.sysroot) + pattern))
    return sorted(path for path in found if re.fullmatch(r"[\w/.@-]+", path, re.ASCII))


def profile_line(path: str, value: str) -> ProfileLine:
    if path.startswith("/proc/sys/"):
        return ProfileLine("sysctl", path.removeprefix("/proc/sys/").replace("/", "."), value)
    return ProfileLine("sysfs", path, value)


def from_hex(text: str) -> Cpus:
    digits = text.replace(",", "").removeprefix("0x")
    if not re.fullmatch(r"[0-9a-fA-F]{1,2048}", digits):
        return NO_CPUS
    return frozenset(cpu for cpu, bit in enumerate(bin(int(digits, 16))[:1:-1]) if bit == "1")


def _chosen(text: str) -> str:
    """sysfs lists all choices, as in `always [madvise] never`."""
    return text.partition("[")[2].partition("]")[0] or text


def to_hex(cpus: Cpus) -> str:
    """The kernel takes a mask in words of 32 bits."""
    mask = sum(1 << cpu for cpu in cpus)
    words = [f"{mask >> bit & 0xFFFFFFFF:08x}" for bit in range(0, mask.bit_length(), 32)]
    return ",".join(reversed(words)).lstrip("0") or "0"
