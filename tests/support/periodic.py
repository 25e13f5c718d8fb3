"""tests/programs/periodic.c: a workload that measures its own lateness."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from .bed import CGROUPS, run
from .parts import CHECKOUT, IS_GUEST, wait_for


def build(bed):
    """Put it in the bed's image. A guest sees it only if it boots afterwards."""
    if not (path := bed.rootfs / "bin/periodic").exists():
        run("gcc", "-O2", "-static", "-pthread", "-o", path, CHECKOUT / "tests/programs/periodic.c")
    return path


def arguments(kind, seconds, cpu, priority=0):
    if priority and not IS_GUEST:
        raise RuntimeError("real-time loops belong in the guest")
    return [kind, str(round(seconds * 1e6)), str(cpu), str(priority)]


class Periodic:
    def __init__(self, pid, output):
        self.pid, self._output = pid, output
        wait_for(self._lines, 60, "periodic to be ready")

    def _lines(self):
        return self._output.read_text().splitlines()

    def lateness(self):
        """Return its greatest since the last call, in seconds."""
        count = len(self._lines())
        os.kill(self.pid, signal.SIGUSR1)
        return int(wait_for(lambda: self._lines()[count:], 60)[0].split()[1]) / 1e9

    @property
    def tid(self):
        return self.thread("cycle")

    def thread(self, name):
        names = Path(f"/proc/{self.pid}/task").glob("*/comm")
        return next(int(path.parent.name) for path in names if path.read_text() == f"{name}\n")


def join(box):
    """Become one of a container's own processes, in all of its cgroups."""
    for folder in (CGROUPS / box.cgroup, *CGROUPS.glob(f"*/{box.cgroup}")):
        if (folder / "cgroup.procs").exists():
            (folder / "cgroup.procs").write_text("0")


@contextmanager
def running(bed, box, *args, extra=(), by_exec=False, stdin=subprocess.DEVNULL):
    """Run it in a container, or in none. The arguments are those of `arguments`."""
    output, words = bed.dir / f"periodic-{os.urandom(4).hex()}", [*arguments(*args), *extra]
    with output.open("w") as file:
        if by_exec:
            call = box.engine_args(["periodic", *words], capabilities=_CAPABILITIES)
            box.call(*call, capture_output=False, stdout=file)
            pid, process = int((box.bundle / "exec.pid").read_text()), None
        else:
            first = (lambda: join(box)) if box else None
            process = subprocess.Popen(
                [build(bed), *words], stdin=stdin, stdout=file, preexec_fn=first
            )
            pid = process.pid
    try:
        yield Periodic(pid, output)
    finally:
        if process:
            process.kill()
            process.wait()
        else:
            os.kill(pid, signal.SIGKILL)


_CAPABILITIES = {name: ["CAP_SYS_NICE"] for name in ("bounding", "effective", "permitted")}
