"""What `ocishim watch` draws on a terminal."""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..cpulist import render
from ..errors import printable
from ..node.host import Host
from ..system import cpumap
from ..system.cpumap import CpuMap
from ..tuning.fix import wrap
from . import Turn, Watch, wording
from .gaps import BOUNDS_NS
from .hangs import Hang
from .output import Output
from .records import Record, Records, place, title, whose
from .verdict import NONE
from .who import OWN, TASK

_LATELY_NS = 5 * 10**9
_WORST_SHOWN, _THREADS_SHOWN = 5, 20


@dataclass(frozen=True)
class Picture:
    status: str
    cpu_map: CpuMap
    rows: Sequence[Record]  # The gravest of `row_count`.
    row_count: int
    hung: Sequence[Record] = ()
    busy: Sequence[Record] = ()
    gaps: Sequence[Record] = ()

    def lines(self, width: int, height: int, colour: bool) -> list[str]:
        head = [self.status[:width], "", *self.cpu_map.draw(colour).split("\n"), ""]
        for hang in self.hung:
            text = f"HUNG for {_time(hang['seconds'])} on CPU {hang['cpu']}: {hang['name']}"
            head.append(_cut(f"{text} {whose(hang)}".rstrip(), width))
        for hang in self.hung[:1]:
            head += _wrap(hang["mend"] or "", width, "  ")
        for thread in self.busy[:1]:
            text = f"BUSY on the shared CPU {thread['cpu']}: {thread['name']} {place(thread)}"
            head += [_cut(text, width), *_wrap(thread["mend"], width, "  ")]
        head += _histograms(self.gaps, (height - len(head)) // 3 - 2)
        if not self.rows:
            return [*head, "Nothing but their owners has run on the isolated CPUs."]
        return head + self._table(width, max(2, height - len(head) - 2))

    def _table(self, width: int, room: int) -> list[str]:
        shown = list(self.rows[: room - 1])
        # Rows give way to the advice for those that stay, down to half of the room.
        while len(notes := _notes(shown, width, room // 2)) + len(shown) >= room:
            shown.pop()
        table = [_row(width, "CPU", "SOURCE", "NAME", "WHOSE", "COUNT", "TOTAL", "LONGEST")]
        for row in shown:
            names = OWN if row["kind"] == OWN else row["source"], title(row), whose(row) or "-"
            figures = _count(row["count"]), _time(row["seconds"]), _time(row["longest"])
            table.append(_row(width, str(row["cpu"]), *names, *figures))
        more = self.row_count - len(shown)
        return [*table, f"and {more} more; --json gives all" if more else "", *notes]


class LiveTable:
    def __init__(self, watch: Watch, records: Records, out: Output, seconds: float) -> None:
        self._watch, self._records, self._out, self._seconds = watch, records, out, seconds
        self._cpu_map = CpuMap(cpumap.cores(Host()), watch.scope.isolated)
        self._is_live = os.environ.get("TERM") != "dumb"
        self._hung: list[Hang] = []  # The latest first.
        if self._is_live:
            out.write("\x1b[2J")
        self.show(Turn())

    def show(self, turn: Turn) -> None:
        self._hung = [*reversed(turn.hung), *self._hung][:3]
        if self._is_live and not self._out.is_behind:  # A picture is of no use later.
            self._draw(shutil.get_terminal_size().lines)

    def end(self, verdict: Record | None) -> None:
        width, height = shutil.get_terminal_size()
        self._draw(height if self._is_live else 1000)
        threads, records = self._records.threads(), self._records
        lines = ["", *_threads(threads, width - 1)] if threads else []
        if verdict:
            lines = report(threads, records.worst(), records.untraced(), verdict, width - 1)
        self._out.write("".join(f"{line}\n" for line in lines), always=True)

    def _draw(self, height: int) -> None:
        width, picture = shutil.get_terminal_size().columns - 1, self._picture(height)
        if self._is_live:
            lines = picture.lines(width, height, cpumap.wants_colour())
            text = "\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J"
        else:
            text = "\n".join(picture.lines(width, height, False)) + "\n"
        self._out.write(text, always=True)

    def _picture(self, height: int) -> Picture:
        watch, records, host = self._watch, self._records, Host()
        lately = records.recent_rows(_LATELY_NS)
        cpu_map = replace(
            self._cpu_map,
            isolated=watch.scope.isolated,
            owned=frozenset(owner["cpu"] for owner in records.owners()),
            disturbed=frozenset(row["cpu"] for row in lately if row["kind"] == TASK),
            offline=host.present() - host.online(),
        )
        results = watch.containers.results
        execs = ", ".join(f"{count} {name}" for name, count in results.items() if count)
        lost = f"; {watch.lost} events lost" if watch.lost else ""
        goal = f" of {self._seconds:.0f}" if self._seconds else ""
        seconds = min((watch.now - watch.start) / 1e9, self._seconds or float("inf"))
        return Picture(
            f"Watched for {seconds:.0f}{goal} s; execs: {execs or 'none'}{lost}",
            cpu_map,
            records.gravest_rows(height),
            len(watch.ledger.rows),
            [*map(records.hung, self._hung)],
            records.all_busy(),
            records.histograms(),
        )


def report(
    threads: list[Record], worst: list[Record], untraced: list[Record], verdict: Record, width: int
) -> list[str]:
    """Return the lines that end a test."""
    lines = ["", *_threads(threads, width)] if threads else []
    lines += ["", "The worst gaps:"] if worst else []
    told = set()
    for gap in worst[:_WORST_SHOWN]:
        advice = _advice(gap)
        lines += _wrap(_gap(gap), width) + _wrap("" if advice in told else advice, width, "  ")
        told.add(advice)
    doubts = [wording.sentence(doubt) for doubt in verdict["doubts"] if doubt != verdict["reason"]]
    others = [*dict.fromkeys([*doubts, *(record["cause"] for record in untraced)])]
    if others := [text for text in others if text != wording.sentence(verdict["reason"])]:
        lines += ["", "Also:", *(line for text in others for line in _wrap(text, width))]
    word = "NO VERDICT" if verdict["result"] == NONE else verdict["result"].upper()
    cpus = render(frozenset(verdict["cpus"]))
    tested = f" The limit was {_time(verdict['max_gap'])}, on CPU {cpus}." if cpus else ""
    last = _wrap(f"{word}: {verdict['reason']}.{tested}", width)
    return [*lines, "", *last, *textwrap.wrap(verdict["unseen"], width)]


def _threads(threads: list[Record], width: int) -> list[str]:
    room = max(9, min(width, 140) - 60)

    def line(cpu: object, name: str, where: str, *figures: str) -> str:
        cells = [f"{cpu:>3}", f"{_cut(name, 15):<15}", f"{_cut(where, room):<{room}}"]
        return " ".join([*cells, *map(str.rjust, figures, (7, 8, 7, 6, 6))])

    lines = [line("CPU", "THREAD", "WHOSE", "PRESENT", "WAKE-UPS", "LONGEST", "MINFLT", "MAJFLT")]
    for row in threads[:_THREADS_SHOWN]:
        figures = _time(row["seconds"]), _count(row["wakeups"]), _time(row["longest"])
        faults = _count(row["minor_faults"]), _count(row["major_faults"])
        lines.append(line(row["cpu"], row["name"], place(row), *figures, *faults))
    if more := threads[_THREADS_SHOWN:]:
        lines.append(f"and {len(more)} more; --json gives all")
    fixes = {row["mend"]: row["name"] for row in reversed(threads[:_THREADS_SHOWN]) if row["mend"]}
    return lines + [text for fix, name in fixes.items() for text in _wrap(f"{name}: {fix}", width)]


def _gap(gap: Record) -> str:
    parts = [title(part) + (f" ({whose(part)})" if whose(part) else "") for part in gap["ran"][:3]]
    others = f" and {gap['threads'] - 1} more" if gap["threads"] > 1 else ""
    where = f"for {gap['thread']}{others} on CPU {render(frozenset(gap['cpus']))}"
    return f"{_time(gap['seconds'])} {where} at {gap['time'][11:]}: {', '.join(parts)}".rstrip(": ")


def _histograms(gaps: Sequence[Record], room: int) -> list[str]:
    """Where not all CPUs fit, those with the longest gaps are shown."""
    shown = sorted((cpu for cpu in gaps if cpu["count"]), key=lambda cpu: -cpu["longest"])
    if not shown or room < 1:
        return []
    bounds = [f"<{wording.time(ns).replace('.0', '').replace(' ', '')}" for ns in BOUNDS_NS]
    rows = [["CPU", *bounds, "LONGER", "MAX GAP"]]
    for cpu in sorted(shown[:room], key=lambda cpu: cpu["cpu"]):
        counts = (_count(bucket["count"]) if bucket["count"] else "." for bucket in cpu["buckets"])
        rows.append([str(cpu["cpu"]), *counts, _time(cpu["longest"])])
    return [*(f"{row[0]:>3}" + "".join(f"{cell:>8}" for cell in row[1:]) for row in rows), ""]


def _notes(shown: list[Record], width: int, room: int) -> list[str]:
    lines: list[str] = []
    firsts: dict[str, str] = {}
    for row in shown:
        if _advice(row) and row["kind"] != OWN:
            firsts.setdefault(row["source"] if row["kind"] == TASK else title(row), _advice(row))
    for name, text in firsts.items():
        more = _wrap(f"{name}: {text}", width)
        if len(lines) + len(more) <= room:
            lines += more
    return lines


def _advice(record: Record) -> str:
    return " ".join(filter(None, (record["cause"], record["mend"])))


def _row(width: int, cpu: str, source: str, name: str, label: str, *figures: str) -> str:
    room = max(9, min(width, 140) - 57)
    cells = [f"{cpu:>3}", f"{source:<9.9}", f"{_cut(name, 20):<20}", f"{_cut(label, room):<{room}}"]
    return " ".join([*cells, *map(str.rjust, figures, (5, 7, 7))])


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    # `printable` doubles a backslash, which would change a command.
    return wrap(printable(text, 2000).replace("\\\\", "\\"), width, indent, "  ")


def _cut(text: str, room: int) -> str:
    """A pod's name has its telling parts at both ends."""
    text = printable(text, 800)
    return text if len(text) <= room else f"{text[: room // 2]}~{text[room // 2 - room + 1 :]}"


def _count(number: int) -> str:
    for limit, scale, unit in ((10**5, 1, ""), (10**7, 10**3, "k")):
        if number < limit:
            return f"{number // scale}{unit}"
    return f"{number // 10**6}M"


def _time(seconds: float) -> str:
    return wording.time(round(seconds * 1e9))
