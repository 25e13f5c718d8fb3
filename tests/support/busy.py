"""Pods that are busy on every CPU, and the rest of a pod's life. Runs in a guest."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

from ocishim.node import files, procfs

from . import tracer
from .bed import in_pod, mask_of_pid, ocishim, run
from .execs import spinning, traced
from .parts import BUSYBOX, PYTHON, Seen, descendants, wait_for

# The kernel takes long to free this much memory, and holds the lock meanwhile.
_SLOW_EXECVES = """
import mmap, os, sys
memory = mmap.mmap(-1, 400 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE)
os.execv(sys.executable, sys.orig_argv)
"""


def shared_probes_beside_loops(bed, runtime, cpus, options, count):
    """Return the mask of each probe, the CPUs that any touched, and the workload's mask."""
    with bed.container(runtime, cpus, "definitive", "shared", options=options) as box:
        with tracer.tracing() as trace:
            with spinning(cpus, box.cpuset_dir):
                follow(trace, [os.getpid()])  # Only now, so that the loops are left out.
                masks = [box.probe() for _ in range(count)]
            touched = cpus_used(trace)
        return Seen(masks=masks, touched=touched, workload=mask_of_pid(box.pid()))


def verify_beside_loops(bed, runtime, cpus, options):
    with bed.container(runtime, cpus, "definitive", "shared", options=options) as box:
        where = ["--root", box.root, "--launcher", box.launcher, box.id]
        with spinning(cpus, box.cpuset_dir):
            return json.loads(
                ocishim("verify", "--json", "--timeout=60", "--count=1", *where).stdout
            )


def _update(box, cpus):
    box.call("update", "--resources", "-", box.id, input=b'{"cpu":{"cpus":"%s"}}' % cpus.encode())


@contextmanager
def _sleeper(box):
    box.call(*box.engine_args(["sleep", "600"]), capture_output=False)
    pid = int((box.bundle / "exec.pid").read_text())
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)


def masks_through_updates(bed, runtime, options, lists, *, with_systemd=False):
    """After each step, return the masks of init, of a running exec and of a new one."""

    def edit(config):
        if with_systemd:
            name = config["linux"]["cgroupsPath"][-12:]
            config["linux"]["cgroupsPath"] = f"test-pod.slice:test:{name}"

    box = bed.prepare(runtime, lists[0], "definitive", "shared", options=options, edit=edit)
    box.flags = ["--systemd-cgroup"] if with_systemd else []
    try:
        box.start()
        init, seen = box.pid(), []
        with _sleeper(box) as sleeper:
            for cpus in lists:
                _update(box, cpus)
                if with_systemd:
                    run("systemctl", "daemon-reload")
                execs = {mask_of_pid(sleeper), box.probe()}
                seen.append(Seen(init=mask_of_pid(init), execs=execs))
        assert [entry for entry in box.logged() if "ocishim" in entry["msg"]] == []
        return seen
    finally:
        box.remove()


def mask_of_a_pinned_thread_after_the_same_list(bed, runtime, options, cpus, pinned):
    """The kubelet sends each container's list again when it restarts."""
    with bed.container(runtime, cpus, "definitive", "shared", options=options) as box:
        os.sched_setaffinity(init := box.pid(), {pinned})
        _update(box, cpus)
        return mask_of_pid(init)


def findings_after_an_update_takes_an_execs_cpu(bed):
    with bed.container("old-runc", "4-7", "definitive") as box, _sleeper(box) as pid:
        box.set_cpus("5-7")
        return Seen(mask=mask_of_pid(pid), findings=set(box.findings()))


def idle_probes(bed, runtime, cpus, places):
    """Return the mask of a probe while real-time loops are in each of `places` in turn."""
    masks = []
    with bed.container(runtime, cpus, "definitive", "idle") as box:
        for place in places:
            with spinning(place, box.cpuset_dir):
                masks.append(box.probe(timeout=60))
    return masks


def idle_probe_beside_loops_everywhere(bed, runtime, cpus, *, starve):
    with bed.container(runtime, cpus, "definitive", "idle") as box:
        command = box.argv("exec", "--process", box.process_file(), box.id)
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with spinning(cpus, box.cpuset_dir, starve=starve):
            call = subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes, text=True)
            output, errors = call.communicate(timeout=90)
        return Seen(status=call.returncode, output=output, errors=errors)


def beside_a_starved_execve(bed, runtime):
    """Return the mask of an `idle` probe, and doctor's findings."""
    with ExitStack() as stack:
        box = stack.enter_context(bed.container(runtime, "2-3", "definitive", "idle"))
        stack.enter_context(spinning("2", box.cpuset_dir))
        victim = subprocess.Popen([PYTHON, "-ISc", _SLOW_EXECVES])
        stack.callback(victim.kill)
        (box.cpuset_dir / "cgroup.procs").write_text(str(victim.pid))
        os.sched_setaffinity(victim.pid, {2})
        wait_for(lambda: _starves_with_the_lock(victim.pid), 90, "a starved execve")
        return Seen(mask=box.probe(timeout=60), findings=set(box.findings()))


