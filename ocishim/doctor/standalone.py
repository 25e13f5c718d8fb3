"""Whether Docker and Podman can find the launcher, for new containers and for stopped ones."""

from collections.abc import Iterator
from pathlib import Path

from ..engines import docker, podman
from ..errors import printable
from ..inventory.dependents import named
from ..launchers import launcher
from ..node.host import Host
from ..system import programs
from .finding import ERROR, Finding


def handlers(host: Host, runtimes: dict[str, str]) -> dict[str, Path]:
    """Return the runtimes that name a launcher."""
    programs = {name: programs.resolve(host, path) for name, path in runtimes.items()}
    return {name: path for name, path in programs.items() if launcher.is_ours(path, host.sysroot)}


def check(
    host: Host, engine: str, runtimes: dict[str, str], containers: list[podman.Stored]
) -> Iterator[Finding]:
    again = f"Run ocishim install, and then ocishim configure {engine} --write."
    for name, path in handlers(host, runtimes).items():
        if launcher.is_retired(path) or not (host.sysroot or path.exists()):
            yield Finding(
                f"{engine}-runtime-broken",
                ERROR,
                f"{engine.title()}'s runtime {printable(name)} names {path}, which is uninstalled",
                "Its containers can't start, or don't pass through ocishim.",
                again,
            )
    for name in sorted({one.runtime for one in containers} - runtimes.keys()):
        is_missing = not name.startswith("/") or not (host.sysroot or Path(name).exists())
        if is_missing and Path(name).name.startswith("ocishim"):
            users = named([printable(one.name) for one in containers if one.runtime == name])
            yield Finding(
                f"{engine}-runtime-broken",
                ERROR,
                f"{engine.title()} lacks the runtime {printable(name)}, which {users} need(s)",
                "They can't start, or don't pass through ocishim.",
                "Install that launcher again." if name.startswith("/") else again,
            )


def check_dockerd(host: Host, loaded: docker.Config) -> Iterator[Finding]:
    ours = handlers(host, loaded.runtimes)
    running = docker.loaded_runtimes() if ours and not host.sysroot else None
    for name in ours:
        if running is not None and running.get(name) != loaded.runtimes[name]:
            yield Finding(
                "docker-not-reloaded",
                ERROR,
                f"the running dockerd lacks the runtime {printable(name)} as {loaded.main} has it",
                "Its containers can't start, or don't pass through this launcher.",
                "Run systemctl reload docker.",
            )
