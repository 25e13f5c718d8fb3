"""The kernel's work on an isolated CPU, and who asks for it. Runs in a guest that isolates 2-3."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ocishim.node import procfs

from .bed import in_pod, is_unified, ocishim, polling, run
from .execs import spinning
from .parts import WORKLOADS, wait_for
from .watching import watching

CPU = 3
AGENTS = {
    "telegraf": "fd = os.open('/dev/cpu/3/msr', os.O_RDONLY); os.pread(fd, 8, 0x10); os.close(fd)",
    "collectd": "open('/proc/sys/vm/stat_refresh').read()",
    "backup": "os.sched_setaffinity(0, {3}); sum(range(200_000))",
}
AGENT = """
import os, time
while True:
    time.sleep(0.2)
    try:
        {}
    except OSError:
        pass
"""
PIN = "import os; os.sched_setaffinity(0, {3})\n"
# KSM merges these pages again after each time that they are written.
_MERGEABLE = """
import mmap, time
memory = mmap.mmap(-1, 8 * 4096, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_MERGEABLE)
while True:
    memory[::4096] = b"x" * 8
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        pass
"""
_SENDS = """
import socket, time
client = socket.socket(type=socket.SOCK_DGRAM)
while True:
    client.sendto(b"x", ("192.0.2.2", 9))
    time.sleep(0.05)
