"""The objects of `ocishim watch --json`. Its lines, table, metrics and timeline come from them."""

from __future__ import annotations

import heapq
import os
import time
from typing import Any

from .. import __version__
from ..cpulist import render
from ..inventory.rivals import OnSharedCpu
from ..node.host import Host
from . import Watch, verdict, wording
from .advice import Advice
from .gaps import BOUNDS_NS, Histogram, Incident, Span
from .hangs import Hang
from .ledger import Sum
from .lineage import RuntimeCall
from .members import Member
from .who import OWN, TASK, Label, Sender, Who, Workload

Record = dict[str, Any]
PARTS = 5  # Of a gap.


class Records:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._advice = watch, Advice(watch)

    def run(self) -> Record:
        """Return what tells this run from any other."""
        return {
            "start": clock(self._watch.start),
            "host": os.environ.get("OCISHIM_NODE") or os.uname().nodename,  # Set by the chart.
            "kernel": os.uname().release,
            "cmdline": Host().text("/proc/cmdline"),
            "version": __version__,
            "isolated": render(self._watch.scope.isolated),
        }

    def summary(self) -> Record:
        watch = self._watch
        return {
            **self.run(),
            "seconds": (watch.now - watch.start) / 1e9,
            "owners": self.owners(),
            "threads": self.threads(),
            "intruders": self.rows(are_own=False),
            "own": self.rows(are_own=True),
            "gaps": self.histograms(),
            "worst": self.worst(),
            "untraced": self.untraced(),
            "busy": self.all_busy(),
            "results": watch.containers.results,
            "lost": watch.lost,
        }

    def verdict(self, max_gap: float, is_whole: bool) -> Record:
        watch = self._watch
        seen = verdict.Observed(
            watch.start,
            watch.now,
            watch.members.judged,
            watch.books.untraced,
            watch.hangs.count,
            watch.lost,
            is_whole,
            watch.tracers.sees_timers,
            watch.selection.owners,
        )
        return {**verdict.judge(seen, round(max_gap * 1e9))._asdict(), "unseen": verdict.UNSEEN}

    def owners(self) -> list[Record]:
        owners = sorted(self._watch.containers.owners.items())
        return [{"cpu": cpu, **_names(owner.label)} for cpu, owner in owners]

    def recent_hangs(self, ns: int) -> list[Record]:
        last, since = sorted(self._watch.hangs.last.items()), self._watch.now - ns
        return [{"cpu": cpu, **_names(label)} for cpu, (then, label) in last if then > since]

    def protections(self) -> list[Record]:
        owners = dict.fromkeys(owner for _, owner in sorted(self._watch.containers.owners.items()))
        return [{**_names(owner.label), "is_protected": owner.is_protected} for owner in owners]

    def threads(self) -> list[Record]:
        """The one with the longest gap comes first."""
        judged = sorted(self._watch.members.judged, key=lambda member: -member.histogram.longest)
        return [*map(self._thread, judged)]

    def _thread(self, member: Member) -> Record:
        thread, gaps = member.thread, member.histogram
        return {
            "time": clock(thread.first_seen),
            "cpu": thread.cpu,
            "name": member.name,
            "tid": thread.tid,
            "pid": member.pid,
            **_workload(member.workload),
            "judged_as": member.judged_as,
            "seconds": member.present_ns(self._watch.now) / 1e9,
            "ended": thread.state if member.has_ended else None,
            "wakeups": thread.wakeups,
            "gaps": sum(gaps.counts),
            "late_seconds": gaps.ns / 1e9,
            "longest": gaps.longest / 1e9,
            "minor_faults": member.minor_faults,
            "major_faults": member.major_faults,
            "mend": self._advice.fix_thread(member) or None,
        }

    def rows(self, *, are_own: bool) -> list[Record]:
        rows = sorted(self._watch.ledger.rows.items(), key=lambda item: -item[1].ns)
        return [self.row(cpu, who, row) for (cpu, who), row in rows if (who.kind == OWN) == are_own]

    def gravest_rows(self, most: int) -> list[Record]:
        """Tasks come first, the owners' own doing last, and else whatever took the most time."""
        rank, rows = {TASK: 0, OWN: 2}, self._watch.ledger.rows
        keys = heapq.nsmallest(most, rows, lambda key: (rank.get(key[1].kind, 1), -rows[key].ns))
        return [self.row(cpu, who, rows[cpu, who]) for cpu, who in keys]

    def recent_rows(self, ns: int) -> list[Record]:
        """Return the intruders of that time. They have no advice, which would read the node."""
        rows, since = self._watch.ledger.rows.items(), self._watch.now - ns
        return [_row(*key, row) for key, row in rows if row.last > since and key[1].kind != OWN]

    def row(self, cpu: int, who: Who, row: Sum) -> Record:
        return {
            **_row(cpu, who, row),
            "cause": self._advice.cause(who, row.sender) or None,
            "mend": self._advice.fix(cpu, who, row.pid, row.sender) or None,
        }

    def span(self, span: Span) -> Record:
        cause = self._advice.cause(span.who, span.who.sender)
        return {**_who(span.who, span.pid, span.who.sender), "cause": cause or None}

    def hung(self, hang: Hang) -> Record:
        who, wait = hang.who, hang.wait
        return {
            "time": clock(wait.since),
            "cpu": wait.cpu,
            **_who(who, wait.tid, who.sender),
            "seconds": (wait.until - wait.since) / 1e9,
            "mend": self._advice.fix_hang(wait.cpu, who, wait.tid) or None,
        }

    def worst(self) -> list[Record]:
        return [*map(self.incident, self._watch.gaps.worst)]

    def incident(self, incident: Incident) -> Record:
        gap = incident.gap
        return {
            "time": clock(gap.start),
            "cpu": gap.cpu,
            "seconds": gap.ns / 1e9,
            "ran": [
                {**_who(part.who, part.pid, part.who.sender), "seconds": part.ns / 1e9}
                for part in gap.by_time()[:PARTS]
            ],
            "thread": gap.name,
            "tid": gap.tid,
            **_workload(gap.workload),
            "cpus": sorted(incident.cpus),
            "threads": len(incident.tids),
            "reason": gap.reason,
            "cause": self._advice.cause_of_gap(gap),
            "mend": self._advice.fix_gap(gap) or None,
        }

    def histograms(self) -> list[Record]:
        watch = self._watch
        return [
            _histogram(cpu, watch.gaps.histograms[cpu], watch.ledger.cpus[cpu].unknown_ns)
            for cpu in sorted(watch.scope.isolated)
        ]

    def untraced(self) -> list[Record]:
        return [
            {
                "time": clock(self._watch.now),
                "counter": what.counter,
                "cpu": what.cpu,
                "name": what.name or None,
                **_workload(what.workload),
                "count": amount.times or None,
                "seconds": amount.ns / 1e9 or None,
                "cause": wording.sentence(wording.untraced(what, amount)),
            }
            for what, amount in self._watch.books.untraced.items()
        ]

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

    def all_busy(self) -> list[Record]:
        return [self.busy(*pair) for pair in self._watch.busy]

    def busy(self, label: Label, thread: OnSharedCpu) -> Record:
        task = thread.task
        names = {"cpu": task.cpu, "name": task.name, **_names(label)}
        return {"time": clock(self._watch.now), **names, "pid": task.pid, "mend": thread.fix}


