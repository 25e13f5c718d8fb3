"""CRI-O's config, and a drop-in with a handler for the launcher.

This models CRI-O 1.28 to 1.37. The keys and their defaults are those of `RuntimeHandler` and
`defaultRuntimeHandler` in its pkg/config/config.go.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...core.quickjson import dig
from ...errors import Refusal, quoted
from ...launchers import launcher as launchers
from ...launchers.launcher import Launcher
from ...node import files
from ...system import atomic, daemons, programs
from ...system.rewrite import Rewrite
from .. import toml
from ..toml import Table

SOCKET = "/var/run/crio/crio.sock"
PACKAGED_MONITOR = "/usr/libexec/crio/conmon"
# CRI-O runs its tuning hooks for each pod of a handler with this in its name.
HIGH_PERFORMANCE = "high-performance"
_MARK = "# `ocishim configure crio` rewrites this file. It is modelled on the handler "
KEY = "io.kubernetes.cri-o."  # internal/annotations/annotations.go
# The first two would replace the launcher. With the last, conmon joins the container's cpuset.
NOT_COPIED = ("inherit_default_runtime", "platform_runtime_paths", "monitor_exec_cgroup")


class Backend(NamedTuple):
    """What a pod's containers depend on in its handler."""

    type: str
    kind: str  # runc or crun; empty if that is unknown.
    root: str

    def __str__(self) -> str:
        monitor = " with conmon-rs" if self.type == "pod" else ""
        return f"{self.kind or 'its runtime'} under {self.root}{monitor}"


@dataclass(frozen=True)
class CrioConfig:
    main: Path
    texts: dict[Path, str]  # In the order in which CRI-O reads them.
    version: tuple[int, ...] = ()  # Empty if that is unknown.

    @classmethod
    def load(cls, main: Path, version: tuple[int, ...] = ()) -> CrioConfig:
        # Every file below the folder counts, whatever its name.
        paths = filter(Path.is_file, [main, *sorted(Path(f"{main}.d").rglob("*"))])
        return cls(main, {path: files.read(str(path)) for path in paths}, version)

    def drop_in(self, name: str) -> Path:
        stem = name if name.startswith("ocishim") else f"ocishim-{name}"
        return Path(f"{self.main}.d", f"99-{stem}.conf")

    def with_drop_in(self, name: str, text: str | None) -> CrioConfig:
        texts = {**self.texts, self.drop_in(name): text}
        order = sorted(texts, key=lambda path: (path != self.main, path))
        return replace(self, texts={p: t for p in order if (t := texts[p]) is not None})

    def without(self, name: str) -> CrioConfig:
        return self.with_drop_in(name, None)

    def without_drafts(self) -> CrioConfig:
        texts = {path: text for path, text in self.texts.items() if not path.match(atomic.DRAFTS)}
        return replace(self, texts=texts)

    @cached_property
    def _crio(self) -> Table:
        """The table `crio`, in which a later handler replaces one of the same name."""
        table: Table = {"runtime": {"runtimes": {}}}
        for path, text in self.texts.items():
            try:
                found = dict(toml.Document(text).root.get("crio", {}))
                old, new = table["runtime"], dict(found.get("runtime", {}))
                runtimes = {name: dict(keys) for name, keys in new.get("runtimes", {}).items()}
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
            allowed.append("devices.crio.io" if self.version >= (1, 35) else f"{KEY}Devices")
        built_in: Table = {
            "allowed_annotations": allowed,
            "monitor_env": ["PATH=" + ":".join(programs.SYSTEM_PATH)],
        }
        if self.built_in_name == "crun":
            built_in["container_min_memory"] = "500KiB"  # Without the key it is 12 MiB.
        return {self.built_in_name: built_in, **self.runtime["runtimes"]}

    def model_of(self, name: str) -> str:
        """Return the handler that an earlier drop-in was modelled on, if there is one."""
        text = self.texts.get(self.drop_in(name), "")
        match = re.search(re.escape(_MARK) + r"(.+)\.\r?$", text, re.M)
        return match[1] if match else ""

    def handler(self, name: str) -> Table:
        """Return a handler as pods get it."""
        if name not in self.handlers:
            known = ", ".join(map(quoted, self.runtime["runtimes"])) or self.built_in_name
            hint = f"name one of {known} with --like"
            raise Refusal(f"CRI-O has no handler {quoted(name)}", hint)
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

    @property
    def store(self) -> str:
        return str(self._crio.get("root") or "")

    def of_daemon(self) -> CrioConfig | None:
        """Return the config of the running CRI-O (server/inspect.go), or None if none answers."""
        text = daemons.get(str(dig(self._crio, "api", "listen") or SOCKET), "/config")
        return None if text is None else replace(self, texts={Path(SOCKET): text})


def drop_in(
    config: CrioConfig, name: str, launcher: Launcher, like: str, *, default: bool, root: str = ""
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


def rewrites(config: CrioConfig, name: str, text: str | None) -> list[Rewrite]:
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


def _has_only(text: str, name: str) -> bool:
    """Whether a file is just the handler, as when an earlier release's advice was saved."""
    root = toml.Document(text).root
    handler = dig(root, "crio", "runtime", "runtimes", name)
    return root == {"crio": {"runtime": {"runtimes": {name: handler}}}}


def _monitor(config: CrioConfig) -> str:
    runtime = config.runtime
    named = [
        runtime.get("conmon"),
        *(handler.get("monitor_path") for handler in runtime["runtimes"].values()),
    ]
    found = programs.find_all("conmon", [os.path.dirname(PACKAGED_MONITOR), *programs.SYSTEM_PATH])
    fitting = (str(path) for path in [*named, *found] if path and str(path).endswith("conmon"))
    return next(fitting, PACKAGED_MONITOR)
