"""What `configure`, `uninstall`, `doctor` and the inventory ask of a container engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from ..errors import Refusal, printable
from ..finding import Finding
from ..launchers.launcher import Launcher
from ..node.container import Container
from ..node.host import Host
from ..system.rewrite import ConfigChange

HANDLER = "ocishim"
HOW_TO_RECREATE = "Recreate it with ocishim's handler, which a pod names in runtimeClassName"
AFTERWARDS = "run this again when they have been deleted"


class Location(NamedTuple):
    """Where the user has said that an engine is. What is left out is looked for."""

    config: Path | None = None
    distribution: str = ""
    binary: str = ""


class Wanted(NamedTuple):
    """What `configure` is to make of one handler."""

    name: str  # Empty for the usual one.
    launcher: Launcher | None  # None removes the handler.
    default: bool | None = None  # Whether it serves those that name no handler. None keeps that.
    like: str = ""
    writes: bool = False  # The caller holds the lock, and will apply the plan.


class Handler(NamedTuple):
    """A name under which an engine calls a program. Docker and Podman call it a runtime."""

    label: str
    program: Path
    is_roots: bool = True  # A rootless user's config is only data.


class Stored(NamedTuple):
    """A container that an engine keeps, running or not."""

    id: str
    label: str
    program: Path
    handler: str = ""


@dataclass
class Audit:
    """What `doctor` learns of one engine."""

    main: Path
    setup_steps: str  # What follows `ocishim configure ENGINE` to give it a handler.
    config_check: str  # The command that shows what is wrong with its config.
    is_in_use: bool = False  # As far as its config tells.
    cri_socket: str = ""  # Where a kubelet would reach it.
    ours: list[Path] = field(default_factory=list)  # What root's config names as ocishim.
    is_given_ours: bool = False  # By path, on a command line that any user may have typed.
    findings: list[Finding] = field(default_factory=list)
    error: str = ""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A file that can't be read ends the audit, and what it has found stays."""
        try:
            yield
        except (OSError, Refusal) as error:
            self.error = str(error)


class Engine(ABC):
    """A method that reads a config, or asks the engine, may raise OSError and Refusal."""

    name: ClassVar[str]  # As `ocishim configure` takes it.
    title: ClassVar[str]
    default_config: ClassVar[Path]
    callers: ClassVar[tuple[str, str]]  # Its own and its monitor, which both call the runtime.
    options: ClassVar[tuple[str, ...]] = ()  # Of `configure`, beside those that all take.
    needs_write: ClassVar[bool] = True  # Without --write, `configure` only prints the snippet.

    def __init__(self, host: Host, location: Location = Location()) -> None:  # noqa: B008
        self.host, self.location = host, location

    @property
    def main_config(self) -> Path:
        """The user may have named its folder of drop-ins."""
        named = self.location.config or f"{self.host.sysroot}{self.default_config}"
        return Path(str(named).removesuffix(".d"))

    @property
    def how_to_recreate(self) -> str:
        return HOW_TO_RECREATE

    @abstractmethod
    def runs(self, container: Container) -> bool: ...

    def name_of(self, container: Container) -> str:
        """Return the name that it has given a container. No runtime is told of that."""
        return ""

    def state_roots(self) -> Iterator[Path]:
        """Yield what it gives a runtime as `--root`. This raises nothing."""
        yield from ()

    @abstractmethod
    def handlers(self) -> Iterator[Handler]:
        """Yield those of its config, and those that its daemon still has."""

    def containers(self) -> Iterator[Stored]:
        """Yield those that may need a program which `handlers` no longer leads to."""
        yield from ()

    def snippet(self, wanted: Wanted, launcher: Launcher) -> str:
        """Return what the user would add to the config by hand."""
        raise NotImplementedError

    @abstractmethod
    def plan(self, wanted: Wanted) -> ConfigChange:
        """Raises Refusal if the change could strand a container."""

    @abstractmethod
    def examine(self, launchers: list[Launcher]) -> Audit | None:
        """Return None if it is not installed."""


def label(id: str, name: str = "", namespace: str = "", pod: str = "") -> str:
    return printable(f"pod {namespace}/{pod}" if pod else f"container {name or id[:13]}")


def restart_advice(command: str, wanted: Wanted) -> str:
    if wanted.launcher:
        return f"Next: {command}. Running containers are not affected."
    # Until then a new pod can still take the handler, and would lose it.
    return f"Next: {command}. Do that before another pod of the handler starts."
