"""`ocishim explain`."""

from __future__ import annotations

import argparse
import json
import time
from typing import Any

from .. import heuristic
from ..core import decide, request
from ..core.facts import Isolation, Machine
from ..core.masks import Plan
from ..core.request import WAITING, in_effect
from ..core.shared import cpus_to_add
from ..cpulist import NO_CPUS, Cpus, parse, render
from ..errors import printable
from ..inventory import Inventory, discover
from ..inventory.entry import UNKNOWN, UNPROTECTED, Entry
from ..launchers import launcher
from ..node import gather
from ..node.host import SOURCES, Host
from ..system import cpumap
from . import options

_LASTS = {
    request.TEMPORARY: "enters on CPU {cpus}, then the command gets {cpuset}",
    request.DEFINITIVE: "enters on CPU {cpus}, and the command stays there",
}


def parser() -> options.Parser:
    parser = options.Parser(
        "explain",
        "Say which CPU an exec gets, by which rule and from which source.",
        "--root /run/containerd/runc/k8s.io 3f4a9c",
        "default/my-pod",
        "--cpuset 4-9 --isolated 4-7",
    )
    parser.add_argument("id", nargs="?", metavar="ID", help=options.ID_HELP)
    parser.add_root()
    parser.add_launcher()
    parser.add_argument("--cpuset", metavar="LIST", help="explain this cpuset, not a container")
    cpus = parser.add_mutually_exclusive_group()
    cpus.add_argument("--isolated", metavar="LIST", help="default: the host's isolated CPUs")
    cpus.add_argument("--housekeeping", metavar="LIST", help="count all others as isolated")
    parser.add_isolated_from(cpus)
    parser.add_argument(
        "--exec-cpus",
        type=options.word,
        choices=heuristic.CHOICES,
        help=f"as the annotation {request.EXEC_CPUS}",
    )
    parser.add_sysroot()
    parser.add_json()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    if (given.id is None) == (given.cpuset is None):
        parser().error("give either a container's ID or --cpuset")
    host = Host(given.sysroot or "")
    sources = _given_sources(given, host)
    node = Inventory(host, given.root, given.launcher)
    if given.id is None:
        found = [launcher.read(given.launcher)] if given.launcher else node.installed
        settings = found[0].settings if found else None
        choice = given.exec_cpus or (settings and settings.default_exec_cpus) or "first"
        cpuset = options.cpus("--cpuset", given.cpuset, host)
        sources = sources or node.sources(found[:1])
        machine = gather.machine(host, sources, cpuset)
        asked = request.Request(choice=choice)
        offer = settings.shared_cpus if settings and asked.takes_offer else NO_CPUS
        cpuset |= (added := cpus_to_add(cpuset, machine.isolated, offer, allowed=offer))
        acts_as = in_effect(asked, cpuset, machine.isolated, shared=added)
        eligible = decide.eligible_cpus(cpuset, machine, acts_as)
        report = _report(cpuset, machine, choice, acts_as, eligible)
    else:
        entry = node.entry(
            discover.container(host, given.root, given.id),
            other_launcher=launcher.read(given.launcher) if given.launcher else None,
            other_sources=sources,
            other_choice=given.exec_cpus,
        )
        if entry.bad_annotation:
            raise entry.bad_annotation
        cpuset, machine = entry.cpuset, entry.facts.machine
        report = _container_report(entry)

    report["hint"] = None if report["cpus"] else _uncounted_source(host, cpuset, machine)
    if given.json:
        print(json.dumps(report, indent=2))
        return 0
    print(_describe(report))
    picture = cpumap.read(host, machine.isolated, cpuset, frozenset(report["cpus"]))
    if picture.cores:
        print("\n" + picture.draw(cpumap.wants_colour()))
    return 0


def _given_sources(given: argparse.Namespace, host: Host) -> list[Isolation] | None:
    if given.isolated is not None:
        return [Isolation("given", options.cpus("--isolated", given.isolated, host), "--isolated")]
    if given.housekeeping is not None:
        others = host.possible - options.cpus("--housekeeping", given.housekeeping, host)
        return [Isolation("given", others, "--housekeeping")]
    return [host.isolation(name) for name in given.isolated_from] if given.isolated_from else None


def _uncounted_source(host: Host, cpuset: Cpus, machine: Machine) -> str | None:
    if cpuset & machine.isolated:
        return None
    counted = [source.name for source in machine.sources if source.name in SOURCES]
    for source in map(host.isolation, SOURCES):
        if source.cpus & cpuset:
            return (
                f"{source.name} isolates CPU {render(source.cpus)}, but is not counted; "
                f"run ocishim install --isolated-from {','.join([*counted, source.name])}"
            )
    return None


def _report(
    cpuset: Cpus, machine: Machine, choice: str, acts_as: str, eligible: Cpus
) -> dict[str, Any]:
    rule = heuristic.rule(cpuset, machine.isolated)
    return {
        "cpu": min(eligible, default=None),
        "cpus": sorted(eligible),
        "rule": rule,
        "reason": heuristic.RULES[rule],
        "choice": choice,
        "acts_as": acts_as,
        "cpuset": render(cpuset),
        "isolated": render(machine.isolated),
        "sources": [
            {"name": source.name, "cpus": render(source.cpus), "origin": source.origin}
            for source in machine.sources
        ],
    }


