"""What `ocishim watch` prints into a pipe: plain lines, or JSON."""

from __future__ import annotations

import json
import os
from collections import deque
from typing import Any

from ..cpulist import render
from ..errors import quoted
from . import Turn, Watch
from .gaps import INCIDENT_NS
from .hangs import Hang
from .output import Output
from .records import Record, Records, clock, place
from .who import OWN, TASK, Who

KEPT = 1000  # Of execs, of spikes and of hung tasks, for the last object.
_NEWS_A_TURN = 5
_QUIET_NS = 4 * 10**8
_PROGRESS_SECONDS = (10, 600)  # The least and the most between two lines.


class Log:
    def __init__(
        self,
        watch: Watch,
        records: Records,
        out: Output,
        err: Output,
        as_json: bool,
        seconds: float,
    ) -> None:
        """If `out` gets only one object, `err` gets the start, and on a terminal the progress."""
        self._watch, self._records, self._out, self._err = watch, records, out, err
        self._as_json, self._seconds = as_json, seconds
        self._execs: deque[Record] = deque(maxlen=KEPT)
        self._spikes: deque[Record] = deque(maxlen=KEPT)
        self._hung: deque[Hang] = deque(maxlen=KEPT)
        self._named: dict[tuple[int, Who], int] = {}  # With the time that its last line gave.
        self._spikes_told = self._drops_told = self._steps = 0
        self._untraced_told: set[tuple[object, ...]] = set()
        self._is_last = False
        run = records.run()
        start = {"time": run.pop("start"), **run}
        if as_json and seconds:
            err.write(_line("start", start))
        else:
            self._print("start", [start])

    def show(self, turn: Turn) -> None:
        records = self._records
        execs, spikes = [*map(records.exec, turn.execs)], self._new_spikes(turn)
        if self._as_json and self._seconds:
            self._execs += execs
            self._spikes += spikes
            self._hung += turn.hung
        else:
            self._tell_of_drops()
            self._print("exec", execs)
            self._print("hung", [*map(records.hung, turn.hung)])
            self._print("busy", [records.busy(*pair) for pair in turn.busy])
            self._print("spike", spikes)
        if self._seconds:
            self._show_progress()
        else:
            for (cpu, who), *others in self._news():
                row = records.row(cpu, who, self._watch.ledger.rows[cpu, who])
                if others:
                    row |= {"with": len(others), "cpus": sorted({cpu, *(key[0] for key in others)})}
                self._print("own" if who.kind == OWN else "intruder", [row])
            self._print("untraced", self._newly_untraced())

    def end(self, verdict: Record | None) -> None:
        watch, records, self._is_last = self._watch, self._records, True
        self.show(Turn(watch.lineage.running()))
        now = clock(watch.now)
        if self._as_json:
            self._print("summary", [self._summary(verdict)])
            return
        if self._seconds:
            self._print("intruder", records.rows(are_own=False))
            self._print("own", records.rows(are_own=True))
            self._print("gaps", [{"time": now, **record} for record in records.histograms()])
            self._print("thread", records.threads())
            self._print("untraced", records.untraced())
        if watch.lost:
            self._print("lost", [{"time": now, "events": watch.lost}])
        if verdict:
            self._print("worst", records.worst())
            self._print("verdict", [{"time": now, **verdict}])

    def _summary(self, verdict: Record | None) -> Record:
        return {
            **self._records.summary(),
            "hung": [*map(self._records.hung, self._hung)],
            "execs": list(self._execs),
            "spikes": list(self._spikes),
            "dropped": self._out.dropped,
            "verdict": verdict,
        }

    def _new_spikes(self, turn: Turn) -> list[Record]:
        spikes = [*map(self._records.incident, turn.spikes)]
        count = self._watch.gaps.spike_count
        if spikes:
            spikes[-1]["skipped"] = count - self._spikes_told - len(spikes) or None
        self._spikes_told = count
        return spikes

    def _newly_untraced(self) -> list[Record]:
        found = {
            (row["counter"], row["cpu"], row["name"], place(row)): row
            for row in self._records.untraced()
        }
        new = [row for key, row in found.items() if key not in self._untraced_told]
        self._untraced_told = set(found)
        return new

    def _news(self) -> list[list[tuple[int, Who]]]:
        """Name each intruder once, and a task again when it has doubled its time and gone.

        Return them by incident: the first of each stands for the kernel's work that came with it.
        """
        rows, quiet = self._watch.ledger.rows, self._watch.now - _QUIET_NS
        if len(self._named) > len(rows):
            self._named = {key: ns for key, ns in self._named.items() if key in rows}
        new = [
            key
            for key, row in rows.items()
            if (told := self._named.get(key)) is None
            or (row.ns >= 2 * told and row.last < quiet and key[1].kind == TASK)
        ]
        new.sort(
            key=lambda key: (
                key[1].kind != TASK,
                bool(key[1].reason),
                not key[1].sender,
                -rows[key].ns,
            )
        )
        incidents: list[list[tuple[int, Who]]] = []
        for key in new:
            if same := next((keys for keys in incidents if self._goes_with(key, keys[0])), None):
                same.append(key)
            elif len(incidents) < _NEWS_A_TURN:
                incidents.append([key])
        self._named.update({key: rows[key].ns for keys in incidents for key in keys})
        return incidents

    def _goes_with(self, key: tuple[int, Who], first: tuple[int, Who]) -> bool:
        row, lead = self._watch.ledger.rows[key], self._watch.ledger.rows[first]
        culprit = lead.pid if first[1].kind == TASK else lead.sender and lead.sender.pid
        if key[1].kind == TASK or not culprit:
            return False
        if row.sender:
            return row.sender.pid == culprit
        is_aftermath = key[1].source in ("timer", "ipi", "softirq", "kworker", "ksoftirqd")
        return is_aftermath and abs(row.last - lead.last) < INCIDENT_NS

    def _show_progress(self) -> None:
        watch, (least, most) = self._watch, _PROGRESS_SECONDS
        seconds = (watch.now - watch.start) / 1e9
        steps = int(seconds / min(max(self._seconds / 10, least), most))
        if steps == self._steps or seconds >= self._seconds - 1:
            return
        self._steps = steps
        record = {"time": clock(watch.now), "seconds": int(seconds), "of": int(self._seconds)}
        record |= {
            "longest_gap": watch.gaps.longest / 1e9,
            "hangs": watch.hangs.count,
            "lost": watch.lost,
        }
        if not self._as_json:
            self._print("progress", [record])
        elif os.isatty(2):
            self._err.write(_line("progress", record))

    def _tell_of_drops(self) -> None:
        lines = self._out.dropped - self._drops_told
        if lines and (self._is_last or not self._out.is_behind):
            self._drops_told += lines
            self._print("dropped", [{"time": clock(self._watch.now), "lines": lines}])

    def _print(self, event: str, records: list[Record]) -> None:
        for record in records:
            as_json = json.dumps({"event": event, **record}) + "\n" if self._as_json else ""
            self._out.write(as_json or _line(event, record), always=self._is_last)


