"""Workloads that measure themselves, and what delays them. In a guest that isolates CPUs 2-3."""

import ctypes
import json
import os
import random
import re
import signal
import struct
import time
from contextlib import ExitStack
from pathlib import Path

from ocishim.node import procfs

from . import periodic, workloads
from .bed import in_pod, ocishim, run
from .parts import CACHE, LONG_PARTS, wait_for
from .watching import judging, watching

CPU, LIMIT = 3, 0.3
_STALL = Path("/sys/module/stall/parameters/now")
_MIGRATION = Path("/proc/sys/kernel/timer_migration")
ADJ_TAI = 0x80


def prepare(kernel):
    run("insmod", LONG_PARTS / f"headers-{kernel}/stall.ko")
    # The kernel's workers then wait well under a second behind a loop, which would be a hang.
    for server in Path("/sys/kernel/debug/sched/fair_server").glob("cpu[23]"):
        (server / "period").write_text("700000000")
    if kernel == "6.1":
        Path("/proc/sys/kernel/sched_rt_runtime_us").write_text("650000")
        Path("/proc/sys/kernel/sched_rt_period_us").write_text("700000")
    timex = ctypes.create_string_buffer(struct.pack("I44xq", ADJ_TAI, 37), 208)
    assert ctypes.CDLL(None).adjtimex(timex) >= 0


def _pod(bed, cpus="2-3", name="ran", command=None):
    def edit(config):
        in_pod("du", name)(config)
        config["process"]["args"] = command or config["process"]["args"]

    return bed.container("new-runc", cpus, bare=True, edit=edit)


def _judging(box, *options, seconds=4, limit=LIMIT):
    return judging("--root", box.root, *options, seconds=seconds, limit=limit)


def _hog(bed, box, seconds, priority=90):
    first = (lambda: periodic.join(box)) if box else None
    run(periodic.build(bed), *periodic.arguments("hog", seconds, CPU, priority), preexec_fn=first)


def _freeze(box, seconds):
    box.call("pause", box.id)
    time.sleep(seconds)
    box.call("resume", box.id)


def _long_nmi():
    delay = Path("/proc/sys/kernel/printk_delay")
    delay.write_text("15")
    Path("/proc/sysrq-trigger").write_text("l")
    delay.write_text("0")


# Each takes the bed, the container and a time.
DISTURBANCES = {
    "none": lambda *_: None,
    "stranger": lambda bed, _, seconds: _hog(bed, None, seconds),
    "own thread": _hog,
    "interrupts off": lambda _, __, seconds: _STALL.write_text(f"{CPU} {seconds * 1e3:.0f}"),
    "timer's CPU": lambda _, __, seconds: _STALL.write_text(f"0-1 {seconds * 1e3:.0f}"),
    "freeze": lambda _, box, seconds: _freeze(box, seconds),
    "NMI": lambda *_: _long_nmi(),
}


def beside_cyclictest(bed, disturbance, *, migrates=True, lasting=5, limit=LIMIT):
    """Return the watch, with cyclictest's maximum as `own`, and the timeline as `trace`."""
    options = f"-q -m -p80 -a{CPU} -t1 -i4000 --mainaffinity=2 --default-system"
    image = workloads.image(["sh", "-c", f"/usr/bin/cyclictest {options} >/var/out; sleep 900"])
    _MIGRATION.write_text(str(int(migrates)))
    with bed.container("new-runc", "2-3", bare=True, edit=image) as box:
        init, trace = box.pid(), bed.dir / "trace.json"
        (pid,) = wait_for(lambda: procfs.children(init), 60)
        wait_for(lambda: len(procfs.threads(pid)) > 1, 60, "cyclictest's thread")
        with _judging(box, "--trace", trace, seconds=lasting, limit=limit) as seen:
            time.sleep(1)
            DISTURBANCES[disturbance](bed, box, 1.5)
        os.kill(pid, signal.SIGTERM)
        output = Path(f"/proc/{init}/root/var/out")
        seen.own = int(wait_for(lambda: re.search(r"Max:\s*(\d+)", output.read_text()))[1]) / 1e6
        seen.trace = json.loads(trace.read_text())
    _MIGRATION.write_text("1")
    return seen


def after_the_fix_for_a_timer(bed, fix):
    with _pod(bed) as box, periodic.running(bed, box, "sleep", 0.004, CPU, 80):
        run("sh", "-c", re.search("`(.*?)`", fix)[1])
        with _judging(box) as seen:
            DISTURBANCES["timer's CPU"](bed, box, 1)
    _MIGRATION.write_text("1")
    return seen


def mixed(bed, seed, rounds):
    """Return each round's watch, with the workload's lateness `within` its time and `around` it."""
    chooser, found = random.Random(seed), []
    kinds = ["spin", "spin", "sleep", "tai", "realtime", "timerfd", "signal", "pipe"]
    causes = [name for name in DISTURBANCES if name != "NMI"]
    # Each comes once before any comes twice.
    kinds, causes = (
        [name for _ in range(rounds) for name in chooser.sample(names, len(names))]
        for names in (kinds, causes)
    )
    for kind, cause in list(zip(kinds, causes))[:rounds]:
        priority, by_exec = chooser.choice([0, 80]), chooser.random() < 0.4
        length, period = chooser.choice([0.02, 0.7, 0.9]), chooser.choice([0.005, 0.02])
        workload = (kind, period, CPU, priority)
        with _pod(bed) as box, periodic.running(bed, box, *workload, by_exec=by_exec) as own:
            with _judging(box, seconds=5) as seen:
                before = own.lateness()
                time.sleep(chooser.uniform(0, 1))
                DISTURBANCES[cause](bed, box, length)
                time.sleep(0.2)
                seen.within, seen.is_inside = own.lateness(), time.monotonic() < seen.end - 0.3
            seen.around = max(before, seen.within, own.lateness())
        seen.round, seen.cause = f"{workload}, exec {by_exec}, {cause} {length}", cause
        found.append(seen)
    return found