def _container_report(entry: Entry) -> dict[str, Any]:
    facts, decision, outcome = entry.facts, entry.decision, entry.decision.outcome
    used = entry.route.launcher
    eligible = decision.eligible if entry.cpus or entry.status == UNKNOWN else NO_CPUS
    # A plan also rests on the launcher, and on a caller that runs on that machine.
    is_here = used and used.settings.sysroot == entry.container.host.sysroot
    has_plan = is_here and not entry.route.fault
    report = _report(entry.cpuset, facts.machine, facts.request.choice, facts.choice, eligible)
    report.update(
        id=entry.container.id,
        name=entry.name or None,
        status=entry.status,
        transition=facts.request.mode or None,
        cgroup=facts.destination.cgroup or None,
        shared_cpus=sorted(entry.shared),
        busy_cpus=sorted(filter(load.is_busy, load.siblings)) if (load := facts.load) else None,
        offered_cpus=sorted(facts.offer),
        own_cpus=sorted(decision.own),
        mend=entry.fix or None,
        plan=None,
        warning=decision.warning if has_plan and decision.warning else None,
        unplaced=None,
    )
    if entry.cause:
        report["reason"] = entry.cause
    elif decision.own:
        report["reason"] = decide.OWN_WINS
    if facts.choice == WAITING and facts.unshared:
        report["warning"] = f"auto will act as idle: {facts.unshared.cause}; {facts.unshared.fix}"
    if isinstance(outcome, Plan) and has_plan:
        report["plan"] = {
            "runtime": str(facts.runtime),
            "handoff": outcome.handoff,
            "initial": render(outcome.initial),
            "final": render(outcome.final or outcome.result),
            "leaves_cpuset": outcome.leaves_cpuset,
        }
    if past := entry.unplaced:
        last = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(past.time))
        report["unplaced"] = {"count": past.count, "last": last, "reason": past.reason}
        report["warning"] = report["warning"] or past.reason
    return report


def _choice(report: dict[str, Any]) -> str:
    choice, acts_as = report["choice"], report["acts_as"]
    if acts_as == WAITING:
        return "auto leaves execs alone: none of its threads is busy, real-time or pinned"
    among = "its CPUs" if acts_as != "shared" and report["rule"] == "all-isolated" else ""
    text = f"{acts_as}, among {among or 'the housekeeping ones'}"
    if acts_as == choice:
        return text
    if among:
        return f"{choice} falls back on {text}: none is a housekeeping CPU"
    return f"{choice} acts as {text}"


def _describe(report: dict[str, Any]) -> str:
    cpus, is_waiting = render(frozenset(report["cpus"])), report["acts_as"] == WAITING
    if cpus:
        rows = [("cpu", cpus), ("rule", f"{report['rule']}: {heuristic.RULES[report['rule']]}")]
        rows += [("choice", _choice(report))]
        if report.get("busy_cpus") is not None:
            rows += [("busy", render(frozenset(report["busy_cpus"])) or "none")]
    elif report.get("own_cpus") and report["status"] != UNPROTECTED:
        rows = [("cpu", f"{render(frozenset(report['own_cpus']))}: {decide.OWN_WINS}")]
    else:
        rows = [("cpu", f"none: {report['reason']}")]
    if report.get("status") == UNKNOWN:
        rows[:0] = [("unknown", f"{report['reason']}; through ocishim it gets the following")]
    if cpus and report.get("status") == UNPROTECTED:
        rows[:0] = [("exposed", report["reason"])]
    if report.get("name"):
        rows[:0] = [("container", printable(report["name"]))]
    shared = frozenset(report.get("shared_cpus", ()))
    rows += [("cpuset", render(parse(report["cpuset"]) - shared) or "none")]
    if shared:
        rows += [("shared", f"{render(shared)}, for execs alone")]
    if offered := frozenset(report.get("offered_cpus", ())):
        when = "first exec after its workload starts" if is_waiting else "next exec"
        rows += [("shared", f"{render(offered)}, from the {when}")]
    for source in report["sources"]:
        name = "" if source["name"] == "given" else f"{source['name']} in "
        rows += [("isolated", f"{source['cpus'] or 'none'} ({name}{source['origin']})")]
    if cpus and not is_waiting and (mode := report.get("transition")):
        rows += [("transition", f"{mode}: " + _LASTS[mode].format(**{**report, "cpus": cpus}))]
    if plan := report.get("plan"):
        where = ", from the root cpuset" if plan["leaves_cpuset"] else ""
        masks = f"{plan['initial'] or 'any'}, then {plan['final'] or 'any'}"
        rows += [("hand-off", f"{plan['handoff']}, {plan['runtime']}{where}: {masks}")]
    if report["hint"]:
        rows += [("hint", report["hint"])]
    if report.get("warning"):
        rows += [("warning", report["warning"])]
    if report.get("mend"):
        rows += [("fix", report["mend"])]
    if past := report.get("unplaced"):
        rows += [("unplaced", "{count} exec(s), the last at {last}".format(**past))]
    return "\n".join(f"{label:<11}{text}" for label, text in rows)
