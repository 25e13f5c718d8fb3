"""What `ocishim watch` draws on a terminal."""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..cpulist import render
from ..errors import printable
from ..inventory.rivals import OnSharedCpu
from ..node.host import Host
from ..system import cpumap
from ..system.cpumap import CpuMap
from . import Turn, Watch
from .advice import Advice
from .gaps import BOUNDS_NS, Gap, Histogram
from .ledger import Sum, Wait
from .output import Output
from .records import clock
from .verdict import NONE, UNSEEN, Verdict
from .who import OWN, TASK, Label, Who

_LATELY_NS = 5 * 10**9
_WORST_SHOWN = 5
Key = tuple[int, Who]


@dataclass(frozen=True)
class Picture:
    status: str
    cpu_map: CpuMap
    rows: dict[Key, Sum]
    advise: Callable[[Key], str]
    hung: Sequence[tuple[Wait, str]] = ()  # Each with its fix.
    busy: Sequence[tuple[Label, OnSharedCpu]] = ()
    gaps: dict[int, Histogram] = field(default_factory=dict)

    def lines(self, width: int, height: int, colour: bool) -> list[str]:
        head = [self.status[:width], "", *self.cpu_map.draw(colour).split("\n"), ""]
        for wait, _ in self.hung:
            who = wait.who or Who(TASK, "", wait.name)
            text = f"HUNG for {_time(wait.ns)} on CPU {wait.cpu}: {who.name} {_whose(who)}"
            head.append(_cut(text.rstrip(), width))
        for _, fix in self.hung[:1]:
            head += _wrap(fix, width, "  ")
        for label, thread in self.busy[:1]:
            text = f"BUSY on the shared CPU {thread.task.cpu}: {thread.task.name} {label}"
            head += [_cut(text, width), *_wrap(thread.fix, width, "  ")]
        head += _histograms(self.gaps, (height - len(head)) // 3 - 2)
        if not self.rows:
            return [*head, "Nothing but their owners has run on the isolated CPUs."]
        return head + self._table(width, max(2, height - len(head) - 2))

    def _table(self, width: int, room: int) -> list[str]:
        """Tasks come first, the owners' own doing last, and else whatever took the most time."""
        rank = {TASK: 0, OWN: 2}
        keys = sorted(self.rows, key=lambda key: (rank.get(key[1].kind, 1), -self.rows[key].ns))
        shown = keys[: room - 1]
        advice = {key: self.advise(key) for key in shown}
        # Rows give way to the advice for those that stay, down to half of the room.
        while len(notes := _notes(shown, advice, width, room // 2)) + len(shown) >= room:
            shown.pop()
        table = [_row(width, "CPU", "SOURCE", "NAME", "WHOSE", "COUNT", "TOTAL", "LONGEST")]
        for cpu, who in shown:
            row = self.rows[cpu, who]
            names = OWN if who.kind == OWN else who.source, _name(who), _whose(who) or "-"
            figures = _count(row.count), _time(row.ns), _time(row.longest)
            table.append(_row(width, str(cpu), *names, *figures))
        more = len(keys) - len(shown)
        return [*table, f"and {more} more; --json gives all" if more else "", *notes]


class LiveTable:
    def __init__(self, watch: Watch, out: Output, seconds: float) -> None:
        self._watch, self._out, self._seconds = watch, out, seconds
        self._advice = Advice(watch)
        self._cpu_map = CpuMap(cpumap.cores(Host()), watch.scope.isolated)
        self._is_live = os.environ.get("TERM") != "dumb"
        self._hung: list[tuple[Wait, str]] = []
        if self._is_live:
            out.write("\x1b[2J")

    def show(self, turn: Turn) -> None:
        for wait in turn.hung[-3:]:
            fix = self._advice.fix_hang(wait.cpu, wait.who, wait.tid) if wait.who else ""
            self._hung = [(wait, fix), *self._hung[:2]]
        if self._is_live and not self._out.is_behind:  # A picture is of no use later.
            self._draw(shutil.get_terminal_size().lines)

    def end(self, verdict: Verdict | None, max_gap: float) -> None:
        width, height = shutil.get_terminal_size()
        self._draw(height if self._is_live else 1000)
        if verdict:
            lines = self._report(verdict, max_gap, width - 1)
            self._out.write("".join(f"{line}\n" for line in lines), always=True)

    def _draw(self, height: int) -> None:
        width = shutil.get_terminal_size().columns - 1
        if self._is_live:
            lines = self._picture().lines(width, height, cpumap.wants_colour())
            text = "\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J"
        else:
            text = "\n".join(self._picture().lines(width, height, False)) + "\n"
        self._out.write(text, always=True)

    def _picture(self) -> Picture:
        watch, host = self._watch, Host()
        rows, results = watch.ledger.rows, watch.containers.results
        lately = (key for key, row in rows.items() if row.last > watch.now - _LATELY_NS)
        cpu_map = replace(
            self._cpu_map,
            isolated=watch.scope.isolated,
            owned=frozenset(watch.containers.owners),
            disturbed=frozenset(cpu for cpu, who in lately if who.kind == TASK),
            offline=host.present() - host.online(),
        )
        execs = ", ".join(f"{count} {name}" for name, count in results.items() if count)
        lost = f"; {watch.lost} events lost" if watch.lost else ""
        goal = f" of {self._seconds:.0f}" if self._seconds else ""
        seconds = min((watch.now - watch.start) / 1e9, self._seconds or float("inf"))
        status = f"Watched for {seconds:.0f}{goal} s; execs: {execs or 'none'}{lost}"
        gaps = watch.gaps.histograms
        return Picture(status, cpu_map, rows, self._advise, self._hung, watch.busy, gaps)

    def _advise(self, key: Key) -> str:
        (cpu, who), row = key, self._watch.ledger.rows[key]
        fix = self._advice.fix(cpu, who, row.pid, row.sender)
        return f"{self._advice.cause(who, row.sender)} {fix}".strip()

    def _report(self, verdict: Verdict, max_gap: float, width: int) -> list[str]:
        watch, lines, told = self._watch, [""], set()
        for gap in watch.gaps.worst[:_WORST_SHOWN]:
            main = gap.by_time()[0]
            fix = self._advice.fix(gap.cpu, main.who, main.pid, main.who.sender)
            advice = f"{self._advice.cause(main.who, main.who.sender)} {fix}".strip()
            lines += _wrap(_gap(gap), width) + _wrap("" if advice in told else advice, width, "  ")
            told.add(advice)
        word = "NO VERDICT" if verdict.result == NONE else verdict.result.upper()
        cpus = render(watch.ledger.in_use)
        tested = f" The limit was {_time(round(max_gap * 1e9))}, on CPU {cpus}." if cpus else ""
        if lines[1:]:
            lines = ["", "The worst gaps:", *lines[1:], ""]
        return [
            *lines,
            *_wrap(f"{word}: {verdict.reason}.{tested}", width),
            *textwrap.wrap(UNSEEN, width),
        ]


def _gap(gap: Gap) -> str:
    parts = [
        _name(part.who) + (f" ({whose})" if (whose := _whose(part.who)) else "")
        for part in gap.by_time()[:3]
    ]
    return f"{_time(gap.ns)} on CPU {gap.cpu} at {clock(gap.start)[11:]}: {', '.join(parts)}"


def _histograms(gaps: dict[int, Histogram], room: int) -> list[str]:
    """Where not all CPUs fit, those with the longest gaps are shown."""
    cpus = sorted((cpu for cpu in gaps if gaps[cpu].ns), key=lambda cpu: -gaps[cpu].longest)
    if not cpus or room < 1:
        return []
    bounds = [f"<{_time(ns).replace('.0', '').replace(' ', '')}" for ns in BOUNDS_NS]
    rows = [["CPU", *bounds, "LONGER", "MAX GAP"]]
    for cpu in sorted(cpus[:room]):
        counts = (_count(count) if count else "." for count in gaps[cpu].counts)
        rows.append([str(cpu), *counts, _time(gaps[cpu].longest)])
    return [*(f"{row[0]:>3}" + "".join(f"{cell:>8}" for cell in row[1:]) for row in rows), ""]


def _notes(shown: list[Key], advice: dict[Key, str], width: int, room: int) -> list[str]:
    lines: list[str] = []
    firsts: dict[str, str] = {}
    for cpu, who in shown:
        name = who.source if who.kind == TASK else _name(who)
        if advice[cpu, who] and who.kind != OWN:
            firsts.setdefault(name, advice[cpu, who])
    for name, text in firsts.items():
        more = _wrap(f"{name}: {text}", width)
        if len(lines) + len(more) <= room:
            lines += more
    return lines


def _name(who: Who) -> str:
    return f"tick ({who.reason})" if who.reason else who.function or who.name


def _whose(who: Who) -> str:
    if sender := who.sender:
        if sender.unit.startswith(f"{sender.name}."):
            return sender.unit
        return " ".join(filter(None, (sender.name, str(sender.label) or sender.unit)))
    return str(who.label) or who.unit


def _row(width: int, cpu: str, source: str, name: str, label: str, *figures: str) -> str:
    room = max(9, min(width, 140) - 57)
    cells = [f"{cpu:>3}", f"{source:<9.9}", f"{_cut(name, 20):<20}", f"{_cut(label, room):<{room}}"]
    return " ".join([*cells, *map(str.rjust, figures, (5, 7, 7))])


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text, 2000),
        width,
        initial_indent=indent,
        subsequent_indent="  ",
        break_on_hyphens=False,
    )


def _cut(text: str, room: int) -> str:
    """A pod's name has its telling parts at both ends."""
    text = printable(text, 800)
    return text if len(text) <= room else f"{text[: room // 2]}~{text[room // 2 - room + 1 :]}"


def _count(number: int) -> str:
    for limit, scale, unit in ((10**5, 1, ""), (10**7, 10**3, "k")):
        if number < limit:
            return f"{number // scale}{unit}"
    return f"{number // 10**6}M"


def _time(ns: int) -> str:
    scale, unit = (1e3, "us") if ns < 10**6 else (1e6, "ms") if ns < 10**9 else (1e9, "s")
    return f"{ns / scale:.{int(ns / scale < 100)}f} {unit}"
