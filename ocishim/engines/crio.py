"""CRI-O's config and pods, and a drop-in with a handler for the launcher.

This models CRI-O 1.28 to 1.37. The keys and their defaults are those of `RuntimeHandler` and
`defaultRuntimeHandler` in its pkg/config/config.go. It looks a pod's handler up by name after each
start (`newRuntimeImpl` in internal/oci/oci.go), and finds the pod's containers only if that still
has the same runtime and root (`newRuntimeOCI` in internal/oci/runtime_oci.go).
"""

from __future__ import annotations

import json
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..core import request
from ..core.quickjson import dig
from ..errors import Refusal, quoted
from ..launchers import launcher as launchers
from ..launchers.launcher import Launcher
from ..node import files
from ..system import atomic, daemons, programs
from ..system.rewrite import Rewrite
from . import storage, toml
from .toml import Table

DEFAULT_PATH = Path("/etc/crio/crio.conf")
SOCKET = "/var/run/crio/crio.sock"
PACKAGED_MONITOR = "/usr/libexec/crio/conmon"
# CRI-O runs its tuning hooks for each pod of a handler with this in its name.
HIGH_PERFORMANCE = "high-performance"
_MARK = "# `ocishim configure crio` rewrites this file. It is modelled on the handler "
_KEY = "io.kubernetes.cri-o."  # internal/annotations/annotations.go
# The first two would replace the launcher. With the last, conmon joins the container's cpuset.
NOT_COPIED = ("inherit_default_runtime", "platform_runtime_paths", "monitor_exec_cgroup")


class Backend(NamedTuple):
    """What a pod's containers depend on in its handler."""

    type: str
    kind: str  # runc or crun; empty if that is unknown.
    root: str

    def __str__(self) -> str:
        return f"{self.kind or 'its runtime'} under {self.root}" + (
            " with conmon-rs" if self.type == "pod" else ""
        )


class Pod(NamedTuple):
    name: str
    handler: str  # Empty for the default one.
    roots: frozenset[str]  # Where the runtime has the state of its containers.


