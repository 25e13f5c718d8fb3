"""A container's annotations and cgroup, from the state files of runc and crun.

Both formats are private, but `state` costs a second runtime call and names no cgroup.
"""

from __future__ import annotations

from . import cgroup, files, quickjson
from .host import Host
from .quickjson import dig

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Container:
    def __init__(self, state_dir: str, host: Host) -> None:
        """Raises OSError if there is no such container, ValueError if its state is damaged."""
        self.state_dir = state_dir
        self.id = state_dir.rpartition("/")[2]
        self.host = host
        self._config: dict[str, Any] | None = None
        try:
            if files.exists(f"{state_dir}/status"):
                self._read_crun()
            else:
                self._read_runc()
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"unknown state format ({error!r})") from None

    def _read_runc(self) -> None:
        state = quickjson.loads(files.read(f"{self.state_dir}/state.json"))
        labels = [label.partition("=") for label in state["config"]["labels"]]
        paths = state.get("cgroup_paths") or {}
        bundles = [value for key, _, value in labels if key == "bundle"]
        self.kind = "runc"
        self.pid = int(state["init_process_pid"])
        self.annotations: dict[str, str] = {key: value for key, _, value in labels}
        # Labels mix annotations with the bundle, so a second "bundle" is a tenant's.
        self.bundle: str = bundles[0] if len(bundles) == 1 else ""
        # Any `update` that names no CPUs clears this, so it only stands in for config.json.
        self._noted_cpus = dig(state, "config", "cgroups", "cpuset_cpus")
        self.cpuset_dir: str = paths.get("cpuset") or (paths.get("", "") if len(paths) == 1 else "")
        self.cpu_dir: str = paths.get("cpu") or self.cpuset_dir

    def _read_crun(self) -> None:
        status = quickjson.loads(files.read(f"{self.state_dir}/status"))
        self._config = config = quickjson.loads(files.read(f"{self.state_dir}/config.json"))
        path = (status.get("cgroup-path") or "").strip("/")
        self.kind = "crun"
        self.pid = int(status["pid"])
        self.annotations = {k: v or "" for k, v in (config.get("annotations") or {}).items()}
        self.bundle = status["bundle"]
        self._noted_cpus = None
        self.cpuset_dir = path and f"{cgroup.mount(self.host, 'cpuset')}/{path}"
        self.cpu_dir = path and f"{cgroup.mount(self.host, 'cpu')}/{path}"

    def config(self) -> dict[str, Any]:
        """Return the container's config.json; empty if that is gone."""
        if self._config is None:
            path = f"{self.host.sysroot}{self.bundle}/config.json"
            try:
                self._config = quickjson.loads(files.read(path)) if self.bundle else {}
            except (OSError, ValueError):
                self._config = {}
        return self._config

    def process(self) -> dict[str, Any] | None:
        process = self.config().get("process")
        return process if isinstance(process, dict) else None

    def containerd_binary(self) -> str | None:
        """Return the `BinaryName` that containerd noted in the bundle; None for other callers."""
        path = f"{self.host.sysroot}{self.bundle}/runtime"
        return files.peek(path) if self.bundle and files.exists(path) else None

    def destination(self, sub: str = "") -> str:
        return cgroup.destination(self.host, self.cpuset_dir, self.pid, sub)

    def cpuset(self, destination: str) -> frozenset[int]:
        """Return the live cpuset; empty if the spec set none and it is the whole machine."""
        cpus = cgroup.effective_cpus(self.host, destination)
        resources = dig(self.config(), "linux", "resources")
        asked = dig(resources, "cpu", "cpus") or dig(resources, "unified", "cpuset.cpus")
        asked = asked if self.config() else self._noted_cpus
        return cpus if asked or cpus != self.host.online() else frozenset()
