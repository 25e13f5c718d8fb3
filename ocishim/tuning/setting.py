"""What a setting is, and the two kinds that are just a file."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from typing import NamedTuple

from ..cpulist import NO_CPUS, Cpus, render
from ..errors import printable
from ..finding import NOW
from ..node.host import Host
from .split import Split

# Groups that are in a profile only on request.
NODE_WIDE, POWER = "node-wide", "power"
NAMED = 5


class Difference(NamedTuple):
    """How a node differs from what a quiet CPU wants."""

    problem: str
    fix: str  # One line that works without tuned. A command in it stands between backticks.


class ProfileLine(NamedTuple):
    plugin: str
    key: str
    value: str


class Setting:
    id: str
    why: str
    stage = NOW
    option = ""
    is_trade_off = False

    def check(self, host: Host, split: Split) -> Difference | None:
        """Judge by what is in force. A file that this node lacks is no difference."""
        raise NotImplementedError

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        return []

    def parameter(self, split: Split) -> str:
        """Return its part of the kernel's command line."""
        return ""


@dataclass
class Mask(Setting):
    """Files that say on which CPUs some of the kernel's work may run."""

    id: str
    what: str
    why: str
    pattern: str
    is_list: bool = False

    def check(self, host: Host, split: Split) -> Difference | None:
        wrong = {path: mask for path, mask in self.masks(host).items() if mask & split.isolated}
        if not wrong:
            return None
        cpus = NO_CPUS.union(*wrong.values()) & split.isolated
        fixes = [f"echo {self.narrowed(mask, split)} > {path}" for path, mask in wrong.items()]
        if len(fixes) > NAMED:
            fixes = [f"echo {self._text(split.housekeeping)} | tee {self.pattern}"]
        problem = f"{self.what} may run on the isolated CPU {render(cpus)}"
        return Difference(problem, f"Run `{'; '.join(fixes)}`.")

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
    pattern: str  # With {cpu}, one for each isolated CPU.
    wanted: str
    fine: str  # A regular expression for the values that need no change.
    option: str = NODE_WIDE
    only_with: str = ""  # A file without which it has no effect.

    def check(self, host: Host, split: Split) -> Difference | None:
        values = {path: _chosen(host.text(path)) for path in self._paths(host, split)}
        wrong = [path for path, value in values.items() if not re.fullmatch(self.fine, value)]
        if not wrong:
            return None
        problem = f"{self.id} is {printable(values[wrong[0]], 32)}"
        write = f"echo {self.wanted} > {self.pattern.format(cpu='$n')}"
        if "{cpu}" in self.pattern:
            spans = (span.partition("-") for span in render(split.isolated).split(","))
            cpus = " ".join(f"$(seq {low} {high})" if high else low for low, _, high in spans)
            write = f"for n in {cpus}; do {write}; done"
        return Difference(problem, f"Run `{write}`.")

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        return [profile_line(path, self.wanted) for path in self._paths(host, split)]

    def _paths(self, host: Host, split: Split) -> list[str]:
        needed = self.only_with or self.pattern
        cpus = (cpu for cpu in sorted(split.isolated) if host.has(needed.format(cpu=cpu)))
        named = dict.fromkeys(self.pattern.format(cpu=cpu) for cpu in cpus)
        return [path for path in named if host.text(path)]


def split_of(host: Host, isolated: Cpus) -> Split:
    """A boot line may name CPUs that this machine lacks, and a sysroot may lack `online`."""
    return Split(isolated & host.present(), (host.online() or host.present()) - isolated)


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
