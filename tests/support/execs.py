"""Execs in a guest, under the tracer or beside real-time loops. The demo makes them too."""

import json
import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from ocishim import cpulist
from ocishim.node import procfs
from ocishim.shim import gate

from . import spinner, tracer
from .bed import CGROUPS, SHOW_MASK, cgroup_of, confinement, mask_of, ocishim
from .parts import IS_GUEST, Seen, descendants, wait_for

KTHREADD = 2
_HELD = ExitStack()


def hold_static_keys(bed, options):
    """Take one of everything whose first use, or last, makes the kernel patch its own text."""

    def edit(config):
        config["linux"]["resources"]["cpu"].update(quota=50000, period=100000)

    _HELD.enter_context(tracer.tracing())
    # A tracepoint's second user makes it patch a static call, and its third does not.
    (second := Path("/sys/kernel/tracing/instances/anchor")).mkdir()
    (second / "tracing_on").write_text("0")
    (second / "set_event").write_text(Path("/sys/kernel/tracing/set_event").read_text())
    _HELD.enter_context(bed.container("old-runc", "0", edit=edit, options=options))


@dataclass
class Traced:
    masks: set
    cpus: set
    log: list


def traced(trace, command, seconds):
    """Run a call under the tracer. Returns its output and the CPUs that it touched."""
    with tempfile.TemporaryFile() as output:
        status = trace.start(command, output.fileno()).wait(seconds)
        usage = trace.stop()
        output.seek(0)
        text = output.read()
    if status or not usage.complete:
        raise RuntimeError(f"status {status}, {usage}: {text}")
    return text, usage.cpus


def traced_execs(
    bed, runtime, cpus, mode, choice=None, *, count=3, caller=None, partition=False, options=()
):
    """Exec in a new container, and report what the kernel saw.

    The first exec is by flags, the second by file, and the rest are replays. `caller`
    is a cpuset to confine the caller to.
    """
    result = Traced(set(), set(), [])
    with ExitStack() as stack:
        edit = _at_top_level if partition else None
        box = stack.enter_context(
            bed.container(runtime, cpus, mode, choice, options=options, edit=edit)
        )
        if partition:
            stack.enter_context(_isolated_partition(CGROUPS / Path(box.cgroup).name))
        prefix = stack.enter_context(confinement("caller", caller)) if caller else []
        trace = stack.enter_context(tracer.tracing())
        forms = [[box.id, *SHOW_MASK], ["--process", box.process_file(), box.id]]
        for number in range(count):
            text, touched = traced(trace, prefix + box.argv("exec", *forms[min(number, 1)]), 60)
            result.masks.add(mask_of(text))
            result.cpus |= touched
        result.log = box.logged()
    return result


def _at_top_level(config):
    # A partition's parent must be one too, as the root is.
    config["linux"]["cgroupsPath"] = "/" + Path(config["linux"]["cgroupsPath"]).name


@contextmanager
def _isolated_partition(cgroup):
    file = cgroup / "cpuset.cpus.partition"
    file.write_text("isolated")
    try:
        if file.read_text() != "isolated\n":
            raise RuntimeError(file.read_text())
        yield
    finally:
        file.write_text("member")


@contextmanager
def spinning(cpus, cgroup_dir=None, *, starve=True, await_rest=True):
    """Run a SCHED_FIFO loop on each CPU. If `starve`, nothing makes it yield."""
    if not IS_GUEST:
        raise RuntimeError("real-time loops belong in the guest")
    servers = Path("/sys/kernel/debug/sched/fair_server")
    throttle = Path("/proc/sys/kernel/sched_rt_runtime_us")
    limit = "-1\n" if starve or servers.exists() else "500000\n"
    if throttle.read_text() != limit:  # Once a fair server is off, a write may be EBUSY.
        throttle.write_text(limit)
    if servers.exists():
        for cpu in cpulist.parse(cpus):
            (servers / f"cpu{cpu}/runtime").write_text("0" if starve else "50000000")
    if cgroup_dir and await_rest:
        _await_rest(cgroup_dir)
    loops = []
    try:
        for cpu in cpulist.parse(cpus):
            loops.append(loop := subprocess.Popen(spinner.command()))
            if cgroup_dir:
                (cgroup_dir / "cgroup.procs").write_text(str(loop.pid))
            os.sched_setaffinity(loop.pid, {cpu})
        wait_for(lambda: _take_over(loops, cpus), 120, "the kernel's workers to rest")
        yield
    finally:
        # No fork here: a stuck exec may hold the lock that forks and exits wait for.
        for loop in loops:
            os.sched_setscheduler(loop.pid, os.SCHED_OTHER, os.sched_param(0))
            loop.send_signal(signal.SIGKILL)
        for loop in loops:
            loop.wait()


