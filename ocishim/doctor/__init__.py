"""The checks of `ocishim doctor`. Each module yields findings about one part of a node."""

from ..inventory import Inventory
from . import containers, handlers, interrupts, kernel, launchers, threads
from .finding import SEVERITIES, Finding


def examine(node: Inventory, configs: handlers.Configs) -> list[Finding]:
    """Return the findings, the gravest first."""
    host, isolated = node.host, node.isolated
    findings = [*map(launchers.broken, node.damaged)]
    if not node.launchers and not node.damaged:
        findings.append(launchers.missing(host))
    findings += [
        *kernel.isolation(host, node.sources(node.launchers), isolated),
        *kernel.fairness(host),
    ]
    findings += interrupts.check(host, isolated)
    for one in node.launchers:
        findings += [*launchers.check(node, one), *launchers.offer(host, one)]
        if (runtime := node.runtime_of(one)) and runtime.is_supported:
            findings += kernel.promise(host, runtime, isolated)
    findings += handlers.check(node, configs)

    seen = threads.Snapshot(host)
    for entry in node.entries:
        findings += containers.check(entry, node.owned(entry), seen)
    findings += map(containers.unreadable, node.unreadable)
    return sorted(dict.fromkeys(findings), key=lambda one: SEVERITIES.index(one.severity))
