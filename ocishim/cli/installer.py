"""The installer DaemonSet's program, which runs chrooted into the node.

examples/kubernetes/entrypoint.sh calls `main`. The pod's folder holds the service account's
files, and gets the file `ready` that the probe looks for. docs/kubernetes.md lists the variables.
"""

import argparse
import errno
import os
import signal
import sys
import time
from pathlib import Path

from ..engines.containerd import distributions
from ..errors import Refusal, quoted
from ..inventory.dependents import named
from ..kubernetes.cluster import Cluster
from ..kubernetes.steps import Orders, Steps, Waiting
from . import install, options

DEFAULTS = ["--prefix", "/opt/ocishim", "--name", "ocishim-runtime"]
EVENT_SECONDS = 1800  # The API server forgets an Event after an hour.


def main(action: str, pod_dir: str, *words: str) -> None:
    # As PID 1 this has no default action. The node is left as it is: pods may need the launcher.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    cluster, ready = Cluster(Path(pod_dir, "account"), os.environ), Path(pod_dir, "ready")
    reporter = _Reporter(cluster)
    try:
        _choice("ACTION", action, ["install", "remove"])
        steps = Steps(_orders(list(words)), cluster, print)
        interval = _number("CHECK_SECONDS", 60, 1)
    except Refusal as error:
        reporter.report("OcishimFailed", str(error))
        sys.exit(2)
    # If its Python has gone, the pod starts anew and brings another.
    while os.path.exists(sys.executable):
        reason, message = _attempt(steps, action)
        if is_done := reason in ("OcishimReady", "OcishimRemoved"):
            ready.touch()
        else:
            ready.unlink(missing_ok=True)
        reporter.report(reason, message, is_done)
        if reason == "OcishimRemoved":
            signal.pause()
        time.sleep(interval if reason != "OcishimWaitingForTurn" else min(interval, 10))


def _attempt(steps: Steps, action: str) -> tuple[str, str]:
    """Return an Event's reason and message."""
    try:
        if action == "remove":
            steps.remove()
            return "OcishimRemoved", f"{steps.orders.launcher} only calls the runtime now"
        remark = steps.install()
        return "OcishimReady", f"containerd runs {steps.orders.launcher}{remark and '; '}{remark}"
    except Waiting as error:
        return f"Ocishim{error.reason}", str(error)
    except Refusal as error:
        return "OcishimFailed", str(error)
    except OSError as error:
        hint = "; check the chart's value distribution" if error.errno == errno.EROFS else ""
        return "OcishimFailed", f"{error}{hint}"
    except Exception as error:  # A pod that only crashes would leave the node's Events silent.
        return "OcishimFailed", f"{error!r}; this is a fault in ocishim, so report it"


class _Reporter:
    """Tells the log and the cluster of each change of state."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.printed = self.announced = ""
        self.time = 0.0

    def report(self, reason: str, message: str, is_good: bool = False) -> None:
        if (line := f"{reason}: {message}") != self.printed:
            print(line)
            self.printed = line
        if line != self.announced or (not is_good and time.time() > self.time + EVENT_SECONDS):
            try:
                self.cluster.announce(reason, message, is_good)
                self.announced, self.time = line, time.time()
            except (OSError, Refusal) as error:
                print(f"no Event was made: {error}")


def _orders(words: list[str]) -> Orders:
    def write_launcher(runtime: Path) -> None:
        # The chart's values are the whole of what is wanted, so an option may go.
        args = [*DEFAULTS, "--force", "--runtime", str(runtime), *words]
        if losers := install.run(install.parser().parse_args(args))[2]:
            print(f"these are now protected less: {named(losers)}")

    given, get = install.parser().parse_args([*DEFAULTS, *words]), os.environ.get
    return Orders(
        launcher=given.prefix / "bin" / given.name,
        write_launcher=write_launcher,
        distribution=_setting("DISTRIBUTION", ["", *distributions.ALL]),
        config=Path(get("CONTAINERD_CONFIG", "")) if get("CONTAINERD_CONFIG") else None,
        default_handler=_setting("DEFAULT_HANDLER", ["false", "true"]) == "true",
        may_restart=_setting("RESTART", ["auto", "manual"]) == "auto",
        restarts_at_once=_number("RESTARTS_AT_ONCE", 0, 0),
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
