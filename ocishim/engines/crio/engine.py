"""CRI-O as an engine.

It looks a pod's handler up by name after each start (`newRuntimeImpl` in internal/oci/oci.go), and
finds the pod's containers only if that still has the same runtime and root (`newRuntimeOCI` in
internal/oci/runtime_oci.go).
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.request import Pod
from ...errors import Refusal, named, printable
from ...launchers import launcher as launchers
from ...launchers.launcher import Launcher
from ...node.container import Container
from ...system import programs, rewrite
from ...system.rewrite import ConfigChange
from .. import monitors, storage
from ..engine import AFTERWARDS, HANDLER, Audit, Engine, Handler, Wanted, restart_advice
from . import config, findings
from .config import HIGH_PERFORMANCE, KEY, CrioConfig


class Sandbox(NamedTuple):
    name: str
    handler: str  # Empty for the default one.
    roots: frozenset[str]  # Where the runtime has the state of its containers.


class Crio(Engine):
    name, title = "crio", "CRI-O"
    default_config = Path("/etc/crio/crio.conf")
    callers = ("crio", "conmon")
    options = ("default", "like")

    def runs(self, container: Container) -> bool:
        return container.annotations.get(monitors.MANAGER) == "cri-o"

    def state_roots(self) -> Iterator[Path]:
        with suppress(OSError, Refusal):
            for table in CrioConfig.load(self.main_config).runtime["runtimes"].values():
                if root := table.get("runtime_root"):
                    yield Path(f"{self.host.sysroot}{root}")

    def handlers(self) -> Iterator[Handler]:
        on_disk = CrioConfig.load(self.main_config).without_drafts()
        for whose, loaded in (("CRI-O's", on_disk), ("the running CRI-O's", on_disk.of_daemon())):
            for name, table in loaded.runtime["runtimes"].items() if loaded else []:
                if table.get("runtime_type") != "vm":  # As Kata's, whose path is that of a shim.
                    program = programs.resolve(self.host, str(table.get("runtime_path") or name))
                    yield Handler(f"{whose} handler {printable(name)}", program)

    def snippet(self, wanted: Wanted, launcher: Launcher) -> str:
        loaded, name, text = self._drop_in(wanted)
        return f"# Save this as {loaded.drop_in(name)} (--write does), and restart CRI-O.\n{text}"

    def plan(self, wanted: Wanted) -> ConfigChange:
        loaded, name, text = self._drop_in(wanted)
        advice = restart_advice("systemctl restart crio", wanted)
        return ConfigChange(config.rewrites(loaded, name, text), advice)

    def examine(self, launchers: list[Launcher]) -> Audit | None:
        if not self._is_installed():
            return None
        audit = Audit(self.main_config, " --write, and then systemctl restart crio", "crio config")
        audit.cri_socket = config.SOCKET
        with audit.reading():
            loaded = CrioConfig.load(self.main_config, () if self.host.sysroot else _version())
            audit.is_in_use = any(HANDLER in path.name for path in loaded.texts)
            audit.findings += findings.check(self.host, loaded)
            tables = findings.ours(self.host, loaded).values()
            audit.ours = [findings.program(self.host, table) for table in tables]
        return audit

    def _is_installed(self) -> bool:
        """Raises Refusal if the user has named a config that is not there."""
        is_there = self.main_config.exists() or Path(f"{self.main_config}.d").exists()
        if self.location.config and not is_there:
            problem = f"the config {self.location.config} does not exist"
            raise Refusal(problem, "name CRI-O's own with --config")
        return is_there

    def _drop_in(self, wanted: Wanted) -> tuple[CrioConfig, str, str | None]:
        """Return the config, the handler's name, and the text of its file if it is to have one."""
        self._is_installed()
        loaded = CrioConfig.load(self.main_config, _version()).without_drafts()
        is_tuned = HIGH_PERFORMANCE in (wanted.like or loaded.default_name)
        name = wanted.name or (f"{HANDLER}-{HIGH_PERFORMANCE}" if is_tuned else HANDLER)
        if wanted.writes:
            rewrite.clear_drafts([loaded.drop_in(name)])
        sandboxes, text = self._sandboxes(loaded), None
        if wanted.launcher:
            root = _root_in_use(loaded, name, sandboxes)
            text = _text(loaded, wanted._replace(name=name), wanted.launcher, root)
        _check(loaded, loaded.with_drop_in(name, text), name, sandboxes)
        return loaded, name, text

    def _sandboxes(self, loaded: CrioConfig) -> list[Sandbox]:
        """Return those that CRI-O loads at its start, from their bundles as it does."""
        stores = {storage.DEFAULT_ROOT, *storage.settings("graphroot")}
        stores.update(known.store for known in (loaded, loaded.of_daemon()) if known)
        bundles = {monitor.bundle for monitor in monitors.running(self.host)}
        for store in filter(None, stores):
            bundles.update(map(str, Path(store).glob("*-containers/*/userdata")))
        backends = filter(None, map(loaded.backend, loaded.handlers))
        roots = {"/run/runc", "/run/crun", *(backend.root for backend in backends)}

        found: dict[str, Sandbox] = {}
        for bundle in sorted(bundles):
            notes, id = monitors.annotations_in(self.host, bundle), Path(bundle).parent.name
            if f"{KEY}SandboxID" not in notes or notes.get(monitors.MANAGER) == "libpod":
                continue
            pod, sandbox_id = Pod(notes), notes[f"{KEY}SandboxID"]
            name = f"{pod.namespace}/{pod.name}" if pod.name else sandbox_id[:13]
            sandbox = found.get(sandbox_id, Sandbox(name, "", frozenset()))
            if id == sandbox_id:
                sandbox = sandbox._replace(handler=notes.get(f"{KEY}RuntimeHandler", ""))
            has_state = {root for root in roots if os.path.isdir(f"{root}/{id}")}
            found[sandbox_id] = sandbox._replace(roots=sandbox.roots | has_state)
        return list(found.values())


