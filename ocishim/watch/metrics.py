"""A watch's state in Prometheus's text format. Its series are bounded by the number of CPUs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from ..errors import printable
from . import Watch
from .books import INTERRUPTS
from .ledger import Sum
from .records import Record, Records, place
from .who import OWN, TASK, TASK_SOURCES

RECENT, RECENT_NS = 20, 600 * 10**9
_NAMES = "namespace pod container"
_OF_INTRUDERS = f"cpu kind source name {_NAMES} unit function reason"
Findings = Mapping[tuple[str, str], int]


class Metrics:
    """The page is made once a turn at most, so that no number of clients can hold a watch up."""

    def __init__(
        self,
        watch: Watch,
        records: Records,
        findings: Callable[[], Findings],
        dropped: Callable[[], int],
    ) -> None:
        self._watch, self._records = watch, records
        self._findings, self._dropped = findings, dropped
        self._now, self._text = -1, b""

    def text(self) -> bytes:
        watch = self._watch
        with watch.lock:
            if self._now != watch.now:
                lines = _lines(watch, self._records, self._findings(), self._dropped())
                self._now, self._text = watch.now, "".join(lines).encode()
            return self._text


def _lines(watch: Watch, records: Records, findings: Findings, dropped: int) -> Iterator[str]:
    containers, isolated = watch.containers, sorted(watch.scope.isolated)
    histograms = records.histograms()
    # Prometheus sees no increase in a series that starts above zero.
    totals = {(cpu, TASK, source): Sum() for cpu in isolated for source in TASK_SOURCES}
    totals |= {key: total for key, total in watch.ledger.totals.items() if key[1] != OWN}
    yield from _family(
        "intrusions_total",
        "Times that something other than its owner got an isolated CPU.",
        "cpu kind source",
        {key: total.count for key, total in totals.items()},
    )
    yield from _family(
        "intrusion_seconds_total",
        "Time that it ran there.",
        "cpu kind source",
        {key: total.ns / 1e9 for key, total in totals.items()},
    )
    yield from _family(
        "own_seconds_total",
        "Time that the kernel and the runtime spent there for the owner itself.",
        "cpu source",
        {key[::2]: total.ns / 1e9 for key, total in watch.ledger.totals.items() if key[1] == OWN},
    )
    yield from _gaps(histograms)
    yield from _family(
        "unnamed_seconds_total",
        "Time in which a flood of events left intruders uncounted. Gaps were still measured.",
        "cpu",
        {(row["cpu"],): row["unnamed_seconds"] for row in histograms},
    )
    untraced = [row for row in records.untraced() if row["counter"] == INTERRUPTS]
    yield from _family(
        "untraced_interrupts_total",
        "Interrupts that /proc/interrupts has counted, and the trace does not show.",
        "cpu line",
        {(row["cpu"], row["name"]): row["count"] for row in untraced},
    )
    yield from _family(
        "recent_intruder_seconds",
        f"Total time of the {RECENT} gravest intruders of the last ten minutes.",
        f"{_OF_INTRUDERS} sender sender_in",
        _recent(records.recent_rows(RECENT_NS)),
    )
    yield from _family(
        "cpu_owner",
        "The container that owns an isolated CPU.",
        f"cpu {_NAMES}",
        {_labels(owner, f"cpu {_NAMES}"): 1 for owner in records.owners()},
    )
    # Containers that are in no pod have the same labels, and an unprotected one must show.
    owners = sorted(records.protections(), key=lambda owner: not owner["is_protected"])
    yield from _family(
        "owner_protected",
        "Whether a container that owns isolated CPUs is protected from its execs.",
        _NAMES,
        {_labels(owner, _NAMES): int(owner["is_protected"]) for owner in owners},
    )
    yield from _family(
        "recent_hang",
        "CPUs that have had a hung task in the last ten minutes, with their owners.",
        f"cpu {_NAMES}",
        {_labels(hang, f"cpu {_NAMES}"): 1 for hang in records.recent_hangs(RECENT_NS)},
    )
    yield from _family(
        "busy_on_shared_cpu",
        "Threads of a container that keep a shared CPU busy.",
        f"cpu name {_NAMES}",
        Counter(_labels(thread, f"cpu name {_NAMES}") for thread in records.all_busy()),
    )
    yield from _family(
        "execs_total",
        "Execs of containers that ask for a place.",
        "result",
        {(result,): count for result, count in containers.results.items()},
    )
    yield from _family("doctor_findings", "Findings of ocishim doctor.", "id severity", findings)
    for name, meaning, value in [
        ("isolated_cpus", "CPUs that are followed.", len(isolated)),
        ("unprotected_containers", "Owners that are not protected.", containers.unprotected),
        (
            "hung_tasks",
            "Intruders that have been waiting for over a second.",
            len(watch.hangs.open),
        ),
        ("hangs_total", "Such waits so far.", watch.hangs.count),
        ("trace_events_lost_total", "Events that were dropped in a flood.", watch.lost),
        ("output_lines_dropped_total", "Lines that its reader had no room for.", dropped),
    ]:
        yield from _family(name, meaning, "", {(): value})


def _recent(rows: list[Record]) -> dict[tuple[object, ...], float]:
    found: dict[tuple[object, ...], float] = {}
    for row in rows:
        sender = (row["sender"]["name"], place(row["sender"])) if row["sender"] else ("", "")
        key = (*_labels(row, _OF_INTRUDERS), *sender)
        found[key] = found.get(key, 0) + row["seconds"]
    gravest = sorted(found, key=lambda key: (key[1] != TASK, -found[key]))[:RECENT]
    return {key: found[key] for key in gravest}


def _gaps(histograms: list[Record]) -> Iterator[str]:
    yield "# HELP ocishim_gap_seconds Times that a judged thread was due, and did not run.\n"
    yield "# TYPE ocishim_gap_seconds histogram\n"
    for row in histograms:
        cpu, buckets = row["cpu"], row["buckets"]
        for bucket, count in zip(buckets, accumulate(bucket["count"] for bucket in buckets)):
            bound = bucket["up_to"] or "+Inf"
            yield f'ocishim_gap_seconds_bucket{{cpu="{cpu}",le="{bound}"}} {count}\n'
        yield f'ocishim_gap_seconds_sum{{cpu="{cpu}"}} {row["seconds"]}\n'
        yield f'ocishim_gap_seconds_count{{cpu="{cpu}"}} {row["count"]}\n'


def _labels(record: Record, keys: str) -> tuple[object, ...]:
    return tuple("" if record[key] is None else record[key] for key in keys.split())


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Iterator[str]:
    yield f"# HELP ocishim_{name} {meaning}\n"
    yield f"# TYPE ocishim_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for key, value in values.items():
        pairs = ",".join(f'{label}="{_escaped(item)}"' for label, item in zip(labels.split(), key))
        yield f"ocishim_{name}{pairs and '{' + pairs + '}'} {value}\n"


def _escaped(value: object) -> str:
    return printable(str(value)).replace("\\", "\\\\").replace('"', '\\"')
