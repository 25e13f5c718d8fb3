"""Brings a node to the state that is asked for. Each step may be repeated at any time.

No step may put a running pod at risk. A pod of the RuntimeClass selects the node's label, and a
kubelet that starts kills each pod whose selector fails (kubernetes issue 124586). It needs the
handler for as long as containerd knows it, even finished, and the launcher for its probes. So
these three go only after it.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..doctor import launchers
from ..engines import callers
from ..engines.containerd import config, distributions, dump, place, plan
from ..engines.containerd.change import CheckedChange
from ..engines.containerd.engine import Containerd
from ..engines.engine import HANDLER
from ..errors import Refusal, named, printable
from ..finding import ERROR
from ..inventory import Inventory, discover
from ..launchers import launcher
from ..node.host import Host
from ..setup import command, lock, uninstall
from ..system import selinux
from ..system.rewrite import text_of
from .cluster import READY_LABEL, Cluster
from .daemon import Daemon
from .turns import Turns

PYTHONS = Path("/opt/ocishim/python")  # Where the image puts its own, on a node that has none.
COMMAND_FOLDERS = (Path("/usr/local/bin"), Path("/opt/bin"))
RESTARTS_AN_HOUR = 4
RESTART_LABEL = "ocishim/restart"


class Waiting(Refusal):
    """Nothing is broken, but the next step is someone else's."""

    def __init__(self, reason: str, problem: str, hint: str, public: str = "") -> None:
        super().__init__(problem, hint)
        self.reason = reason  # For the Event.
        self.public = public  # The Event's text, if the problem names pods.


@dataclass(frozen=True)
class Values:
    """Those of the chart that concern a node."""

    launcher: Path
    write_launcher: Callable[[Path], object]  # Given the default handler's runtime.
    has_isolated_cpus: Callable[[], bool]
    distribution: str
    config: Path | None
    default_handler: bool
    may_restart: bool
    pause: float  # Seconds between this node's restart and the next one's.
    startup_taint: str = ""


