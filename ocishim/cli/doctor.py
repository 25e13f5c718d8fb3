"""`ocishim doctor`."""

import json
import textwrap
from dataclasses import asdict

from .. import doctor, engines
from ..cpulist import render
from ..finding import BOOT, ERROR, NOTE, WARNING, Finding
from ..inventory import Inventory
from ..node.host import Host
from ..system import cpumap
from ..tuning import boot, topology
from ..tuning.fix import wrap
from ..tuning.setting import split_of
from . import options

_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "1"}


def parser() -> options.Parser:
    parser = options.Parser(
        "doctor",
        "Check this node, and whether its isolated CPUs are quiet.\n"
        "Exits with 1 if execs can't be placed, and 0 otherwise.",
        "",
        "--sysroot sosreport-node7 --json",
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_engine_location()
    parser.add_isolated_from()
    parser.add_sysroot()
    parser.add_json()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    host = Host(given.sysroot or "")
    node = Inventory(host, given.root, given.launcher, given.isolated_from)
    findings = doctor.examine(node, engines.located(host, options.location(given)))
    is_ok = all(finding.severity != ERROR for finding in findings)

    if given.json:
        summary = {"ok": is_ok, "kernel": host.release(), "isolated": render(node.isolated)}
        summary["quiet"] = doctor.is_quiet(node, findings)
        print(json.dumps({**summary, "findings": list(map(_as_json, findings))}, indent=2))
    else:
        _print(node, findings)
        print(doctor.summary(node, findings))
    return 0 if is_ok else 1


def _print(node: Inventory, findings: list[Finding]) -> None:
    colour, isolated = cpumap.wants_colour(), node.isolated
    placed = [entry for entry in node.entries if entry.cpus]
    cpuset = frozenset(cpu for entry in placed for cpu in entry.cpuset)
    eligible = frozenset(cpu for entry in placed for cpu in entry.cpus)
    summary = f"isolated: {render(isolated) or 'none'}; placed containers: {len(placed)}"
    print(textwrap.fill(f"Linux {node.host.release()}; {summary}", 80), end="\n\n")
    print(cpumap.read(node.host, isolated, cpuset, eligible).draw(colour), end="\n\n")
    of_boot = [finding for finding in findings if finding.stage == BOOT]
    for finding in findings:
        if finding in of_boot[:1] and finding.severity != NOTE:
            print(_boot_heading(node), end="\n\n")
        label = f"{finding.severity:<9}"
        label = f"\x1b[{_COLOURS[finding.severity]}m{label}\x1b[0m" if colour else label
        parts = [f"{finding.problem} [{finding.id}]", finding.consequence]
        parts += [f"Fix: {finding.fix}"] if finding.fix else []
        lines = [line for part in parts for line in wrap(part, 71)]
        print(label + f"\n{'':9}".join(lines), end="\n\n")


def _boot_heading(node: Inventory) -> str:
    host, heading = node.host, "These need a boot."
    split = split_of(host, node.isolated)
    is_valid = split.isolated and min(host.online(), default=0) in split.housekeeping
    if not is_valid or topology.is_unsplit(host, split) or boot.is_booted(host, split):
        return heading
    return f"{heading} The boot line for these CPUs is:\n{boot.line(host, split)}"


def _as_json(finding: Finding) -> dict[str, str]:
    fields = asdict(finding)
    fields["mend"] = fields.pop("fix")  # That key is public.
    return fields
