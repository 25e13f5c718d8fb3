"""The time around the worst gaps, in the Trace Event JSON that Perfetto opens."""

from __future__ import annotations

import json

from . import Watch
from .explainer import margin
from .gaps import Gap, Incident, Span
from .records import Record, Records, title, whose
from .who import IDLE

_CPUS, _THREADS = 1, 2  # The format's "processes", which Perfetto shows as groups of tracks.


def render(watch: Watch, records: Records, verdict: Record | None) -> bytes:
    gaps = [gap for incident in watch.gaps.worst for gap in (incident.gap, *incident.others)]
    events = [_name("process", _CPUS, 0, "What ran"), _name("process", _THREADS, 0, "Who was late")]
    # Perfetto puts a track's id after its name.
    events += [_name("thread", _CPUS, cpu, "CPU") for cpu in sorted(watch.scope.isolated)]
    events += [_name("thread", _THREADS, tid, name) for tid, name in _threads(gaps).items()]
    for span in _spans(gaps):
        record = records.span(span)
        name = " for ".join(filter(None, (title(record), record["sender"] and whose(record))))
        events.append(_slice(watch, _CPUS, span.cpu, name, span.start, span.end, record))
    for gap in gaps:
        name, record = f"late: {gap.reason}", records.incident(Incident(gap, {gap.cpu}, {gap.tid}))
        events.append(_slice(watch, _THREADS, gap.tid, name, gap.start, gap.end, record))
    metadata = {**records.run(), "verdict": verdict}
    trace = {"displayTimeUnit": "ns", "metadata": metadata, "traceEvents": events}
    return json.dumps(trace).encode() + b"\n"


def _threads(gaps: list[Gap]) -> dict[int, str]:
    return {gap.tid: f"{gap.name} of {gap.workload}" for gap in gaps}


def _spans(gaps: list[Gap]) -> list[Span]:
    """Return each once, cut to its gap's margins. One that went on was taken at each turn."""
    cut = (
        span._replace(
            start=max(span.start, gap.start - margin(gap)), end=min(span.end, gap.end + margin(gap))
        )
        for gap in gaps
        for span in gap.timeline
        if span.who != IDLE
    )
    found: list[Span] = []
    for span in sorted(cut, key=lambda span: (span.cpu, span.start, -span.end)):
        last = found[-1] if found and found[-1].cpu == span.cpu else None
        if last and last.end >= span.start and (last.who, last.pid) == (span.who, span.pid):
            found[-1] = last._replace(end=max(last.end, span.end))
        elif span.end > (start := max(span.start, last.end if last else 0)):
            found.append(span._replace(start=start))
    return found


def _name(kind: str, pid: int, tid: int, name: str) -> Record:
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(
    watch: Watch, pid: int, tid: int, name: str, start: int, end: int, record: Record
) -> Record:
    times = {"ts": (start - watch.start) / 1e3, "dur": (end - start) / 1e3}
    args = {key: value for key, value in record.items() if value is not None}
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, **times, "args": args}
