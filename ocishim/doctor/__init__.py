"""The checks of `ocishim doctor`. Each module yields findings about one part of a node."""

from __future__ import annotations

from ..engines.engine import Engine
from ..finding import ERROR, NOTE, SEVERITIES, STAGES, Finding
from ..inventory import Inventory
from ..tuning.table import SETTINGS
from . import containers, engines, kernel, launchers, quiet


def examine(node: Inventory, installed: list[Engine]) -> list[Finding]:
    """Return the findings in the order in which to fix them, and then the notes."""
    host, isolated = node.host, node.isolated
    findings = [*map(launchers.broken, node.damaged)]
    if not node.launchers and not node.damaged:
        findings.append(launchers.missing(host))
    findings += [
        *kernel.isolation(host, node.sources(node.launchers), isolated),
        *kernel.fairness(host),
    ]
    findings += quiet.audit(host, isolated, {finding.id for finding in findings})
    for launcher in node.launchers:
        findings += [*launchers.check(node, launcher), *launchers.offer(host, launcher)]
        if (runtime := node.runtime_of(launcher)) and runtime.is_supported:
            findings += kernel.promise(host, runtime, isolated)
    findings += engines.check(node, installed)

    for entry in node.entries:
        findings += containers.check(entry, node)
    findings += map(containers.unreadable, node.unreadable)
    return sorted(dict.fromkeys(findings), key=_place)


def worst(findings: list[Finding]) -> Finding | None:
    """A container that is not protected matters more than a node that is not tuned."""
    of_tuning = {setting.id for setting in SETTINGS}
    grave = [finding for finding in findings if finding.severity != NOTE]
    grave.sort(key=lambda finding: (finding.severity != ERROR, finding.id in of_tuning))
    return grave[0] if grave else None


def _place(finding: Finding) -> tuple[bool, int, int]:
    return finding.severity == NOTE, STAGES.index(finding.stage), SEVERITIES.index(finding.severity)
