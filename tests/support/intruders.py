"""All that may disturb a pod, under `ocishim watch`. Runs in a guest that isolates CPUs 2-5."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ocishim.node import procfs

from . import tracer
from .bed import SHOW_MASK, in_pod, mask_of, polling, run
from .busy import cpus_used, follow
from .containerd import Containerd
from .execs import spinning
from .parts import BUSYBOX, wait_for
from .watching import scrape, watching

OFFER = ("--shared-cpus", "1")


def _pod(bed, name, cpus, *request):
    return bed.container("new-runc", cpus, *request, options=OFFER, edit=in_pod("du", name))


def _probe(box, *args):
    box.call(*box.engine_args(list(args)), capture_output=False)


@contextmanager
def _started(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def every_kind(bed):
    """Return the last object of a watch."""
    with ExitStack() as stack:
        ran = stack.enter_context(_pod(bed, "ran", "2-3", "definitive", "shared"))
        first = stack.enter_context(_pod(bed, "first", "4-5", "definitive"))
        pool = stack.enter_context(_pod(bed, "pool", "0-5"))
        watch = stack.enter_context(watching(ran, "--json", "--seconds", "900"))
        with spinning("2-3", ran.cpuset_dir):
            for _ in range(2):
                _probe(ran, "true")
            # Its cpuset's first CPU is busy, and nothing makes the loop there yield.
            with _started(*pool.argv("exec", pool.id, "taskset", "-c", "3", "true")):
                watch.await_value("hung_tasks")
                watch.await_value('recent_hang{cpu="3",namespace="telco",pod="ran",container="du"}')
        run(BUSYBOX, "taskset", "-c", "5", "/usr/bin/basename", "x")
        _probe(pool, "taskset", "-c", "2", "uname")
        _probe(first, "id")
        Path("/proc/sys/vm/stat_refresh").read_text()  # This queues work on every CPU.
        watch.await_value('execs_total{result="placed"}', 3)
        for cpu in (2, 4):
            watch.await_value(f'intrusions_total{{cpu="{cpu}",kind="task",source="exec"}}')
        time.sleep(2)
        return watch.summary()


def older_than_the_watch(bed):
    """A loop that never switches, and an exec that already waits behind it."""
    with _pod(bed, "ran", "2-3", "definitive") as box, ExitStack() as stack:
        _probe(box, "sh", "-c", "kill -STOP $$; true")
        pid = int((box.bundle / "exec.pid").read_text())
        wait_for(lambda: procfs.task(pid).state == "T", 60)
        stack.enter_context(spinning("2"))
        os.kill(pid, signal.SIGCONT)
        with watching(box, "--json", "--seconds", "900") as watch:
            watch.await_value("hung_tasks")
            return watch.summary()


def seen_by_a_second_tracer(bed):
    """Return the CPUs that the watch and its doctor used, and the interrupts that others sent.

    Two loops keep events coming on CPU 2, which would ring for a reader that waited for them.
    """
    with _pod(bed, "ran", "4-5", "definitive") as box, ExitStack() as stack:
        family, bells = (stack.enter_context(tracer.tracing()) for _ in range(2))
        for _ in range(2):
            stack.enter_context(polling(2))
        (bells.instance / "set_event").write_text("")
        (bells.instance / "set_event_pid").write_text("")
        for name in ("irq_work", "reschedule", "call_function", "call_function_single"):
            (bells.instance / f"events/irq_vectors/{name}_entry/enable").write_text("1")
        (bells.instance / "events/sched/sched_switch/enable").write_text("1")
        follow(family, [os.getpid()])
        with watching(box) as watch:
            (bells.instance / "tracing_on").write_text("1")
            wait_for(lambda: time.sleep(1) or "doctor_findings{" in watch.metrics(), 200)
            time.sleep(3)
            (bells.instance / "tracing_on").write_text("0")
            used = cpus_used(family)
        traces = {n: (bells.instance / f"per_cpu/cpu{n}/trace").read_text() for n in range(2, 6)}
    rung = [line for text in traces.values() for line in re.findall(".*_entry:.*", text)]
    # The kernel's remote tick sends these to share the CPU between the loops.
    rung = [line for line in rung if not re.search(r"\[002\].* reschedule_entry", line)]
    return used, rung, traces[2].count("sched_switch")


def across_a_cpu_that_goes_offline(bed):
    online = Path("/sys/devices/system/cpu/cpu5/online")
    with _pod(bed, "ran", "2-3", "definitive") as box:
        online.write_text("0")
        with watching(box, "--json", "--seconds", "900") as watch:
            for state in "10":
                online.write_text(state)
            time.sleep(5)
            online.write_text("1")
            run(BUSYBOX, "taskset", "-c", "5", "/usr/bin/basename", "x")
            time.sleep(1)
            return watch.summary()


def life_of_the_package(bed, deb):
    """Return a container's masks with the package and after its removal, and the unit's metrics."""
    Path("/usr/sbin/policy-rc.d").unlink(missing_ok=True)  # A container image's veto on services.
    Path("/etc/systemd/system/systemd-tmpfiles-setup.service").symlink_to("/dev/null")
    # With a database of its own, as reading this machine's would take minutes.
    Path("/run/dpkg").mkdir()
    dpkg = ["dpkg", "--admindir=/run/dpkg", "--force-depends,unsafe-io"]
    run(*dpkg, "-i", deb)
    run("ocishim", "install", cwd="/")
    run("systemctl", "start", "ocishim-watch")
    with Containerd(bed, root=Path("/run/containerd/runc")) as containerd:
        with containerd.container("/usr/local/bin/ocishim-runc", "2-3", "definitive") as name:
            masks = [mask_of(containerd.exec(name, *SHOW_MASK).stdout)]
            wanted = ('ocishim_cpu_owner{cpu="2"', 'ocishim_doctor_findings{id="promise"')
            with suppress(TimeoutError):
                wait_for(lambda: time.sleep(2) or all(map(_metrics().__contains__, wanted)), 120)
            text = _metrics()
            run(*dpkg, "-r", "ocishim")
            masks.append(mask_of(containerd.exec(name, *SHOW_MASK).stdout))
        left = list(containerd.runtime_root.iterdir())
    return masks, text, left, _metrics()


def _metrics():
    try:
        return scrape("127.0.0.1:9742")
    except OSError:
        return ""
