"""What a node says of its CPUs and containers, in its status and in its pods' Events."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import NamedTuple

from .. import doctor, engines
from ..core import argv
from ..cpulist import NO_CPUS, render
from ..doctor import containers
from ..engines.engine import Location
from ..finding import Finding
from ..inventory import Inventory
from ..inventory.entry import PLACED
from ..launchers import launcher
from ..node import procfs
from ..node.host import Host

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


class Unprotected(NamedTuple):
    namespace: str
    pod: str
    uid: str
    message: str


class Summary:
    def __init__(self, path: Path, location: Location) -> None:
        self._path, self._location = path, location
        self._worst: Finding | None = None
        self._basis: object = None
        self._due = 0.0

    def read(self, state: str) -> tuple[dict[str, object], list[Unprotected]]:
        """Return the status's `FIELDS`, and the containers that own CPUs and are not protected."""
        ours = launcher.read_if_any(self._path)
        node = Inventory(Host(), named=self._path if ours else None)
        alive = (entry for entry in node.entries if procfs.is_alive(entry.container.pid))
        owners = [entry for entry in alive if node.owned(entry)]
        exposed = []
        for entry in (entry for entry in owners if entry.status != PLACED):
            finding, pod = containers.unprotected(entry, node.owned(entry)), entry.pod
            uid = entry.container.annotations.get("io.kubernetes.cri.sandbox-uid", "")
            message = f"{finding.problem}. {finding.fix}"
            exposed.append(Unprotected(pod.namespace, pod.name, uid, message))
        fields: dict[str, object] = {
            "isolated": render(node.isolated),
            "offered": render(ours.settings.shared_cpus if ours else NO_CPUS),
            "protected": len(owners) - len(exposed),
            "unprotected": len(exposed),
        }
        # doctor starts several programs, so it runs only now and then, and after a change.
        basis = state, dict(fields), exposed
        if basis != self._basis or time.monotonic() > self._due:
            self._examine(node)
            self._basis, self._due = basis, time.monotonic() + _DOCTOR_SECONDS
        if worst := self._worst:
            fields |= {"finding": worst.id, "severity": worst.severity}
            fields |= {"problem": worst.problem[:1000], "fix": worst.fix}
        return fields, [event for event in exposed if event.pod and argv.is_id(event.namespace)]

    def _examine(self, node: Inventory) -> None:
        worst = doctor.worst(doctor.examine(node, engines.located(node.host, self._location)))
        # A count that grows, as of execs, is no reason to write the status again.
        if _gist(worst) != _gist(self._worst):
            self._worst = worst


def _gist(finding: Finding | None) -> str:
    return re.sub(r"\d+ exec\(s\)|the last at [\d :-]+", "", str(finding))
