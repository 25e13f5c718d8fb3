"""What an engine's next probe of a container will get, for `explain`, `verify` and `doctor`."""

from __future__ import annotations

from dataclasses import dataclass

from ..core import argv, quickjson, runtimes
from ..core.decide import Decision, decide
from ..core.facts import Facts, Isolation
from ..core.runtimes import Identity, Runtime
from ..core.settings import Settings
from ..errors import Refusal
from ..node import binary, gather
from ..node.container import Container
from ..node.host import Host
from ..shim import record

_TYPICAL_VERSIONS = {"runc": "1.4", "crun": "1.27"}


@dataclass(frozen=True)
class Outlook:
    container: Container
    facts: Facts
    decision: Decision
    unplaced: record.Record | None  # Of earlier execs.

    @property
    def is_steered(self) -> bool:
        """Whether it asks for a transition, and has an isolated CPU to be kept from."""
        cpuset = self.facts.destination.cpuset
        return bool(self.facts.request.mode and cpuset & self.facts.machine.isolated)


def without_launcher(kind: str) -> Settings:
    """Return what to assume of a container that no known launcher serves."""
    runtime = Runtime(kind, _TYPICAL_VERSIONS[kind], (runtimes.DIRECT, runtimes.GLIBC))
    return Settings("", Identity(runtime, ""))


def current_runtime(host: Host, settings: Settings) -> Runtime:
    """Return the runtime as it is now; for another machine, as it was at the install."""
    if not settings.runtime_path or host.sysroot != settings.sysroot:
        return settings.identity.runtime
    try:
        return binary.identify(settings.runtime_path, [settings.identity]).runtime
    except OSError:
        raise Refusal(f"can't run {settings.runtime_path}", "see ocishim doctor") from None


def foresee(
    container: Container,
    settings: Settings,
    runtime: Runtime,
    *,
    sources: list[Isolation] | None = None,
    choice: str | None = None,
) -> Outlook:
    """`sources` and `choice` try other settings. Raises BadAnnotation."""
    probe = argv.parse(runtime.kind, ["exec", "--process", "-", "--detach", "--", container.id])
    # Engines make a probe's spec from the container's.
    process = quickjson.dumps({"scheduler": quickjson.dig(container.process(), "scheduler")})
    facts = gather.gather(
        probe, process, container, runtime, settings, other_choice=choice, other_sources=sources
    )
    decision = decide(facts)
    # A launcher without Python records every container's execs, as it can't tell them apart.
    asks = facts.request.mode or decision.own
    return Outlook(container, facts, decision, record.read(container.state_dir) if asks else None)
