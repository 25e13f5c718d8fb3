"""The container engines. Each implements `Engine`, and has its place in `ENGINES`."""

from __future__ import annotations

from contextlib import suppress

from ..core.request import Pod
from ..errors import Refusal
from ..node.container import Container
from ..node.host import Host
from .containerd.engine import Containerd
from .crio.engine import Crio
from .docker import Docker
from .engine import Engine, Location
from .podman.engine import Podman

ENGINES: tuple[type[Engine], ...] = (Containerd, Crio, Docker, Podman)


def located(host: Host, location: Location) -> list[Engine]:
    """Return all. A config's name tells whose `location` is, and any other is the first's."""
    name = location.config.name if location.config else ""
    fitting = [kind for kind in ENGINES if name.startswith(kind.default_config.name)]
    meant = (fitting or ENGINES)[0]
    return [kind(host, location) if kind is meant else kind(host) for kind in ENGINES]


def of(container: Container) -> Engine | None:
    """Of two that run it, the later one is built on the earlier, as Docker is on containerd."""
    engines = (kind(container.host) for kind in reversed(ENGINES))
    return next((engine for engine in engines if engine.runs(container)), None)


def name_of(container: Container) -> str:
    """Return its name outside a pod; nothing if it has none, or that can't be read."""
    with suppress(AttributeError, KeyError, OSError, TypeError, ValueError, Refusal):
        if not Pod(container.annotations).name and (engine := of(container)):
            return engine.name_of(container)
    return ""
