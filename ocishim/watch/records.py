"""The objects of `ocishim watch --json`, from which its plain lines are made too."""

from __future__ import annotations

import time
from typing import Any

from ..cpulist import render
from ..inventory.rivals import OnSharedCpu
from . import Watch
from .advice import Advice
from .gaps import BOUNDS_NS, Gap, Histogram
from .ledger import Sum, Wait
from .lineage import RuntimeCall
from .who import OWN, Label, Sender, Who

Record = dict[str, Any]
PARTS = 5  # Of a gap.


class Records:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._advice = watch, Advice(watch)

    def summary(self) -> Record:
        watch = self._watch
        owners = sorted(watch.containers.owners.items())
        return {
            "seconds": (watch.now - watch.start) / 1e9,
            "isolated": render(watch.scope.isolated),
            "owners": [{"cpu": cpu, **_names(owner.label)} for cpu, owner in owners],
            "intruders": self.rows(are_own=False),
            "own": self.rows(are_own=True),
            "gaps": self.histograms(),
            "worst": [self.gap(gap) for gap in watch.gaps.worst],
            "busy": [self.busy(*pair) for pair in watch.busy],
            "results": watch.containers.results,
            "lost": watch.lost,
        }

    def rows(self, *, are_own: bool) -> list[Record]:
        rows = sorted(self._watch.ledger.rows.items(), key=lambda item: -item[1].ns)
        return [self.row(cpu, who, row) for (cpu, who), row in rows if (who.kind == OWN) == are_own]

    def row(self, cpu: int, who: Who, row: Sum) -> Record:
        return {
            "time": clock(row.last),
            "cpu": cpu,
            **_who(who, row.pid, row.sender),
            "count": row.count,
            "seconds": row.ns / 1e9,
            "longest": row.longest / 1e9,
            "cause": self._advice.cause(who, row.sender) or None,
            "mend": self._advice.fix(cpu, who, row.pid, row.sender) or None,
        }

    def hung(self, wait: Wait) -> Record:
        assert wait.who
        return {
            "time": clock(wait.since),
            "cpu": wait.cpu,
            **_who(wait.who, wait.tid, wait.who.sender),
            "seconds": wait.ns / 1e9,
            "mend": self._advice.fix_hang(wait.cpu, wait.who, wait.tid) or None,
        }

    def gap(self, gap: Gap) -> Record:
        parts = gap.by_time()[:PARTS]
        main = parts[0]
        return {
            "time": clock(gap.start),
            "cpu": gap.cpu,
            "seconds": gap.ns / 1e9,
            "ran": [
                {**_who(part.who, part.pid, part.who.sender), "seconds": part.ns / 1e9}
                for part in parts
            ],
            "cause": self._advice.cause(main.who, main.who.sender) or None,
            "mend": self._advice.fix(gap.cpu, main.who, main.pid, main.who.sender) or None,
        }

    def histograms(self) -> list[Record]:
        watch = self._watch
        return [_histogram(cpu, watch.gaps.histograms[cpu]) for cpu in sorted(watch.scope.isolated)]

    def exec(self, call: RuntimeCall) -> Record:
        return {
            "time": clock(call.start),
            **_names(call.label),
            "command": call.program or None,
            "result": call.result,
            "cpus": sorted(call.cpus),
            "seconds": ((self._watch.now if call.members > 0 else call.end) - call.start) / 1e9,
            "isolated_seconds": call.isolated_ns / 1e9,
            "running": call.members > 0 or None,
        }

    def busy(self, label: Label, thread: OnSharedCpu) -> Record:
        task = thread.task
        names = {"cpu": task.cpu, "name": task.name, **_names(label)}
        return {"time": clock(self._watch.now), **names, "pid": task.pid, "mend": thread.fix}


def clock(ns: int) -> str:
    then = time.time() - (time.monotonic_ns() - ns) / 1e9
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(then)) + f".{int(then % 1 * 1000):03}Z"


def _histogram(cpu: int, histogram: Histogram) -> Record:
    buckets = zip([*(ns / 1e9 for ns in BOUNDS_NS), None], histogram.counts)
    return {
        "cpu": cpu,
        "count": sum(histogram.counts),
        "seconds": histogram.ns / 1e9,
        "longest": histogram.longest / 1e9,
        "buckets": [{"up_to": bound, "count": count} for bound, count in buckets],
    }


def _who(who: Who, pid: int, sender: Sender | None) -> Record:
    record = {"kind": who.kind, "source": who.source, "name": who.name, **_names(who.label)}
    return {
        **record,
        "pid": pid or None,
        "unit": who.unit or None,
        "function": who.function or None,
        "reason": who.reason or None,
        "sender": _sender(sender) if sender else None,
    }


def _sender(sender: Sender) -> Record:
    names = _names(sender.label)
    return {"name": sender.name, "pid": sender.pid, **names, "unit": sender.unit or None}


def _names(label: Label) -> Record:
    return {key: value or None for key, value in label._asdict().items()}
