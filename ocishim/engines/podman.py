"""A drop-in for Podman's containers.conf."""

from ..core import runtimes
from ..launchers.launcher import Launcher
from . import toml


def snippet(name: str, launcher: Launcher) -> str:
    # Podman grants features by a runtime's name, and these lists replace its own.
    table: toml.Table = {"runtime_supports_json": [*runtimes.OLDEST, name]}
    if launcher.settings.kind == "crun":
        table["runtime_supports_nocgroups"] = ["crun", name]
    table["runtimes"] = {name: [str(launcher.path)]}
    head = f"/etc/containers/containers.conf.d/ocishim.conf; then: podman --runtime {name} run"
    return "\n".join([f"# Save this as {head}", *toml.lines(["engine"], table)])
