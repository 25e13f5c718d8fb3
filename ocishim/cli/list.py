"""`ocishim list`."""

from __future__ import annotations

import json
from typing import Any

from .. import heuristic
from ..cpulist import render
from ..doctor import launchers
from ..errors import printable
from ..inventory import discover, survey
from ..inventory.outlook import Outlook
from ..launchers import launcher
from ..node.host import Host
from . import options


def parser() -> options.Parser:
    parser = options.Parser(
        "list", "Show every container with its pod, cpuset and mode, and where its execs go.", ""
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_sysroot()
    parser.add_json()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    host = Host(given.sysroot or "")
    found = map(launcher.read, [given.launcher] if given.launcher else discover.launchers(host))
    runtimes = {one: launchers.runtime_of(host, one) for one in found}
    rows = sorted(map(_row, survey.entries(host, given.root, runtimes)), key=_name)
    print(json.dumps({"containers": rows}, indent=2) if given.json else _table(rows))
    return 0


def _row(entry: survey.Entry) -> dict[str, Any]:
    pod = entry.pod
    asked = entry.ahead.facts.request if isinstance(entry.ahead, Outlook) else None
    return {
        "id": entry.container.id,
        "namespace": pod.namespace or None,
        "pod": pod.name or None,
        "container": pod.container or None,
        "cpuset": render(entry.cpuset),
        "transition": asked.mode if asked and asked.mode else None,
        "choice": asked.choice if asked and asked.mode else None,
        "acts_as": _acts_as(entry),
        "cpus": sorted(entry.cpus),
        "reason": entry.cause or None,
    }


def _acts_as(entry: survey.Entry) -> str | None:
    """Return the choice that is in effect, or `own` for the container's execCPUAffinity."""
    if not isinstance(entry.ahead, Outlook) or not entry.cpus:
        return None
    if entry.ahead.decision.own:
        return "own"
    facts = entry.ahead.facts
    return heuristic.choice_in_effect(entry.cpuset, facts.machine.isolated, facts.request.choice)


def _name(row: dict[str, Any]) -> str:
    if not row["pod"]:
        return "-"
    return printable(f"{row['namespace']}/{row['pod']}/{row['container'] or '(pause)'}")


def _table(rows: list[dict[str, Any]]) -> str:
    table = [["ID", "POD", "CPUSET", "MODE", "EXECS GO TO"]]
    for row in rows:
        cpus = render(frozenset(row["cpus"]))
        where = f"{cpus} ({row['acts_as']})" if cpus else "any CPU"
        where += f": {row['reason']}" if row["reason"] and row["cpuset"] else ""
        cells = [row["cpuset"] or "-", row["transition"] or "-", where]
        table.append([printable(row["id"][:13]), _name(row), *cells])
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
