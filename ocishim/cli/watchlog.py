"""What `ocishim watch` prints into a pipe: plain lines, or JSON."""

import json
import time
from collections import deque
from typing import Any

from ..cpulist import render
from ..errors import quoted
from ..inventory.busy import OnSharedCpu
from ..noise.watch import Turn, Watch
from ..noise.watch.ledger import Sum, Wait
from ..noise.watch.lineage import Call
from ..noise.watch.who import FIXES, Label, Who

Record = dict[str, Any]
KEPT = 1000  # Of execs, and of hung tasks, for the last object.
_NEWCOMERS_A_TURN = 5


class Log:
    def __init__(self, watch: Watch, *, as_json: bool, has_end: bool) -> None:
        self.watch, self.as_json, self.has_end = watch, as_json, has_end
        self.execs: deque[Record] = deque(maxlen=KEPT)
        self.hung: deque[Wait] = deque(maxlen=KEPT)
        self.named: set[tuple[int, Who]] = set()

    def show(self, turn: Turn, is_last: bool) -> None:
        calls = turn.execs + (self.watch.lineage.running() if is_last else [])
        execs = [_exec(call, self.watch.now) for call in calls]
        if self.as_json and self.has_end:
            self.execs += execs
            self.hung += turn.hung
        else:
            self._print("exec", execs)
            self._print("hung", [_hung(wait) for wait in turn.hung])
            self._print("busy", [_busy(*pair, self.watch.now) for pair in turn.busy])
        if not self.has_end:
            self._print("intruder", self._newcomers())
        if is_last and self.as_json:
            print(json.dumps(self._summary()))
        elif is_last and self.has_end:
            self._print("intruder", self._intruders())
        if is_last and not self.as_json and self.watch.lost:
            self._print("lost", [{"time": _clock(self.watch.now), "events": self.watch.lost}])

    def _newcomers(self) -> list[Record]:
        """Name each intruder once. An exec has its own line, if its container asks for a place."""
        rows = self.watch.ledger.rows
        self.named &= rows.keys()
        new = [key for key in rows if key not in self.named] if len(rows) > len(self.named) else []
        self.named.update(new := new[:_NEWCOMERS_A_TURN])
        return [_intruder(*key, rows[key]) for key in new]

    def _intruders(self) -> list[Record]:
        rows = sorted(self.watch.ledger.rows.items(), key=lambda item: -item[1].ns)
        return [_intruder(*key, row) for key, row in rows]

    def _summary(self) -> Record:
        watch = self.watch
        owners = sorted(watch.containers.owners.items())
        return {
            "event": "summary",
            "seconds": (watch.now - watch.start) / 1e9,
            "isolated": render(watch.scope.isolated),
            "owners": [{"cpu": cpu, **_names(one.label)} for cpu, one in owners],
            "intruders": self._intruders(),
            "hung": [_hung(wait) for wait in self.hung],
            "busy": [_busy(*pair, watch.now) for pair in watch.busy],
            "execs": list(self.execs),
            "results": watch.containers.results,
            "lost": watch.lost,
        }

    def _print(self, event: str, records: list[Record]) -> None:
        for record in records:
            print(json.dumps({"event": event, **record}) if self.as_json else _line(event, record))


def _line(event: str, record: Record) -> str:
    pairs = [f"{key}={_word(key, value)}" for key, value in record.items() if value is not None]
    return " ".join([record["time"], event, *pairs[1:]])


def _word(key: str, value: Any) -> str:
    if isinstance(value, list):
        return render(frozenset(value)) or "none"
    if isinstance(value, float):
        return f"{value:.6f}"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_plain = text.isascii() and text.isprintable() and not set(text) & set(" '\"\\=")
    return text if is_plain and text else quoted(text, 256)


def _exec(call: Call, now: int) -> Record:
    return {
        "time": _clock(call.start),
        **_names(call.label),
        "command": call.program or None,
        "result": call.result,
        "cpus": sorted(call.cpus),
        "seconds": ((now if call.members > 0 else call.end) - call.start) / 1e9,
        "isolated_seconds": call.isolated_ns / 1e9,
        "running": call.members > 0 or None,
    }


def _hung(wait: Wait) -> Record:
    assert wait.who
    known = _who(wait.cpu, wait.who)
    return {"time": _clock(wait.since), **known, "pid": wait.tid, "seconds": wait.ns / 1e9}


def _busy(label: Label, thread: OnSharedCpu, now: int) -> Record:
    task = thread.task
    names = {"cpu": task.cpu, "name": task.name, **_names(label)}
    return {"time": _clock(now), **names, "pid": task.pid, "mend": thread.fix}


def _intruder(cpu: int, who: Who, row: Sum) -> Record:
    return {
        "time": _clock(row.last),
        **_who(cpu, who),
        "count": row.count,
        "seconds": row.ns / 1e9,
        "longest": row.longest / 1e9,
        "mend": FIXES[who.source] or None,
    }


def _who(cpu: int, who: Who) -> Record:
    return {
        "cpu": cpu,
        "kind": who.kind,
        "source": who.source,
        "name": who.name,
        **_names(who.label),
    }


def _names(label: Label) -> Record:
    return {key: value or None for key, value in label._asdict().items()}


def _clock(ns: int) -> str:
    then = time.time() - (time.monotonic_ns() - ns) / 1e9
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(then)) + f".{int(then % 1 * 1000):03}Z"
