"""What `ocishim watch` costs the node, and a task on an isolated CPU."""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from ocishim.node import procfs
from ocishim.watch.checkup import EVERY_SECONDS

from . import periodic, runc_sigchld
from .bed import polling, run
from .parts import CHECKOUT, PYTHON
from .watching import interrupts_of_a_run, judging, value, watching

# Two processes that wake each other through pipes. Prints the nanoseconds of one switch.
PING_PONG = """
import os, time
(a, b), (c, d), rounds = os.pipe(), os.pipe(), 50_000
child = not os.fork()
if child:
    os.write(b, b".")
source, sink, start = (c, b, 0) if child else (a, d, time.perf_counter_ns())
for _ in range(rounds):
    os.write(sink, os.read(source, 1))
child or print((time.perf_counter_ns() - start) / rounds / 2)
"""
# Each read queues work on every CPU, and waits for it. Prints the nanoseconds of one.
ASKING = """
import os, time
fd, start = os.open("/proc/sys/vm/stat_refresh", os.O_RDONLY), time.perf_counter_ns()
for _ in range(2000):
    os.pread(fd, 1, 0)
print((time.perf_counter_ns() - start) / 2000)
"""


def _ns(cpu, code):
    command = ["taskset", "-c", str(cpu), PYTHON, "-c", code]
    return median(float(run(*command).stdout) for _ in range(9))


def _times(cpu):
    other = max(os.sched_getaffinity(0) - {cpu} or {1})
    return {
        "A wake-up and switch on a housekeeping CPU": _ns(other, PING_PONG),
        "A request from there to an isolated CPU, and its answer": _request_ns(other, cpu),
    }


def _request_ns(asker, cpu):
    """A hypervisor wakes an idle CPU in 5 to 150 microseconds, so neither may be idle."""
    with polling(asker) as one, polling(cpu) as other:
        for pid in (one, other):
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
        return _ns(asker, ASKING)


def _at_256_cpus(box, cpu, seconds):
    args = map(str, (box.root, box.launcher, cpu, box.pid(), seconds))
    found = json.loads(run(PYTHON, "-Bm", "tests.support.replay", *args, cwd=CHECKOUT).stdout)
    return {
        "256 CPUs, of which one ticks": found["quiet"],
        "256 CPUs, which all tick": found["noisy"],
        "Series at 256 CPUs": str(found["series"]),
    }


def _seconds(pid):
    """Return a process's own CPU time, and that of the children that it has reaped."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    ticks = [int(field) / os.sysconf("SC_CLK_TCK") for field in fields[11:15]]
    return sum(ticks[:2]), sum(ticks[2:])


def _mib(pid):
    return int(procfs.status(pid, "VmRSS")[0]) / 1024


def _churn(box, cpu, seconds):
    """Execs, and processes that each have a new name, as fast as they go."""
    end, link = time.monotonic() + seconds, box.bundle / "0"
    link.symlink_to("/bin/true")
    while time.monotonic() < end:
        box.mask()
        for _ in range(20):
            link = link.rename(link.with_name(os.urandom(6).hex()))
            run("taskset", "-c", str(cpu), link)
    link.unlink()


def _verdict_at(bed, cpu, kind, rate, seconds):
    """A timer can't wake a thread 100,000 times a second, so there two threads take turns."""
    workload = periodic.running(bed, None, kind, 1 / rate, cpu)
    with (
        workload as own,
        judging("--threads=cycle", "--owner", own.pid, seconds=seconds, limit="100ms") as seen,
    ):
        before, start = _seconds(seen.pid)[0], time.monotonic()
        time.sleep(seconds - 0.5)
        share = (_seconds(seen.pid)[0] - before) / (time.monotonic() - start)
        peak = int(procfs.status(seen.pid, "VmHWM")[0]) / 1024
    report = seen.report
    wakeups = sum(row["wakeups"] for row in report["threads"]) / report["seconds"]
    verdict = "{result} ({reason})".format(**report["verdict"])
    return (
        f"{wakeups:.0f} a second, {share:.1%} CPU, {peak:.1f} MiB, {report['lost']} lost, {verdict}"
    )


def measure_verdict(bed, cpu, seconds):
    rows = [("sleep", 20_000), ("pair", 20_000), ("pair", 100_000)]
    figures = {
        f"A verdict on `{kind}` at {rate} cycles a second": _verdict_at(
            bed, cpu, kind, rate, seconds
        )
        for kind, rate in rows
    }
    with polling(cpu):
        counts = [interrupts_of_a_run(cpu) for _ in range(5)]
        with judging(seconds=20, limit=1):
            second = median(interrupts_of_a_run(cpu) for _ in range(5))
    first = median(counts)
    return figures | {"Interrupts for a start and a stop": f"{first}, or {second} beside another"}


def measure_watch(box, cpu, seconds):
    bare, unwatched = _ns(cpu, PING_PONG), _times(cpu)
    with watching(box) as watch:
        pid = watch.process.pid
        watch.await_value("doctor_findings")
        before, start = _seconds(pid)[0], time.monotonic()
        while time.monotonic() < start + seconds:
            time.sleep(15)
            watch.metrics()
        own, doctor = _seconds(pid)
        share, quiet = (own - before) / (time.monotonic() - start), _mib(pid)
        with ExitStack() as stack:
            stack.callback(runc_sigchld.start())  # Only here: its scan would spoil the quiet phase.
            sizes = [_churn(box, cpu, seconds) or _mib(pid) for _ in range(3)]
        execs = value(watch.metrics(), "execs_total")
        before, start = _seconds(pid)[0], time.monotonic()
        traced = _ns(cpu, PING_PONG)
        flood = (_seconds(pid)[0] - before) / (time.monotonic() - start)
        lost = value(watch.metrics(), "trace_events_lost_total")
        peak, watched = _mib(pid), _times(cpu)
    churn = f"After each third of a churn of {execs:.0f} execs and {20 * execs:.0f} names"
    return {
        "CPU on a quiet node, scraped every 15 s": f"{share:.2%}",
        "CPU for its runs of `doctor`": f"{doctor / EVERY_SECONDS:.2%}",
        "Resident memory on a quiet node": f"{quiet:.1f} MiB",
        churn: ", ".join(f"{size:.1f} MiB" for size in sizes),
        f"In a flood that lost {lost / 1e6:.1f} million events": f"{flood:.0%} CPU, {peak:.1f} MiB",
        "A wake-up and switch on an isolated CPU": f"{bare:.0f} ns bare, {traced:.0f} ns watched",
        **{
            key: f"{ns:.0f} ns bare, {watched[key]:.0f} ns watched" for key, ns in unwatched.items()
        },
        **_at_256_cpus(box, cpu, seconds),
    }