@dataclass(frozen=True)
class Config:
    main: Path
    texts: dict[Path, str]  # In the order in which CRI-O reads them.
    version: tuple[int, ...] = ()  # Empty if that is unknown.

    @classmethod
    def load(cls, main: Path, version: tuple[int, ...] = ()) -> Config:
        # Every file below the folder counts, whatever its name.
        paths = filter(Path.is_file, [main, *sorted(Path(f"{main}.d").rglob("*"))])
        return cls(main, {path: files.read(str(path)) for path in paths}, version)

    def drop_in(self, name: str) -> Path:
        stem = name if name.startswith("ocishim") else f"ocishim-{name}"
        return Path(f"{self.main}.d", f"99-{stem}.conf")

    def with_drop_in(self, name: str, text: str | None) -> Config:
        texts = {**self.texts, self.drop_in(name): text}
        order = sorted(texts, key=lambda path: (path != self.main, path))
        return replace(self, texts={p: t for p in order if (t := texts[p]) is not None})

    def without(self, name: str) -> Config:
        return self.with_drop_in(name, None)

    def without_drafts(self) -> Config:
        return replace(
            self, texts={p: t for p, t in self.texts.items() if not p.match(atomic.DRAFTS)}
        )

    @cached_property
    def _crio(self) -> Table:
        """The table `crio`, in which a later handler replaces one of the same name."""
        table: Table = {"runtime": {"runtimes": {}}}
        for path, text in self.texts.items():
            try:
                found = dict(toml.Document(text).root.get("crio", {}))
                old, new = table["runtime"], dict(found.get("runtime", {}))
                runtimes = {name: dict(one) for name, one in new.get("runtimes", {}).items()}
            except (AttributeError, RecursionError, TypeError, ValueError) as error:
                raise Refusal(f"{path} is not a config of CRI-O ({error})", "fix it") from None
            table |= {**found, "runtime": {**old, **new, "runtimes": old["runtimes"] | runtimes}}
        return table

    @property
    def runtime(self) -> Table:
        return dict(self._crio["runtime"])

    @property
    def built_in_name(self) -> str:
        """runc up to 1.30, and crun since. Only the former starts with runc and no table for it."""
        if self.version:
            return "runc" if self.version < (1, 31) else "crun"
        has_table = "runc" in self.runtime["runtimes"]
        return "runc" if self.runtime.get("default_runtime") == "runc" and not has_table else "crun"

    @property
    def default_name(self) -> str:
        return str(self.runtime.get("default_runtime") or self.built_in_name)

    @property
    def handlers(self) -> dict[str, Table]:
        # CRI-O drops a handler that allows an annotation that it does not know.
        allowed = ["io.containers.trace-syscall"]
        if not self.version or self.version >= (1, 30):
            allowed.append("devices.crio.io" if self.version >= (1, 35) else f"{_KEY}Devices")
        built_in: Table = {
            "allowed_annotations": allowed,
            "monitor_env": ["PATH=" + ":".join(programs.SYSTEM_PATH)],
        }
        if self.built_in_name == "crun":
            built_in["container_min_memory"] = "500KiB"  # Without the key it is 12 MiB.
        return {self.built_in_name: built_in, **self.runtime["runtimes"]}

    def model_of(self, name: str) -> str:
        """Return the handler that an earlier drop-in was modelled on, if there is one."""
        match = re.search(
            re.escape(_MARK) + r"(.+)\.\r?$", self.texts.get(self.drop_in(name), ""), re.M
        )
        return match[1] if match else ""

    def handler(self, name: str) -> Table:
        """Return a handler as pods get it."""
        if name not in self.handlers:
            known = ", ".join(map(quoted, self.runtime["runtimes"])) or self.built_in_name
            raise Refusal(
                f"CRI-O has no handler {quoted(name)}", f"name one of {known} with --like"
            )
        table = dict(self.handlers[name])
        if table.get("inherit_default_runtime") and name != self.default_name:
            default = self.handler(self.default_name)
            keys = ("runtime_path", "runtime_type", "runtime_root", "runtime_config_path")
            table |= {key: default.get(key, "") for key in keys}
        table["runtime_path"] = str(table.get("runtime_path") or name)
        return table

    def backend(self, name: str) -> Backend | None:
        """Return None if there is no such handler. No name stands for the default one."""
        if (name := name or self.default_name) not in self.handlers:
            return None
        table = self.handler(name)
        # Whatever the runtime is, a handler with no root gets that of the built-in one.
        root = os.path.realpath(str(table.get("runtime_root") or f"/run/{self.built_in_name}"))
        kind = launchers.kind_behind(Path(table["runtime_path"]))
        return Backend(str(table.get("runtime_type") or "oci"), kind, root)

    def pods(self, sysroot: str = "") -> list[Pod]:
        """Return those that CRI-O loads at its start (internal/lib/container_server.go)."""
        named = self._crio.get("root")
        folder = Path(sysroot + str(named)) if named else storage.of_root(sysroot)
        backends = filter(None, map(self.backend, self.handlers))
        roots = {"/run/runc", "/run/crun", *(backend.root for backend in backends)}
        sandboxes = {}
        used: dict[str, frozenset[str]] = {}
        for path in sorted(folder.glob("*-containers/*/userdata/config.json")):
            with suppress(FileNotFoundError, KeyError, ValueError):  # It is coming or going.
                notes, id = json.loads(files.read(str(path)))["annotations"], path.parts[-3]
                sandbox = notes[f"{_KEY}SandboxID"]
                has_state = {root for root in roots if os.path.isdir(f"{sysroot}{root}/{id}")}
                used[sandbox] = used.get(sandbox, frozenset()) | has_state
                if id == sandbox and notes.get("io.container.manager") != "libpod":
                    sandboxes[id] = request.Pod(notes), notes.get(f"{_KEY}RuntimeHandler", "")
        return [
            Pod(f"{pod.namespace}/{pod.name}" if pod.name else id[:13], handler, used[id])
            for id, (pod, handler) in sandboxes.items()
        ]

    def loaded(self) -> Config | None:
        """Return the config of the running CRI-O (server/inspect.go), or None if none answers."""
        text = daemons.get(str(dig(self._crio, "api", "listen") or SOCKET), "/config")
        return None if text is None else replace(self, texts={Path(SOCKET): text})


