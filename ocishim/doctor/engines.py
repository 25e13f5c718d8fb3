"""Whether the engines that are in use have a handler for the launcher, and a sound one.

An engine is in use if it has a handler of ours or a running container, if the user has named its
config, or if it is the one that the node's kubelet can reach. Any other is only installed.
"""

from collections.abc import Iterator
from pathlib import Path

from ..engines import callers
from ..engines.engine import Audit, Engine
from ..errors import Refusal
from ..finding import ERROR, WARNING, Finding, sentence
from ..inventory import Inventory
from ..launchers import launcher
from ..launchers.launcher import Launcher
from .launchers import DENIED

_KUBELET = ("/var/lib/kubelet", "/etc/kubernetes/kubelet.conf")


def audit(node: Inventory, engines: list[Engine]) -> dict[Engine, Audit]:
    """This also tells `node` of the launchers that their configs name."""
    audits = {engine: audit for engine in engines if (audit := engine.examine(node.launchers))}
    node.include([path for audit in audits.values() for path in _behind(node, audit)])
    return audits


def check(node: Inventory, audits: dict[Engine, Audit]) -> Iterator[Finding]:
    for engine, audit in audits.items():
        yield from audit.findings
        if not node.host.sysroot:
            for named in filter(None, map(launcher.read_if_any, _behind(node, audit))):
                yield from _permissions(engine, named)
    has_handler = any(audit.ours or audit.is_given_ours for audit in audits.values())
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
        elif node.launchers and not has_handler:
            yield Finding(
                f"{name}-no-handler",
                WARNING,
                f"no runtime handler in {audit.main} names the launcher",
                "Its containers don't pass through ocishim.",
                f"Run ocishim configure {name}{audit.setup_steps}.",
            )


def _behind(node: Inventory, audit: Audit) -> list[Path]:
    return [launcher.behind(program, node.host.sysroot) for program in audit.ours]


def _permissions(engine: Engine, named: Launcher) -> Iterator[Finding]:
    try:
        denial, limits = callers.examine(engine, named)
    except Refusal as error:
        consequence = f"{engine.title} may be unable to start its containers."
        yield Finding("policy-unknown", WARNING, error.problem, consequence, sentence(error.hint))
        return
    if denial:
        yield Finding("launcher-denied", ERROR, denial.problem, DENIED, sentence(denial.fix))
    for limit in limits:
        consequence = "Execs with auto or shared act as idle."
        yield Finding("sharing-denied", WARNING, limit.problem, consequence, sentence(limit.fix))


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
