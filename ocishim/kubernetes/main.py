"""The installer DaemonSet's program, which runs chrooted into the node.

examples/kubernetes/entrypoint.sh calls `main`. The pod's folder holds the service account's
files, and gets the file `ready` that the probe looks for. Its variables are the chart's values.
"""

import argparse
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ..cli import install, options
from ..engines.containerd import distributions
from ..engines.engine import Location
from ..errors import Refusal, named, quoted
from .api import Api
from .cluster import Cluster
from .loop import REMOVED, Loop
from .steps import Steps, Values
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
        removes = _choice("ACTION", ["install", "remove"], action) == "remove"
        observes = _choice("OBSERVE_ONLY", ["false", "true"]) == "true"
        given = install.parser().parse_args([*DEFAULTS, *words])
        observed = install.isolation(given) if observes else None
        values, interval = _values(given, words), _number("CHECK_SECONDS", 60, 1)
        turns = Turns(api, cluster.node, cluster.namespace, _number("RESTARTS_AT_ONCE", 0, 0))
    except Refusal as error:
        print(f"OcishimFailed: {error}")
        with suppress(OSError, Refusal):
            cluster.announce("OcishimFailed", str(error), is_good=False)
        sys.exit(2)
    steps = Steps(values, cluster, turns)
    summary = Summary(values.launcher, Location(values.config, values.distribution), observed)
    loop = Loop(get("POOL", ""), get("POD_NAME", ""), cluster, steps, summary, removes, observes)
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


def _values(given: argparse.Namespace, words: tuple[str, ...]) -> Values:
    def write_launcher(runtime: Path) -> None:
        # The chart's values are the whole of what is wanted, so an option may go.
        args = [*DEFAULTS, "--force", "--runtime", str(runtime), *words]
        new, _, losers = install.run(install.parser().parse_args(args))
        for line in install.remarks(new.settings, given):
            print(line)
        if losers:
            print(f"these are now protected less: {named(losers)}")

    get = os.environ.get
    return Values(
        launcher=given.prefix / "bin" / given.name,
        write_launcher=write_launcher,
        has_isolated_cpus=lambda: install.may_isolate(given),
        distribution=_choice("DISTRIBUTION", ["", *distributions.ALL]),
        config=Path(get("CONTAINERD_CONFIG", "")) if get("CONTAINERD_CONFIG") else None,
        default_handler=_choice("DEFAULT_HANDLER", ["false", "true"]) == "true",
        may_restart=_choice("RESTART", ["auto", "manual"]) == "auto",
        pause=_number("RESTART_PAUSE_SECONDS", 0, 0),
        startup_taint=get("STARTUP_TAINT", ""),
    )


def _choice(name: str, allowed: list[str], value: str = "") -> str:
    """Without a value, that of the variable counts, or else the first that is allowed."""
    if (value := value or os.environ.get(name) or allowed[0]) not in allowed:
        hint = f"use one of {', '.join(filter(None, allowed))}"
        raise Refusal(f"{name} is {quoted(value)}", hint)
    return value


def _number(name: str, default: int, least: int) -> int:
    try:
        return options.between(least, 600)(os.environ.get(name) or str(default))
    except argparse.ArgumentTypeError as error:
        raise Refusal(f"{name}: {error}", "fix the DaemonSet") from None
