"""The checks of `ocishim doctor`. Each module yields findings about one part of a node."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..core.facts import Isolation
from ..core.settings import DEFAULT_SOURCES
from ..cpulist import NO_CPUS, Cpus
from ..engines.containerd.distributions import Setup
from ..errors import Refusal
from ..inventory import discover, survey
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import gather
from ..node.host import Host
from . import containers, handlers, interrupts, kernel, launchers, threads
from .finding import ERROR, SEVERITIES, Finding


@dataclass(frozen=True)
class Report:
    isolated: Cpus
    placed: list[survey.Entry]
    findings: list[Finding]  # The gravest first.

    @property
    def is_ok(self) -> bool:
        return all(finding.severity != ERROR for finding in self.findings)


def examine(
    host: Host,
    launcher_path: Path | None,
    root: str | None,
    setup: Setup,
    crio_config: Path,
    isolated_from: tuple[str, ...] | None,
) -> Report:
    found, findings = _read_launchers(host, launcher_path)
    counted = sources(host, found, isolated_from)
    isolated = NO_CPUS.union(*(source.cpus for source in counted))
    findings += [*kernel.isolation(host, counted, isolated), *kernel.fairness(host)]
    findings += interrupts.check(host, isolated)
    runtimes = {one: launchers.runtime_of(host, one) for one in found}
    for one, runtime in runtimes.items():
        findings += launchers.check(host, one, runtime)
        if runtime and runtime.is_supported:
            findings += kernel.promise(host, runtime, isolated)
    findings += handlers.check(host, setup, crio_config, found)

    entries, seen = survey.entries(host, root, runtimes), threads.Snapshot(host)
    for entry in entries:
        findings += containers.check(entry, seen)
    for entry in survey.owners(entries, isolated):
        findings += containers.unprotected(entry, isolated)
    placed = [entry for entry in entries if entry.cpus]
    ordered = sorted(dict.fromkeys(findings), key=lambda one: SEVERITIES.index(one.severity))
    return Report(isolated, placed, ordered)


def _read_launchers(host: Host, path: Path | None) -> tuple[list[Launcher], list[Finding]]:
    found, findings = [], []
    paths = [path] if path else discover.launchers(host)
    for one in paths:
        try:
            found.append(launcher.read(one))
        except Refusal as error:
            findings.append(launchers.broken(error.problem))
    return found, findings if paths else [launchers.missing(host)]


def sources(host: Host, found: list[Launcher], named: tuple[str, ...] | None) -> list[Isolation]:
    if named or not found:
        return [host.isolation(name) for name in named or DEFAULT_SOURCES]
    return [source for one in found for source in gather.sources(host, one.settings)]
