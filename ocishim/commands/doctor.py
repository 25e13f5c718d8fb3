"""`ocishim doctor`."""

from __future__ import annotations

import json
import textwrap
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from .. import cpumap, discover, policy, procfs
from ..container import Container
from ..containerd import config
from ..cpulist import render
from ..doctor import ERROR, NOTE, WARNING, Finding, containers, handlers, kernel, launchers
from ..errors import Refusal
from ..host import Host
from ..settings import Settings
from ..setup import launcher
from . import options

_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "1"}


def main(args: list[str]) -> int:
    parser = options.Parser(
        "doctor",
        "Check this node. Exits with 1 if the transition can't work, and 0 otherwise.",
        "",
        "--sysroot sosreport-node7 --json",
    )
    parser.add_launcher()
    parser.add_root()
    parser.add_argument(
        "--config", metavar="FILE", type=options.absolute, help=f"default: {config.DEFAULT_PATH}"
    )
    parser.add_isolated_from()
    parser.add_sysroot()
    parser.add_json()
    given = parser.parse_args(args)
    host = Host(given.sysroot or "")

    found, findings = _read_launchers(host, given.launcher)
    names = [one.settings.isolated_from for one in found] or [Settings().isolated_from]
    sources = list(dict.fromkeys((given.isolated_from or ",".join(names)).split(",")))
    isolated = policy.decide(host, frozenset(), ",".join(sources), "first").isolated
    findings += [*kernel.isolation(host, sources, isolated), *kernel.fairness(host)]
    for one in found:
        real = launchers.runtime_of(host, one)
        findings += launchers.check(host, one, real)
        findings += kernel.promise(host, real, isolated) if real and real.supported else []
    main_config = given.config or Path(f"{host.sysroot}{config.DEFAULT_PATH}")
    findings += handlers.check(host, main_config, found)
    decisions, more = _check_containers(host, given.root, found)
    findings = sorted(dict.fromkeys(findings + more), key=lambda f: [*_COLOURS].index(f.severity))

    is_ok = all(finding.severity != ERROR for finding in findings)
    if given.json:
        report = {"ok": is_ok, "kernel": host.release(), "isolated": render(isolated)}
        print(json.dumps({**report, "findings": list(map(asdict, findings))}, indent=2))
    else:
        _print(host, isolated, decisions, findings)
        print("The transition can work here." if is_ok else "The transition can't work here.")
    return 0 if is_ok else 1


def _read_launchers(host: Host, path: Path | None) -> tuple[list[launcher.Launcher], list[Finding]]:
    found, findings = [], []
    paths = [path] if path else discover.launchers(host)
    for one in paths:
        try:
            found.append(launcher.read(one))
        except Refusal as error:
            findings.append(launchers.broken(str(error).partition(";")[0]))
    return found, findings if paths else [launchers.missing(host)]


def _check_containers(
    host: Host, root: str | None, found: list[launcher.Launcher]
) -> tuple[list[policy.Decision], list[Finding]]:
    decisions, findings = [], []
    threads = procfs.realtime_threads(f"{host.sysroot}/proc")
    for state_dir in discover.state_dirs(host, root):
        with suppress(OSError, ValueError, Refusal):  # It is being created or deleted.
            container = Container(str(state_dir), host)
            binary = container.containerd_binary()
            serving = (
                one.settings
                for one in found
                if one.kind == container.kind
                and (binary is None or one.path.name == Path(binary).name)
            )
            try:
                decision = containers.decide(container, next(serving, Settings()))
            except policy.BadAnnotation as error:
                findings.append(containers.bad_annotation(container, error))
                continue
            if decision:
                decisions.append(decision)
                findings += containers.check(container, decision, threads)
    return decisions, findings


def _print(
    host: Host, isolated: frozenset[int], decisions: list[policy.Decision], findings: list[Finding]
) -> None:
    colour = cpumap.wants_colour()
    cpuset = frozenset(cpu for decision in decisions for cpu in decision.cpuset)
    eligible = frozenset(cpu for decision in decisions for cpu in decision.cpus)
    summary = f"isolated: {render(isolated) or 'none'}; pinned containers: {len(decisions)}"
    print(textwrap.fill(f"Linux {host.release()}; {summary}", 80), end="\n\n")
    print(cpumap.survey(host, isolated, cpuset, eligible).draw(colour), end="\n\n")
    for finding in findings:
        label = f"{finding.severity:<9}"
        label = f"\x1b[{_COLOURS[finding.severity]}m{label}\x1b[0m" if colour else label
        parts = [f"{finding.problem} [{finding.id}]", finding.consequence]
        parts += [f"Mend: {finding.mend}"] if finding.mend else []
        lines = [line for part in parts for line in textwrap.wrap(part, 71, break_on_hyphens=False)]
        print(label + f"\n{'':9}".join(lines), end="\n\n")
