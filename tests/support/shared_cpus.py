"""What may happen to a container with `shared` or `idle`, on a real kernel. Runs in a guest."""

import ctypes
import json
import os
import re
import struct
import subprocess
from contextlib import ExitStack
from pathlib import Path

from ocishim.node import files, load, procfs
from ocishim.node.host import Host

from . import spinner
from .bed import CGROUPS, SHOW_MASK, mask_of, mask_of_pid, ocishim, run, with_cgroups
from .execs import spinning
from .parts import RUNTIMES, Seen, wait_for

SYS_SCHED_SETATTR, SCHED_DEADLINE = 314, 6
RT_RUNTIME = Path("/proc/sys/kernel/sched_rt_runtime_us")
DEADLINE = {"policy": "SCHED_DEADLINE", "runtime": 40_000_000, "deadline": 10**8, "period": 10**8}
DEADLINE["flags"] = ["SCHED_FLAG_RESET_ON_FORK"]


def _shared(bed, runtime, cpus, options, edit=None, mode="definitive", **more):
    edit = with_cgroups(then=edit)
    return bed.container(runtime, cpus, mode, "shared", options=options, edit=edit, **more)


def _prepare(bed, runtime, cpus, options, layout, *, with_systemd):
    def edit(config):
        if with_systemd:
            name = config["linux"]["cgroupsPath"][-12:]
            config["linux"]["cgroupsPath"] = f"test-pod.slice:test:{name}"

    edit = with_cgroups(layout, edit)
    box = bed.prepare(runtime, cpus, "definitive", "shared", options=options, edit=edit)
    box.flags = ["--systemd-cgroup"] if with_systemd else []
    return box


def through_updates(bed, runtime, options, layout, lists, *, with_systemd=False):
    """Return `Box.sharing` after the create with the first list, and after each update."""
    box = _prepare(bed, runtime, lists[0], options, layout, with_systemd=with_systemd)
    try:
        box.start()
        seen = []
        for cpus in [None, *lists[1:]]:
            if cpus:
                box.set_cpus(cpus)
            if with_systemd:
                run("systemctl", "daemon-reload")
            seen.append(box.sharing())
        return seen
    finally:
        box.remove()


def while_systemctl_fails(bed, runtime, options):
    """Return `Box.sharing`, doctor's finding, and the former after an update with systemctl."""
    box = _prepare(bed, runtime, "2-3", options, "namespace", with_systemd=True)
    with ExitStack() as stack:
        stack.callback(box.remove)
        run("mount", "--bind", "/bin/false", systemctl := files.program("systemctl"))
        try:
            box.start()
        finally:
            run("umount", systemctl)
        state, finding = box.sharing(), box.findings()["shared-cpus-missing"]
        box.set_cpus("2-3")
        return Seen(before=state, finding=finding, after=box.sharing())


def pinned_and_unpinned(bed, runtime, options, old, new):
    """Return, after an update, the masks of a thread pinned to all of `old` and of another."""

    def edit(config):
        config["process"]["args"] = ["sh", "-c", f"taskset -c {old} sleep 600 & wait"]

    with _shared(bed, runtime, old, options, edit) as box:
        (child,) = wait_for(lambda: procfs.children(box.pid()), 60, "the child")
        wait_for(lambda: procfs.task(child).name == "sleep", 60, "its pin")
        box.set_cpus(new)
        return Seen(pinned=mask_of_pid(child), unpinned=mask_of_pid(box.pid()))


def after_a_late_write(bed, runtime, options, cpus):
    """Return `Box.sharing` after a write that no change was noted for, and after the next exec."""
    with _shared(bed, runtime, "4-5", options) as box:
        box.probe()
        (box.cpuset_dir / "cpuset.cpus").write_text(cpus)
        before = box.sharing()
        box.probe()
        return Seen(before=before, after=box.sharing())


def in_a_partition(bed, runtime, options, when):
    """Return `Box.sharing` with the partition's state, the node's CPUs, and doctor's finding."""
    partition = {"cpuset.cpus.partition": "isolated"}

    def edit(config):
        # A partition's parent must be one too, as the root is.
        config["linux"]["cgroupsPath"] = "/" + Path(config["linux"]["cgroupsPath"]).name
        if when == "create":
            config["linux"]["resources"]["unified"] = partition

    with _shared(bed, runtime, "6-7", options, edit) as box:
        file = CGROUPS / Path(box.cgroup).name / "cpuset.cpus.partition"
        try:
            if when == "update":
                box.call(
                    "update", "-r", "-", box.id, input=json.dumps({"unified": partition}).encode()
                )
            elif when == "afterwards":
                file.write_text("isolated")
                box.probe()
            of_node = (CGROUPS / "cpuset.cpus.effective").read_text().strip()
            cpus, kind = box.sharing(), file.read_text().strip()
            finding = box.findings()["shared-cpus-missing"]
            return Seen(cpus=cpus, partition=kind, nodes_cpus=of_node, finding=finding)
        finally:
            file.write_text("member")