def _take_over(loops, cpus):
    """Make the loops real-time, unless that catches a kernel worker of their CPUs at its work.

    One that frees an earlier container's cgroup would keep cgroup_mutex, which every exec needs.
    Work that comes later never starts, and so holds no lock.
    """
    for loop in loops:
        os.sched_setscheduler(loop.pid, os.SCHED_FIFO, os.sched_param(50))
    names = tuple(f"kworker/{cpu}:" for cpu in cpulist.parse(cpus))
    kthreads = filter(None, map(procfs.task, procfs.children(KTHREADD)))
    caught = [task for task in kthreads if task.name.startswith(names) and task.state != "I"]
    for loop in loops if caught else ():
        os.sched_setscheduler(loop.pid, os.SCHED_OTHER, os.sched_param(0))
    return not caught


def _await_rest(cgroup_dir):
    """A task that is starved in its execve or exit may hold a lock that all cgroup moves need."""

    def is_at_rest():
        tasks = map(procfs.task, map(int, (cgroup_dir / "cgroup.procs").read_text().split()))
        return all(task and task.state == "S" and task.name == "sleep" for task in tasks)

    wait_for(is_at_rest, 60, "the container to rest")


def execs_until_hang(bed, runtime, mode, *, bare, count):
    with bed.container(runtime, "1-3", mode, bare=bare) as box:
        return execs_beside_loops(box, count)


def execs_beside_loops(box, count):
    """Exec beside loops on CPUs 2 and 3. Returns the masks seen, and whether one exec hung.

    A hang is a thread of the call that has waited for a loop's CPU for five seconds.
    """
    masks, forms = [], [[box.id, *SHOW_MASK], *[["--process", box.process_file(), box.id]] * 3]
    with spinning("2-3", box.cpuset_dir):
        for form in islice(cycle(forms), count):
            command = box.argv("exec", *form)
            call = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
            if hung := _hangs(call):
                break
            masks.append(mask_of(call.communicate()[0]))
    call.wait(60)
    return Seen(masks=masks, has_hung=hung)


def _hangs(call):
    starved_since = {}

    def verdict():
        if call.poll() is not None:
            return "ended"
        threads = [tid for pid in descendants(call.pid) for tid in procfs.threads(pid)]
        tasks = filter(None, map(procfs.task, threads))
        now = time.monotonic()
        starved = [task.pid for task in tasks if task.state == "R" and task.cpu in (2, 3)]
        return any(now - starved_since.setdefault(tid, now) > 5 for tid in starved) and "hung"

    return wait_for(verdict, 90, "an exec") == "hung"


def masks_of_a_callers_affinity(bed):
    with bed.container("old-runc", "4-7") as box:
        files = [
            box.process_file(execCPUAffinity={"initial": "6", "final": f}) for f in ("6", "5-6")
        ]
        return [mask_of(box.call("exec", "-p", file, box.id).stdout) for file in files]


def masks_when_nested(bed, runtime, controllers, depth):
    """As systemd and real-time applications do: move init down, and hand controllers on.

    A plan has been cached by then. Init's cgroup has CPUs 6-7, if it can have a cpuset.
    """
    with bed.container(runtime, "4-7", "definitive") as box:
        box.probe()
        (leaf := box.cpuset_dir.joinpath(*["app"] * depth)).mkdir(parents=True)
        (leaf / "cgroup.procs").write_text(str(box.pid()))
        for parent in reversed(leaf.parents[:depth]):
            (parent / "cgroup.subtree_control").write_text(controllers)
        if "+cpuset" in controllers:
            (leaf / "cpuset.cpus").write_text("6-7")
        masks = {box.probe(), *box.masks()}
        return Seen(masks=masks, explained=box.explain()["cpus"], log=box.logged())


def masks_when_init_has_left(bed, runtime):
    """Init moves to a cgroup with CPUs 6-7, and the container's own is removed."""
    with bed.container(runtime, "4-7", "definitive") as box:
        box.probe()
        (elsewhere := box.cpuset_dir.with_name(f"{box.id}-moved")).mkdir()
        (elsewhere / "cpuset.cpus").write_text("6-7")
        (elsewhere / "cgroup.procs").write_text(str(pid := box.pid()))
        box.cpuset_dir.rmdir()
        try:
            return Seen(masks=box.masks(), explained=box.explain()["cpus"])
        finally:
            os.kill(pid, signal.SIGKILL)


