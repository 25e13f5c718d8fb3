"""`ocishim watch` as an operator runs it."""

import json
import re
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from .bed import ocishim
from .parts import CHECKOUT, IS_GUEST, PYTHON, Seen, free_port, wait_for


def fetch(url, token=None):
    request = urllib.request.Request(
        url, headers={"Authorization": f"Bearer {token}"} if token else {}
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as response:
        return response.read().decode()


def scrape(address, token=None):
    return fetch(f"http://{address}/metrics", token)


def value(text, series):
    """Return the sum of the series that start so."""
    return sum(map(float, re.findall(rf"(?m)^ocishim_{re.escape(series)}.* (\S+)$", text)))


class Watching:
    def __init__(self, process, address, output):
        self.process, self.address, self._output = process, address, output

    def metrics(self):
        try:
            return scrape(self.address)
        except OSError:
            if self.process.poll() is not None:
                raise RuntimeError(self.output()) from None
            return ""

    def await_value(self, series, least=1):
        wait_for(
            lambda: value(self.metrics(), series) >= least,
            400 if IS_GUEST else 30,
            series,
        )

    def output(self):
        """The line that tells of the start is left out, as it may be on stderr."""
        return re.sub(r"(?m)^\S+Z start host=.*\n", "", Path(self._output.name).read_text())

    def stop(self):
        """Return what it has printed, stderr included."""
        self.process.terminate()
        if self.process.wait(60):
            raise RuntimeError(self.output())
        return self.output()

    def summary(self):
        return json.loads(self.stop())


@contextmanager
def judging(*options, seconds, limit):
    """Run a test, and the body once it has started. What it yields gets `status` and `report`."""
    options = [f"--seconds={seconds}", f"--max-gap={limit}", "--json", *options]
    command = [PYTHON, "-B", "-m", "ocishim", "watch", *map(str, options)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT, text=True, **streams) as process:
        try:
            if " start host=" not in (line := process.stderr.readline()):
                raise RuntimeError(line + process.stderr.read())
            yield (seen := Seen(pid=process.pid, end=time.monotonic() + seconds))
            output, errors = process.communicate()
            assert not errors, errors
            seen.status, seen.report = process.returncode, json.loads(output)
        finally:
            process.kill()


def interrupts_of_a_run(cpu):
    """Return how many cross-CPU calls a short watch sends to a CPU."""

    def count():
        return int(re.search(r"CAL:(.*)", Path("/proc/interrupts").read_text())[1].split()[cpu])

    before = count()
    ocishim(
        "watch", "--seconds=0.1", f"--isolated={cpu}", prefix=["taskset", "-c", str(int(not cpu))]
    )
    return count() - before


def brief(report):
    """Return what explains a verdict that a test did not expect."""
    keys = ("seconds", "thread", "reason", "cause", "mend")
    lines = [report["verdict"] | {"unseen": ""}, *report["threads"][:4], *report["untraced"]]
    for gap in report["worst"][:3]:
        lines.append([*map(gap.get, keys), [(p["name"], p["seconds"]) for p in gap["ran"]]])
    return "\n".join(map(str, [*lines, *report["hung"]]))


@contextmanager
def watching(box, *options, python=PYTHON):
    """Watch the containers under a box's root."""
    port = free_port()
    where = ["--root", box.root, "--launcher", box.launcher, "--listen", str(port)]
    command = [python, "-B", "-m", "ocishim", "watch", *where, *options]
    with tempfile.NamedTemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(command, cwd=CHECKOUT, start_new_session=True, **streams) as process:
            try:
                one = Watching(process, f"127.0.0.1:{port}", output)
                one.await_value("isolated_cpus")
                yield one
            finally:
                process.terminate()
