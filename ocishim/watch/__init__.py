"""Follows the isolated CPUs. It only observes: nothing on the exec path knows of it.

feed -> lineage (who is that task?) and causes (who asked for that?)
     -> ledger (how long did it run, or wait?) and gaps -> a `Turn`
"""

import heapq
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import repeat

from ..cpulist import Cpus, render
from ..errors import Refusal
from ..inventory.rivals import OnSharedCpu
from ..node import files, libc, procfs
from ..node.host import CPU_DIR, Host
from ..trace import tracefs
from ..trace.feed import BYTES_A_TURN, Feed
from ..trace.ring import Event
from . import events
from .causes import Causes, Names
from .commands import Commands
from .containers import Containers
from .gaps import Gap, Gaps
from .ledger import Ledger, Wait
from .lineage import Lineage, RuntimeCall
from .scope import Scope, Selection
from .symbols import Symbols
from .who import Label

TURN_SECONDS = 0.5
MOST_BUSY = 20
LAG_SECONDS = 0.1  # Events wait this long, for the command line that belongs to them.
_RESCAN_NS = 30 * 10**9  # For changes that no call of a runtime announces.
_SHARED_NS = 10 * 10**9  # Shared CPUs are not traced, so busy threads there are looked for.
PR_SET_THP_DISABLE = 41


@dataclass(frozen=True)
class Turn:
    execs: list[RuntimeCall]
    hung: list[Wait]
    busy: list[tuple[Label, OnSharedCpu]]  # Those that are new.
    spikes: list[Gap]


@dataclass(frozen=True)
class Tracers:
    """The feeds are apart, so that a flood of switches costs no task its name."""

    tasks: Feed
    cpus: Feed
    commands: Commands
    symbols: Symbols
    sees_calls: bool


class Watch:
    def __init__(self, selection: Selection, scope: Scope, tracers: Tracers, spike_ns: int) -> None:
        self.scope, self.tracers = scope, tracers
        self.containers = Containers(selection.inventory)
        self.lineage = Lineage(self.containers, tracers.commands.of, self._look)
        self.gaps = Gaps(spike_ns)
        self.ledger = Ledger(self.lineage.identify, self.gaps)
        names = Names(tracers.symbols.name, _name, self.lineage.sender)
        self._causes = Causes(self.ledger, names, Host().cpus(f"{CPU_DIR}/nohz_full"))
        self.hangs = 0
        self.busy: list[tuple[Label, OnSharedCpu]] = []
        self.lock = threading.Lock()  # For those who read all this from another thread.
        self._selection = selection
        self._has_looked = False
        self._shared_seen = 0
        self.start = self.now = self._scanned = self._follow()

    @property
    def hung(self) -> list[Wait]:
        return [wait for wait in self.ledger.waits.values() if wait.who]

    @property
    def lost(self) -> int:
        return self.tracers.tasks.lost + self.tracers.cpus.lost

    def turn(self, is_last: bool, room: int = BYTES_A_TURN) -> Turn:
        """Take in what has happened since the last turn."""
        with self.lock:
            with suppress(Refusal):  # Its cpuset may have changed, which can reset the masks.
                _keep_to(self.scope.housekeeping)
            self._has_looked = False
            self.now = max(self.now, time.monotonic_ns() - int(LAG_SECONDS * 1e9))
            tasks = zip(self.tracers.tasks.until(self.now, room), repeat(self._take_of_task))
            cpus = zip(self.tracers.cpus.until(self.now, room), repeat(self._causes.take))
            for event, take in heapq.merge(tasks, cpus, key=lambda pair: pair[0][0]):
                take(event)
            self.lineage.judge_starts()
            self.ledger.settle(self.now, lambda tid: procfs.state(tid) == "R")
            if is_last:
                self.ledger.finish()
            is_due = self.now > self._scanned + _RESCAN_NS
            self.lineage.tidy(self.now, is_due)
            if is_due:
                self._rescan()
            hung = self.ledger.newly_hung
            for wait in hung:
                wait.who = wait.who and self._causes.with_waiting_work(wait.who, wait.cpu)
            busy = self._newly_busy(is_last)
            turn = Turn(self.lineage.ended, hung, busy, self.gaps.take_spikes())
            self.lineage.ended, self.ledger.newly_hung = [], []
            self.hangs += len(turn.hung)
            return turn

    def _newly_busy(self, at_once: bool) -> list[tuple[Label, OnSharedCpu]]:
        if not at_once and self.now < self._shared_seen + _SHARED_NS:
            return []
        known = {thread.task.pid for _, thread in self.busy}
        self._shared_seen = self.now
        self.containers.look_for_rivals([*map(self.ledger.current, self.scope.isolated)])
        self.busy = self.containers.busy_on_shared_cpus()[:MOST_BUSY]
        return [(label, thread) for label, thread in self.busy if thread.task.pid not in known]

    def _take_of_task(self, event: Event) -> None:
        now, cpu, name, tid, values = event
        if name == "task_newtask":
            self.lineage.born(cpu, tid, *values)
        elif name == "sched_process_exec":
            self.lineage.executed(now, cpu, tid, *values)
            if cpu in self.scope.isolated and tid == self.ledger.current(cpu):
                self.ledger.renamed(now, cpu, os.path.basename(values[0])[:15])
        elif name == "sched_process_exit":
            self.lineage.exited(now, cpu, tid)
        elif name == "cgroup_attach_task":
            self.lineage.attached(*values)
        else:
            self._look()  # A call of a runtime may have been lost.

    def _look(self) -> None:
        """Once is enough for a turn, all of whose events are older than the look."""
        if not self._has_looked:
            self._has_looked = True
            self.containers.refresh(self.scope.isolated)

    def _rescan(self) -> None:
        self._scanned = self.now
        if (scope := self._selection.scope()) != self.scope and scope.housekeeping:
            self.scope = scope
            self._follow()
        self._look()

    def _follow(self) -> int:
        """Return the time from which the scope is traced."""
        scope = self.scope
        self.lineage.runtimes = scope.programs
        self.containers.reconsider()
        self.containers.refresh(scope.isolated)
        with tracefs.refusing():
            self.tracers.commands.follow(scope.programs, scope.housekeeping)
            for feed in (self.tracers.tasks, self.tracers.cpus):
                feed.follow(scope.isolated)
        start = time.monotonic_ns()
        self.containers.refresh(scope.isolated)  # Any that came before the tracing began.
        self.ledger.follow(start, _runnable(scope.isolated))
        return start


