"""A watch of 256 CPUs on a small machine. Run as a module, so that its memory is its own.

Each made-up CPU has a real buffer's file to read, and an owner that runs on it.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ocishim import watch
from ocishim.node import procfs
from ocishim.trace import feed
from ocishim.watch import metrics
from ocishim.watch.log import Log
from ocishim.watch.output import Output
from ocishim.watch.records import Records
from ocishim.watch.scope import Selection

CPUS = 256


@dataclass(frozen=True)
class Large(Selection):
    def scope(self):
        real = super().scope()
        return replace(real, isolated=frozenset(range(CPUS)) - real.housekeeping)


class Copy(feed._Buffer):
    """It gives the pages that `source` has just given, if it has one."""

    source, latest = None, ()

    def read(self, *args):
        self.latest = super().read(*args)
        return self.source.latest if self.source else self.latest


def _enlarge(one, spare, stack):
    """Return the buffers, of which the made-up ones read an instance that records nothing."""
    for buffer in one._buffers:
        buffer.__class__ = Copy
    folder = spare / "per_cpu/cpu0"
    one._buffers += [Copy(folder, cpu, stack) for cpu in range(len(one._buffers), CPUS)]
    return sorted(one._buffers, key=lambda buffer: buffer.cpu)


def _cost(one, log, page, seconds):
    start, used = time.monotonic(), time.process_time()
    for turn in range(int(seconds / watch.TURN_SECONDS)):
        time.sleep(watch.TURN_SECONDS)
        log.show(one.turn(is_last=False))
        if turn % 30 == 0:
            page.text()
    share = (time.process_time() - used) / (time.monotonic() - start)
    return f"{share:.2%} CPU, {int(procfs.status(os.getpid(), 'VmRSS')[0]) / 1024:.1f} MiB"


def main(root, launcher, cpu, owner, seconds):
    selection = Large(Path(launcher), root, frozenset([int(cpu)]))
    with ExitStack() as stack:
        (spare,) = stack.enter_context(watch.tracefs.instances("replay", [4]))
        one = stack.enter_context(watch.watching(selection, selection.scope(), 100_000, False))
        real = len(one.tracers.cpus._buffers)
        _enlarge(one.tracers.tasks, spare, stack)
        buffers = _enlarge(one.tracers.cpus, spare, stack)
        one.containers.owns = lambda *_: True
        for number in range(real, CPUS):
            tid = 5_000_000 + number
            one.lineage._tasks[tid] = one.lineage.process(int(owner))
            one.threads.cpus[number].tid = None
            one.threads.guess(one.now, tid, number, "R", runs=True)
        out = Output(os.open(os.devnull, os.O_WRONLY))
        log = Log(one, Records(one), out, out, False, 0)
        page = metrics.Metrics(one, Records(one), dict, int)
        figures = {"quiet": _cost(one, log, page, float(seconds))}
        for buffer in buffers[real:]:
            buffer.source = buffers[int(cpu)]
        figures["noisy"] = _cost(one, log, page, float(seconds))
        figures["series"] = sum(not line.startswith(b"#") for line in page.text().splitlines())
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
