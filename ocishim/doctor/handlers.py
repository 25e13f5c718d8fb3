"""Whether the engines of a node have a handler for the launcher, and a sound one."""

from collections.abc import Iterator
from pathlib import Path

from ..engines.containerd import config
from ..engines.containerd.distributions import Setup
from ..errors import Refusal
from ..inventory import Inventory
from . import containerd, crio
from .finding import WARNING, Finding


def check(node: Inventory, setup: Setup, crio_main: Path) -> Iterator[Finding]:
    host = node.host
    has_handler = {}  # By each engine that has a config.
    if setup.main.exists():
        try:
            reading = containerd.read(host, setup)
            yield from containerd.check(node, setup, reading)
            has_handler["containerd"] = bool(containerd.handlers(node, config.handlers(reading)))
        except (OSError, Refusal) as error:
            yield _unreadable("containerd", error, f"containerd --config {setup.main} config dump")
    if crio_main.exists() or Path(f"{crio_main}.d").exists():
        try:
            yield from crio.check(host, crio_main, ours := crio.handlers(host, crio_main))
            has_handler["crio"] = bool(ours)
        except (OSError, Refusal) as error:
            yield _unreadable("crio", error, "crio config")
    if not node.launchers or any(has_handler.values()):
        return
    for engine in has_handler:
        main, write, restart = {
            "containerd": (setup.main, "", setup.restart),
            "crio": (crio_main, " --write", "systemctl restart crio"),
        }[engine]
        yield Finding(
            f"{engine}-no-handler",
            WARNING,
            f"no runtime handler in {main} names the launcher",
            "Kubernetes pods don't pass through ocishim. ctr, Docker and Podman need no handler.",
            f"Run ocishim configure {engine}{write}, and then {restart}.",
        )


def _unreadable(engine: str, error: Exception, command: str) -> Finding:
    return Finding(
        f"{engine}-unreadable",
        WARNING,
        str(error),
        f"Whether annotations reach the runtime is unknown, and {engine} may not restart.",
        f"Run {command}, and fix what it reports.",
    )
