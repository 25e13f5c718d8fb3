"""The checks of `ocishim doctor`. Each module yields findings about one part of a node."""

from __future__ import annotations

from ..engines.engine import Engine
from ..finding import ERROR, NOTE, SEVERITIES, STAGES, Finding
from ..inventory import Inventory
from ..inventory.entry import PLACED
from ..tuning.table import SETTINGS
from . import containers, engines, kernel, launchers, quiet, workloads

# The findings that tell against a quiet node.
_OF_NOISE = {setting.id for setting in SETTINGS} | set(workloads.IDS) | {quiet.INCOMPLETE}
_OF_BOOT_LINE = {
    "nohz-full-rejected",
    "nohz-full-not-in-force",
    "isolcpus-rejected",
    "isolcpus-differs",
}


def examine(node: Inventory, installed: list[Engine]) -> list[Finding]:
    """Return the findings in the order in which to fix them, and then the notes."""
    audits = engines.audit(node, installed)
    host, isolated = node.host, node.isolated
    findings = [*map(launchers.broken, node.damaged)]
    if not node.launchers and not node.damaged:
        findings.append(launchers.missing(host))
    findings += [
        *kernel.isolation(host, node.sources(node.launchers), isolated),
        *kernel.fairness(host),
        *kernel.hardening(host),
    ]
    findings += quiet.audit(host, isolated, {finding.id for finding in findings})
    for launcher in node.launchers:
        findings += [*launchers.check(node, launcher), *launchers.offer(host, launcher)]
        if (runtime := node.runtime_of(launcher)) and runtime.is_supported:
            findings += kernel.promise(host, runtime, isolated)
    findings += engines.check(node, audits)

    for entry in node.entries:
        findings += containers.check(entry, node)
    findings += workloads.check(node)
    findings += map(containers.unreadable, node.unreadable)
    return sorted(dict.fromkeys(findings), key=_place)


def worst(findings: list[Finding]) -> Finding | None:
    """A container that is not protected matters more than a node that is not tuned."""
    grave = [finding for finding in findings if finding.severity != NOTE]
    grave.sort(key=lambda finding: (finding.severity != ERROR, finding.id in _OF_NOISE))
    return grave[0] if grave else None


def is_quiet(node: Inventory, findings: list[Finding]) -> bool | None:
    """Return None if that can't be told."""
    noise = {f.id for f in findings if f.severity != NOTE} & (_OF_NOISE | _OF_BOOT_LINE)
    if noise - {quiet.INCOMPLETE} or not node.isolated:
        return False
    return None if noise or node.isolated >= node.host.online() else True


def summary(node: Inventory, findings: list[Finding]) -> str:
    """Return whether the node is quiet, and whether execs are placed."""
    quietness = {
        True: "The node is set up to be quiet.",
        False: "The node is not quiet.",
        None: "Whether the node is quiet is unknown.",
    }[is_quiet(node, findings)]
    asking = [entry for entry in node.entries if node.owned(entry) or entry.asks_for_a_place]
    placed = sum(entry.status == PLACED for entry in asking)
    if any(finding.severity == ERROR for finding in findings):
        return f"{quietness} Not all execs can be placed."
    if not (total := len(asking) + len(node.unreadable)):
        return f"{quietness} No container has execs to place."
    return f"{quietness} Execs are placed in {placed} of {total} container(s)."


def _place(finding: Finding) -> tuple[bool, int, int]:
    return finding.severity == NOTE, STAGES.index(finding.stage), SEVERITIES.index(finding.severity)
