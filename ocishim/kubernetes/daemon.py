"""The node's running containerd, as the installer's pod reaches it."""

import os
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from ..engines.containerd import config, cri
from ..engines.containerd.distributions import K0S, Setup
from ..engines.toml import Table
from ..errors import Refusal, printable

T = TypeVar("T")


class Daemon:
    def __init__(self, setup: Setup, reading: Table) -> None:
        self.setup = setup
        self.socket = setup.socket(reading)
        self.journal = f"see journalctl -u {setup.units[0]} on the node"

    def lacks(self, reading: Table, launcher: str) -> bool:
        """Whether it has yet to load a change to a handler that names the launcher."""
        running = self._ask(lambda: cri.handlers(self.socket))
        wanted = {"default": config.default_handler(reading), **config.handlers(reading)}
        return any(
            config.binary(tables.get(name, {})) == launcher
            for name in cri.outdated(running, reading)
            for tables in (running, wanted)
        )

    def pods(self, handler: str) -> list[str]:
        return self._ask(lambda: cri.pods(self.socket, handler))

    def check_restart(self) -> None:
        """systemd ends a unit's other processes with it, and the shims are among those."""
        unit = self.setup.units[0]
        mode = self._systemctl("show", "--value", "--property=KillMode", unit)
        if mode not in ("process", "none") and self.setup.distribution != K0S:
            problem = f"the unit {unit} has KillMode={mode}, so its restart would end running pods"
            raise Refusal(problem, "give it KillMode=process, or restart it in your own window")

    def restart(self) -> None:
        if self.setup.distribution == K0S:  # It watches its drop-ins, and restarts containerd.
            time.sleep(20)
        else:
            self._systemctl("restart", self.setup.units[0])

    def _systemctl(self, *args: str) -> str:
        # systemctl ignores a chroot, and its private socket refuses other pid namespaces.
        env = {**os.environ, "SYSTEMD_IGNORE_CHROOT": "1", "SYSTEMCTL_FORCE_BUS": "1"}
        result = subprocess.run(["systemctl", *args], env=env, capture_output=True, text=True)
        if result.returncode:
            reason = printable(result.stderr.strip(), 400)
            raise Refusal(f"systemctl {' '.join(args)} failed: {reason}", self.journal)
        return result.stdout.strip()

    def _ask(self, question: Callable[[], T]) -> T:
        """Wait for a daemon that is still starting."""
        end = time.monotonic() + 120
        while True:
            try:
                return question()
            except OSError as error:
                if time.monotonic() > end:
                    problem = f"containerd does not answer at {self.socket}: {error}"
                    raise Refusal(problem, self.journal) from None
                time.sleep(1)
