"""`./dev soak`: many execs among random kills, stops, cpuset updates and deletes.

A bystander is a call that was not killed, and whose container was not deleted meanwhile. It may
have been stopped for a while. docs/testing.md has the figures.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path

from ocishim.node import libc, procfs

from .support import runc_sigchld
from .support.bed import CGROUPS, SHOW_MASK, Bed, enter_private_mounts, make_realtime, mask_of
from .support.parts import MAIN_RUNTIMES, descendants, wait_for

MODES = ("definitive", "temporary", "shared", "auto", None)
# With CPU 0 isolated, only the first tells `definitive` from the rest.
CPUSETS = ("0-1", "0-1", "0-1", "0", "1")
FATES = ("left alone",) * 14 + ("stopped",) * 2 + ("killed", "group killed", "helpers killed")
BAD = ("bystanders failed", "bystanders got a wrong mask", "things left behind")


class Slot:
    """An id that is used for one container after another."""

    def __init__(self, bed, runtime, number):
        self.bed, self.runtime, self.id = bed, runtime, f"slot{number}"
        self.options = ("--shared-cpus", "1", *(["--deadline", "60"] if number else []))
        # Each is odd while such a change is under way.
        self.deletes = self.updates = 0
        self.create(MODES[number])

    def create(self, mode):
        asked = ("definitive", mode) if mode in ("shared", "auto") else (mode,)
        box = self.bed.prepare(self.runtime, "0-1", *asked, id=self.id, options=self.options)
        box.start()
        make_realtime(box.pid())
        self.box, self.mode, self.cpuset = box, mode, "0-1"

    def delete(self):
        """Return what is left."""
        self.box.call("delete", "--force", self.id)
        cgroups = [CGROUPS / self.box.cgroup, *CGROUPS.glob(f"*/{self.box.cgroup}")]
        cgroups = [path for path in cgroups if "unified" not in path.parts]  # See the bed's mounts.
        return [path for path in (self.box.state_dir, *cgroups) if path.exists()]

    @property
    def right_mask(self):
        is_on_1 = self.mode in ("shared", "auto") or (self.mode, self.cpuset) == (
            "definitive",
            "0-1",
        )
        return "1" if is_on_1 else self.cpuset


class Soak:
    def __init__(self, bed, seed):
        self.seed = seed
        self.slots = [Slot(bed, *case) for case in product(MAIN_RUNTIMES, range(2))]
        self.counts = Counter(dict.fromkeys(BAD, 0))
        self.lock = threading.Lock()
        self.is_over = threading.Event()

    def count(self, what, detail=None):
        with self.lock:
            self.counts[what] += 1
            if what in BAD:
                print(f"{what}: {detail}", file=sys.stderr)

    def one_exec(self, number):
        dice = random.Random(f"{self.seed} {number}")
        slot, fate = dice.choice(self.slots), dice.choice(FATES)
        deletes, updates = slot.deletes, slot.updates
        box, right = slot.box, slot.right_mask
        file = box.process_file()
        form = dice.choice([[box.id, *SHOW_MASK], *[["--process", file, box.id]] * 3])
        command = box.argv("exec", *dice.choice([[], ["--detach"], ["--detach"]]), *form)
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **pipes
        ) as call:
            if fate != "left alone":
                time.sleep(0.3 * dice.random() ** 2)
                with suppress(ProcessLookupError):
                    _inflict(fate, call.pid, dice)
            try:
                output, errors = call.communicate(timeout=60)
            except subprocess.TimeoutExpired:
                os.killpg(call.pid, signal.SIGKILL)
                output, errors = b"", b"it hung"
        file.unlink()

        self.count(f"execs {fate}")
        detail = f"{slot.runtime} {slot.mode} {fate} {command}: {output} {errors}"
        if "killed" in fate:
            return
        if deletes % 2 or deletes != slot.deletes:
            self.count("execs that raced a delete")
        elif call.returncode or errors or not output:
            self.count("bystanders failed", detail)
        elif updates % 2 or updates != slot.updates:
            self.count("bystanders that raced an update, and ran")
        elif mask_of(output) != right:
            self.count("bystanders got a wrong mask", detail)
        else:
            self.count("bystanders that ran with the right mask")

    def upset(self):
        dice = random.Random(self.seed)
        while not self.is_over.wait(dice.random() / 2):
            slot = dice.choice(self.slots)
            try:
                if dice.random() < 0.75:
                    self._update(slot, dice.choice(CPUSETS))
                else:
                    self._replace(slot, dice.choice(MODES))
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                self.count("bystanders failed", error)

    def _update(self, slot, cpuset):
        slot.updates += 1
        slot.box.set_cpus(cpuset)
        slot.cpuset = cpuset
        slot.updates += 1
        self.count("updates")

    def _replace(self, slot, mode):
        slot.deletes += 1
        self.delete(slot)
        slot.create(mode)
        slot.deletes += 1
        self.count("deletes")

    def delete(self, slot):
        for path in slot.delete():
            self.count("things left behind", path)


def _inflict(fate, leader, dice):
    if fate == "stopped":
        os.killpg(leader, signal.SIGSTOP)
        time.sleep(dice.random())
        os.killpg(leader, signal.SIGCONT)
    elif fate == "killed":
        os.kill(leader, signal.SIGKILL)
    elif fate == "group killed":
        os.killpg(leader, signal.SIGKILL)
    else:
        for task in filter(None, map(procfs.task, descendants(os.getppid()))):
            if task.session == leader and task.name.startswith("python"):
                os.kill(task.pid, signal.SIGKILL)


def run_soak(bed, execs, seed):
    """Print the counts, and return whether they are good."""
    soak = Soak(bed, seed)
    upsets = threading.Thread(target=soak.upset)
    upsets.start()
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(soak.one_exec, range(execs)))
    finally:
        soak.is_over.set()
        upsets.join()
        for slot in soak.slots:
            soak.delete(slot)

    def strays():
        return set(descendants(os.getppid())) - {os.getpid()}

    with suppress(TimeoutError):
        wait_for(lambda: not strays(), 10)
    for pid in strays():
        soak.count("things left behind", Path(f"/proc/{pid}/cmdline").read_bytes())
        os.kill(pid, signal.SIGKILL)
    for what in [*sorted(set(soak.counts) - set(BAD)), *BAD]:
        print(f"{soak.counts[what]:>6}  {what}", flush=True)
    return not any(soak.counts[what] for what in BAD)


def main():
    parser = argparse.ArgumentParser(prog="./dev soak")
    parser.add_argument("--execs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    enter_private_mounts()
    # This process adopts and reaps orphans, as an engine's shim does. Its child does the work.
    libc.become_subreaper()
    if not (worker := os.fork()):
        runc_sigchld.start()
        bed = Bed()
        try:
            bed.declare("nohz_full=0")
            sys.exit(not run_soak(bed, given.execs, given.seed))
        finally:
            bed.close()
    while (ended := os.wait())[0] != worker:
        pass
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    main()
