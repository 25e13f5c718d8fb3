"""Whether the engines that are in use have a handler for the launcher, and a sound one.

An engine is in use if it has a handler of ours or a running container, if the user has named its
config, or if it is the one that the node's kubelet can reach. Any other is only installed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..engines import crio as crio_engine
from ..engines import docker, podman
from ..engines.containerd import config, k0s
from ..engines.containerd.distributions import CONTAINERD, Setup
from ..errors import Refusal
from ..inventory import Inventory
from ..node import files
from . import containerd, crio, standalone
from .finding import WARNING, Finding

_KUBELET = ("/var/lib/kubelet", "/etc/kubernetes/kubelet.conf")


@dataclass(frozen=True)
class Configs:
    containerd: Setup
    crio: Path
    named: str = ""  # The engine whose config the user has named.


@dataclass
class _Engine:
    """What one engine's check finds. It may end early, at a file that can't be read."""

    name: str
    main: Path
    examine: Callable[[Inventory, _Engine], None]
    fix: str  # For a missing handler.
    reader: str  # The command that shows what is wrong with its config.
    is_in_use: bool
    has_handler: bool = False
    findings: list[Finding] = field(default_factory=list)


def check(node: Inventory, configs: Configs) -> Iterator[Finding]:
    engines, unread = [], []
    for engine in _engines(node, configs):
        try:
            engine.examine(node, engine)
            engines.append(engine)
        except (OSError, Refusal) as error:
            unread.append((engine, error))
        yield from engine.findings
    for engine, problem in unread:
        if engine.is_in_use:
            yield Finding(
                f"{engine.name}-unreadable",
                WARNING,
                str(problem),
                f"Whether it calls the launcher is unknown, and {engine.name} may not restart.",
                f"Run {engine.reader}, and fix what it reports.",
            )
    if not node.launchers or any(engine.has_handler for engine in engines):
        return
    for engine in engines:
        if engine.is_in_use:
            yield Finding(
                f"{engine.name}-no-handler",
                WARNING,
                f"no runtime handler in {engine.main} names the launcher",
                "Its containers don't pass through ocishim.",
                f"Run ocishim configure {engine.name}{engine.fix}.",
            )


def _engines(node: Inventory, configs: Configs) -> Iterator[_Engine]:
    host, setup = node.host, configs.containerd
    has_crio = configs.crio.exists() or Path(f"{configs.crio}.d").exists()
    # With `ctr`, containerd needs no handler.
    routes = (one.route for one in node.entries if one.pod.name or one.route.engine != "containerd")
    used = {configs.named, *(route.engine.lower().replace("-", "") for route in routes)}
    if any(map(host.has, _KUBELET)) or setup.distribution != CONTAINERD:
        # Docker brings a containerd along, and nothing but a kubelet needs CRI-O.
        sockets = {"crio": crio_engine.SOCKET, "containerd": setup.distribution.socket}
        running = [name for name, path in sockets.items() if host.has(path)]
        used |= used & sockets.keys() or set(running[:1] or sockets)

    if setup.main.exists():
        yield _Engine(
            "containerd",
            setup.main,
            partial(_containerd, setup),
            fix=f", and then {setup.restart}",
            reader=f"containerd --config {setup.main} config dump",
            is_in_use="containerd" in used,
        )
    if has_crio:
        fix = " --write, and then systemctl restart crio"
        yield _Engine("crio", configs.crio, _crio, fix, "crio config", "crio" in used)
    main = Path(f"{host.sysroot}{docker.DEFAULT_PATH}")
    fix = " --write, and then systemctl reload docker"
    yield _Engine("docker", main, _docker, fix, "dockerd --validate", "docker" in used)
    main = Path(f"{host.sysroot}{podman.DEFAULT_PATH}")
    yield _Engine("podman", main, _podman, " --write", "podman info", "podman" in used)


def _containerd(setup: Setup, node: Inventory, engine: _Engine) -> None:
    engine.is_in_use |= "ocishim" in files.peek(str(setup.main))
    for path in k0s.blocking(setup):
        consequence = f"After such an upgrade the node stays down until {path} has gone."
        engine.findings.append(
            Finding("k0s-upgrade-blocked", WARNING, k0s.PROBLEM, consequence, k0s.FIX)
        )
    reading = containerd.read(node.host, setup)
    engine.findings += containerd.check(node, setup, reading)
    engine.has_handler = bool(containerd.handlers(node, config.handlers(reading)))


def _crio(node: Inventory, engine: _Engine) -> None:
    version = () if node.host.sysroot else crio_engine.installed_version()
    loaded = crio_engine.Config.load(engine.main, version)
    engine.is_in_use |= any("ocishim" in path.name for path in loaded.texts)
    engine.findings += crio.check(node.host, loaded)
    engine.has_handler = bool(crio.handlers(node.host, loaded))


def _docker(node: Inventory, engine: _Engine) -> None:
    loaded = docker.Config.load(sysroot=node.host.sysroot)
    engine.main = loaded.main
    engine.is_in_use |= "ocishim" in (loaded.text or "")
    engine.findings += standalone.check(node.host, "docker", loaded.runtimes, loaded.containers())
    engine.findings += standalone.check_dockerd(node.host, loaded)
    engine.has_handler = bool(standalone.handlers(node.host, loaded.runtimes))


def _podman(node: Inventory, engine: _Engine) -> None:
    host = node.host
    engine.is_in_use |= any(Path(f"{engine.main}.d").glob("ocishim*.conf"))
    loaded = podman.Config.load(engine.main, host.sysroot)
    containers = podman.containers(sysroot=host.sysroot)
    engine.findings += standalone.check(host, "podman", loaded.runtimes, containers)
    # `--runtime` takes a path as well.
    by_path = any(one.route.engine == "Podman" and one.route.launcher for one in node.entries)
    engine.has_handler = by_path or bool(standalone.handlers(host, loaded.runtimes))
