"""Every container of a node, with what its execs get. For `list`, `doctor` and `watch`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from ..core import decide, request
from ..core.request import BadAnnotation, Pod
from ..core.runtimes import Runtime
from ..core.settings import Settings
from ..cpulist import NO_CPUS, Cpus
from ..errors import quoted
from ..launchers.launcher import Launcher
from ..node import gather
from ..node.container import Container
from ..node.host import Host
from . import discover, outlook
from .outlook import Outlook


class _HasCpuset(Protocol):
    @property
    def cpuset(self) -> Cpus: ...
    @property
    def cpuset_dir(self) -> str: ...


_Holder = TypeVar("_Holder", bound=_HasCpuset)


@dataclass(frozen=True)
class Entry:
    container: Container
    cpuset: Cpus
    ahead: Outlook | BadAnnotation
    bypass: str  # The runtime that containerd calls in place of a launcher, if it does.

    @property
    def pod(self) -> Pod:
        return Pod(self.container.annotations)

    @property
    def cpuset_dir(self) -> str:
        return self.container.cpuset_dir

    @property
    def cpus(self) -> Cpus:
        """Where its execs go; no CPUs if they are not placed."""
        if isinstance(self.ahead, BadAnnotation) or self.bypass:
            return NO_CPUS
        return self.ahead.decision.eligible | self.ahead.decision.own & self.cpuset

    @property
    def cause(self) -> str:
        """Why its execs are not placed; empty if they are."""
        if self.bypass:
            return f"containerd runs it with {quoted(self.bypass)}, not through ocishim"
        if isinstance(self.ahead, BadAnnotation):
            return self.ahead.problem
        outcome, notes = self.ahead.decision.outcome, self.container.annotations
        if not isinstance(outcome, decide.Skip) or outcome.cause == decide.OWN_AFFINITY:
            return ""
        if outcome.cause != decide.PLAIN:
            return outcome.reason
        is_empty = request.key_in_force(notes, request.TRANSITION) in notes
        return "its annotation is empty" if is_empty else "no annotation has reached the runtime"


def entries(host: Host, root: str | None, runtimes: dict[Launcher, Runtime | None]) -> list[Entry]:
    """`runtimes` are the launchers that may serve them, each with its runtime if that runs."""
    return [entry(container, runtimes) for container in discover.containers(host, root)]


def entry(container: Container, runtimes: dict[Launcher, Runtime | None]) -> Entry:
    ahead: Outlook | BadAnnotation
    try:
        ahead = outlook.foresee(container, *_serving(container, runtimes))
    except BadAnnotation as error:
        ahead = error
    return Entry(container, gather.destination(container).cpuset, ahead, _bypass(container))


def owners(found: list[_Holder], isolated: Cpus) -> list[_Holder]:
    """Return the containers that have isolated CPUs of their own.

    The kubelet's shared pool has every isolated CPU that no pod has taken yet; that is no owner.
    """
    users = Counter(cpu for entry in found for cpu in entry.cpuset)

    def owns(entry: _Holder) -> bool:
        is_pool = any(word in entry.cpuset_dir for word in ("burstable", "besteffort"))
        has_alone = any(users[cpu] == 1 for cpu in entry.cpuset & isolated)
        return not is_pool and (has_alone or NO_CPUS < entry.cpuset <= isolated)

    return list(filter(owns, found))


def _bypass(container: Container) -> str:
    binary = container.containerd_binary()
    if binary is None:
        return ""
    if container.host.sysroot:  # A sosreport has no programs in it.
        is_ours = "ocishim" in binary
    else:
        is_ours = discover.is_ocishim(discover.resolve(binary, discover.shim_path(container)))
    return "" if is_ours else binary or "runc"


def _serving(
    container: Container, runtimes: dict[Launcher, Runtime | None]
) -> tuple[Settings, Runtime]:
    binary = container.containerd_binary()
    fitting = [one for one in runtimes if one.settings.kind == container.kind]
    for one in fitting:
        if binary is None or one.path.name == Path(binary or "runc").name:
            return one.settings, runtimes[one] or one.settings.identity.runtime
    settings = outlook.without_launcher(container.kind)
    return settings, settings.identity.runtime
