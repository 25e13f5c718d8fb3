"""`./dev scale`: what many installers ask of a real API server. See docs/performance.md.

Each is a thread with the installer's own loop, steps, turns and API client, and its own token.
Only the node below it is simulated.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from ocishim.kubernetes.api import Api
from ocishim.kubernetes.loop import READY

from .support import cluster, fleet
from .support.installer import SimulatedNode, installer, simulating
from .support.parts import CHART, wait_for

CHECK_SECONDS, RESTART_SECONDS, STARTS_A_SECOND = 60, 0.1, 25


class Tally:
    def __init__(self):
        self.lock, self.requests = threading.Lock(), Counter()
        self.restarting = self.most_at_once = 0
        self.ready, self.failures = set(), []
        self.ended = threading.Event()


class CountingApi(Api):
    def call(self, method, *args, **options):
        with self.tally.lock:
            self.tally.requests[
                "settled" if self.node in self.tally.ready else "roll-out", method
            ] += 1
        return super().call(method, *args, **options)


class TimedNode(SimulatedNode):
    def restart(self):
        with self.tally.lock:
            self.tally.restarting += 1
            self.tally.most_at_once = max(self.tally.most_at_once, self.tally.restarting)
        time.sleep(RESTART_SECONDS)
        with self.tally.lock:
            self.tally.restarting -= 1
        super().restart()


def run_installer(name, account, tally):
    place = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": cluster.server_port(),
    }
    api, node = CountingApi(account, place), TimedNode()
    api.node, api.tally, node.tally = name, tally, tally
    loop = installer(api, name, node)
    while not tally.ended.is_set():
        outcome = loop.round()
        if outcome.state == READY:
            tally.ready.add(name)
        elif outcome.state == "Failed":
            tally.failures.append(outcome.message)
        loop.pause(CHECK_SECONDS)


def measure(count, folder):
    tally, names = Tally(), [f"node-{number}" for number in range(count)]
    # It selects no node, so that the cluster makes no pods.
    cluster.helm("install", "ocishim", CHART, "--set", "nodeSelector.none=none")
    for name in names:
        uid = fleet.register(name, {})["metadata"]["uid"]
        cluster.account(folder / name, {"kind": "Node", "name": name, "uid": uid})
    time.sleep(5)  # For the policies to be loaded.
    start = time.monotonic()
    for name in names:
        args = (name, folder / name, tally)
        threading.Thread(target=run_installer, args=args, daemon=True).start()
        time.sleep(1 / STARTS_A_SECOND)
    wait_for(lambda: time.sleep(0.1) or len(tally.ready) == count, 3600, "the roll-out")
    seconds, before = time.monotonic() - start, tally.requests.copy()
    time.sleep(CHECK_SECONDS + 1)
    tally.ended.set()
    quiet = tally.requests - before
    requests = sum(number for (phase, _), number in before.items() if phase == "roll-out")
    writes = sum(number for (_, method), number in quiet.items() if method != "GET")
    cells = [count, f"{quiet.total() / (CHECK_SECONDS + 1):.1f}", writes, f"{seconds:.0f} s"]
    cells += [
        f"{requests} ({requests / count:.1f} a node)",
        tally.most_at_once,
        len(tally.failures),
    ]
    print(
        "|", " | ".join(map(str, cells)), "|", *tally.failures[:1], file=sys.__stdout__, flush=True
    )


def main():
    parser = argparse.ArgumentParser(prog="./dev scale")
    parser.add_argument("--nodes", type=int, nargs="+", default=[250, 1000])
    counts = parser.parse_args().nodes
    titles = ["Nodes", "Requests a second at rest", "Writes at rest", "Roll-out", "Its requests"]
    print("|", " | ".join([*titles, "Most restarts at once", "Failed rounds"]), "|", flush=True)
    for count in counts:
        with (
            tempfile.TemporaryDirectory(prefix="ocishim-") as folder,
            cluster.control_plane(Path(folder, "cluster"), has_kubelets=False),
            simulating(),
            redirect_stdout(StringIO()),  # The installers' logs.
        ):
            measure(count, Path(folder))


if __name__ == "__main__":
    main()
