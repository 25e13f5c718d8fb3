"""`ocishim explain`."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .. import cpumap, discover, files, heuristic, log, plan, policy, runtime, situation
from ..container import Container
from ..cpulist import render
from ..errors import Refusal
from ..handoff import spec
from ..host import Host, Isolation
from ..settings import Settings
from . import options

_LASTS = {
    policy.TEMPORARY: "enters on CPU {cpus}, then the command gets {cpuset}",
    policy.DEFINITIVE: "enters on CPU {cpus}, and the command stays there",
}


def main(args: list[str]) -> int:
    given = _parse(args)
    host = Host(given.sysroot or "")
    container, settings, mode, choice = None, Settings(), "", "first"
    if given.id is None:
        cpuset = options.cpus("--cpuset", given.cpuset, host)
    else:
        container = discover.container(host, given.root, given.id)
        _, settings = options.settings_for(given.launcher, container)
        mode, choice = policy.request(container.annotations, settings.default_transition)
        cpuset = container.cpuset(container.destination())
    choice = given.exec_cpus or choice
    if given.isolated is None:
        sources = given.isolated_from or settings.isolated_from
        decision = policy.decide(host, cpuset, sources, choice)
    else:
        named = Isolation("given", options.cpus("--isolated", given.isolated, host), "--isolated")
        decision = policy.Decision(host, cpuset, [named], choice)

    report = _report(decision)
    if container:
        report.update(_container_report(container, settings, mode, decision))
    if given.json:
        print(json.dumps(report, indent=2))
        return 0
    print(_describe(report, decision))
    picture = cpumap.survey(host, decision.isolated, cpuset, frozenset(report["cpus"]))
    if picture.cores:
        print("\n" + picture.draw(cpumap.wants_colour()))
    return 0


def _parse(args: list[str]) -> argparse.Namespace:
    parser = options.Parser(
        "explain",
        "Say which CPU an exec gets, by which rule and from which source.",
        "--root /run/containerd/runc/k8s.io 3f4a9c",
        "--cpuset 4-9 --isolated 4-7",
    )
    parser.add_argument("id", nargs="?", metavar="ID", help="a container's id, or its start")
    parser.add_root()
    parser.add_launcher()
    parser.add_argument("--cpuset", metavar="LIST", help="explain this cpuset, not a container")
    parser.add_argument("--isolated", metavar="LIST", help="default: the host's isolated CPUs")
    parser.add_isolated_from()
    parser.add_argument(
        "--exec-cpus",
        type=options.word,
        choices=heuristic.CHOICES,
        help=f"as the annotation {policy.EXEC_CPUS}",
    )
    parser.add_sysroot()
    parser.add_json()
    given = parser.parse_args(args)
    if (given.id is None) == (given.cpuset is None):
        parser.error("give either a container's ID or --cpuset")
    if given.isolated is not None and given.isolated_from:
        parser.error("give either --isolated or --isolated-from")
    return given


def _report(decision: policy.Decision) -> dict[str, Any]:
    rule = heuristic.rule(decision.cpuset, decision.isolated)
    return {
        "cpu": min(decision.cpus, default=None),
        "cpus": sorted(decision.cpus),
        "rule": rule,
        "reason": heuristic.RULES[rule],
        "choice": decision.choice,
        "cpuset": render(decision.cpuset),
        "isolated": render(decision.isolated),
        "sources": [
            {"name": source.name, "cpus": render(source.cpus), "origin": source.origin}
            for source in decision.sources
        ],
    }


def _container_report(
    container: Container, settings: Settings, mode: str, decision: policy.Decision
) -> dict[str, Any]:
    host = container.host
    report: dict[str, Any] = {
        "id": container.id,
        "transition": mode or None,
        "cgroup": container.destination() or None,
        "plan": None,
        "warning": files.peek(f"{container.state_dir}/{log.WARNED}") or None,
    }
    if spec.affinity(container.process()):
        report.update(cpu=None, cpus=[], reason="the container's own execCPUAffinity wins")
    elif not mode:
        report.update(cpu=None, cpus=[], reason="the container asks for no transition")
    elif decision.cpus and settings.runtime and not host.sysroot:
        try:
            real = runtime.identify(settings.runtime, settings.identity)
        except OSError:
            raise Refusal(f"can't run {settings.runtime}; see ocishim doctor") from None
        steps = plan.transition(mode, decision, situation.observe(host, real, decision.cpus))
        report["plan"] = {
            "runtime": str(real),
            "handoff": steps.handoff,
            "initial": render(steps.initial),
            "final": render(steps.final),
        }
        report["warning"] = steps.shortfall or report["warning"]
    return report


def _describe(report: dict[str, Any], decision: policy.Decision) -> str:
    cpus = render(frozenset(report["cpus"]))
    rows = [("cpu", cpus or f"none: {report['reason']}, so execs are left alone")]
    if cpus:
        pool = "its CPUs" if report["rule"] == "all-isolated" else "the housekeeping ones"
        rows += [("rule", f"{report['rule']}: {report['reason']}")]
        rows += [("choice", f"{report['choice']}, among {pool}")]
    rows += [("cpuset", report["cpuset"] or "none")]
    for source in decision.sources:
        name = "" if source.name == "given" else f"{source.name} in "
        rows += [("isolated", f"{render(source.cpus) or 'none'} ({name}{source.origin})")]
    if cpus and (mode := report.get("transition")):
        rows += [("transition", f"{mode}: " + _LASTS[mode].format(**{**report, "cpus": cpus}))]
    if steps := report.get("plan"):
        rows += [("hand-off", "{handoff}, {runtime}: {initial}, then {final}".format(**steps))]
    if report.get("warning"):
        rows += [("warning", report["warning"])]
    return "\n".join(f"{label:<11}{text}" for label, text in rows)