def _version() -> tuple[int, ...]:
    match = re.search(r"(\d+)\.(\d+)\.\d", programs.output(programs.find("crio"), "--version"))
    return (int(match[1]), int(match[2])) if match else ()


def _text(loaded: CrioConfig, wanted: Wanted, ours: Launcher, root: str) -> str:
    name, default, rest = wanted.name, wanted.default, loaded.without(wanted.name)
    like = wanted.like or loaded.model_of(name) or rest.default_name
    if default is None:
        default = loaded.default_name == name and rest.default_name != name
    text = config.drop_in(loaded, name, ours, like, default=default, root=root)
    runtime, real = rest.handler(like)["runtime_path"], ours.settings.runtime_path
    if launchers.kind_behind(Path(runtime)) != ours.settings.kind:
        problem = f"the handler {like} runs {runtime}, and the launcher {real}"
        if default and loaded.default_name != name:
            raise Refusal(problem, f"run ocishim install --runtime {runtime}")
        text += f"# Note: {problem}.\n"
    return text


def _root_in_use(loaded: CrioConfig, name: str, sandboxes: list[Sandbox]) -> str:
    """Return the root that our handler names, if pods have their state there."""
    backend = loaded.backend(name)
    served = (pod for pod in sandboxes if (pod.handler or loaded.default_name) == name)
    is_used = backend and any(backend.root in pod.roots for pod in served)
    return str(loaded.handler(name).get("runtime_root", "")) if is_used else ""


def _check(before: CrioConfig, after: CrioConfig, name: str, sandboxes: list[Sandbox]) -> None:
    old, new = before.backend(""), after.backend("")
    # Even with no pod yet: one may start before CRI-O restarts.
    becomes_default = after.default_name == name and before.default_name != name
    if becomes_default and old and old != new:
        problem = f"the default handler {before.default_name} has {old}, and this one {new}"
        hint = f"use a launcher for {old.kind}, and --like {before.default_name}"
        raise Refusal(f"{problem}, so CRI-O would lose every pod", hint)
    if lost := [f"pod {printable(pod.name)}" for pod in sandboxes if _strands(pod, before, after)]:
        raise Refusal(f"after its restart CRI-O could not reach {named(lost)}", AFTERWARDS)


def _strands(pod: Sandbox, before: CrioConfig, after: CrioConfig) -> bool:
    """Whether a restart with `after` loses a pod, or its containers."""
    old, new = before.backend(pod.handler), after.backend(pod.handler)
    if old == new:
        return False
    if new is None:
        return True
    is_other_runtime = old is not None and (old.type != new.type or old.kind not in ("", new.kind))
    return bool(pod.roots) and (is_other_runtime or pod.roots != {new.root})
