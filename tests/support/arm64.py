"""What only the arm64 guest does. It isolates CPUs 2-3."""

import os
import time
from pathlib import Path

from .bed import Bed, in_pod, run
from .execs import spinning
from .parts import BUSYBOX
from .watching import watching

OFFER = ("--shared-cpus", "1")


def new_bed():
    """This machine's bed holds programs for x86."""
    bed = Bed()
    bed.launcher("old-runc", *OFFER)
    return bed


def machine():
    return os.uname().machine, os.sysconf("SC_PAGE_SIZE")


def findings(bed):
    """Return doctor's, and the kernel's lines for the interrupts that have fired on CPU 2."""
    with bed.container("old-runc", "2-3", "definitive", options=OFFER) as box:
        found = box.findings()
    rows = map(str.split, Path("/proc/interrupts").read_text().splitlines()[1:])
    return found, [row[-1] for row in rows if row[0][0].isdigit() and row[3] != "0"]


def watched(bed):
    """Return the last object of a watch, with a shared probe and an intruder from the host."""
    pod = bed.container("old-runc", "2", "definitive", "shared", options=OFFER, edit=in_pod("du"))
    with pod as box, watching(box, "--json", "--seconds", "900") as watch:
        with spinning("2", box.cpuset_dir):
            box.call(*box.engine_args(["true"]), capture_output=False)
        run(BUSYBOX, "taskset", "-c", "3", "/usr/bin/basename", "x")
        watch.await_value('execs_total{result="placed"}')
        time.sleep(2)
        return watch.summary()


def version_in_image(image):
    """Run the image's code with its own Python, from the place that the installer gives that."""
    run("mkdir", "-p", "/opt/ocishim")
    run("cp", "-a", image / "python", "/opt/ocishim/")
    (python,) = Path("/opt/ocishim/python").glob("*/bin/python3")
    run(python, "-I", "-S", "-c", "import ctypes, sqlite3, ssl")
    return run(python, "-B", "-m", "ocishim", "version", cwd=image / "code", text=True).stdout
