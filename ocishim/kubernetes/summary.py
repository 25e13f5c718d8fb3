"""What a node says of its CPUs and containers, in its status and to its pods."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from pathlib import Path

from .. import doctor, engines
from ..core import argv, request
from ..core.settings import Settings
from ..cpulist import NO_CPUS, render
from ..doctor import containers
from ..engines.engine import Location
from ..finding import Finding
from ..inventory import Inventory
from ..inventory.entry import PLACED, Entry
from ..launchers import launcher
from ..node import procfs
from ..node.host import Host
from .cluster import Protection

_DOCTOR_SECONDS = 600
FIELDS = (
    "isolated",
    "offered",
    "protected",
    "unprotected",
    "finding",
    "severity",
    "problem",
    "fix",
)
_ONLY_OBSERVED = "ocishim only observes this node. To protect it, unset the chart's observeOnly."
_OWNS_NONE = (
    "It asks for a transition, but owns no isolated CPU. Make it Guaranteed, with whole CPUs."
)


class Summary:
    def __init__(self, path: Path, location: Location, observed: Settings | None = None) -> None:
        """On a node that is only observed, these settings say which CPUs are isolated."""
        self._path, self._location, self._observed = path, location, observed
        self._worst: Finding | None = None
        self._basis: object = None
        self._due = 0.0

    def read(self, state: str) -> tuple[dict[str, object], list[Protection]]:
        """Return the status's `FIELDS`, and the pods that own CPUs or ask for a transition."""
        ours = launcher.read_if_any(self._path)
        node = Inventory(Host(), named=self._path if ours else None, planned=self._observed)
        alive = [entry for entry in node.entries if procfs.is_alive(entry.container.pid)]
        owners = [entry for entry in alive if node.owned(entry)]
        exposed = [entry for entry in owners if entry.status != PLACED]
        fields: dict[str, object] = {
            "isolated": render(node.isolated),
            "offered": render(ours.settings.shared_cpus if ours else NO_CPUS),
            "protected": len(owners) - len(exposed),
            "unprotected": len(exposed),
        }
        asking = (e for e in alive if request.pod_has_transition(e.container.annotations))
        found = [
            *(_pod(entry, "NoIsolatedCpus", _OWNS_NONE) for entry in asking),
            *(_pod(entry, "Protected", "Its execs keep off its busy CPUs.") for entry in owners),
            *(_pod(entry, "Unprotected", self._why(entry, node)) for entry in exposed),
        ]
        # Of a pod's containers, the last in that list speaks for it.
        pods = {pod.uid: pod for pod in found if argv.is_id(pod.pod) and argv.is_id(pod.namespace)}
        # doctor starts several programs, so it runs only now and then, and after a change.
        basis = state, dict(fields), pods
        if basis != self._basis or time.monotonic() > self._due:
            self._examine(node)
            self._basis, self._due = basis, time.monotonic() + _DOCTOR_SECONDS
        if worst := self._worst:
            fields |= {"finding": worst.id, "severity": worst.severity}
            fields |= {"problem": worst.problem, "fix": worst.fix}
        return fields, list(pods.values())

    def _why(self, entry: Entry, node: Inventory) -> str:
        finding = self._with_fix(containers.unprotected(entry, node.owned(entry)), node)
        return f"{finding.problem}. {finding.fix}"

    def _with_fix(self, finding: Finding, node: Inventory) -> Finding:
        """The usual fix names a handler, which such a node lacks."""
        is_of_handler = finding.id in ("container-unprotected", "container-bypasses")
        lacks_it = self._observed and not node.launchers
        return replace(finding, fix=_ONLY_OBSERVED) if is_of_handler and lacks_it else finding

    def _examine(self, node: Inventory) -> None:
        if self._observed and not node.launchers:
            found = [one for one in doctor.examine(node, []) if one.id != "launcher-missing"]
        else:
            found = doctor.examine(node, engines.located(node.host, self._location))
        worst = doctor.worst([self._with_fix(finding, node) for finding in found])
        # A count that grows, as of execs, is no reason to write the status again.
        if _gist(worst) != _gist(self._worst):
            self._worst = worst


def _pod(entry: Entry, reason: str, message: str) -> Protection:
    notes = entry.container.annotations  # By containerd's key, or by CRI-O's.
    uid = notes.get("io.kubernetes.cri.sandbox-uid") or notes.get("io.kubernetes.pod.uid", "")
    return Protection(entry.pod.namespace, entry.pod.name, uid, reason, message)


def _gist(finding: Finding | None) -> str:
    return re.sub(r"\d+ exec\(s\)|the last at [\d :-]+", "", str(finding))