@contextmanager
def watching(selection: Selection, scope: Scope, spike_ns: int) -> Iterator[Watch]:
    _keep_to(scope.housekeeping)
    # khugepaged interrupts every CPU when it collapses pages of ours, or of our children.
    libc.call("prctl", PR_SET_THP_DISABLE, 1, 0, 0, 0)
    size = max(32, min(256, 8192 // len(Host().present())))
    with tracefs.instances("watch", [size, size, 16]) as instances, ExitStack() as stack:
        tracefs.check_proc()
        with tracefs.refusing():
            of_cpus = events.of_this_kernel(instances[1])
            tasks = Feed(instances[0], events.OF_TASKS, Host().present(), stack)
            cpus = Feed(instances[1], of_cpus, Host().present(), stack)
            commands = Commands(instances[2], stack)
        tracers = Tracers(tasks, cpus, commands, Symbols(), events.sees_calls(of_cpus))
        yield Watch(selection, scope, tracers, spike_ns)


def _keep_to(housekeeping: Cpus) -> None:
    for tid in (thread.native_id or 0 for thread in threading.enumerate()):
        with suppress(ProcessLookupError):
            if (mask := frozenset(os.sched_getaffinity(tid))) - housekeeping:
                procfs.pin(tid, mask & housekeeping or housekeeping)
    if strays := procfs.mask(0) - housekeeping:
        problem = f"it may run only on the isolated CPU {render(strays)}"
        raise Refusal(problem, "start it in a cpuset that has a housekeeping CPU")


def _runnable(cpus: Cpus) -> dict[int, list[tuple[int, str]]]:
    found: dict[int, list[tuple[int, str]]] = {cpu: [] for cpu in cpus}
    ready = [task for task in procfs.all_threads() if task.state == "R" and task.cpu in cpus]
    for task in sorted(ready, key=lambda task: task.priority):
        found[task.cpu].append((task.pid, task.name))
    return found


def _name(tid: int) -> str:
    return files.peek(f"/proc/{tid}/comm") or "(gone)"