def beside_a_brief_helper(bed):
    """The workload's own thread is an ordinary one."""
    with _pod(bed) as box, periodic.running(bed, box, "sleep", 0.005, CPU), _judging(box) as seen:
        time.sleep(1)
        _hog(bed, box, 0.5)
    return seen


def a_slow_timer_from_before_the_watch(bed):
    """Its sleep began before the trace, and ends while the CPU that has its timer is stalled."""
    with _pod(bed) as box, periodic.running(bed, box, "sleep", 20, CPU, 80) as own:
        due = time.monotonic() + 20
        with _judging(box, seconds=19) as seen:
            time.sleep(due - time.monotonic() - 0.7)
            _STALL.write_text("0-1 2000")
        seen.own = own.lateness()
    return seen


def a_deadline_task_that_yields(bed):
    limit = Path("/proc/sys/kernel/sched_rt_runtime_us")
    usual = limit.read_text()
    limit.write_text("-1")  # Otherwise it may not have a mask of one CPU.
    with _pod(bed) as box, periodic.running(bed, box, "deadline", 0.6, CPU), _judging(box) as seen:
        pass
    limit.write_text(usual)
    return seen


def two_pollers_on_one_cpu(bed):
    """Return the watch with doctor's `findings`; and those, after the fix."""
    with _pod(bed) as box, ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(periodic.running(bed, box, "spin", 0, 2))
        with _judging(box, limit=0.001) as seen:
            pass
        where = ("doctor", "--json", "--root", box.root)
        findings = json.loads(ocishim(*where, check=False).stdout)["findings"]
        seen.findings = {finding["id"]: finding for finding in findings}
        run("sh", "-c", re.search("`(.*?)`", seen.report["threads"][0]["mend"])[1])
        return seen, ocishim(*where, check=False).stdout


def a_stranger_from_before_the_start(bed):
    """It has the workload's own priority. /proc lists the older of the two first."""
    found = []
    for is_stranger_older in (True, False):
        with _pod(bed) as box, ExitStack() as stack:
            order = [None, box] if is_stranger_older else [box, None]
            both = {
                where is box: stack.enter_context(periodic.running(bed, where, "spin", 0, 2))
                for where in order
            }
            for own in (both[False], both[True]):
                os.sched_setscheduler(own.tid, os.SCHED_FIFO, os.sched_param(50))
                os.sched_setaffinity(own.tid, {CPU})
            with _judging(box, seconds=2) as seen:
                pass
            for own in both.values():
                os.sched_setscheduler(own.tid, os.SCHED_OTHER, os.sched_param(0))
            seen.stranger = both[False].tid
        found.append(seen)
    return found


def started_by_an_exec(bed, kind, priority, cause):
    """The exec comes during the watch. The container's init wakes on the same CPU."""
    init = ["periodic", *periodic.arguments("sleep", 0.05, CPU)]
    with _pod(bed, command=init) as box, ExitStack() as stack, _judging(box, seconds=8) as seen:
        workload = (kind, 0.01, CPU, priority)
        stack.enter_context(periodic.running(bed, box, *workload, by_exec=True))
        time.sleep(0.3)
        DISTURBANCES[cause](bed, box, 0.8)
    return seen


def beside_a_newcomer(bed, own, other):
    with _pod(bed, own) as box, ExitStack() as stack:
        stack.enter_context(periodic.running(bed, box, "spin", 0, CPU))
        with _judging(box, seconds=10) as seen:
            stack.enter_context(_pod(bed, other, "newcomer"))
            time.sleep(1)
            _hog(bed, None, 0.8)
    return seen


def a_vector_with_no_tracepoint(bed):
    with _pod(bed) as box, periodic.running(bed, box, "spin", 0, CPU), _judging(box) as seen:
        for _ in range(3):
            _STALL.write_text(f"{CPU} 0")
    return seen


def a_thread_that_unmaps(bed):
    with _pod(bed) as box, periodic.running(bed, box, "spin", 0, CPU, extra=["unmap"]) as own:
        control = own.thread("control")
        with _judging(box) as seen:
            seen.control = control
    return seen


def one_read_of_the_statistics(bed):
    """Return the lines that the log gets for it. A slow thread wakes beside the two pollers."""
    with _pod(bed) as box, ExitStack() as stack:
        for workload in (("spin", 0, 2), ("spin", 0, CPU)):
            stack.enter_context(periodic.running(bed, box, *workload))
        with watching(box, "--json", "--spike=0") as watch:
            watch.await_value("doctor_findings")
            time.sleep(2)
            count = len(watch.output().splitlines())
            run("sysctl", "vm.stat_refresh", check=False)
            time.sleep(3)
            return [*map(json.loads, watch.stop().splitlines()[count:])]


def a_module_is_loaded(bed, kernel):
    modules = Path("/lib/modules")
    modules.mkdir(exist_ok=True)
    release = os.uname().release
    (modules / release).symlink_to(CACHE / f"linux-{kernel}/lib/modules" / release)
    with (
        _pod(bed) as box,
        periodic.running(bed, box, "spin", 0, CPU),
        _judging(box, seconds=8) as seen,
    ):
        run("unshare", "-n", "ip", "link", "add", "type", "dummy")
    return seen