class Steps:
    def __init__(self, values: Values, cluster: Cluster, turns: Turns) -> None:
        self.values, self.cluster, self.turns = values, cluster, turns
        self._written = b""
        self._restarts: list[float] = []
        self._holders: list[str] = []
        self._settled: tuple[object, CheckedChange] | None = None

    def install(self) -> str:
        """Return what the operator should know, or nothing."""
        if not self._written:
            self.cluster.check_access()
        # Before all that can fail, or a containerd that stays down would let the turn lapse.
        self.turns.renew()
        # Planned first, so that a config that can't take the handler leaves the node as it was.
        change = self._plan(self.values.default_handler)
        self._keep_launcher(change)
        self._load(change)
        self.cluster.set_label(True)
        self.cluster.remove_taint(self.values.startup_taint)
        self._end_turn()
        return f"{place.K0S_PROBLEM}. {place.K0S_FIX}" if place.blocking_k0s(change.setup) else ""

    def keep_what_is_there(self) -> None:
        """On a node with no isolated CPU, only upgrade a launcher that pods may be using."""
        self.turns.renew()
        if self.has_launcher():
            self._keep_launcher(self._plan(self.values.default_handler))
        if READY_LABEL in self.cluster.labels:  # It may have been reimaged.
            self.cluster.set_label(self.has_launcher() and bool(self._daemon().pods(HANDLER)))
        self.turns.end()

    def repair(self) -> None:
        """Keep a launcher that this installer has written. That needs no API server."""
        if self._written:
            self._keep_launcher(self._plan(self.values.default_handler))

    def has_launcher(self) -> bool:
        return launcher.is_launcher(self.values.launcher)

    def has_containerd(self) -> bool:
        return bool(distributions.find(self.values.distribution, self.values.config).containerd)

    def remove(self) -> None:
        self.turns.renew()
        path, self._written = self.values.launcher, b""
        pods: list[str] = []
        if (path.exists() or self.values.has_isolated_cpus()) and self.has_containerd():
            daemon = self._daemon()
            if not daemon.pods(HANDLER):
                self._load(plan.remove(self.setup(), HANDLER))
            elif path.exists():
                self._load(self._plan(default=False))
            pods = daemon.pods(HANDLER)  # One may have started before the handler went.
        self.cluster.set_label(bool(pods))
        self._end_turn()
        if users := sorted({*pods, *self._protected()}):
            stays, names = f"ocishim stays for {len(users)} pod(s)", named([*map(printable, users)])
            hint = "it goes when they have been deleted or moved"
            public = f"{stays}, which kubectl describe ocishimnode names; {hint}"
            raise Waiting("PodsRemain", f"{stays}: {names}", hint, public)
        # Other containers may have been started through it, so the path stays.
        with lock.held():
            uninstall.retire(path.parents[1], path.name)
            for folder in COMMAND_FOLDERS:
                with suppress(OSError):
                    command.unlink(folder)
        shutil.rmtree(PYTHONS, ignore_errors=True)

    def setup(self) -> distributions.Setup:
        setup = distributions.find(self.values.distribution, self.values.config)
        if not setup.containerd:
            raise Refusal("this node has no containerd", "don't select it for ocishim")
        return setup

    def _daemon(self) -> Daemon:
        setup = self.setup()
        return Daemon(setup, dump.of_path(setup.containerd, setup.main))

    def _plan(self, default: bool) -> CheckedChange:
        """Planning starts containerd several times, so it is skipped while no file changes."""
        setup = self.setup()
        basis = default, config.load(setup.main), [*map(text_of, place.sources(setup, HANDLER))]
        if not self._settled or self._settled[0] != basis or self._settled[1].rewrites:
            self._settled = basis, plan.add(setup, HANDLER, str(self.values.launcher), default)
        return self._settled[1]

    @lock.held()
    def _keep_launcher(self, change: CheckedChange) -> None:
        path = self.values.launcher
        plan.clear_drafts(change.setup)
        if self._written and launcher.head(path) == self._written and not self._faults():
            _prune_pythons(launcher.read(path).settings.python)
        else:
            selinux.relabel(PYTHONS.rglob("*"))
            runtime = discover.real_runtime(change.model_binary, change.setup.bin_dirs)
            self.values.write_launcher(runtime)
            print(f"installed {path} in front of {runtime}")
            if faults := self._faults(ERROR):
                raise Refusal("; ".join(faults), "run ocishim doctor on the node")
            self._written = launcher.head(path)
        if change.rewrites:  # Those would make it a handler.
            callers.check(Containerd(Host()), launcher.read(path))
        for folder in COMMAND_FOLDERS:  # Some systems have the first read-only.
            with suppress(OSError):
                if command.link(path, folder):
                    break

    def _faults(self, severity: str = "") -> list[str]:
        found = launchers.check(Inventory(Host()), launcher.read(self.values.launcher))
        fixable = (finding for finding in found if finding.id != "launcher-writable")
        return [finding.problem for finding in fixable if severity in ("", finding.severity)]

    def _load(self, change: CheckedChange) -> None:
        """Write the config, and see to it that the running containerd has it."""
        daemon, path = Daemon(change.setup, change.expected), str(self.values.launcher)
        may_restart = self.values.may_restart or self.cluster.labels.get(RESTART_LABEL) == "allowed"
        allow = f"kubectl label node {self.cluster.node} {RESTART_LABEL}=allowed"
        # k0s restarts containerd by itself at any write, so there that must wait as well.
        write_restarts = bool(change.rewrites) and change.setup.distribution == distributions.K0S
        if write_restarts and not may_restart:
            problem = "k0s restarts containerd as soon as its config is written"
            raise Waiting("RestartNeeded", problem, f"run {allow} when it suits you")
        must_restart = write_restarts or daemon.lacks(change.expected, path)
        if must_restart and may_restart:
            daemon.check_restart()
            self._take_turn()
        if change.rewrites:
            print(change.diff().rstrip())
            with lock.held():
                change.apply()
        if not must_restart:
            return
        if not may_restart:
            problem = "containerd's config is written, but the running containerd has not loaded it"
            hint = f"when it suits you, run {change.setup.restart}, or {allow}"
            raise Waiting("RestartNeeded", problem, hint)
        print("restarting containerd")
        self._restarts.append(time.monotonic())
        daemon.restart()
        if daemon.lacks(change.expected, path):
            problem = f"containerd has restarted, but not with {change.setup.main}"
            raise Refusal(problem, "name the config that it reads in containerdConfig")

    def _take_turn(self) -> None:
        is_ours = self.turns.take()
        earlier, self._holders = self._holders, self.turns.holders
        if not is_ours:
            hint = "see kubectl get ocishimnodes; a deleted node loses its turn after 15 minutes"
            # To name each holder in turn would cost every waiting node a write.
            slow = [printable(node) for node in self._holders if node in earlier]
            problem = f"containerd's restart waits for that of {named(slow) or 'another node'}"
            raise Waiting("WaitingForTurn", problem, hint)
        self._restarts = [then for then in self._restarts if then > time.monotonic() - 3600]
        if len(self._restarts) >= RESTARTS_AN_HOUR:
            problem = (
                f"containerd has lost or ignored the handler {RESTARTS_AN_HOUR} times this hour"
            )
            raise Refusal(problem, "see what else writes its config")

    def _end_turn(self) -> None:
        """Only a node that works again gets here, so a failure stops the roll-out."""
        if self.turns.held:
            since = time.monotonic() - max(self._restarts, default=float("-inf"))
            time.sleep(max(0.0, self.values.pause - since))
            self.turns.end()

    def _protected(self) -> list[str]:
        """Return the pods whose CPUs the launcher guards, whichever handler they have."""
        if not self.has_launcher():
            return []
        path = self.values.launcher
        node = Inventory(Host(), named=path)
        served = (entry for entry in node.entries if entry.route.program == path and entry.cpus)
        return [f"{entry.pod.namespace}/{entry.pod.name}" for entry in served if node.owned(entry)]


def _prune_pythons(in_use: str) -> None:
    for folder in PYTHONS.glob("*"):
        if not any(Path(python).is_relative_to(folder) for python in (in_use, sys.executable)):
            shutil.rmtree(folder, ignore_errors=True)
