"""Whether the engines that are in use have a handler for the launcher, and a sound one.

An engine is in use if it has a handler of ours or a running container, if the user has named its
config, or if it is the one that the node's kubelet can reach. Any other is only installed.
"""

from collections.abc import Iterator

from ..engines.engine import Audit, Engine
from ..finding import WARNING, Finding
from ..inventory import Inventory

_KUBELET = ("/var/lib/kubelet", "/etc/kubernetes/kubelet.conf")


def check(node: Inventory, engines: list[Engine]) -> Iterator[Finding]:
    audits = {engine: audit for engine in engines if (audit := engine.examine(node.launchers))}
    for audit in audits.values():
        yield from audit.findings
    lacks_handler = node.launchers and not any(audit.has_handler for audit in audits.values())
    for engine in _in_use(node, audits):
        audit, name = audits[engine], engine.name
        if audit.error:
            yield Finding(
                f"{name}-unreadable",
                WARNING,
                audit.error,
                f"Whether it calls the launcher is unknown, and {name} may not restart.",
                f"Run {audit.config_check}, and fix what it reports.",
            )
        elif lacks_handler:
            yield Finding(
                f"{name}-no-handler",
                WARNING,
                f"no runtime handler in {audit.main} names the launcher",
                "Its containers don't pass through ocishim.",
                f"Run ocishim configure {name}{audit.setup_steps}.",
            )


def _in_use(node: Inventory, audits: dict[Engine, Audit]) -> list[Engine]:
    used = []
    for engine, audit in audits.items():
        own = [entry for entry in node.entries if isinstance(entry.route.engine, type(engine))]
        # Outside a pod, as with `ctr`, a container needs no handler of a CRI.
        is_running = any(entry.pod.name or not audit.cri_socket for entry in own)
        if audit.is_in_use or is_running or any(engine.location):
            used.append(engine)
    for_kubelet = [engine for engine, audit in audits.items() if audit.cri_socket]
    if any(map(node.host.has, _KUBELET)) and not set(used) & set(for_kubelet):
        # Docker brings a containerd along, so of two that run the later one is the kubelet's.
        running = [engine for engine in for_kubelet if node.host.has(audits[engine].cri_socket)]
        used += running[-1:] or for_kubelet
    return used
