"""A container's annotations and cgroup, from the state files of runc and crun.

Both formats are private, but `state` costs a second runtime call and names no cgroup. All that
is read from them stays the same for the container's life.
"""

from __future__ import annotations

import posix

from ..core import quickjson
from ..core.quickjson import dig
from ..core.request import is_pooled
from . import cgroup, files
from .host import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.shared import Sharing


def default_root(kind: str, environ: dict[bytes, bytes]) -> str:
    """Return where the runtime keeps its state when no `--root` is given."""
    xdg = files.decode(environ.get(b"XDG_RUNTIME_DIR", b""))
    if xdg and kind == "runc" and posix.geteuid() == 0:  # runc's `shouldHonorXDGRuntimeDir`.
        is_root = environ.get(b"USER") == b"root" or Host().is_root()
        xdg = "" if is_root else xdg
    return f"{xdg or '/run'}/{kind}"


class Container:
    def __init__(self, state_dir: str, host: Host) -> None:
        """Raises OSError if there is no such container, ValueError if its state is damaged."""
        self.state_dir = state_dir
        self.id = state_dir.rpartition("/")[2]
        self.host = host
        self.bundle_is_shadowed = False
        self.config: quickjson.Object = {}  # Empty if config.json is gone.
        self.config_text = ""
        try:
            if files.exists(f"{state_dir}/status"):
                self._read_crun()
            else:
                self._read_runc()
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise ValueError(f"unknown state format ({error!r})") from None

    def _read_runc(self) -> None:
        state = quickjson.loads(files.read(f"{self.state_dir}/state.json"))
        labels = [label.partition("=") for label in state["config"]["labels"]]
        paths = state.get("cgroup_paths") or {}
        # runc appends the bundle to the annotations (specconv), so any earlier one is a tenant's.
        bundles = [value for key, _, value in labels if key == "bundle"]
        self.kind = "runc"
        self.pid = int(state["init_process_pid"])
        self.annotations: dict[str, str] = {key: value for key, _, value in labels}
        self.bundle: str = "".join(bundles[-1:])
        self.bundle_is_shadowed = len(bundles) > 1
        self._read_bundle()
        # Any `update` that names no CPUs clears this, so it only stands in for config.json.
        noted = dig(state, "config", "cgroups", "cpuset_cpus")
        self.names_cpus = _names_cpus(self.config) if self.config else bool(noted)
        self.cpuset_dir: str = paths.get("" if self.host.is_unified else "cpuset", "")
        self.cpu_dir: str = paths.get("cpu") or self.cpuset_dir

    def _read_crun(self) -> None:
        status = quickjson.loads(files.read(f"{self.state_dir}/status"))
        path = (status.get("cgroup-path") or "").strip("/")
        self.kind = "crun"
        self.pid = int(status["pid"])
        self.bundle = status["bundle"]
        self._read_config(f"{self.state_dir}/config.json")
        self.annotations = {k: v or "" for k, v in (self.config.get("annotations") or {}).items()}
        self.names_cpus = _names_cpus(self.config)
        self.cpuset_dir = f"{cgroup.mount(self.host, 'cpuset')}/{path}" if path else ""
        self.cpu_dir = f"{cgroup.mount(self.host, 'cpu')}/{path}" if path else ""

    def _read_bundle(self) -> None:
        try:
            if self.bundle:
                self._read_config(f"{self.host.sysroot}{self.bundle}/config.json")
        except (OSError, ValueError):
            pass

    def _read_config(self, path: str) -> None:
        text = files.read(path)
        self.config, self.config_text = quickjson.loads(text), text

    def linux(self, key: str) -> str:
        return str(dig(self.config, "linux", key) or "")

    def process(self) -> quickjson.Object | None:
        process = self.config.get("process")
        return process if isinstance(process, dict) else None

    def threads(self) -> list[int]:
        return cgroup.threads_of(self.host, self.cpuset_dir, self.pid)

    def note_path(self, name: str) -> str:
        """Return the path of a file in its state directory, as `host` takes it."""
        return f"{self.state_dir}/{name}".removeprefix(self.host.sysroot)

    @property
    def has_offer(self) -> bool:
        """A look at `shared.NOTE` that spares all other containers an import."""
        return files.exists(f"{self.state_dir}/ocishim.shared")

    def sharing(self) -> Sharing:
        from ..core.shared import NOTE, Sharing  # Only containers with an offer pay for it.

        return Sharing.from_line(self.host.text(self.note_path(NOTE)))

    @property
    def is_pooled(self) -> bool:
        return is_pooled(self.config, self.cpuset_dir)


def _names_cpus(config: quickjson.Object) -> bool:
    resources = dig(config, "linux", "resources")
    return bool(dig(resources, "cpu", "cpus") or dig(resources, "unified", "cpuset.cpus"))