"""
_HOG = """
import os, sys, time
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(60))
os.sched_setaffinity(0, {3})
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    pass
os.sched_setaffinity(0, {0})
"""


def _pod(bed, name="ran", cpus="2-3"):
    return bed.container("new-runc", cpus, "definitive", edit=in_pod("du", name))


def program(name):
    """Return a Python that has this name."""
    if not (path := Path("/run", name)).exists():
        path.symlink_to(os.path.realpath(sys.executable))
    return path


@contextmanager
def process(box, *command, cpus=(CPU,), **options):
    def join():
        (box.cpuset_dir / "cgroup.procs").write_text("0")
        os.sched_setaffinity(0, cpus)

    with subprocess.Popen(command, preexec_fn=join, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def _unit(name, code, *args, wait=False, properties=()):
    options = [*properties, *(["--wait"] if wait else [])]
    options += ["--quiet", f"--unit={name}", f"--description={name}", "-pDefaultDependencies=no"]
    Path(f"/run/{name}.py").write_text(code)
    run("systemd-run", *options, program(name), "-IS", f"/run/{name}.py", *args)


@contextmanager
def service(name, code, *properties):
    """Yield its pid."""
    _unit(name, code, properties=properties)
    try:
        yield int(run("systemctl", "show", "--value", "-pMainPID", name).stdout)
    finally:
        run("systemctl", "kill", "-sKILL", name, check=False)
        run("systemctl", "stop", name, check=False)
        run("systemctl", "revert", name, check=False)
        run("systemctl", "reset-failed", name, check=False)


def _where(box):
    return ["--root", box.root, "--launcher", box.launcher]


def report(box, seconds=6):
    return json.loads(ocishim("watch", *_where(box), "--json", f"--seconds={seconds}").stdout)


def _follow(fix):
    run("sh", "-ec", re.search("`(.*?)`", fix)[1])


def named_and_fixed(bed, functions):
    """Return a report with four intruders, their pids, and one after the fixes for `functions`."""
    with _pod(bed) as box, ExitStack() as stack:
        stack.enter_context(process(box, program("poller"), "-ISc", _MERGEABLE))
        agents = {name: service(name, AGENT.format(code)) for name, code in AGENTS.items()}
        pids = {name: stack.enter_context(agent) for name, agent in agents.items()}
        Path("/sys/kernel/mm/ksm/run").write_text("1")
        before = report(box)
        for wanted in functions:
            _follow(row_of(before, *wanted)["mend"])
        after = report(box)
        Path("/sys/kernel/mm/ksm/run").write_text("0")
        for name in pids:
            run("systemctl", "is-active", name)
        stack.callback(run, "sh", "-c", "rm -rf /etc/systemd/system/*.service.d")
        return before, pids, after


def rows_of(seen, function, sender):
    rows = (row for row in seen["intruders"] if (row["cpu"], row["function"]) == (CPU, function))
    return [row for row in rows if (row["sender"] or {}).get("name") == sender]


def row_of(seen, function, sender):
    rows = rows_of(seen, function, sender)
    assert rows, "\n".join(map(str, seen["intruders"]))
    return rows[0]


def a_pod_reads_the_statistics(bed):
    """Return the reports with it as root, and as another user."""
    code = AGENT.format(AGENTS["collectd"])
    with _pod(bed) as box, _pod(bed, "agent", "0-1") as pod, polling(CPU, box.cpuset_dir):
        reports = []
        for start in ("", "import os; os.setuid(1000)"):
            with process(pod, program("collectd"), "-ISc", start + code, cpus={1}):
                reports.append(report(box, 3))
        return reports


def own_packets_and_timers(bed):
    """Return the report and the metrics."""
    steps = "ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near; "
    steps += "ip link set near up; ip link set far up; "
    steps += 'ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev near; exec "$@"'
    command = ["unshare", "-n", "sh", "-ec", steps, "-", program("poller"), "-ISc", _SENDS]
    with _pod(bed) as box, process(box, *command) as owner:
        wait_for(lambda: Path(f"/proc/{owner.pid}/comm").read_text() == "poller\n", 60)
        with watching(box, "--json", "--seconds", "900") as watch:
            time.sleep(4)
            metrics = watch.metrics()
            return watch.summary(), metrics


def a_quota_keeps_the_tick(bed):
    with _pod(bed) as box:
        (box.cpuset_dir / "cpu.max").write_text("200000 100000")
        with polling(CPU, box.cpuset_dir):
            before = report(box, 2)
        (box.cpuset_dir / "cpu.max").write_text("max")
        with polling(CPU, box.cpuset_dir):
            return before, report(box, 2)


def the_poll_for_hardware_errors(bed):
    """Return the reports before and after its fix. It is due each second, not each 300."""
    Path("/sys/devices/system/machinecheck/machinecheck0/check_interval").write_text("1")
    with _pod(bed) as box, polling(CPU, box.cpuset_dir):
        before = report(box, 4)
        _follow(row_of(before, "mce_timer_fn", None)["mend"])
        return before, report(box, 4)


def _lines(watch):
    return [json.loads(line) for line in watch.output().splitlines() if line.endswith("}")]


def a_short_and_a_long_hog(bed):
    """Return the lines of the log. The loop is a real-time one, which no fair server helps."""
    with _pod(bed) as box, watching(box, "--json", "--spike", "0.02") as watch:
        with spinning(str(CPU), box.cpuset_dir):
            for seconds in ("0.036", "3.3"):
                _unit("hog", _HOG, seconds, wait=True)
                time.sleep(2)
        return _lines(watch)


def await_hang(watch, name):
    def found():
        lines = (line for line in _lines(watch) if line["event"] == "hung")
        return next((line for line in lines if line["name"].startswith(name)), None)

    return wait_for(found, 60, f"{name} to hang")


def _sleeps(pid):
    return int(procfs.status(pid, "voluntary_ctxt_switches")[0])


def a_task_that_the_owner_preempts(bed):
    """Return its pid, and the line of its hang. It never sleeps, so no wake-up tells of that."""
    code = PIN + "while True: pass"
    with _pod(bed) as box, watching(box, "--json") as watch, service("backup", code) as pid:
        wait_for(lambda: os.sched_getaffinity(pid) == {CPU}, 60, "backup to pin itself")
        with spinning(str(CPU), box.cpuset_dir):
            return pid, await_hang(watch, "backup")


def hangs_and_fixes(bed):
    """Return the line of each hang, after its fix has ended it."""

    def ends(line, sleeps=1):
        wanted = _sleeps(line["pid"]) + sleeps
        _follow(line["mend"])
        wait_for(lambda: _sleeps(line["pid"]) >= wanted, 60, f"{line['name']} to run")
        return line

    # On cgroup v1 the command is taskset, which holds only a task that does not pin itself again.
    code = AGENT.format(AGENTS["backup"]) if is_unified() else PIN + AGENT.format("pass")
    with _pod(bed) as box, watching(box, "--json") as watch, ExitStack() as stack:
        stack.enter_context(service("backup", code))
        stack.enter_context(spinning(str(CPU), box.cpuset_dir))
        agent = ends(await_hang(watch, "backup"), sleeps=10)
        with subprocess.Popen(["cat", "/proc/sys/vm/stat_refresh"]):
            return agent, ends(await_hang(watch, f"kworker/{CPU}:"))


def beside_oslat(bed, seconds):
    """Return oslat's maximum in seconds, and the status and the report of a watch."""
    command = [WORKLOADS / "usr/bin/oslat", "-q", "-c", str(CPU), "-C", "2", "-D", "45"]
    command += ["--rtprio", "1"]  # Or else the fair server would end its gap within a second.
    libraries = {"LD_LIBRARY_PATH": str(WORKLOADS / "usr/lib/x86_64-linux-gnu")}
    options = {"cpus": {2, 3}, "env": libraries, "stdout": subprocess.PIPE, "text": True}
    with _pod(bed) as box, watching(box, "--json", "--seconds=900", "--max-gap=0.1") as watch:
        with process(box, *command, **options) as oslat:
            time.sleep(10)  # It warms up first.
            _unit("hog", _HOG, str(seconds), wait=True)
            most = re.search(r"Maximum:\s+(\d+)", oslat.communicate()[0])[1]
        watch.process.terminate()
        return int(most) / 1e6, watch.process.wait(), json.loads(watch.output())


def verdicts(bed):
    """Return the status and the text of a test with no owner at work, and with one."""
    with _pod(bed) as box:
        args = ["watch", *_where(box), "--seconds=2", "--max-gap=1"]
        results = [ocishim(*args, check=False)]
        with polling(CPU, box.cpuset_dir):
            results.append(ocishim(*args, check=False))
    return [(one.returncode, one.stdout) for one in results]
