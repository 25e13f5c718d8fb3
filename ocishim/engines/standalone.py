"""What Docker and Podman share: each stores a runtime's name with a container.

Both look that name up again: dockerd at each start (daemon/start_unix.go in moby), and Podman at
every call (`finalizeCtrSqlite` in libpod/sqlite_state_internal.go).
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import Refusal, named, printable
from ..finding import ERROR, Finding
from ..launchers import launcher
from ..system import programs
from .engine import AFTERWARDS, HANDLER, Engine, Handler, Stored, label


class Standalone(Engine):
    @property
    def how_to_recreate(self) -> str:
        return f"Recreate it with --runtime {HANDLER}, after ocishim configure {self.name} --write"

    def _handler(self, name: str, path: str, *, is_roots: bool = True) -> Handler:
        program = programs.resolve(self.host, path)
        return Handler(f"{self.title}'s runtime {printable(name)}", program, is_roots)

    def _stored(self, id: str, name: str, runtime: str, runtimes: dict[str, str]) -> Stored:
        program = programs.resolve(self.host, runtimes.get(runtime, runtime))
        return Stored(id, label(id, name), program, runtime)

    def _ours(self, runtimes: dict[str, str]) -> dict[str, Path]:
        """Return the runtimes that name a launcher."""
        paths = {name: programs.resolve(self.host, path) for name, path in runtimes.items()}
        sysroot = self.host.sysroot
        return {name: path for name, path in paths.items() if launcher.is_ours(path, sysroot)}

    def _broken_runtimes(self, runtimes: dict[str, str]) -> Iterator[Finding]:
        id = f"{self.name}-runtime-broken"
        again = f"Run ocishim install, and then ocishim configure {self.name} --write."
        for name, path in self._ours(runtimes).items():
            if launcher.is_retired(path) or not (self.host.sysroot or path.exists()):
                yield Finding(
                    id,
                    ERROR,
                    f"{self.title}'s runtime {printable(name)} names {path}, which is uninstalled",
                    "Its containers can't start, or don't pass through ocishim.",
                    again,
                )
        users: dict[str, list[str]] = {}
        with suppress(OSError, Refusal):  # An engine that does not answer starts nothing either.
            for container in [] if self.host.sysroot else self.containers():
                users.setdefault(container.handler, []).append(container.label)
        for name in sorted(users.keys() - runtimes.keys()):
            is_path = name.startswith("/")
            if Path(name).name.startswith(HANDLER) and not (is_path and Path(name).exists()):
                yield Finding(
                    id,
                    ERROR,
                    f"{self.title} lacks the runtime {printable(name)} of {named(users[name])}",
                    "They can't start, or don't pass through ocishim.",
                    "Install that launcher again." if is_path else again,
                )


def refuse_if_needed(name: str, users: list[str]) -> None:
    if users:
        raise Refusal(f"the runtime {name} is needed by {named(users)}", AFTERWARDS)
