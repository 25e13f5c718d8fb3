"""Draws a machine's CPUs: one character each, cores in columns and SMT siblings in rows."""

import os
import sys
from dataclasses import dataclass

from ..node import procfs
from ..node.host import Host

CORES_PER_BLOCK = 64
# Symbol: meaning and ANSI colour. The symbols alone carry the meaning.
SYMBOLS = {
    ".": ("housekeeping", "2"),
    "i": ("isolated", "36"),
    "H": ("housekeeping, in the cpuset", "1"),
    "I": ("isolated, in the cpuset", "1;36"),
    "E": ("eligible", "1;32"),
    "R": ("real-time thread", "1;33"),
    "!": ("real-time thread on an eligible CPU", "1;31"),
    "o": ("isolated, with an owner", "1;36"),
    "*": ("a task has intruded", "1;31"),
    "x": ("offline", "2"),
}


@dataclass(frozen=True)
class CpuMap:
    cores: list[list[int]]
    isolated: frozenset[int]
    cpuset: frozenset[int] = frozenset()
    eligible: frozenset[int] = frozenset()
    busy: frozenset[int] = frozenset()
    offline: frozenset[int] = frozenset()
    owned: frozenset[int] = frozenset()
    disturbed: frozenset[int] = frozenset()

    def symbol(self, cpu: int) -> str:
        if cpu in self.offline:
            return "x"
        if cpu in self.disturbed or cpu in self.owned:
            return "*" if cpu in self.disturbed else "o"
        if cpu in self.eligible:
            return "!" if cpu in self.busy else "E"
        if cpu in self.busy:
            return "R"
        if cpu in self.cpuset:
            return "I" if cpu in self.isolated else "H"
        return "i" if cpu in self.isolated else "."

    def draw(self, colour: bool) -> str:
        lines = []
        # A small machine has room to number every CPU; a large one numbers every eighth.
        step, width = (1, 4) if len(self.cores) <= 16 else (8, 9)
        for start in range(0, len(self.cores), CORES_PER_BLOCK):
            block = self.cores[start : start + CORES_PER_BLOCK]
            groups = [block[n : n + step] for n in range(0, len(block), step)]
            for thread in range(max(map(len, block))):
                numbers = symbols = ""
                for group in groups:
                    cpus = [core[thread] if thread < len(core) else None for core in group]
                    numbers += ("" if cpus[0] is None else str(cpus[0])).ljust(width)
                    marks = (" " if cpu is None else self.symbol(cpu) for cpu in cpus)
                    symbols += "".join(_paint(mark, colour) for mark in marks)
                    symbols += " " * (width - len(cpus))
                label = "smt" if thread else "cpu"
                lines += [f"  {label}  {numbers}".rstrip(), f"       {symbols}".rstrip()]
        return "\n".join(lines + self._legend(colour))

    def _legend(self, colour: bool) -> list[str]:
        used = {self.symbol(cpu) for core in self.cores for cpu in core}
        items = [(s, meaning) for s, (meaning, _) in SYMBOLS.items() if s in used]
        if any(len(core) > 1 for core in self.cores):
            items.append(("smt", "sibling of the CPU above"))
        lines, room = [], 0
        for symbol, meaning in items:
            size = len(f"  {symbol} {meaning} ")
            if size > room:
                lines.append("")
                room = 80
            lines[-1] += f"  {_paint(symbol, colour)} {meaning} "
            room -= size
        return [line.rstrip() for line in lines]


def _paint(symbol: str, colour: bool) -> str:
    return f"\x1b[{SYMBOLS[symbol][1]}m{symbol}\x1b[0m" if colour and symbol in SYMBOLS else symbol


def read(
    host: Host,
    isolated: frozenset[int],
    cpuset: frozenset[int] = frozenset(),
    eligible: frozenset[int] = frozenset(),
) -> CpuMap:
    """Read the rest of the picture from the host, if the CPUs named are the host's at all."""
    named = isolated | cpuset
    present = host.present()
    if not named <= present:
        return CpuMap([[cpu] for cpu in range(max(named) + 1)], isolated, cpuset, eligible)
    busy = procfs.busy_cpus(f"{host.sysroot}/proc")
    offline = present - (host.online() or present)
    return CpuMap(cores(host), isolated, cpuset, eligible, busy, offline)


def cores(host: Host) -> list[list[int]]:
    found = {tuple(sorted(host.siblings(cpu) | {cpu})) for cpu in host.present()}
    return sorted(map(list, found))


def wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain
