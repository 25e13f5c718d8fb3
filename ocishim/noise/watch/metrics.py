"""A watch's state in Prometheus's text format. Its series are bounded by the number of CPUs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ...errors import printable
from . import Watch
from .ledger import Sum
from .who import TASK, TASK_SOURCES

RECENT, RECENT_NS = 20, 600 * 10**9
_NAMES = "namespace pod container"


def text(watch: Watch, findings: Mapping[tuple[str, str], int]) -> bytes:
    with watch.lock:
        return "".join(_lines(watch, findings)).encode()


def _lines(watch: Watch, findings: Mapping[tuple[str, str], int]) -> Iterator[str]:
    containers, isolated = watch.containers, sorted(watch.scope.isolated)
    # Prometheus sees no increase in a series that starts above zero.
    totals = {(cpu, TASK, source): Sum() for cpu in isolated for source in TASK_SOURCES}
    totals |= watch.ledger.totals
    yield from _family(
        "intrusions_total",
        "Times that something other than its owner got an isolated CPU.",
        "cpu kind source",
        {key: one.count for key, one in totals.items()},
    )
    yield from _family(
        "intrusion_seconds_total",
        "Time that it ran there.",
        "cpu kind source",
        {key: one.ns / 1e9 for key, one in totals.items()},
    )
    yield from _family(
        "recent_intruder_seconds",
        f"Total time of the {RECENT} gravest intruders of the last ten minutes.",
        f"cpu kind source name {_NAMES}",
        _recent(watch),
    )
    yield from _family(
        "cpu_owner",
        "The container that owns an isolated CPU.",
        f"cpu {_NAMES}",
        {(cpu, *one.label[:3]): 1 for cpu, one in containers.owners.items()},
    )
    yield from _family(
        "busy_on_shared_cpu",
        "Threads of a container that keep a shared CPU busy.",
        f"cpu name {_NAMES}",
        Counter((one.task.cpu, one.task.name, *label[:3]) for label, one in watch.busy),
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
        ("unprotected_containers", "Owners whose execs are not placed.", containers.unprotected),
        ("hung_tasks", "Intruders that have been waiting for over a second.", len(watch.hung)),
        ("hangs_total", "Such waits so far.", watch.hangs),
        ("trace_events_lost_total", "Events that were dropped in a flood.", watch.lost),
    ]:
        yield from _family(name, meaning, "", {(): value})


def _recent(watch: Watch) -> dict[tuple[object, ...], float]:
    found: Counter[tuple[object, ...]] = Counter()
    for (cpu, who), row in watch.ledger.rows.items():
        if row.last > watch.now - RECENT_NS:
            found[(cpu, *who[:3], *who.label[:3])] += row.ns
    gravest = sorted(found, key=lambda key: (key[1] != TASK, -found[key]))[:RECENT]
    return {key: found[key] / 1e9 for key in gravest}


def _family(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Iterator[str]:
    yield f"# HELP ocishim_{name} {meaning}\n"
    yield f"# TYPE ocishim_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for key, value in values.items():
        pairs = ",".join(f'{label}="{_escaped(item)}"' for label, item in zip(labels.split(), key))
        yield f"ocishim_{name}{pairs and '{' + pairs + '}'} {value}\n"


def _escaped(value: object) -> str:
    return printable(str(value)).replace("\\", "\\\\").replace('"', '\\"')
