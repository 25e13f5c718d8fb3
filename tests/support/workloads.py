"""Debian's dpdk-testpmd and oslat as a container's workload. Runs in a guest."""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, contextmanager

from ocishim.node import procfs

from . import spinner, tracer
from .bed import in_pod, is_unified, mask_of_pid, reap, run, with_cgroups
from .busy import cpus_used, follow
from .parts import WORKLOADS, wait_for
from .watching import watching

FOLDERS = ("usr", "lib", "lib64")  # Those that make an image of the busybox root.
_FINDINGS = {"busy-on-shared", "workload-on-shared", "busy-on-eligible", "exec-roams"}


def image(command):
    def edit(config):
        for name in FOLDERS:
            place = {"destination": f"/{name}", "source": str(WORKLOADS / name)}
            config["mounts"].append({**place, "type": "bind", "options": ["bind", "ro"]})
        config["mounts"].append({"destination": "/var", "type": "tmpfs", "source": "tmpfs"})
        config["process"]["args"] = command
        for capabilities in config["process"]["capabilities"].values():
            capabilities.append("CAP_IPC_LOCK")
        in_pod("du")(config)

    return with_cgroups("namespace", edit)


def testpmd_command(cores):
    file = "/sys/fs/cgroup/cpuset.cpus" if is_unified() else "/sys/fs/cgroup/cpuset/cpuset.cpus"
    given = {"from the cpuset file": f"-l $(cat {file})", "by default": ""}[cores]
    eal = f"{given} --no-huge -m 96 --no-pci --vdev net_ring0 --no-shconf --no-telemetry"
    own = "--total-num-mbufs=4096 --stats-period 3600 --cmdline-file /dev/commands"
    # Retrying on a full ring spins on `pause`, at which the emulator turns to its next CPU.
    commands = r"set fwd txonly retry\nset burst tx delay 10000 retry 100\n"
    return [
        "sh",
        "-c",
        f"printf '{commands}' >/dev/commands; exec /usr/bin/dpdk-testpmd {eal} -- {own}",
    ]


def _threads(pid):
    return list(filter(None, map(procfs.thread, procfs.threads(pid))))


def threads_once_it_polls(pid, seconds=180):
    """Return the name and mask of each thread, and whether it polls."""

    def polls():
        assert procfs.is_alive(pid), "testpmd has ended"
        return any(one.cpu_ticks > 100 for one in _threads(pid) if one.pid != pid)

    wait_for(polls, seconds, "testpmd to poll")
    return sorted(
        (one.name, mask_of_pid(one.pid), one.pid != pid and one.cpu_ticks > 50)
        for one in _threads(pid)
    )


def testpmd(bed, runtime, cpus, cores, options, count):
    """Return its threads bare and under `shared`, the probes' masks, and the CPUs they touched."""
    args = (runtime, cpus, "definitive", "shared")
    settings = {"options": options, "edit": image(testpmd_command(cores))}
    with bed.container(*args, bare=True, **settings) as box:
        bare = threads_once_it_polls(box.pid())
    with bed.container(*args, **settings) as box, tracer.tracing() as trace:
        threads_once_it_polls(pid := box.pid())
        follow(trace, [os.getpid()])
        masks = [box.probe() for _ in range(count)]
        return bare, threads_once_it_polls(pid), masks, cpus_used(trace)


@contextmanager
def _watched(bed, options, kind, is_fixed, *watch_options):
    """Yield the container, a watch that is older than it, and the pid of its poller.

    It owns only CPU 2: each loop of oslat's takes a large part of the emulator's time.
    """
    if kind == "oslat":
        cpus = '--cpu-list "$(cat /sys/fs/cgroup/cpuset.cpus)"' if is_fixed else ""
        # Bare, too, it fails unless its main thread is given one of the container's CPUs.
        command = ["sh", "-c", f"exec /usr/bin/oslat --duration 900 --cpu-main-thread 2 {cpus}"]
    else:
        command = ["sleep", "900"]
        run("cp", *spinner.command(), bed.rootfs / "bin/spin")
    box = bed.prepare("new-runc", "2", "definitive", "shared", options=options, edit=image(command))
    with watching(box, "--json", *watch_options) as watch, ExitStack() as stack:
        watch.await_value("doctor_findings")
        stack.callback(box.remove)
        box.start()
        pid = box.pid()
        stack.callback(_end, box, pid)
        if kind == "exec":
            prefix = 'taskset -c "$OCISHIM_CPUS"' if is_fixed else ""
            box.call(*box.engine_args(["sh", "-c", f"exec {prefix} spin"]), capture_output=False)
            pid = int((box.bundle / "exec.pid").read_text())
        yield box, watch, pid


def _end(box, init):
    """Throttled, its threads would die so slowly that the next watch finds them on its CPU."""
    os.kill(init, signal.SIGKILL)
    (box.cpuset_dir / "cpu.max").write_text("max")
    events = box.cpuset_dir / "cgroup.events"
    wait_for(lambda: reap() or "populated 0" in events.read_text(), 120, "the container to end")


def _findings(box):
    """Beside oslat's loops the emulator would take minutes. Throttled, they are runnable still."""
    (box.cpuset_dir / "cpu.max").write_text("5000 100000")
    return box.findings()


def named_and_fixed(bed, options, kind):
    """Return what watch and doctor say of an image as it comes, and with their fix."""
    with _watched(bed, options, kind, False) as (box, watch, _):
        began = time.monotonic()
        watch.await_value("busy_on_shared_cpu")
        before = {"seconds": time.monotonic() - began, "findings": _findings(box)}
        events = map(json.loads, watch.output().splitlines())
        before["lines"] = [event for event in events if event["event"] == "busy"]
        run("sh", "-c", re.search("`(.*?)`", before["lines"][0]["mend"])[1])
        before["moved to"] = mask_of_pid(before["lines"][0]["pid"])

    with _watched(bed, options, kind, True, "--seconds", "900") as (box, watch, pid):
        wait_for(lambda: any(one.cpu_ticks > 700 for one in _threads(pid)), 180, "the poller")
        findings, summary = _FINDINGS & set(_findings(box)), watch.summary()
        return before, {
            "masks": {mask_of_pid(one.pid) for one in _threads(pid)},
            "intruders": [row for row in summary["intruders"] if row["source"] in ("exec", "pod")],
            "busy": summary["busy"],
            "findings": findings,
        }
