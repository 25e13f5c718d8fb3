"""`ocishim verify`."""

from __future__ import annotations

import argparse
import json
import signal
import sys
from typing import Any

from ..cpulist import Cpus, render
from ..errors import Refusal
from ..inventory import discover, outlook
from ..node.host import Host
from ..noise import probe, tracer, verify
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
        "--count", metavar="N", type=options.between(1, 1000, int), default=5, help="%(default)s"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=options.between(0.1, 600),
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
    given = _parse(args)
    host = Host()
    container = discover.container(host, given.root, given.id)
    binary, settings = options.settings_for(given.launcher, container)
    if binary is None:
        raise Refusal(f"found no launcher for {container.kind}", "name one with --launcher")
    ahead = outlook.foresee(container, settings, outlook.current_runtime(host, settings))

    for number in probe.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        verdict = verify.verify(
            ahead,
            str(binary),
            given.command,
            count=given.count,
            timeout=given.timeout,
            on_start=lambda number: _progress(f"exec {number} of {given.count}"),
        )
    finally:
        _progress("")

    mode, isolated = ahead.facts.request.mode, ahead.facts.machine.isolated
    report = {"id": container.id, "launcher": str(binary), "transition": mode or None}
    report.update(_report(verdict))
    print(json.dumps(report, indent=2) if given.json else _describe(report, isolated))
    return 1 if verdict.problems else 0


def _parse(args: list[str]) -> argparse.Namespace:
    given = parser().parse_args(args)
    given.command = given.command or ["true"]
    return given


def _report(verdict: verify.Verdict) -> dict[str, Any]:
    return {
        "verdict": "fail" if verdict.problems else "pass",
        "problems": verdict.problems,
        "eligible": sorted(verdict.allowed),
        "trespass": sorted(verdict.trespass),
        "seconds": _by_cpu(verdict.total),
        "disturbed": [
            {
                "pid": victim.thread.pid,
                "name": victim.thread.name,
                "cpu": victim.thread.cpu,
                "preemptions": victim.loss.preemptions,
                "seconds": round(victim.loss.seconds, 6),
            }
            for victim in verdict.victims
        ],
        "execs": [
            {"mask": render(one.mask), "status": one.status, "seconds": _by_cpu(one.usage)}
            for one in verdict.probes
        ],
    }


def _by_cpu(usage: tracer.Usage) -> dict[str, float]:
    return {str(cpu): round(usage.seconds[cpu], 6) for cpu in sorted(usage.cpus)}


def _describe(report: dict[str, Any], isolated: Cpus) -> str:
    execs = report["execs"]
    lines = [f"{len(execs)} exec(s) through {report['launcher']}", "", "  cpu  execs  ms per exec"]
    for name, seconds in report["seconds"].items():
        cpu, count = int(name), sum(name in one["seconds"] for one in execs)
        role = "TRESPASS" if cpu in isolated else "housekeeping"
        role = "eligible" if cpu in report["eligible"] else role
        lines.append(f"{cpu:>5}{count:>7}{1000 * seconds / len(execs):>13.2f}  {role}")
    masks = ", ".join(sorted({one["mask"] or "none" for one in execs}))
    lines += ["", f"The command had CPUs {masks} (transition: {report['transition'] or 'none'})."]
    if failed := sorted({one["status"] for one in execs if one["status"]}):
        lines.append(f"It exited with {', '.join(map(str, failed))}, which the verdict ignores.")
    if report["problems"]:
        lines.append(f"FAIL: {'; '.join(report['problems'])}. See ocishim doctor.")
    else:
        lines.append("PASS: no isolated CPU but the eligible one was touched, and no busy thread.")
    return "\n".join(lines)


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{text:<20}\r", end="", file=sys.stderr, flush=True)
