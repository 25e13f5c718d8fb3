"""`ocishim verify`."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from typing import Any

from .. import cpulist, discover, policy, procfs, tracer, trial
from ..cpulist import render
from ..errors import Refusal
from ..handoff import spec
from ..host import Host
from . import options


def main(args: list[str]) -> int:
    given = _parse(args)
    host = Host()
    container = discover.container(host, given.root, given.id)
    binary, settings = options.settings_for(given.launcher, container)
    if binary is None:
        raise Refusal(f"found no launcher for {container.kind}; name one with --launcher")
    mode, choice = policy.request(container.annotations, settings.default_transition)
    cpuset = container.cpuset(container.destination())
    decision = policy.decide(host, cpuset, settings.isolated_from, choice)
    allowed = decision.cpus
    expected = {policy.TEMPORARY: cpuset, policy.DEFINITIVE: allowed}.get(mode) if allowed else None
    if masks := spec.affinity(container.process()):
        allowed, expected = cpulist.parse(",".join(masks)), None

    for number in trial.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    # As containerd is on a tuned node; what the launcher inherits is not ocishim's doing.
    procfs.pin(0, frozenset(os.sched_getaffinity(0)) - decision.isolated)
    trials = []
    with tracer.tracing() as trace:
        try:
            for count in range(1, given.count + 1):
                _progress(f"exec {count} of {given.count}")
                trials.append(
                    trial.attempt(trace, str(binary), container, given.command, given.timeout)
                )
                if trials[-1].status is None:
                    break  # More would only disturb the workload.
        finally:
            _progress("")

    report = {"id": container.id, "launcher": str(binary), "transition": mode or None}
    report.update(judge(trials, decision.isolated, allowed, expected))
    print(json.dumps(report, indent=2) if given.json else _describe(report, decision.isolated))
    return 0 if report["verdict"] == "pass" else 1


def _parse(args: list[str]) -> argparse.Namespace:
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
    parser.add_argument("id", metavar="ID", help="a container's id, or its start")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="default: true"
    )
    given = parser.parse_args(args)
    given.command = given.command or ["true"]
    return given


def judge(
    trials: list[trial.Trial],
    isolated: frozenset[int],
    allowed: frozenset[int],
    expected: frozenset[int] | None,
) -> dict[str, Any]:
    """Pure. `expected` is the command's mask, or None if nothing is promised about it."""
    total = tracer.Usage()
    for one in trials:
        for cpu, seconds in one.usage.seconds.items():
            total.add(cpu, seconds)
    trespass = total.cpus & isolated - allowed
    problems = []
    if trespass:
        problems.append(f"ran on or was queued for isolated CPU {render(trespass)}")
    if wrong := next((t.mask for t in trials if expected and t.mask and t.mask != expected), None):
        problems.append(f"the command had CPUs {render(wrong)}, not {render(expected or wrong)}")
    if any(one.status is None for one in trials):
        problems.append("an exec did not end in time")
    return {
        "verdict": "fail" if problems else "pass",
        "problems": problems,
        "eligible": sorted(allowed),
        "trespass": sorted(trespass),
        "seconds": _by_cpu(total),
        "execs": [
            {"mask": render(one.mask), "status": one.status, "seconds": _by_cpu(one.usage)}
            for one in trials
        ],
    }


def _by_cpu(usage: tracer.Usage) -> dict[str, float]:
    return {str(cpu): round(usage.seconds[cpu], 6) for cpu in sorted(usage.cpus)}


def _describe(report: dict[str, Any], isolated: frozenset[int]) -> str:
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
        lines.append("PASS: no isolated CPU but the eligible one was touched.")
    return "\n".join(lines)


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{text:<20}\r", end="", file=sys.stderr, flush=True)