def create_whose_hook_starves_in_its_execve(bed, runtime, options):
    """Return the status, the log, and whether the hook and the container are left."""

    def edit(config):
        hook = {"path": str(PYTHON), "args": [str(PYTHON), "-ISc", _SLOW_EXECVES]}
        config["hooks"] = {"createRuntime": [hook]}

    def started(word):
        lines = {pid: files.peek(f"/proc/{pid}/cmdline") for pid in descendants(call.pid)}
        return [pid for pid, line in lines.items() if line.startswith(f"{word}\0")]

    box = bed.prepare(runtime, "0-1", options=options, edit=edit)
    with ExitStack() as stack:
        stack.enter_context(spinning("2"))
        command = box.argv("create", "--bundle", box.bundle, box.id)
        call = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        stack.callback(call.kill)
        wait_for(lambda: started(box.runtime), 60, "the runtime")
        call.send_signal(signal.SIGSTOP)  # It is the watchdog, and must not act too early.
        (hook,) = wait_for(lambda: started(PYTHON), 60, "the hook")
        os.sched_setaffinity(hook, {2})
        wait_for(lambda: _starves_with_the_lock(hook), 90, "a starved execve")
        call.send_signal(signal.SIGCONT)
        status = call.wait(60)
        is_left = procfs.is_alive(hook) or box.state_dir.exists()
        return Seen(status=status, log=box.logged(), is_anything_left=is_left)


def _starves_with_the_lock(pid):
    """Let it run above the loop until its next execve. It may get through that in time."""
    os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(60))
    for wanted in (False, True):
        while procfs.is_in_execve(pid) != wanted:
            pass
    os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))
    time.sleep(1)
    with subprocess.Popen([BUSYBOX, "cat", f"/proc/{pid}/stat"], stdout=subprocess.PIPE) as reader:
        stack = f"/proc/{reader.pid}/stack"
        wait_for(lambda: reader.poll() is not None or "do_task_stat" in files.peek(stack), 60)
        reader.kill()
    return reader.returncode != 0


def cpus_touched_by_starts(bed, runtime, name, cpus, options=(), *, bare=False, with_systemd=False):
    """Start a pod's container, with hooks, and restart it. Returns those CPUs, and init's mask."""
    hook = {"path": "/bin/sh", "args": ["sh", "-c", "ls / | wc"], "env": ["PATH=/usr/bin:/bin"]}

    def edit(config):
        in_pod(name)(config)
        config["hooks"] = {when: [hook] for when in ("createRuntime", "createContainer")}
        if with_systemd:
            config["linux"]["cgroupsPath"] = "test-pod.slice:test:sidecar"

    touched = set()
    for _ in range(2):
        with ExitStack() as stack:
            box = bed.prepare(runtime, cpus, "definitive", options=options, edit=edit)
            box.flags = ["--systemd-cgroup"] if with_systemd else []
            stack.callback(box.remove)
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, {0})  # As an engine on a housekeeping CPU.
            trace = stack.enter_context(tracer.tracing())
            via = box.runtime if bare else None
            create = box.argv("create", "--bundle", box.bundle, box.id, via=via)
            # One trace, so that it follows init through `start`.
            script = f'{" ".join(create)} && exec "$@"'
            start = box.argv("start", box.id, via=via)
            touched |= traced(trace, ["sh", "-c", script, "-", *start], 90)[1]
            mask = mask_of_pid(box.pid())
    return Seen(touched=touched, init_mask=mask)


def cgroup_after_a_create_that_fails_early(bed):
    def edit(config):
        config["process"]["args"] = []

    box = bed.prepare("new-runc", "0-1", "definitive", edit=edit)
    status = box.call("create", "--bundle", box.bundle, box.id, check=False).returncode
    return Seen(status=status, has_cgroup=box.cpuset_dir.exists())


def follow(trace, pids):
    """Trace threads that already run, and all that they start."""
    (trace.instance / "set_event_pid").write_text(" ".join(map(str, pids)))
    (trace.instance / "tracing_on").write_text("1")


def cpus_used(trace):
    """A busy CPU's buffer may have wrapped, but never to nothing."""
    (trace.instance / "tracing_on").write_text("0")
    cpus = set()
    for folder in (trace.instance / "per_cpu").iterdir():
        with open(folder / "trace", encoding="latin-1") as lines:
            if any(" sched_switch: " in line for line in lines):
                cpus.add(int(folder.name[3:]))
    return cpus