def plan_and_exec_of_a_confined_caller(bed, runtime):
    """Return explain's plan, and the cpuset that the runtime is in while the command runs."""
    with bed.container(runtime, "4-7", "definitive") as box, confinement("caller", "0-3") as prefix:
        plan = box.explain(prefix=prefix)["plan"]
        file = box.process_file(["sh", "-c", "grep Cpus_allowed_list /proc/self/status; cat"])
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(
            prefix + box.argv("exec", "--process", file, box.id), **pipes
        ) as call:
            mask = mask_of(call.stdout.readline())
            cpuset = Path(f"/proc/{call.pid}/cpuset").read_text().strip()
            return Seen(plan=plan, runtimes_cpuset=cpuset, mask=mask)


def cgroup_of_a_gated_runc(bed):
    """The caller's cgroup lacks the cpuset controller, so /proc/self/cpuset names its parent."""
    with bed.container("old-runc", "4-7", "temporary") as box, confinement("outer", "0-7") as outer:
        (inner := CGROUPS / "outer/inner").mkdir()
        file = box.process_file(["sh", "-c", "echo started; cat"])
        command = [*outer[:-1], inner / "cgroup.procs", *box.argv("exec", "-p", file, box.id)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as call:
            call.stdout.readline()
            cgroup = cgroup_of(call.pid)
        wait_for(lambda: not (inner / "cgroup.procs").read_text())
        inner.rmdir()
        return cgroup


def masks_around_hotplug(bed, runtime):
    with bed.container(runtime, "4-7", "definitive") as box:
        before = box.masks()
        Path("/sys/devices/system/cpu/cpu4/online").write_text("0")
        try:
            return [before, box.masks()]
        finally:
            Path("/sys/devices/system/cpu/cpu4/online").write_text("1")


def exec_behind_a_loop(bed, runtime, options):
    """Return a detached exec's status, the log, and the processes that it left."""
    with ExitStack() as stack:
        box = stack.enter_context(bed.container(runtime, "1-3", "definitive", options=options))
        _await_rest(box.cpuset_dir)
        stack.enter_context(spinning("1"))
        before = set(procfs.pids())
        command = box.argv("exec", "--detach", "--process", box.process_file(), box.id)
        status = subprocess.Popen(command, stdin=subprocess.DEVNULL).wait(60)

        def left():
            tasks = filter(None, map(procfs.task, set(procfs.pids()) - before))
            return [t.name for t in tasks if t.state != "Z" and not t.flags & procfs.PF_KTHREAD]

        with suppress(TimeoutError):
            wait_for(lambda: not left(), 5)
        return Seen(status=status, log=box.logged(), processes_left=left())


def findings_beside_loops(bed):
    """Return doctor's findings, by the CPU that a loop spins on."""
    found = {}
    with bed.container("old-runc", "1-3", "definitive") as box:
        _await_rest(box.cpuset_dir)
        for cpu in "12":
            with spinning(cpu):
                args = ["--json", "--launcher", box.launcher, "--root", box.root]
                report = json.loads(ocishim("doctor", *args, check=False).stdout)
            found[cpu] = [finding["id"] for finding in report["findings"]]
    return found


def verify(bed, runtime, mode, *args, bare=False):
    with bed.container(runtime, "1-3", mode) as box:
        where = ["--root", box.root, "--launcher", box.runtime if bare else box.launcher]
        result = ocishim("verify", "--json", "--timeout=60", *where, *args, box.id, check=False)
    return Seen(status=result.returncode, report=json.loads(result.stdout))


@contextmanager
def _fanotify_groups(count):
    limit = Path("/proc/sys/fs/fanotify/max_user_groups")
    before = limit.read_text()
    limit.write_text(str(count))
    try:
        yield
    finally:
        limit.write_text(before)


def masks_with_one_fanotify_group(bed):
    with bed.container("old-runc", "4-7", "temporary") as box, ThreadPoolExecutor(2) as pool:
        box.probe()
        with _fanotify_groups(1):
            return set(pool.map(lambda _: box.probe(), range(2)))


def exec_with_no_fanotify_group(bed):
    """Return the mask, the record, and the times that a gate sleeps before it gives up."""
    from unittest import mock  # Slow to import under emulation, and needed only here.

    with bed.container("old-runc", "4-7", "temporary") as box, _fanotify_groups(0):
        with mock.patch("time.sleep") as sleep, suppress(OSError):
            gate._new_group()
        return Seen(mask=box.probe(), record=box.explain()["unplaced"], sleeps=sleep.call_count)
