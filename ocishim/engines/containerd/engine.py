"""containerd as an engine, by itself or as part of a Kubernetes distribution."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import Refusal, named, printable
from ...finding import WARNING, Finding
from ...launchers import launcher
from ...launchers.launcher import Launcher
from ...node import files
from ...node.container import Container
from ...system import daemons, programs
from ...system.rewrite import ConfigChange, text_of
from .. import monitors
from ..engine import AFTERWARDS, HANDLER, Audit, Engine, Handler, Stored, Wanted, restart_advice
from ..engine import label as container_label
from . import config, cri, distributions, dump, findings, place, plan
from .change import CheckedChange
from .distributions import CONTAINERD, K0S, Setup

# A template is no TOML, and a broken file may be fixed tomorrow.
_BINARY_NAME = re.compile(r"""(?im)^[^#\n]*?BinaryName["']?[ \t]*=[ \t]*["']([^"'\n]+)""")


class Containerd(Engine):
    name = title = "containerd"
    default_config = Path(CONTAINERD.config)
    options = ("default", "distribution", "containerd")
    callers = ("containerd", "containerd-shim-runc-v2")
    needs_write = False

    def runs(self, container: Container) -> bool:
        return bool(container.bundle) and self.host.has(f"{container.bundle}/runtime")

    def name_of(self, container: Container) -> str:
        return container.annotations.get("nerdctl/name", "")

    def state_roots(self) -> Iterator[Path]:
        """A handler may have a root of its own. containerd notes that in each bundle."""
        sysroot = self.host.sysroot
        yield from Path(f"{sysroot}/run/containerd").glob("runc/*")
        for state in {distribution.state for distribution in distributions.ALL.values()}:
            for namespace in files.subfolders(f"{sysroot}{state}/io.containerd.runtime.v2.task"):
                for bundle in files.subfolders(namespace):
                    with suppress(KeyError, TypeError, ValueError):
                        root = json.loads(files.peek(f"{bundle}/options.json"))["root"]
                        yield Path(sysroot + root, Path(namespace).name)

    def handlers(self) -> Iterator[Handler]:
        for setup in _all_setups():
            loaded = config.load(setup.main)
            texts = {file.path: file.text for file in loaded}
            texts |= {path: text_of(path) or "" for path in place.sources(setup, HANDLER)}
            for path, text in texts.items():
                for binary in _BINARY_NAME.findall(text):
                    yield Handler(f"a handler in {path}", self._program(setup, binary))
            # Until its restart the daemon keeps a handler that the files have lost.
            with suppress(OSError):
                for name, table in cri.handlers(setup.socket(loaded[0].root)).items():
                    if binary := config.binary(table):
                        label = f"the running containerd's handler {printable(name)}"
                        yield Handler(label, self._program(setup, binary))

    def containers(self) -> Iterator[Stored]:
        for setup in _all_setups():
            main = config.load(setup.main)[0].root
            try:
                listed = list(cri.containers(setup.socket(main)))
            except OSError as error:
                is_denied = isinstance(error, PermissionError)
                if not is_denied and setup.has_data(main, "io.containerd.metadata.v1.bolt"):
                    raise _silence(setup, "containers") from None
                continue
            for id, labels, binary in listed:
                pod = (labels.get(f"io.kubernetes.pod.{key}", "") for key in ("namespace", "name"))
                # A pod's sandbox stands for its containers.
                if binary and labels.get("io.cri-containerd.kind") != "container":
                    label = container_label(id, labels.get("nerdctl/name", ""), *pod)
                    yield Stored(id, label, self._program(setup, binary))

    def plan(self, wanted: Wanted) -> ConfigChange:
        name, setup = wanted.name or HANDLER, self._setup()
        if wanted.writes:
            plan.clear_drafts(setup)
        if wanted.launcher:
            change = plan.add(setup, name, str(wanted.launcher.path), wanted.default)
        else:
            change = plan.remove(setup, name)
        if not change.rewrites:
            return change
        if wanted.launcher:
            change.notes += _notes_on_adding(change, wanted.launcher)
        else:
            change.notes += self._notes_on_removal(change, name)
        if not (wanted.writes or change.is_blind):
            change.notes.append("containerd accepts this.")
        change.advice = restart_advice(setup.restart, wanted)
        if setup.distribution == K0S and change.rewrites[0].path != setup.main:
            change.advice = (
                f"k0s now restarts containerd by itself; if it does not, run {setup.restart}."
            )
        return change

    def examine(self, launchers: list[Launcher]) -> Audit | None:
        setup = self._setup()
        if not setup.main.exists():
            return None
        check = f"containerd --config {setup.main} config dump"
        audit = Audit(setup.main, f", and then {setup.restart}", check)
        audit.cri_socket = setup.distribution.socket
        audit.is_in_use = setup.distribution != CONTAINERD or HANDLER in files.peek(str(setup.main))
        with audit.reading():
            for path in place.blocking_k0s(setup):
                consequence = f"After such an upgrade the node stays down until {path} has gone."
                problem, fix = place.K0S_PROBLEM, place.K0S_FIX
                finding = Finding("k0s-upgrade-blocked", WARNING, problem, consequence, fix)
                audit.findings.append(finding)
            if setup.containerd and not self.host.sysroot:
                reading = dump.of_path(setup.containerd, setup.main)
            else:
                reading = config.merged(config.load(setup.main, self.host.sysroot))
            checks = findings.Checks(self.host, launchers, setup, reading)
            audit.findings += checks.all()
            audit.ours = checks.programs()
        return audit

    def _setup(self) -> Setup:
        main, distribution, binary = self.location
        return distributions.find(distribution, main, binary, self.host.sysroot)

    def _program(self, setup: Setup, binary: str) -> Path:
        folders = [*programs.SHIM_PATH, *setup.bin_dirs, *programs.SYSTEM_PATH]
        return programs.resolve(self.host, binary, folders)

    def _notes_on_removal(self, change: CheckedChange, name: str) -> Iterator[str]:
        """Raises Refusal if a pod needs the handler."""
        if pods := self._pods(change, name):
            if not change.is_blind:
                raise Refusal(f"the handler {name} is needed by {named(pods)}", AFTERWARDS)
            yield f"Note: once k0s has started, configure it again for {named(pods)}."
        binary = change.model_binary
        if launcher.is_launcher(Path(binary)):
            yield f"Note: the default handler still names {binary}; change that by hand."

    def _pods(self, change: CheckedChange, name: str) -> list[str]:
        """Return those that need a handler, finished ones too.

        containerd 2 looks it up for each exec and for the node's statistics, and 1.x for each
        start (`GetSandboxRuntime` in its internal/cri).
        """
        with suppress(OSError):
            return [f"pod {printable(pod)}" for pod in cri.pods(change.socket, name)]
        # It is stopped, and its shims run on. Which handler a shim came from is unknown.
        table = config.handlers(config.merged(change.before)).get(name, {})
        program = self._program(change.setup, config.binary(table) or name)
        pods = [shim.label for shim in monitors.calling(self.host, program) if shim.pod.name]
        has_pods = change.setup.has_data(change.expected, f"{config.CRI_V2}/sandboxes")
        if has_pods and not pods and not change.is_blind:
            raise _silence(change.setup, "pods")
        return pods


def _all_setups() -> list[Setup]:
    setups = {Path(known.config): known for known in distributions.ALL.values()}
    for words in daemons.command_lines("containerd"):
        if (main := daemons.flag(words, "-c", "--config")).startswith("/"):
            setups.setdefault(Path(main), CONTAINERD)
    return [Setup(distribution, main) for main, distribution in setups.items()]


def _silence(setup: Setup, what: str) -> Refusal:
    problem = f"the containerd of {setup.main} does not answer, so its stopped {what} are unknown"
    return Refusal(problem, "start it, and run this again")


def _notes_on_adding(change: CheckedChange, ours: Launcher) -> Iterator[str]:
    """Raises Refusal if the default handler would get another runtime."""
    if any(place.blocks_k0s(change.setup, step.path, step.new) for step in change.rewrites):
        yield f"Note: {place.K0S_PROBLEM}. {place.K0S_FIX}"
    binary, real = change.model_binary or "runc", ours.settings.runtime_path
    if Path(binary).name not in (Path(real).name, ours.path.name):
        problem = f"the default handler runs {binary}, and the launcher {real}"
        if config.binary(config.default_handler(change.expected)) == str(ours.path):
            raise Refusal(problem, f"run ocishim install --runtime {binary}")
        yield f"Note: {problem}."
