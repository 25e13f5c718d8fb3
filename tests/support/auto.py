"""Unchanged images under nothing but `install --auto`, beside the bare runtime. Runs in a guest."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ocishim.node import cgroup, procfs
from ocishim.node.host import Host

from . import spinner, tracer, workloads
from .bed import cgroup_of, cpuset_root, mask_of_pid, ocishim, privileged, run, with_cgroups
from .busy import cpus_used, follow
from .execs import execs_beside_loops, spinning
from .parts import CACHE, RUNTIMES, wait_for

# So that an exec certainly comes before the workload, as a start-up probe does.
_AFTER_AN_EXEC = "until [ -e /dev/go ]; do sleep 1; done; "
_POLL_ON_EACH_CPU = """
list=$(awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status)
for cpu in $(seq ${list%-*} ${list#*-}); do taskset -c $cpu spin & done; wait
"""
# As Docker's image does, it first makes room for children on cgroup v2.
_NESTED_ENGINE = """
if cd /sys/fs/cgroup && [ -e cgroup.controllers ]; then
    mkdir init && echo $$ >init/cgroup.procs && echo +cpuset >cgroup.subtree_control
fi
start() { RUNTIME --root /dev/state run --bundle /dev/inner --detach $1; }
start first; until [ -e /dev/go ]; do sleep 1; done; start second; exec sleep 9000
"""


@cache
def installed(runtime):
    """Return a launcher that has picked its offer on this machine."""
    prefix = Path("/run/auto", runtime)
    ocishim("install", "--auto", "--runtime", RUNTIMES[runtime], "--prefix", prefix)
    return next((prefix / "bin").iterdir())


@contextmanager
def _container(bed, runtime, cpus, edit, *, bare=False, flags=()):
    box = bed.prepare(runtime, cpus, edit=edit)
    box.launcher, box.flags = box.runtime if bare else installed(runtime), flags
    shutil.copy(*spinner.command(), bed.rootfs / "bin/spin")
    try:
        box.start()
        yield box
    finally:
        box.remove()


def _pollers(box, count):
    """Return the name and mask of each thread that polls, once there are that many."""

    def found():
        tasks = filter(None, map(procfs.thread, cgroup.threads(Host(), str(box.cpuset_dir))))
        busy = [task for task in tasks if task.state == "R" and task.cpu_ticks > 100]
        names = ("spin", "oslat", "rte-worker")
        pollers = [task for task in busy if task.name.startswith(names)]
        return len(pollers) >= count and sorted((t.name, mask_of_pid(t.pid)) for t in pollers)

    return wait_for(found, 240, "the workload to poll")


def _masks(box):
    tids = cgroup.threads(Host(), str(box.cpuset_dir))
    return sorted((task.name, mask_of_pid(tid)) for tid in tids if (task := procfs.thread(tid)))


@dataclass
class ImageRun:
    pollers: list
    masks: list  # Of all its threads, at the end.
    probes: list = ()  # Their masks.
    touched: set = frozenset()  # By any thread of the probes.


def run_image(bed, runtime, image, probes):
    """Return the `ImageRun` of an image under the bare runtime, and under ocishim."""
    command, cpus, count = {
        "testpmd": (workloads.testpmd_command("from the cpuset file")[-1], "4-5", 1),
        # Each loop takes much of the emulator's time. Bare, too, it needs that option.
        "oslat": ("exec /usr/bin/oslat --duration 9000 --cpu-main-thread 4", "4", 1),
        "started by an exec": ("exec sleep 9000", "4-5", 2),
    }[image]
    edit, runs = workloads.image(["sh", "-c", _AFTER_AN_EXEC + command]), []
    for bare in (True, False):
        with _container(bed, runtime, cpus, edit, bare=bare) as box:
            box.call("exec", box.id, "touch", "/dev/go")
            if image == "started by an exec":
                box.call(*box.engine_args(["sh", "-c", _POLL_ON_EACH_CPU]), capture_output=False)
            _pollers(box, count)
            seen = {}
            if not bare:
                with tracer.tracing() as trace:
                    follow(trace, [os.getpid()])
                    seen["probes"] = [box.probe() for _ in range(probes)]
                    seen["touched"] = cpus_used(trace)
            runs.append(ImageRun(_pollers(box, count), _masks(box), **seen))
    return runs


def nested_pollers(bed, runtime, inner):
    """Return the pollers of an engine's two containers, bare and under ocishim; and why it is so.

    The second container starts after a probe that has seen the first one poll.
    """
    config = bed.config("", None, {})
    del config["linux"]["cgroupsPath"]
    config["process"]["args"], config["root"]["path"] = ["spin"], "/dev/rootfs"
    (folder := bed.dir / "inner").mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    volumes = {path: path for path in ("/usr", "/lib", "/lib64", str(CACHE))}
    volumes |= {"/dev/inner": str(folder), "/dev/rootfs": str(bed.rootfs)}

    def edit(config):
        privileged(config)
        config["linux"]["namespaces"].append({"type": "cgroup"})
        script = _NESTED_ENGINE.replace("RUNTIME", str(RUNTIMES[inner]))
        config["process"]["args"] = ["sh", "-c", script]
        for place, source in volumes.items():
            mount = {"destination": place, "source": source, "type": "bind", "options": ["bind"]}
            config["mounts"].append(mount)

    found = []
    for bare in (True, False):
        with _container(bed, runtime, "4-5", with_cgroups("privileged", edit), bare=bare) as box:
            _pollers(box, 1)
            box.call("exec", box.id, "touch", "/dev/go")
            found.append((_pollers(box, 2), box.cpuset()))
            warning = None if bare else box.explain()["warning"]
    return found, warning


def demo(bed, *, bare):
    with _container(bed, "old-runc", "2-3", with_cgroups(), bare=bare) as box:
        return execs_beside_loops(box, 20)


@dataclass
class FirstProbes:
    probes: set  # Their masks.
    touched: set
    loops: list  # Their masks, afterwards.
    sharing: tuple  # See `Box.sharing`.


def first_probes_behind_loops(bed, runtime, cpus, count, *, with_systemd=False):
    """They come at once, with an update to the same list, as from a kubelet that restarts."""

    def edit(config):
        if with_systemd:
            name = config["linux"]["cgroupsPath"][-12:]
            config["linux"]["cgroupsPath"] = f"test-pod.slice:test:{name}"

    flags = ["--systemd-cgroup"] if with_systemd else []
    with ExitStack() as stack:
        box = _container(bed, runtime, cpus, with_cgroups(then=edit), flags=flags)
        box = stack.enter_context(box)
        init = box.pid()
        trace = stack.enter_context(tracer.tracing())
        stack.enter_context(spinning(cpus, folder := cpuset_root() / cgroup_of(init)))
        loops = sorted(set(cgroup.threads(Host(), str(folder))) - {init})
        follow(trace, [os.getpid()])
        with ThreadPoolExecutor(count + 1) as pool:
            probes = [pool.submit(box.probe) for _ in range(count)]
            pool.submit(box.set_cpus, cpus).result()
            masks = {probe.result() for probe in probes}
        if with_systemd:
            run("systemctl", "daemon-reload")
        return FirstProbes(masks, cpus_used(trace), [*map(mask_of_pid, loops)], box.sharing())


def _with_criu(box, verb, *flags):
    work = box.bundle / "criu"
    options = {"capture_output": False, "check": False, "timeout": 300}
    if box.call(verb, "--work-path", work, *flags, box.id, **options).returncode:
        lines = [line for log in work.glob("*.log") for line in log.read_text().splitlines()]
        raise RuntimeError([box.logged()[-1:], *(line for line in lines if "Error" in line)])


def checkpoint_and_restore(bed, runtime, choice):
    """Return `Box.sharing` and a probe's mask after a checkpoint that leaves it running, and
    after one from which it is restored."""

    def edit(config):
        config["annotations"]["ocishim.exec-cpus"] = choice
        # CRIU would refuse the bed's file for stdout, and want iptables for a network namespace.
        command = "exec taskset -c 5 sleep 9000 <>/dev/null >&0 2>&0"
        config["process"]["args"] = ["sh", "-c", command]
        config["linux"]["namespaces"].remove({"type": "network"})

    seen = []
    with _container(bed, runtime, "4-5", with_cgroups(then=edit)) as box:
        wait_for(lambda: mask_of_pid(box.pid()) == "5", 60, "its pin")
        box.probe()
        for flags in (["--leave-running"], []):
            images = ["--image-path", box.bundle / f"images{len(flags)}"]
            _with_criu(box, "checkpoint", *images, *flags)
            if not flags:
                _with_criu(box, "restore", *images, "--detach", "--bundle", box.bundle)
                os.sched_setaffinity(box.pid(), {5})  # CRIU restores no mask.
            seen.append((box.probe(), box.sharing()))
    return seen