def installed_version() -> tuple[int, ...]:
    for crio in programs.find_all("crio", programs.user_path() + programs.SYSTEM_PATH)[:1]:
        with suppress(OSError, subprocess.SubprocessError):
            if match := re.search(r"(\d+)\.(\d+)\.\d", programs.run([str(crio), "--version"])):
                return int(match[1]), int(match[2])
    return ()


def drop_in(
    config: Config, name: str, launcher: Launcher, like: str, *, default: bool, root: str = ""
) -> str:
    """Return a copy of the handler `like`, with the launcher as its runtime, and maybe `root`."""
    model, kind = config.without(name).handler(like), launcher.settings.kind
    if model.get("runtime_type") not in (None, "", "oci", "pod"):
        problem = f"the handler {quoted(like)} has the runtime_type {model['runtime_type']}"
        raise Refusal(problem, "name one for runc or crun with --like")
    table = {key: value for key, value in model.items() if value != "" and key not in NOT_COPIED}
    # runc and crun can't read each other's state.
    if root or launchers.kind_behind(Path(model["runtime_path"])) != kind:
        table["runtime_root"] = root or f"/run/{kind}"
    table = {"runtime_type": "oci", **table, "runtime_path": str(launcher.path)}
    # Without it CRI-O looks for conmon on PATH, where its own packages have none, and stops.
    if "monitor_path" not in table and table["runtime_type"] == "oci":
        table["monitor_path"] = _monitor(config)
    lines = [
        f"{_MARK}{like}.",
        "# Our annotations pass by themselves; allowed_annotations rejects them.",
    ]
    if default:
        lines += toml.lines(["crio", "runtime"], {"default_runtime": name})
    return "\n".join([*lines, *toml.lines(["crio", "runtime", "runtimes", name], table), ""])


def rewrites(config: Config, name: str, text: str | None) -> list[Rewrite]:
    """Plan to write the drop-in, or with None to remove it."""
    path, rest = config.drop_in(name), config.without(name)
    old = config.texts.get(path)
    if old is not None and _MARK not in old and not _has_only(old, name):
        raise Refusal(f"{path} is not ocishim's", "move it, or choose another --name")
    if text and not path.parent.parent.is_dir():
        raise Refusal(f"{path.parent.parent} does not exist", "name CRI-O's config with --config")
    if name in rest.handlers:
        raise Refusal(f"CRI-O has another handler called {name}", "choose another --name")
    if not text and old and rest.default_name == name:
        raise Refusal(f"another file makes {name} the default_runtime", "change that first")
    if "default_runtime =" in (text or "") and config.with_drop_in(name, text).default_name != name:
        raise Refusal(f"a file after {path} sets default_runtime", f"set it to {name} there")
    return [] if old == text else [Rewrite(path, old, text, is_folder_read=True)]


def strands(pod: Pod, before: Config, after: Config) -> bool:
    """Whether a restart with `after` loses a pod, or its containers."""
    old, new = before.backend(pod.handler), after.backend(pod.handler)
    if old == new:
        return False
    if new is None:
        return True
    is_other_runtime = old is not None and (old.type != new.type or old.kind not in ("", new.kind))
    return bool(pod.roots) and (is_other_runtime or pod.roots != {new.root})


def _has_only(text: str, name: str) -> bool:
    """Whether a file is just the handler, as when an earlier release's advice was saved."""
    root = toml.Document(text).root
    return root == {
        "crio": {"runtime": {"runtimes": {name: dig(root, "crio", "runtime", "runtimes", name)}}}
    }


def _monitor(config: Config) -> str:
    runtime = config.runtime
    named = [
        runtime.get("conmon"),
        *(one.get("monitor_path") for one in runtime["runtimes"].values()),
    ]
    found = programs.find_all("conmon", [os.path.dirname(PACKAGED_MONITOR), *programs.SYSTEM_PATH])
    fitting = (str(path) for path in [*named, *found] if path and str(path).endswith("conmon"))
    return next(fitting, PACKAGED_MONITOR)
