"""The one model of a node: what serves each container, where its execs go, and what it owns."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .. import cpulist
from ..core import argv, quickjson, runtimes, spec
from ..core.decide import OWN_AFFINITY, OWN_WINS, PLAIN, Decision, Skip, decide
from ..core.facts import Isolation, isolated_by
from ..core.request import BadAnnotation, Request
from ..core.runtimes import Runtime
from ..core.settings import DEFAULT_SOURCES, Settings
from ..cpulist import NO_CPUS, Cpus
from ..errors import Refusal, quoted
from ..launchers import launcher, permission
from ..launchers.launcher import Launcher
from ..launchers.permission import Denial, Subject
from ..node import binary, files, gather, procfs, workload
from ..node.container import Container
from ..node.host import Host
from ..node.procfs import Task
from ..system.rewrite import real
from . import discover, owners
from .entry import UNKNOWN, UNPROTECTED, Entry
from .route import Route, route_of

_TYPICAL_VERSIONS = {"runc": "1.4", "crun": "1.27"}


class Unreadable(NamedTuple):
    """A container whose state can't be read."""

    id: str
    status: str
    cause: str


@dataclass
class Inventory:
    """Each part is read when it is first needed, and kept."""

    host: Host
    root: str | None = None
    named: Path | None = None  # Stands for all launchers, and serves what no engine monitors.
    isolated_from: tuple[str, ...] | None = None
    planned: Settings | None = None  # Says which CPUs are isolated while there is no launcher.
    damaged: list[str] = field(default_factory=list, init=False)  # Filled with `installed`.
    unreadable: list[Unreadable] = field(default_factory=list, init=False)  # And with `entries`.
    _runtimes: dict[str, Runtime | None] = field(default_factory=dict, init=False)
    _denials: dict[tuple[Subject, Path], Denial | None] = field(default_factory=dict, init=False)

    @cached_property
    def installed(self) -> list[Launcher]:
        found = []
        for path in [self.named] if self.named else discover.launchers(self.host):
            try:
                found.append(launcher.read(path))
            except Refusal as error:
                self.damaged.append(error.problem)
        return found

    @cached_property
    def launchers(self) -> list[Launcher]:
        """Also any that an engine calls outside the usual folders. This reads every container."""
        used = [] if self.named else [entry.route.launcher for entry in self.entries]
        by_file = {real(known.path): known for known in [*used, *self.installed] if known}
        return list(by_file.values())

    def include(self, paths: list[Path]) -> None:
        """Add launchers that only a config names. Do that before `isolated` is first read."""
        known = {real(each.path) for each in self.launchers}
        for path in dict.fromkeys(path for path in paths if real(path) not in known):
            try:
                self.launchers += [launcher.read(path)] if launcher.is_launcher(path) else []
            except Refusal as error:
                self.damaged.append(error.problem)

    def sources(self, launchers: list[Launcher]) -> list[Isolation]:
        if self.planned and not launchers:
            return gather.sources(self.host, self.planned)
        if self.isolated_from or not launchers:
            return [self.host.isolation(name) for name in self.isolated_from or DEFAULT_SOURCES]
        return [each for known in launchers for each in gather.sources(self.host, known.settings)]

    @cached_property
    def isolated(self) -> Cpus:
        return isolated_by(self.sources(self.launchers))

    def runtime_of(self, known: Launcher) -> Runtime | None:
        """Return it as it is now, or None if it does not run; for a sosreport, as it was."""
        settings = known.settings
        if self.host.sysroot != settings.sysroot:
            return settings.runtime
        return self._identify(settings.runtime_path, settings.runtime)

    def _identify(self, path: str, *known: Runtime) -> Runtime | None:
        if path not in self._runtimes:
            try:
                self._runtimes[path] = binary.identify(path, list(known))
            except (OSError, Refusal):
                self._runtimes[path] = None
        return self._runtimes[path]

    @cached_property
    def entries(self) -> list[Entry]:
        found = []
        for path in discover.state_dirs(self.host, self.root):
            try:
                found.append(self.entry(Container(str(path), self.host)))
            except FileNotFoundError:
                pass  # It is being created or deleted.
            except files.TooLarge as error:  # A launcher can't read it either.
                self.unreadable.append(Unreadable(path.name, UNPROTECTED, error.problem))
            except (OSError, ValueError, Refusal) as error:
                cause = f"its state in {quoted(str(path), 256)} can't be read: {error}"
                self.unreadable.append(Unreadable(path.name, UNKNOWN, cause))
        return found

    @cached_property
    def threads(self) -> list[Task]:
        """All of the node's, but for the kernel's."""
        return procfs.user_threads(f"{self.host.sysroot}/proc")

    @cached_property
    def busy_threads(self) -> list[Task]:
        return workload.busy(self.host, self.threads)

    def owned(self, entry: Entry) -> Cpus:
        """Return the isolated CPUs that are a container's own. This reads every container."""
        return self._owned.get(entry.container.state_dir, NO_CPUS)

    @cached_property
    def _owned(self) -> dict[str, Cpus]:
        claims = {entry.container.state_dir: owners.Claim.of(entry) for entry in self.entries}
        return owners.owned(claims, self.isolated)

    def entry(
        self,
        container: Container,
        *,
        other_launcher: Launcher | None = None,
        other_sources: list[Isolation] | None = None,
        other_choice: str | None = None,
    ) -> Entry:
        """The keywords let `explain` and `verify` try other settings."""
        route = self._route(container)
        if other_launcher and not route.fault:
            route = replace(route, launcher=other_launcher)
        if route.launcher:
            settings = route.launcher.settings
            runtime = self.runtime_of(route.launcher) or settings.runtime
        else:
            kind, traits = container.kind, (runtimes.DIRECT, runtimes.GLIBC)
            runtime = Runtime(kind, _TYPICAL_VERSIONS[kind], traits)
            settings = Settings("", runtime)
            if route.fault or route.doubt:  # Otherwise the `ocishim` command serves it, as it is.
                other_sources = other_sources or self.sources(self.installed)

        try:
            request, bad_annotation = gather.request_of(container, settings), None
        except BadAnnotation as error:
            request, bad_annotation = Request(), None if route.fault else error
        if other_choice:
            request = Request(request.mode, other_choice)
        # Engines make a probe's spec from the container's.
        process = quickjson.dumps({"scheduler": quickjson.dig(container.process(), "scheduler")})
        call = argv.parse(runtime.kind, ["exec", "--process", "-", "--detach", "--", container.id])
        facts = gather.gather(
            call, process, container, runtime, settings, request, other_sources=other_sources
        )
        shared = container.sharing().added & facts.destination.cpus
        decision = decide(facts)
        is_left_alone = route.fault or decision.is_skipped_for(PLAIN)
        if own := self._own_affinity(container, route) if is_left_alone else NO_CPUS:
            decision = Decision(Skip(OWN_AFFINITY, OWN_WINS), own=own)
        return Entry(
            container,
            route,
            facts,
            decision,
            shared,
            bad_annotation,
            lambda: self.busy_threads,
            "" if own else route.fault,
        )

    def _own_affinity(self, container: Container, route: Route) -> Cpus:
        """Return the CPUs to which its runtime pins each exec with no help, if it does."""
        lists = spec.affinity(container.process())
        if not lists or not lists[0] or not route.program or route.doubt or self.host.sysroot:
            return NO_CPUS
        if route.launcher:
            runtime = None if route.fault else self.runtime_of(route.launcher)
        else:
            runtime = self._identify(str(route.program))
        # crun takes the field only from an exec's own spec, into which CRI-O copies it.
        is_passed = container.kind == "runc" or (route.engine and route.engine.name == "crio")
        with suppress(cpulist.CpuListError):
            if runtime and runtime.reads_affinity and is_passed:
                return NO_CPUS.union(*map(cpulist.parse, lists))
        return NO_CPUS

    def _route(self, container: Container) -> Route:
        route = route_of(container)
        if not (route.launcher or route.fault or route.doubt):  # It calls the `ocishim` command.
            behind, lack = discover.behind_command(self.host, container.kind)
            route = replace(route, launcher=behind, lack=lack)
        if route.doubt:
            fitting = (known for known in self.installed if known.settings.kind == container.kind)
            route = replace(route, launcher=next(fitting, None))
        if route.launcher and not route.program and self.named:
            route = replace(route, doubt="")
        if route.launcher and not route.doubt and not self._works(route.launcher, container):
            route = replace(route, fault=f"its launcher {route.launcher.path} is broken")
        if not (route.fault or route.doubt) and (denial := self._denial(route)):
            route = replace(route, fault=denial.problem)
        return route

    def _denial(self, route: Route) -> Denial | None:
        if not (route.launcher and route.monitor) or self.host.sysroot:
            return None
        caller = Subject.of(self.host.text(f"/proc/{route.monitor}/comm"), route.monitor)
        if (key := (caller, route.launcher.path)) not in self._denials:
            self._denials[key] = None
            with suppress(Refusal):  # doctor says that the policy can't be asked.
                self._denials[key] = permission.denial(caller, route.launcher)
        return self._denials[key]

    def _works(self, known: Launcher, container: Container) -> bool:
        """Only what is quick to see. doctor makes a call through it."""
        runtime = self.runtime_of(known)
        if not runtime or runtime.kind != container.kind:
            return False
        if self.host.sysroot != known.settings.sysroot:
            return True
        is_whole = all(map(os.path.exists, (known.settings.python, known.library)))
        return is_whole and os.access(known.path, os.X_OK)  # That fails on a noexec mount.
