"""`ocishim verify`."""

import argparse
import json
import signal
import sys
from typing import Any

from .. import verify
from ..core.settings import Settings
from ..cpulist import Cpus, render
from ..errors import Refusal, printable
from ..inventory import Inventory, discover
from ..launchers import launcher
from ..node.container import Container
from ..node.gather import request_of
from ..node.host import Host
from ..verify import probe, tracer
from . import options


def parser() -> options.Parser:
    parser = options.Parser(
        "verify",
        "Make real execs in a running container, and report from the kernel's tracer which\n"
        "CPUs they used. Exits with 0 for a pass, 1 for a fail, and 2 if it could not tell.",
        "--count 20 3f4a9c /bin/true",
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_argument(
        "--count", metavar="N", type=options.between(1, 1000), default=5, help="%(default)s"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=options.duration(0.1, 600),
        default=10,
        help="for each exec (%(default)s)",
    )
    parser.add_json()
    parser.add_argument("id", metavar="ID", help=options.ID_HELP)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="default: true"
    )
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    verify.check_namespace()
    node, named = Inventory(Host(), given.root, given.launcher), given.launcher
    if named and not named.is_file():
        raise Refusal(f"--launcher {named} is not a file", "name what ocishim install wrote")
    other = launcher.read(named) if named and launcher.is_launcher(named) else None
    entry = node.entry(discover.container(node.host, given.root, given.id), other_launcher=other)
    if other and entry.route.fault and _may_widen(entry.container, other.settings):
        problem = f"{entry.route.fault}, so its updates would know nothing of shared CPUs"
        raise Refusal(problem, "name a launcher that offers none, or recreate the container")
    if entry.bad_annotation:
        raise entry.bad_annotation
    binary = named or entry.route.program or (entry.route.launcher and entry.route.launcher.path)
    if not binary:
        raise Refusal(f"found no launcher for {entry.container.kind}", "name one with --launcher")

    for number in probe.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        verdict = verify.verify(
            entry,
            str(binary),
            given.command or ["true"],
            count=given.count,
            timeout=given.timeout,
            on_start=lambda number: _progress(f"exec {number} of {given.count}"),
        )
    finally:
        _progress("")

    mode, isolated = entry.facts.request.mode, entry.facts.machine.isolated
    report = {"id": entry.container.id, "launcher": str(binary), "transition": mode or None}
    report.update(name=entry.name or None, **_report(verdict))
    print(json.dumps(report, indent=2) if given.json else _describe(report, isolated))
    return 1 if verdict.problems else 0


def _may_widen(container: Container, settings: Settings) -> bool:
    return bool(settings.shared_cpus) and request_of(container, settings).takes_offer


def _report(verdict: verify.Placement) -> dict[str, Any]:
    return {
        "verdict": "fail" if verdict.problems else "pass",
        "problems": verdict.problems,
        "eligible": sorted(verdict.allowed),
        "trespass": sorted(verdict.trespass),
        "seconds": _by_cpu(verdict.total),
        "disturbed": [
            {
                "pid": thread.pid,
                "name": thread.name,
                "cpu": thread.cpu,
                "preemptions": loss.preemptions,
                "seconds": round(loss.seconds, 6),
            }
            for thread, loss in verdict.victims.items()
        ],
        "execs": [
            {"mask": render(made.mask), "status": made.status, "seconds": _by_cpu(made.usage)}
            for made in verdict.probes
        ],
    }


def _by_cpu(usage: tracer.Usage) -> dict[str, float]:
    return {str(cpu): round(usage.seconds[cpu], 6) for cpu in sorted(usage.cpus)}


def _describe(report: dict[str, Any], isolated: Cpus) -> str:
    execs = report["execs"]
    where = f" in {printable(report['name'])}" if report["name"] else ""
    title = f"{len(execs)} exec(s){where} through {report['launcher']}"
    lines = [title, "", "  cpu  execs  ms per exec"]
    for name, seconds in report["seconds"].items():
        cpu, count = int(name), sum(name in made["seconds"] for made in execs)
        role = "TRESPASS" if cpu in isolated else "housekeeping"
        role = "eligible" if cpu in report["eligible"] else role
        lines.append(f"{cpu:>5}{count:>7}{1000 * seconds / len(execs):>13.2f}  {role}")
    masks = ", ".join(sorted({made["mask"] for made in execs if made["mask"]}))
    outcome = f"had CPUs {masks}" if masks else "never started"
    lines += ["", f"The command {outcome} (transition: {report['transition'] or 'none'})."]
    if failed := sorted({made["status"] for made in execs if made["status"]}):
        lines.append(f"It exited with {', '.join(map(str, failed))}, which the verdict ignores.")
    if report["problems"]:
        lines.append(f"FAIL: {'; '.join(report['problems'])}. See ocishim doctor.")
    else:
        lines.append("PASS: no isolated CPU but the eligible one was touched, and no busy thread.")
    return "\n".join(lines)


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{text:<20}\r", end="", file=sys.stderr, flush=True)
