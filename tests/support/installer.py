"""The installer's own loop, steps and turns, on a simulated node and with an API in memory."""

import copy
import itertools
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from ocishim.engines.containerd import distributions
from ocishim.errors import Refusal
from ocishim.kubernetes import steps
from ocishim.kubernetes.api import Api, ApiError
from ocishim.kubernetes.cluster import Cluster
from ocishim.kubernetes.daemon import Daemon
from ocishim.kubernetes.loop import Loop
from ocishim.kubernetes.steps import Steps, Values
from ocishim.kubernetes.turns import Turns

NOWHERE = Path("/nonexistent/ocishim")


class MemoryApi(Api):
    """Objects by their paths, with the API server's merge patches and conflicts."""

    def __init__(self):
        self.objects, self.requests = {}, []
        self.before = lambda method, path: None  # A test's chance to come first, or to fail.
        self._versions = itertools.count(1)

    def call(self, method, path, body=None):
        self.requests.append((method, path))
        self.before(method, path)
        path, _, query = path.partition("?")
        body = copy.deepcopy(body)
        if method == "POST":
            path += "/" + body["metadata"].get("name", f"generated-{next(self._versions)}")
        old = self.objects.get(path)
        if old is None and method != "POST":
            raise ApiError(f"no {path}", "make it", 404)
        if method == "GET" or query == "dryRun=All":
            return copy.deepcopy(old)
        version = body.get("metadata", {}).get("resourceVersion")
        if old and method != "PATCH" and version != old["metadata"]["resourceVersion"]:
            raise ApiError(f"{path} has changed", "read it again", 409)
        self.objects[path] = new = _merged(old, body) if method == "PATCH" else body
        new["metadata"]["resourceVersion"] = next(self._versions)
        return copy.deepcopy(new)

    def below(self, folder):
        return [item for path, item in self.objects.items() if f"/{folder}/" in path]


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old or {}
    new = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}


@dataclass
class SimulatedNode:
    """A config is None without the handler, or else whether the default one has the launcher."""

    distribution: distributions.Distribution = distributions.CONTAINERD
    has_isolated_cpus: bool = True
    has_containerd: bool = True
    has_launcher: bool = False
    on_disk: object = None
    loaded: object = None
    kill_mode: str = "process"
    can_restart: bool = True
    reads_config: bool = True
    restarts: int = 0
    pods: list = field(default_factory=list)
    protections: list = field(default_factory=list)

    def restart(self):
        if not self.can_restart:
            raise Refusal("systemctl restart containerd failed", "see its journal")
        self.restarts += 1
        self.loaded = self.on_disk if self.reads_config else self.loaded

    def setup(self):
        setup = distributions.Setup(self.distribution, NOWHERE / "config.toml", "containerd")
        vars(setup)["node"] = self
        return setup

    def change(self, wanted):
        def apply():
            self.on_disk = wanted
            if self.distribution == distributions.K0S:
                self.restart()

        rewrites = ["the config"] * (wanted != self.on_disk)
        return SimpleNamespace(
            setup=self.setup(), rewrites=rewrites, expected={"is": wanted}, diff=str, apply=apply
        )


class _Daemon(Daemon):
    def lacks(self, reading, launcher):
        return self.setup.node.loaded != reading["is"]

    def pods(self, handler):
        return self.setup.node.pods

    def _systemctl(self, verb, *args):
        return self.setup.node.kill_mode if verb == "show" else self.setup.node.restart()


class _Steps(Steps):
    def setup(self):
        return self.node.setup()

    def has_launcher(self):
        return self.node.has_launcher

    def has_containerd(self):
        return self.node.has_containerd

    def _protected(self):
        return []

    def _plan(self, default):
        return self.node.change(default)

    def _keep_launcher(self, change):
        self.node.has_launcher, self._written = True, b"launcher"


def simulating():
    """Keeps the steps away from this machine."""
    return mock.patch.multiple(
        steps,
        Daemon=_Daemon,
        plan=SimpleNamespace(remove=lambda setup, _: setup.node.change(None)),
        dump=SimpleNamespace(of_path=lambda *_: {}),
        lock=SimpleNamespace(held=nullcontext),
        uninstall=mock.Mock(),
        COMMAND_FOLDERS=(),
        PYTHONS=NOWHERE,
    )


def installer(
    api, name, node, *, pool="", slots=1, removes=False, observes=False, launcher=NOWHERE, **values
):
    usual = {"default_handler": False, "may_restart": True, "pause": 0}
    values = Values(launcher, print, lambda: node.has_isolated_cpus, "", None, **usual | values)
    cluster = Cluster(api, name, "ocishim")
    own_steps = _Steps(values, cluster, Turns(api, name, "ocishim", slots))
    own_steps.node = node
    summary = SimpleNamespace(read=lambda _: ({"isolated": "4-63"}, node.protections))
    return Loop(pool, f"installer-of-{name}", cluster, own_steps, summary, removes, observes)
