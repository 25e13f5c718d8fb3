"""`ocishim doctor`."""

import argparse
import json
import textwrap
from dataclasses import asdict
from pathlib import Path

from .. import doctor
from ..cpulist import render
from ..doctor.finding import ERROR, NOTE, WARNING, Finding
from ..doctor.handlers import Configs
from ..engines import crio
from ..engines.containerd import distributions
from ..errors import Refusal
from ..inventory import Inventory
from ..node.host import Host
from ..system import cpumap
from ..tuning import profile
from ..tuning.setting import BOOT, split_of
from . import options

_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "1"}


def parser() -> options.Parser:
    parser = options.Parser(
        "doctor",
        "Check this node, and whether its isolated CPUs are quiet.\n"
        "Exits with 1 if the transition can't work, and 0 otherwise.",
        "",
        "--sysroot sosreport-node7 --json",
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_argument(
        "--config",
        metavar="FILE",
        type=options.absolute,
        help="containerd's or CRI-O's main config",
    )
    parser.add_distribution()
    parser.add_argument("--containerd", metavar="PATH", help="the binary that reads its config")
    parser.add_isolated_from()
    parser.add_sysroot()
    parser.add_json()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    host = Host(given.sysroot or "")
    configs = _configs(given, host)
    node = Inventory(host, given.root, given.launcher, given.isolated_from)
    findings = doctor.examine(node, configs)
    is_ok = all(finding.severity != ERROR for finding in findings)

    if given.json:
        summary = {"ok": is_ok, "kernel": host.release(), "isolated": render(node.isolated)}
        print(json.dumps({**summary, "findings": list(map(_as_json, findings))}, indent=2))
    else:
        _print(node, findings)
        print("The transition can work here." if is_ok else "The transition can't work here.")
    return 0 if is_ok else 1


def _configs(given: argparse.Namespace, host: Host) -> Configs:
    main, crio_main = given.config, Path(f"{host.sysroot}{crio.DEFAULT_PATH}")
    named = "containerd" if main or given.distribution or given.containerd else ""
    if main and main.name.startswith(crio_main.name):
        crio_main, main, named = main.with_name(crio_main.name), None, "crio"
        if not (given.config.exists() or Path(f"{crio_main}.d").exists()):
            raise Refusal(f"the config {given.config} does not exist", "fix --config")
    setup = distributions.find(given.distribution or "", main, given.containerd or "", host.sysroot)
    return Configs(setup, crio_main, named)


def _print(node: Inventory, findings: list[Finding]) -> None:
    colour, isolated = cpumap.wants_colour(), node.isolated
    placed = [entry for entry in node.entries if entry.cpus]
    cpuset = frozenset(cpu for one in placed for cpu in one.cpuset)
    eligible = frozenset(cpu for one in placed for cpu in one.cpus)
    summary = f"isolated: {render(isolated) or 'none'}; placed containers: {len(placed)}"
    print(textwrap.fill(f"Linux {node.host.release()}; {summary}", 80), end="\n\n")
    print(cpumap.read(node.host, isolated, cpuset, eligible).draw(colour), end="\n\n")
    first_boot = next((one for one in findings if one.severity != NOTE and one.stage == BOOT), None)
    for finding in findings:
        if finding is first_boot:
            print(_boot_heading(node), end="\n\n")
        label = f"{finding.severity:<9}"
        label = f"\x1b[{_COLOURS[finding.severity]}m{label}\x1b[0m" if colour else label
        parts = [f"{finding.problem} [{finding.id}]", finding.consequence]
        parts += [f"Fix: {finding.fix}"] if finding.fix else []
        lines = [line for part in parts for line in textwrap.wrap(part, 71, break_on_hyphens=False)]
        print(label + f"\n{'':9}".join(lines), end="\n\n")


def _boot_heading(node: Inventory) -> str:
    host, heading = node.host, "These need a boot."
    split = split_of(host, node.isolated)
    is_valid = split.isolated and min(host.online(), default=0) in split.housekeeping
    if not is_valid or not host.can_stop_the_tick() or profile.is_booted(host, split):
        return heading
    return f"{heading} The boot line for these CPUs is:\n{profile.boot_line(split)}"


def _as_json(finding: Finding) -> dict[str, str]:
    fields = asdict(finding)
    fields["mend"] = fields.pop("fix")  # That key is public.
    return fields
