"""Where `./dev` puts the runtimes and kernels."""

import os
import shutil
import socket
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from ocishim.node import procfs

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("OCISHIM_CACHE", "/var/cache/ocishim-dev"))
# The parts that only tests with the marker `long` may use. `./dev test` hides them from the others.
LONG_PARTS = Path(os.environ.get("OCISHIM_LONG_PARTS", "/nonexistent/only-for-long-tests"))
PYTHON = shutil.which("/usr/bin/python3") or sys.executable
OLDEST_PYTHON = CACHE / "oldest/bin/python3.9"
IS_GUEST = Path("/agent").exists()
BUSYBOX = Path("/bin/busybox")
RUNTIMES = {
    "old-runc": Path(shutil.which("runc", path="/usr/sbin:/usr/bin") or "/usr/sbin/runc"),
    "new-runc": CACHE / "runtimes/bin/runc",
    "crun": CACHE / "runtimes/bin/crun",
    "old-crun": CACHE / "oldest/bin/crun",
    "unstable-runc": LONG_PARTS / "unstable/usr/bin/runc",
    "unstable-crun": LONG_PARTS / "unstable/usr/bin/crun",
}
CONTAINERDS = {
    "1.6": Path("/usr/bin/containerd"),
    "1.7": CACHE / "containerd-1.7/usr/bin/containerd",
    "2": LONG_PARTS / "containerd-2/usr/bin/containerd",
}
FIRST_RELEASE = "47f16b2"  # Format 1.
SECOND_RELEASE = "e28502a"  # Format 2.
THIRD_RELEASE = "28c4986"  # Format 5.
PODMAN_5 = LONG_PARTS / "podman-5/bin/podman"
COMPOSE = LONG_PARTS / "compose/bin/docker-compose"
WORKLOADS = CACHE / "workloads"
TUNED = LONG_PARTS / "tuned"
KUBERNETES = CACHE / "kubernetes/bin"
CHART = CHECKOUT / "examples/helm/ocishim"
PROMETHEUS = CACHE / "prometheus/usr/bin"
UNSTABLE = ("unstable-runc", "unstable-crun")
WORKAROUNDS = Counter()  # For faults that are not ours. The report of each run gives the counts.
MAIN_RUNTIMES = ("old-runc", "new-runc", "crun")


class Seen(SimpleNamespace):
    """What a helper has observed, for a test to judge. A guest can send it back."""


def descendants(pid):
    return procfs.with_descendants(procfs.children(pid))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def wait_for(condition, seconds=20.0, what="a condition"):
    """Return the condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"gave up on {what} after {seconds} s")
        time.sleep(min(0.5, seconds / 2000))
    return value