def across_hotplug(bed, runtime, options):
    """Return a pinned thread's mask, doctor's finding, and the mask after the fix in that."""
    with _shared(bed, runtime, "4-5", options) as box:
        os.sched_setaffinity(init := box.pid(), {5})
        own_mask = os.sched_getaffinity(0)
        for state in "01":
            Path("/sys/devices/system/cpu/cpu1/online").write_text(state)
        os.sched_setaffinity(0, own_mask)
        mask, finding = mask_of_pid(init), box.findings()["workload-on-shared"]
        run("sh", "-c", re.search("`(.*?)`", finding["mend"])[1])
        return Seen(mask=mask, finding=finding, fixed_mask=mask_of_pid(init))


def after_uninstall(bed, runtime, options):
    """Return `Box.sharing` for a pinned init after that, and after an update to the same list."""
    where = ["--prefix", "/run/going"]
    ocishim("install", *where, "--name", "shim", "--runtime", RUNTIMES[runtime], *options)
    box = bed.prepare(runtime, "4-5", "definitive", "shared", edit=with_cgroups())
    box.launcher, box.root = Path("/run/going/bin/shim"), Path("/run", RUNTIMES[runtime].name)
    try:
        box.start()
        os.sched_setaffinity(box.pid(), {5})
        ocishim("uninstall", *where)
        box.launcher = box.runtime
        first = box.sharing()
        box.set_cpus("4-5")
        return [first, box.sharing()]
    finally:
        box.remove()


def with_a_deadline_policy(bed, runtime, options, where):
    """Return an exec's status and output, bare and through the launcher; and the record."""
    RT_RUNTIME.write_text("950000")

    def edit(config):
        if where == "config":
            config["process"]["scheduler"] = DEADLINE

    results = []
    for bare in (True, False):
        with _shared(bed, runtime, "2-3", options, edit, bare=bare) as box:
            privileges = dict.fromkeys(("bounding", "effective", "permitted"), ("CAP_SYS_NICE",))
            file = box.process_file(SHOW_MASK, scheduler=DEADLINE, capabilities=privileges)
            result = box.call("exec", "--process", file, box.id, check=False)
            results.append(Seen(status=result.returncode, out=result.stdout, err=result.stderr))
            reason = "" if bare else str(box.explain()["unplaced"])
    return Seen(bare=results[0], ours=results[1], record=reason)


def idle_probe_above_loops(bed, runtime):
    with bed.container(runtime, "2-3", "definitive", "idle") as box:
        file = box.process_file(scheduler={"policy": "SCHED_FIFO", "priority": 60})
        with spinning("2-3", box.cpuset_dir):
            return mask_of(box.call("exec", "--process", file, box.id, timeout=60).stdout)


def idle_probe_beside_deadline_threads(bed, runtime):
    """Each has 5 ms in 50. The kernel shows it as runnable all the time, and it never sleeps."""
    RT_RUNTIME.write_text("-1")
    attributes = struct.pack("=IIQiIQQQ", 48, SCHED_DEADLINE, 0, 0, 0, 5 * 10**6, *[5 * 10**7] * 2)
    with bed.container(runtime, "2-3", "definitive", "idle") as box, ExitStack() as stack:
        for cpu in (2, 3):
            loop = stack.enter_context(subprocess.Popen(spinner.command()))
            stack.callback(loop.kill)
            (box.cpuset_dir / "cgroup.procs").write_text(str(loop.pid))
            os.sched_setaffinity(loop.pid, {cpu})
            assert ctypes.CDLL(None).syscall(SYS_SCHED_SETATTR, loop.pid, attributes, 0) == 0
        return box.probe(timeout=60)


def rt_limit_with_the_default_sysctl(cpu):
    """An earlier test's loops may have turned the fair servers off."""
    for runtime in Path(load.DEBUG_DIR).glob("fair_server/cpu*/runtime"):
        runtime.write_text("50000000")
    RT_RUNTIME.write_text("950000")
    return load.rt_limit(Host(), cpu)
