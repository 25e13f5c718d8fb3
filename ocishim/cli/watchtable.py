"""What `ocishim watch` draws on a terminal."""

import os
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import printable
from ..inventory.busy import OnSharedCpu
from ..node.host import Host
from ..noise.watch import Turn, Watch
from ..noise.watch.ledger import Sum, Wait
from ..noise.watch.who import FIXES, TASK, Label, Who
from . import cpumap
from .cpumap import CpuMap

_LATELY_NS = 5 * 10**9


@dataclass(frozen=True)
class Picture:
    status: str
    cpu_map: CpuMap
    rows: dict[tuple[int, Who], Sum]
    hung: list[Wait]
    busy: Sequence[tuple[Label, OnSharedCpu]] = ()

    def lines(self, width: int, height: int, colour: bool) -> list[str]:
        """Tasks come first, and then whatever took the most time."""
        head = [self.status[:width], "", *self.cpu_map.draw(colour).split("\n"), ""]
        for wait in self.hung[:3]:
            who = wait.who or Who(TASK, "", wait.name)
            text = f"HUNG for {_time(wait.ns)} on CPU {wait.cpu}: {who.name} {who.label}"
            head.append(_cut(text.rstrip(), width))
        for label, thread in self.busy[:1]:
            text = f"BUSY on the shared CPU {thread.task.cpu}: {thread.task.name} {label}"
            head += [_cut(text, width), *textwrap.wrap(thread.fix, width, break_on_hyphens=False)]
        if not self.rows:
            return [*head, "Nothing but their owners has run on the isolated CPUs."]
        keys = sorted(self.rows, key=lambda key: (key[1].kind != TASK, -self.rows[key].ns))
        room = max(2, height - len(head) - 2)
        shown = keys[: room - 1]
        # Rows give way to the fixes for those that stay, down to half of the room.
        while (
            len(fixes := _fixes([who for _, who in shown], width, room // 2)) + len(shown) >= room
        ):
            shown.pop()
        table = [_row(width, "CPU", "SOURCE", "NAME", "CONTAINER", "COUNT", "TOTAL", "LONGEST")]
        for cpu, who in shown:
            row = self.rows[cpu, who]
            figures = _count(row.count), _time(row.ns), _time(row.longest)
            table.append(
                _row(width, str(cpu), who.source, who.name, str(who.label) or "-", *figures)
            )
        more = len(keys) - len(shown)
        return [*head, *table, f"and {more} more; --json gives all" if more else "", *fixes]


class Table:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.cpu_map = CpuMap(cpumap.cores(Host()), watch.scope.isolated)
        self.is_live = os.environ.get("TERM") != "dumb"
        self.hung: list[Wait] = []
        if self.is_live:
            print("\x1b[2J", end="")

    def show(self, turn: Turn, is_last: bool) -> None:
        self.hung = [*reversed(turn.hung), *self.hung][:3]
        width, height = shutil.get_terminal_size()
        if self.is_live:
            lines = self._picture().lines(width - 1, height, cpumap.wants_colour())
            print("\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines), end="\x1b[J")
        elif is_last:
            print("\n".join(self._picture().lines(width - 1, 1000, False)))

    def _picture(self) -> Picture:
        watch, host = self.watch, Host()
        rows, results = watch.ledger.rows, watch.containers.results
        lately = (key for key, row in rows.items() if row.last > watch.now - _LATELY_NS)
        cpu_map = replace(
            self.cpu_map,
            isolated=watch.scope.isolated,
            owned=frozenset(watch.containers.owners),
            disturbed=frozenset(cpu for cpu, who in lately if who.kind == TASK),
            offline=host.present() - host.online(),
        )
        execs = ", ".join(f"{count} {name}" for name, count in results.items() if count)
        lost = f"; {watch.lost} events lost" if watch.lost else ""
        status = f"Watched for {(watch.now - watch.start) / 1e9:.0f} s; execs: {execs or 'none'}"
        return Picture(status + lost, cpu_map, rows, self.hung, watch.busy)


def _fixes(shown: list[Who], width: int, room: int) -> list[str]:
    lines: list[str] = []
    for source in dict.fromkeys(who.source for who in shown if FIXES[who.source]):
        more = textwrap.wrap(f"{source}: {FIXES[source]}", width, subsequent_indent="  ")
        if len(lines) + len(more) <= room:
            lines += more
    return lines


def _row(width: int, cpu: str, source: str, name: str, label: str, *figures: str) -> str:
    room = max(9, min(width, 140) - 54)
    cells = [f"{cpu:>3}", f"{source:<10}", f"{_cut(name, 15):<15}", f"{_cut(label, room):<{room}}"]
    return " ".join([*cells, *map(str.rjust, figures, (5, 7, 7))])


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
