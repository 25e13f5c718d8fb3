"""`ocishim list`."""

import json
from typing import Any

from ..cpulist import Cpus, parse, render
from ..errors import printable
from ..inventory import Inventory
from ..inventory.entry import UNKNOWN, Entry
from ..launchers import launcher
from ..node.host import Host
from . import options

_NO_ROW: dict[str, Any] = {
    **dict.fromkeys(("name", "namespace", "pod", "container", "transition", "choice", "acts_as")),
    "mend": None,
    **dict.fromkeys(("shared_cpus", "owned_cpus", "cpus"), ()),
    "cpuset": "",
}


def parser() -> options.Parser:
    parser = options.Parser(
        "list", "Show every container with its name, cpuset and mode, and where its execs go.", ""
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_sysroot()
    parser.add_json()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    if given.launcher:
        launcher.read(given.launcher)
    node = Inventory(Host(given.sysroot or ""), given.root, given.launcher)
    rows = [_row(entry, node.owned(entry)) for entry in node.entries]
    for id, status, cause in node.unreadable:
        rows.append({**_NO_ROW, "id": id, "status": status, "reason": cause})
    rows.sort(key=_name)
    print(json.dumps({"containers": rows}, indent=2) if given.json else _table(rows))
    return 0


def _row(entry: Entry, owned: Cpus) -> dict[str, Any]:
    pod, request = entry.pod, entry.facts.request
    return {
        "id": entry.container.id,
        "name": entry.name or None,
        "namespace": pod.namespace or None,
        "pod": pod.name or None,
        "container": pod.container or None,
        "cpuset": render(entry.cpuset),
        "shared_cpus": sorted(entry.shared),
        "owned_cpus": sorted(owned),
        "transition": request.mode or None,
        "choice": request.choice if request.mode else None,
        "acts_as": entry.acts_as if entry.cpus else None,
        "status": entry.status,
        "cpus": sorted(entry.cpus),
        "reason": entry.cause or None,
        "mend": entry.fix or None,
    }


def _name(row: dict[str, Any]) -> str:
    if not row["pod"]:
        return printable(row["name"] or "-")
    return printable(f"{row['namespace']}/{row['pod']}/{row['container'] or '(pause)'}")


def _table(rows: list[dict[str, Any]]) -> str:
    table = [["ID", "NAME", "CPUSET", "SHARED", "MODE", "EXECS GO TO"]]
    for row in rows:
        if row["cpus"]:
            where = f"{render(frozenset(row['cpus']))} ({row['acts_as']})"
            where += f", unprotected: {row['reason']}" if row["reason"] else ""
        elif row["status"] == UNKNOWN:
            where = f"unknown: {row['reason']}"
        else:
            where = f"any CPU: {row['reason']}"
        where += f". {row['mend']}" if row["mend"] else ""
        shared = frozenset(row["shared_cpus"])
        cells = [render(parse(row["cpuset"]) - shared), render(shared), row["transition"]]
        table.append([printable(row["id"][:13]), _name(row), *(c or "-" for c in cells), where])
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