def _line(event: str, record: Record) -> str:
    flat: Record = {}
    for key, value in record.items():
        if key == "sender" and value:
            flat["sender"] = value["name"]
            flat |= {f"sender_{name}": detail for name, detail in value.items() if name != "name"}
        elif key == "ran":
            flat[key] = "; ".join(map(_part, value)) or None
        elif key == "doubts":
            flat[key] = "; ".join(value) or None
        elif key == "buckets":
            flat |= {_bucket(bucket["up_to"]): bucket["count"] for bucket in value}
        else:
            flat[key] = value
    pairs = [f"{key}={_word(value)}" for key, value in flat.items() if value is not None]
    return " ".join([record["time"], event, *pairs[1:]]) + "\n"


def _bucket(seconds: float | None) -> str:
    return f"up_to_{round(seconds * 1e6)}us" if seconds else "longer"


def _part(part: Record) -> str:
    words = f"{part['function'] or part['name']} {part['seconds']:.6f}"
    if task := part["sender"] or (part["pid"] and part):
        who = filter(None, (f"pid {task['pid']}", place(task)))
        words += f" ({'for ' + task['name'] + ', ' if part['sender'] else ''}{', '.join(who)})"
    return words


def _word(value: Any) -> str:
    if isinstance(value, list):
        return render(frozenset(value)) or "none"
    if isinstance(value, float):
        return f"{value:.6f}"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_plain = text.isascii() and text.isprintable() and not set(text) & set(" '\"\\=")
    return text if is_plain and text else quoted(text, 1024)
