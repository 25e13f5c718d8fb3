"""The installer DaemonSet's program, which runs chrooted into the node.

examples/kubernetes/entrypoint.sh calls `main`. The pod's folder holds the service account's
files, and gets the file `ready` that the probe looks for. docs/kubernetes.md lists the variables.
"""

import argparse
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ..cli import install, options
from ..engines.containerd import distributions
from ..engines.containerd.engine import Containerd
from ..engines.engine import Location
from ..errors import Refusal, named, quoted
from ..node.host import Host
from .api import Api
from .cluster import Cluster
from .loop import REMOVED, Identity, Loop
from .steps import Orders, Steps
from .summary import Summary
from .turns import Turns

DEFAULTS = ["--prefix", "/opt/ocishim", "--name", "ocishim-runtime"]


def main(action: str, pod_dir: str, *words: str) -> None:
    # As PID 1 this has no default action. The node is left as it is: pods may need the launcher.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    get, ready = os.environ.get, Path(pod_dir, "ready")
    api = Api(Path(pod_dir, "account"), os.environ)
    cluster = Cluster(api, os.environ["NODE_NAME"], get("POD_NAMESPACE", ""))
    try:
        removes = _choice("ACTION", action, ["install", "remove"]) == "remove"
        orders, interval = _orders(list(words)), _number("CHECK_SECONDS", 60, 1)
        turns = Turns(api, cluster.node, cluster.namespace, _number("RESTARTS_AT_ONCE", 0, 0))
    except Refusal as error:
        print(f"OcishimFailed: {error}")
        with suppress(OSError, Refusal):
            cluster.announce("OcishimFailed", str(error), is_good=False)
        sys.exit(2)
    steps = Steps(orders, cluster, turns, print)
    identity = Identity(get("POOL", ""), get("POD_NAME", ""))
    summary = Summary(
        orders.launcher, Containerd(Host(), Location(orders.config, orders.distribution))
    )
    loop = Loop(identity, cluster, steps, summary, print, removes=removes)
    try:
        # If its Python has gone, the pod starts anew and brings another. A removal deletes that.
        while os.path.exists(sys.executable) or loop.removes:
            if loop.round().is_done:
                ready.touch()
            else:
                ready.unlink(missing_ok=True)
            if os.path.exists(sys.executable) or loop.outcome.state == REMOVED:
                loop.pause(interval)
    finally:
        loop.leave()


def _orders(words: list[str]) -> Orders:
    def write_launcher(runtime: Path) -> None:
        # The chart's values are the whole of what is wanted, so an option may go.
        args = [*DEFAULTS, "--force", "--runtime", str(runtime), *words]
        new, _, losers = install.run(install.parser().parse_args(args))
        for line in install.remarks(new.settings, given):
            print(line)
        if losers:
            print(f"these are now protected less: {named(losers)}")

    given, get = install.parser().parse_args([*DEFAULTS, *words]), os.environ.get
    return Orders(
        launcher=given.prefix / "bin" / given.name,
        write_launcher=write_launcher,
        has_isolated_cpus=lambda: install.may_isolate(given),
        distribution=_setting("DISTRIBUTION", ["", *distributions.ALL]),
        config=Path(get("CONTAINERD_CONFIG", "")) if get("CONTAINERD_CONFIG") else None,
        default_handler=_setting("DEFAULT_HANDLER", ["false", "true"]) == "true",
        may_restart=_setting("RESTART", ["auto", "manual"]) == "auto",
        pause=_number("RESTART_PAUSE_SECONDS", 0, 0),
    )


def _setting(name: str, allowed: list[str]) -> str:
    """The first value is the default."""
    return _choice(name, os.environ.get(name) or allowed[0], allowed)


def _choice(name: str, value: str, allowed: list[str]) -> str:
    if value not in allowed:
        hint = f"use one of {', '.join(filter(None, allowed))}"
        raise Refusal(f"{name} is {quoted(value)}", hint)
    return value


def _number(name: str, default: int, least: int) -> int:
    try:
        return int(options.between(least, 600, int)(os.environ.get(name) or str(default)))
    except argparse.ArgumentTypeError as error:
        raise Refusal(f"{name}: {error}", "fix the DaemonSet") from None