def clock(ns: int) -> str:
    then = time.time() - (time.monotonic_ns() - ns) / 1e9
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(then)) + f".{int(then % 1 * 1000):03}Z"


def title(record: Record) -> str:
    """Return the shortest name that says what an intruder is."""
    return (
        f"tick ({record['reason']})" if record["reason"] else record["function"] or record["name"]
    )


def place(record: Record) -> str:
    """Return the names of its container, or else its unit."""
    names = "/".join(filter(None, (record["namespace"], record["pod"], record["container"])))
    return names or record.get("unit") or record.get("owner") or ""


def whose(record: Record) -> str:
    """Return who has asked for an intruder, or else where it is from."""
    if not (sender := record["sender"]):
        return place(record)
    name = sender["thread"] or sender["name"]
    return (
        place(sender) if place(sender).startswith(f"{name}.") else f"{name} {place(sender)}".strip()
    )


def _row(cpu: int, who: Who, row: Sum) -> Record:
    figures = {"count": row.count, "seconds": row.ns / 1e9, "longest": row.longest / 1e9}
    return {"time": clock(row.last), "cpu": cpu, **_who(who, row.pid, row.sender), **figures}


def _histogram(cpu: int, histogram: Histogram, unnamed_ns: int) -> Record:
    buckets = zip([*(ns / 1e9 for ns in BOUNDS_NS), None], histogram.counts)
    return {
        "cpu": cpu,
        "count": sum(histogram.counts),
        "seconds": histogram.ns / 1e9,
        "longest": histogram.longest / 1e9,
        "buckets": [{"up_to": bound, "count": count} for bound, count in buckets],
        "unnamed_seconds": unnamed_ns / 1e9,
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
    names = {"name": sender.name, "pid": sender.pid, **_names(sender.label)}
    return {
        **names,
        "unit": sender.unit or None,
        "thread": sender.thread or None,
        "tid": sender.tid,
    }


def _workload(workload: Workload) -> Record:
    return {**_names(workload.label), "owner": workload.owner or None}


def _names(label: Label) -> Record:
    return {key: value or None for key, value in label._asdict().items()}
