"""The benchmark's measurements, some of which run in a guest."""

import os
import random
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import fmean, mean, stdev

from ocishim import cpulist

from . import runc_sigchld, tracer
from .bed import await_busy, polling, reap
from .parts import MAIN_RUNTIMES

# A cgroup move that closely follows another skips a wait of about 10 ms in the kernel. That wait
# ends on a timer tick, so after a pause of a fixed length it would hide or double a small cost.
PAUSE = (0.04, 0.06)
GUEST_OFFER = ("--shared-cpus", "0")


def shuffled(cases, runs, measure, weights=()):
    """Return each case's samples, from one run in which all cases take turns at random."""
    chance, weights = random.Random(1), dict(weights)
    order = [key for key in cases for _ in range(runs * weights.get(key, 1))]
    chance.shuffle(order)
    samples = defaultdict(list)
    for key in [*cases, *order]:
        time.sleep(chance.uniform(*PAUSE))
        samples[key].append(measure(cases[key]))
    return {key: values[1:] for key, values in samples.items()}


def typical(samples):
    """The mean without the lowest and highest tenth. A median would jump by whole ticks."""
    cut = len(samples) // 10
    return fmean(sorted(samples)[cut : len(samples) - cut])


def margin(bare, ours):
    """Half the 95% interval of the difference, by a bootstrap."""
    chance = random.Random(1)

    def again(samples):
        return typical(chance.choices(samples, k=len(samples)))

    return 1.96 * stdev(again(ours) - again(bare) for _ in range(500))


def milliseconds(command):
    quiet = [(os.POSIX_SPAWN_OPEN, fd, "/dev/null", os.O_RDWR, 0) for fd in (0, 1)]
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, {"PATH": "/usr/bin:/bin"}, file_actions=quiet)
    if os.waitpid(pid, 0)[1]:
        raise RuntimeError(f"{command} failed")
    elapsed = time.perf_counter() - start
    reap()
    return 1000 * elapsed


def probe(box, **fields):
    """containerd's call, with a process spec of the size that a pod's has."""
    env = ["PATH=/bin", *(f"KUBERNETES_PORT_443_TCP_{n}=tcp://192.0.2.1:443" for n in range(24))]
    return box.engine_args(["true"], env=env, **fields)


def measure_noise(bed, cpus, eligible, caller, runs):
    """Return the milliseconds that one exec spends on the eligible CPU."""

    def attached(box, **fields):
        """So that the trace ends after the command does."""
        return ["exec", "--process", box.process_file(["true"], **fields), box.id]

    with ExitStack() as stack:
        cases = {}
        for runtime in MAIN_RUNTIMES:
            box = stack.enter_context(bed.container(runtime, cpus, "definitive"))
            cases["ocishim", runtime] = box.argv(*attached(box))
            if runtime != "old-runc":
                args = attached(box, execCPUAffinity={"initial": str(eligible)})
                cases["`initial`", runtime] = box.argv(*args, via=box.runtime)
        trace = stack.enter_context(tracer.tracing())
        stack.callback(runc_sigchld.start())

        def on_eligible(command):
            trace.start(["taskset", "-c", caller, *command], subprocess.DEVNULL).wait()
            return 1000 * trace.stop().seconds.get(eligible, 0)

        return {key: typical(ms) for key, ms in shuffled(cases, runs, on_eligible).items()}


def measure_loss(bed, cpus, busy, runs):
    """Return the mean preemptions and milliseconds that poll loops lose to one probe."""
    native = {"execCPUAffinity": dict.fromkeys(("initial", "final"), cpus.partition("-")[0])}
    ways = {
        "bare runtime": (None, {}),
        "native `execCPUAffinity`": (None, native),
        **{f"`{choice}`": (choice, {}) for choice in ("first", "idle", "shared", "auto")},
    }
    found = {}
    for way, (choice, fields) in ways.items():
        with ExitStack() as stack:
            mode = "definitive" if choice else None
            box = bed.container("new-runc", cpus, mode, choice, options=GUEST_OFFER)
            box = stack.enter_context(box)
            args = ["exec", "--process", box.process_file(["true"], **fields), box.id]
            command = box.argv(*args, via=None if choice else box.runtime)
            trace = stack.enter_context(tracer.tracing())
            loops = [stack.enter_context(polling(c, box.cpuset_dir)) for c in cpulist.parse(busy)]
            for loop in loops:
                await_busy(loop)
            totals = []
            for _ in range(runs):
                if trace.start(command, subprocess.DEVNULL).wait():
                    raise RuntimeError(f"{command} failed")
                losses = [loss for pid, loss in trace.stop().losses.items() if pid in loops]
                totals.append([sum(x.preemptions for x in losses), sum(x.seconds for x in losses)])
        found[way] = mean(n for n, _ in totals), 1000 * mean(seconds for _, seconds in totals)
    return found
