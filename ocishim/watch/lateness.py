"""Gives `Threads` and `Timers` every event, and from /proc what no event has told them."""

from __future__ import annotations

import time
from collections import defaultdict

from ..cpulist import Cpus
from ..node import files, procfs
from ..node.procfs import Task
from ..trace.feed import Feed
from ..trace.pages import Decoder, Page, Pages
from . import threads, timers
from .lineage import is_in_cgroup
from .symbols import Symbols
from .threads import HUNG_NS, UNSEEN, WAITING, Thread, Threads
from .timers import Clocks, Timers

_CLOCK_TAI = 11
_LOOK_SECONDS = 0.03  # /proc counts CPU time in hundredths of a second.


class Lateness:
    def __init__(self, feed: Feed, symbols: Symbols) -> None:
        self.threads = Threads(is_in_cgroup)
        self.timers = Timers(self.threads, symbols.address)
        self._feed = feed
        self._decoder = Decoder(feed.layouts(threads.FIELDS | timers.FIELDS))
        self._handlers = self.threads.handlers | self.timers.handlers
        self._pages: defaultdict[int, list[Page]] = defaultdict(list)
        self._suspects: set[Thread] = set()

    def follow(self, isolated: Cpus) -> None:
        """Tracing is on. A loop may never switch, so its state has to come from /proc."""
        now = time.monotonic_ns()
        self.threads.follow(now, isolated)
        self.timers.note_older(files.peek("/proc/timer_list"))
        self._guess(now, [task for task in procfs.all_threads() if task.cpu in isolated])

    def advance(self, until: int) -> None:
        self.timers.clocks, handlers = _clocks(), self._handlers
        pages = self._feed.pages(until)
        for now, cpu, name, fields in self._decoder.events(pages, until):
            handlers[name](now, cpu, fields)
        for cpu, own in pages.items():
            self._pages[cpu] += own

    def take_pages(self) -> Pages:
        """Return those that it has gone through since the last call."""
        pages, self._pages = self._pages, defaultdict(list)
        return {cpu: own for cpu, own in pages.items() if own}

    def review(self, now: int, is_last: bool) -> None:
        """Find the threads again that a loss has hidden, and end the waits that are none."""
        suspects, self._suspects = self._suspects, set()
        for thread in self.threads.present.values():
            is_unsure = thread.is_guessed or now - thread.start > HUNG_NS
            if thread.state is not WAITING or thread.is_frozen or not is_unsure:
                continue
            if procfs.state(thread.tid) in ("R", "D", "T", "t"):
                continue
            if thread in suspects or (is_last and thread.is_guessed):
                thread.may_be_late(now - thread.start, threads.NO_WAKE_UP)
                thread.open = None
                self.threads.forget(now, thread)
            else:  # The end of its wait may be among the events that are still on their way.
                self._suspects.add(thread)
        unseen = [tid for tid, thread in self.threads.present.items() if thread.state is UNSEEN]
        for tid in [tid for tid in unseen if not procfs.is_alive(tid)]:
            self.threads.guess(now, tid, 0, "X", runs=False)
        if unseen:
            self._guess(now, [task for task in map(procfs.thread, unseen) if task])

    def _guess(self, now: int, tasks: list[Task]) -> None:
        unknown = {cpu for cpu, queue in self.threads.cpus.items() if queue.tid is None}
        running = _running([task for task in tasks if task.state == "R" and task.cpu in unknown])
        for task in tasks:
            runs = running.get(task.cpu) == task.pid
            self.threads.guess(now, task.pid, task.cpu, task.state, runs=runs)
        for cpu in unknown - running.keys():
            self.threads.cpus[cpu].tid = 0


def _running(runnable: list[Task]) -> dict[int, int]:
    """Return the one that has each CPU. A priority can't tell two of the same apart."""
    used = dict.fromkeys(runnable, 0)
    if len({task.cpu for task in runnable}) < len(runnable):
        before = {task: procfs.thread(task.pid) or task for task in runnable}
        time.sleep(_LOOK_SECONDS)
        for task, earlier in before.items():
            used[task] = (procfs.thread(task.pid) or earlier).cpu_ticks - earlier.cpu_ticks
    likeliest_last = sorted(runnable, key=lambda task: (used[task], -task.priority))
    return {task.cpu: task.pid for task in likeliest_last}


def _clocks() -> Clocks:
    """A pause between the reads would skew them, so the quickest of a few counts."""

    def ahead(clock: int) -> tuple[int, int]:
        before, now, after = time.monotonic_ns(), time.clock_gettime_ns(clock), time.monotonic_ns()
        return after - before, now - (before + after) // 2

    clocks = (time.CLOCK_BOOTTIME, time.CLOCK_REALTIME, _CLOCK_TAI)
    return Clocks(*(min(ahead(clock) for _ in range(3))[1] for clock in clocks))
