"""CRI-O's config, and a drop-in with a handler for the launcher.

The keys and their defaults are those of `RuntimeHandler` in CRI-O's pkg/config/config.go.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.quickjson import dig
from ..errors import Refusal, quoted
from ..launchers import tools
from ..launchers.launcher import Launcher
from ..node import files
from . import toml
from .rewrite import Rewrite
from .toml import Table

DEFAULT_PATH = Path("/etc/crio/crio.conf")
PACKAGED_MONITOR = "/usr/libexec/crio/conmon"
# CRI-O runs its tuning hooks for each pod of a handler with this in its name.
HIGH_PERFORMANCE = "high-performance"
_MARK = "# `ocishim configure crio` rewrites this file. It is modelled on the handler "
_BUILT_IN = {
    "allowed_annotations": ["io.containers.trace-syscall", "io.kubernetes.cri-o.Devices"],
    "monitor_env": ["PATH=" + ":".join(tools.SYSTEM_PATH)],
}
# The first two would replace the launcher. With the last, conmon joins the container's cpuset.
NOT_COPIED = ("inherit_default_runtime", "platform_runtime_paths", "monitor_exec_cgroup")


@dataclass(frozen=True)
class Config:
    main: Path
    texts: dict[Path, str]  # In the order in which CRI-O reads them.

    @classmethod
    def load(cls, main: Path) -> Config:
        # Every file below the folder counts, whatever its name.
        paths = [main, *sorted(Path(f"{main}.d").rglob("*"))]
        return cls(main, {path: files.read(str(path)) for path in paths if path.is_file()})

    def drop_in(self, name: str) -> Path:
        stem = name if name.startswith("ocishim") else f"ocishim-{name}"
        return Path(f"{self.main}.d", f"99-{stem}.conf")

    def without(self, name: str) -> Config:
        return Config(self.main, {p: t for p, t in self.texts.items() if p != self.drop_in(name)})

    @property
    def runtime(self) -> Table:
        """The table `crio.runtime`, in which a later handler replaces one of the same name."""
        table: Table = {"runtimes": {}}
        for path, text in self.texts.items():
            try:
                found = dict(dig(toml.Document(text).root, "crio", "runtime") or {})
                runtimes = {name: dict(one) for name, one in found.get("runtimes", {}).items()}
            except (AttributeError, RecursionError, TypeError, ValueError) as error:
                raise Refusal(f"{path} is not a config of CRI-O ({error})", "fix it") from None
            table = {**table, **found, "runtimes": table["runtimes"] | runtimes}
        return table

    @property
    def default_name(self) -> str:
        return str(self.runtime.get("default_runtime") or "crun")

    def model_of(self, name: str) -> str:
        """Return the handler that an earlier drop-in was modelled on, if there is one."""
        match = re.search(
            re.escape(_MARK) + r"(.+)\.$", self.texts.get(self.drop_in(name), ""), re.M
        )
        return match[1] if match else ""

    def handler(self, name: str) -> Table:
        """Return a handler as pods get it."""
        runtimes = self.runtime["runtimes"]
        if name not in runtimes and name not in ("crun", "runc"):
            known = ", ".join(map(quoted, runtimes)) or "crun"
            raise Refusal(
                f"CRI-O has no handler {quoted(name)}", f"name one of {known} with --like"
            )
        table = dict(runtimes.get(name, _BUILT_IN))
        if table.get("inherit_default_runtime") and name != self.default_name:
            default = self.handler(self.default_name)
            keys = ("runtime_path", "runtime_type", "runtime_root", "runtime_config_path")
            table |= {key: default.get(key, "") for key in keys}
        table["runtime_path"] = table.get("runtime_path") or name
        return table


def drop_in(config: Config, name: str, launcher: Launcher, like: str, default: bool) -> str:
    """Return a copy of the handler `like`, with the launcher as its runtime."""
    model, kind = config.without(name).handler(like), launcher.settings.kind
    if model.get("runtime_type") not in (None, "", "oci", "pod"):
        problem = f"the handler {quoted(like)} has the runtime_type {model['runtime_type']}"
        raise Refusal(problem, "name one for runc or crun with --like")
    table = {key: value for key, value in model.items() if value != "" and key not in NOT_COPIED}
    # runc and crun can't share a root.
    if kind not in os.path.basename(model["runtime_path"]) or "runtime_root" not in table:
        table["runtime_root"] = f"/run/{kind}"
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


def rewrite(config: Config, name: str, text: str | None) -> list[Rewrite]:
    """Plan to write the drop-in, or with None to remove it."""
    path, rest = config.drop_in(name), config.without(name).runtime
    old = config.texts.get(path)
    if old is not None and _MARK not in old and not _has_only(old, name):
        raise Refusal(f"{path} is not ocishim's", "move it, or choose another --name")
    if text and not path.parent.parent.is_dir():
        raise Refusal(f"{path.parent.parent} does not exist", "name CRI-O's config with --config")
    if name in rest["runtimes"]:
        raise Refusal(f"another file has a handler called {name}", "choose another --name")
    if not text and old and rest.get("default_runtime") == name:
        raise Refusal(f"another file makes {name} the default_runtime", "change that first")
    if text:
        after = Config(config.main, dict(sorted({**config.texts, path: text}.items(), key=_order)))
        if "default_runtime =" in text and after.default_name != name:
            raise Refusal(f"a file after {path} sets default_runtime", f"set it to {name} there")
    return [] if old == text else [Rewrite(path, old, text)]


def _order(item: tuple[Path, str]) -> tuple[int, Path]:
    return (any(parent.suffix == ".d" for parent in item[0].parents), item[0])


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
    found = tools.programs("conmon", [os.path.dirname(PACKAGED_MONITOR), *tools.SYSTEM_PATH])
    fitting = (str(path) for path in [*named, *found] if path and str(path).endswith("conmon"))
    return next(fitting, PACKAGED_MONITOR)
