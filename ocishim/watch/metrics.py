"""A watch's state in Prometheus's text format. Its series are bounded by the number of CPUs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from ..errors import printable
from . import Watch
from .gaps import BOUNDS_NS, Histogram
from .ledger import Sum
from .who import OWN, TASK, TASK_SOURCES

RECENT, RECENT_NS = 20, 600 * 10**9
_NAMES = "namespace pod container"
Findings = Mapping[tuple[str, str], int]


class Page:
    """It is made at most once for each turn, so that no number of clients can hold a watch up."""

    def __init__(
        self, watch: Watch, findings: Callable[[], Findings], dropped: Callable[[], int]
    ) -> None:
        self._watch, self._findings, self._dropped = watch, findings, dropped
        self._now, self._text = -1, b""

    def text(self) -> bytes:
        watch = self._watch
        with watch.lock:
            if self._now != watch.now:
                lines = _lines(watch, self._findings(), self._dropped())
                self._now, self._text = watch.now, "".join(lines).encode()
            return self._text


def _lines(watch: Watch, findings: Findings, dropped: int) -> Iterator[str]:
    containers, isolated = watch.containers, sorted(watch.scope.isolated)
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
    yield from _gaps({cpu: watch.gaps.histograms[cpu] for cpu in isolated})
    yield from _family(
        "recent_intruder_seconds",
        f"Total time of the {RECENT} gravest intruders of the last ten minutes.",
        f"cpu kind source name {_NAMES} unit function reason sender sender_in",
        _recent(watch),
    )
    yield from _family(
        "cpu_owner",
        "The container that owns an isolated CPU.",
        f"cpu {_NAMES}",
        {(cpu, *owner.label[:3]): 1 for cpu, owner in containers.owners.items()},
    )
    yield from _family(
        "busy_on_shared_cpu",
        "Threads of a container that keep a shared CPU busy.",
        f"cpu name {_NAMES}",
        Counter((poller.task.cpu, poller.task.name, *label[:3]) for label, poller in watch.busy),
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
        ("hung_tasks", "Intruders that have been waiting for over a second.", len(watch.hung)),
        ("hangs_total", "Such waits so far.", watch.hangs),
        ("trace_events_lost_total", "Events that were dropped in a flood.", watch.lost),
        ("output_lines_dropped_total", "Lines that its reader had no room for.", dropped),
    ]:
        yield from _family(name, meaning, "", {(): value})


def _recent(watch: Watch) -> dict[tuple[object, ...], float]:
    found: Counter[tuple[object, ...]] = Counter()
    for (cpu, who), row in watch.ledger.rows.items():
        if row.last > watch.now - RECENT_NS and who.kind != OWN:
            asker = who.sender
            sender = (asker.name, str(asker.label) or asker.unit) if asker else ("", "")
            cause = (who.unit, who.function, who.reason, *sender)
            found[(cpu, *who[:3], *who.label[:3], *cause)] += row.ns
    gravest = sorted(found, key=lambda key: (key[1] != TASK, -found[key]))[:RECENT]
    return {key: found[key] / 1e9 for key in gravest}


def _gaps(histograms: dict[int, Histogram]) -> Iterator[str]:
    yield "# HELP ocishim_gap_seconds Unbroken stretches in which an owner was kept from its CPU.\n"
    yield "# TYPE ocishim_gap_seconds histogram\n"
    bounds = [*(str(ns / 1e9) for ns in BOUNDS_NS), "+Inf"]
    for cpu, histogram in histograms.items():
        for bound, count in zip(bounds, accumulate(histogram.counts)):
            yield f'ocishim_gap_seconds_bucket{{cpu="{cpu}",le="{bound}"}} {count}\n'
        yield f'ocishim_gap_seconds_sum{{cpu="{cpu}"}} {histogram.ns / 1e9}\n'
        yield f'ocishim_gap_seconds_count{{cpu="{cpu}"}} {sum(histogram.counts)}\n'


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Iterator[str]:
    yield f"# HELP ocishim_{name} {meaning}\n"
    yield f"# TYPE ocishim_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for key, value in values.items():
        pairs = ",".join(f'{label}="{_escaped(item)}"' for label, item in zip(labels.split(), key))
        yield f"ocishim_{name}{pairs and '{' + pairs + '}'} {value}\n"


def _escaped(value: object) -> str:
    return printable(str(value)).replace("\\", "\\\\").replace('"', '\\"')
