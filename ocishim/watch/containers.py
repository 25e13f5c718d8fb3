"""The node's containers, as far as a watch needs them: names, cgroups, and who owns which CPU."""

from __future__ import annotations

import os
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..core.choice import WAITING
from ..core.masks import Plan
from ..core.shared import NOTE
from ..cpulist import NO_CPUS, Cpus
from ..errors import Refusal
from ..inventory import Inventory, discover, shared
from ..inventory.entry import Entry
from ..inventory.owners import Claim, owned
from ..inventory.shared import OnSharedCpu
from ..node import cgroup, files, procfs, workload
from ..node.container import Container
from ..node.host import Host
from ..shim import record
from .who import Label

PLACED, UNPLACED, REFUSED, DEADLINE = RESULTS = ("placed", "unplaced", "refused", "deadline")
_MARKS = {record.REFUSED: REFUSED, record.TIMED_OUT: DEADLINE}
_GRACE_SECONDS = 5  # Events are read late, so one that has left keeps its name and CPUs a while.
_MARK_SECONDS = 60
_MOST_PATHS = 1024


@dataclass(eq=False)
class Watched:
    state_dir: str
    pid: int
    label: Label
    cpuset_dir: str
    born_ns: int  # Its init is no younger than this.
    cpu_dir: str
    claim: Claim = Claim()  # noqa: RUF009
    shared: Cpus = NO_CPUS
    exec_mask: Cpus = NO_CPUS  # What an exec's command starts with; none for `idle`.
    asks_for_a_place: bool = False
    is_placed: bool = False
    has_rival: bool = False  # See `Entry.rivals`.
    entry: Entry | None = None  # Only kept for a container that may own CPUs.
    stamp: object = None
    gone: float = 0.0  # When it was first missed.
    owned: dict[int, float] = field(default_factory=dict)  # When it last had each CPU.
    tallied: Counter[str] = field(default_factory=Counter)
    marks: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=256))

    @property
    def is_protected(self) -> bool:
        return self.is_placed and not self.has_rival

    def is_self_pinned(self, tid: int, cpu: int) -> bool:
        """Whether a thread of an exec's command on `cpu` has chosen the container's own CPUs."""
        if self.exec_mask and cpu not in self.exec_mask:
            return True
        mask = procfs.mask(tid)
        # `idle` gives each exec one CPU, and which one is not known.
        is_as_placed = mask == self.exec_mask if self.exec_mask else len(mask) == 1
        return NO_CPUS < mask <= self.claim.cpus and not is_as_placed


class Containers:
    def __init__(self, inventory: Callable[[], Inventory]) -> None:
        self.owners: dict[int, Watched] = {}
        self.results = Counter(dict.fromkeys(RESULTS, 0))
        self._inventory = inventory
        self._all: list[Watched] = []  # The newest first.
        self._by_leaf: dict[str, list[Watched]] = {}
        self._by_path: dict[str, Watched | None] = {}
        self._is_first = True

    @property
    def unprotected(self) -> int:
        return len({one for one in self.owners.values() if not one.is_protected})

    def busy_on_shared_cpus(self) -> list[tuple[Label, OnSharedCpu]]:
        host, sharers = Host(), (one for one in self._all if one.shared and not one.gone)
        return [
            (one.label, thread)
            for one in sharers
            for thread in shared.on_shared_cpus(host, one.cpuset_dir, one.pid, one.shared)
        ]

    def look_for_rivals(self, running: list[int]) -> None:
        """`running` are on isolated CPUs. To read all threads of the node would cost too much."""
        entries = {one: one.entry for one in self.owners.values() if one.entry and one.is_placed}
        tids = set(running)
        for entry in entries.values():
            tids.update(t for t in entry.container.threads() if procfs.mask(t) & _reach(entry))
        tasks = (task for tid in tids if (task := procfs.thread(tid)))
        cpus = NO_CPUS.union(*map(_reach, entries.values()))
        candidates = [t for t in tasks if t.cpu in cpus and not t.flags & procfs.PF_KTHREAD]
        found = workload.busy(Host(), candidates)
        for one, entry in entries.items():
            one.has_rival = bool(entry.rivals_among(lambda: found))

    def owns(self, one: Watched, cpu: int) -> bool:
        if self.owners.get(cpu) is one:
            return True
        return one.owned.get(cpu, float("-inf")) > time.monotonic() - _GRACE_SECONDS

    def cpus_of(self, one: Watched | None) -> Cpus:
        """Return those that it owns, or has just given up."""
        return frozenset(cpu for cpu in one.claim.cpus if self.owns(one, cpu)) if one else NO_CPUS

    def in_cgroup(self, path: str) -> Watched | None:
        if path not in self._by_path:
            if len(self._by_path) > _MOST_PATHS:
                self._by_path.clear()
            self._by_path[path] = self._find(path)
        return self._by_path[path]

    def _find(self, path: str) -> Watched | None:
        """In a cgroup namespace, paths start with `..` in place of their first names."""
        names = [name for name in path.split("/") if name not in ("", "..")]
        while names:
            for one in self._by_leaf.get(names[-1], ()):
                if one.cpuset_dir.endswith("/" + "/".join(names)):
                    return one
            names.pop()
        return None

    def called(self, id: str, root: str) -> Watched | None:
        found = [one for one in self._all if one.label.id == id]
        exact = [one for one in found if one.state_dir == os.path.normpath(f"{root}/{id}")]
        return next(iter(exact or found), None)

    def reconsider(self) -> None:
        for one in self._all:
            one.stamp = None

    def refresh(self, isolated: Cpus) -> None:
        """Read only the containers that have changed; all of them would take a second."""
        node, now = self._inventory(), time.monotonic()
        known, found = {one.state_dir: one for one in reversed(self._all)}, set()
        for path in map(str, discover.state_dirs(node.host, node.root)):
            with suppress(OSError, ValueError, Refusal):  # It is being created or deleted.
                one = known.get(path)
                is_same = one and one.stamp == _stamp(node.host, path, one.cpuset_dir)
                found.add(one if one and is_same else self._read(path, one, node))
        for one in self._all:
            one.gone = 0.0 if one in found else one.gone or now
        self._all = [one for one in self._all if not one.gone or one.gone > now - _GRACE_SECONDS]
        self._by_leaf, self._by_path = {}, {}
        for one in self._all:
            self._by_leaf.setdefault(one.cpuset_dir.rpartition("/")[2], []).append(one)
            self._read_marks(one)
        self._share_out([one for one in found if procfs.is_alive(one.pid)], isolated, now)
        self._is_first = False

    def result(
        self, one: Watched, pids: set[int], start: int, has_started: bool, has_launcher: bool
    ) -> str:
        """Pair an exec with a mark that its launcher has left, and count it if there is none."""
        self._read_marks(one)
        if marks := record.marks_of(one.state_dir, pids, start):
            return _MARKS.get(marks[-1], UNPLACED)
        for wanted in [UNPLACED] if has_started else [DEADLINE, REFUSED, UNPLACED]:
            for mark in one.marks:
                if mark[1] == wanted and mark[0] > time.monotonic() - _MARK_SECONDS:
                    one.marks.remove(mark)
                    return wanted
        result = PLACED if has_launcher else UNPLACED
        self.results[result] += 1
        return result

    def _read(self, path: str, old: Watched | None, node: Inventory) -> Watched:
        container = Container(path, node.host)
        # The stamp comes first, so that an update during the read shows at the next refresh.
        stamp = _stamp(node.host, path, container.cpuset_dir)
        entry, one = node.entry(container), old
        if not one or one.pid != container.pid:
            label = Label.of(container.id, container.annotations, entry.name)
            born = _birth(container.pid)
            one = Watched(path, container.pid, label, container.cpuset_dir, born, container.cpu_dir)
            self._all.insert(0, one)
        one.shared, one.claim = container.sharing().added, Claim.of(entry)
        plan = entry.decision.outcome
        one.exec_mask = plan.result if isinstance(plan, Plan) and entry.cpus else entry.cpuset
        if entry.facts.load or entry.acts_as == WAITING:
            one.exec_mask = entry.facts.offer
        one.asks_for_a_place, one.is_placed = entry.asks_for_a_place, bool(entry.cpus)
        one.entry = entry if entry.asks_for_a_place and not one.claim.is_pooled else None
        one.stamp = stamp
        return one

    def _share_out(self, live: list[Watched], isolated: Cpus, now: float) -> None:
        for cpu, one in self.owners.items():
            one.owned[cpu] = now
        found = owned({one: one.claim for one in live}, isolated)
        # Where owners overlap, the smaller cpuset wins, and then the older container.
        ranked = sorted(found, key=lambda one: (len(one.claim.cpus), one.born_ns))
        self.owners = {cpu: one for one in reversed(ranked) for cpu in found[one]}

    def _read_marks(self, one: Watched) -> None:
        if not one.asks_for_a_place:
            return
        signed = f"{one.state_dir}/{record.SIGNED}"
        for name in (record.TALLY, record.FAILURES):
            with suppress(OSError), open(f"{one.state_dir}/{name}", "rb") as tally:
                if self._is_first:
                    one.tallied[name] = tally.seek(0, os.SEEK_END)
                tally.seek(one.tallied[name])
                for mark in files.decode(tally.read(4096)):
                    one.tallied[name] += 1
                    result = _MARKS.get(mark, UNPLACED)
                    self.results[result] += 1
                    # The launcher's shell signs no mark, nor does an earlier release.
                    if mark == record.NO_START or not files.exists(signed):
                        one.marks.append((time.monotonic(), result))


def _reach(entry: Entry) -> Cpus:
    """Return the CPUs on which its execs may come to run."""
    return entry.cpuset if entry.facts.load else entry.decided_cpus


def _birth(pid: int) -> int:
    task, now = procfs.thread(pid), time.monotonic_ns()
    if not task:
        return now
    since_boot = (task.start_ticks + 1) * 10**9 // os.sysconf("SC_CLK_TCK")
    return now - (time.clock_gettime_ns(time.CLOCK_BOOTTIME) - since_boot)


def _stamp(host: Host, state_dir: str, cpuset_dir: str) -> object:
    state = f"{state_dir}/state.json"
    stamp = files.stamp(state if files.exists(state) else f"{state_dir}/status")
    return stamp, files.peek(f"{state_dir}/{NOTE}"), cgroup.effective_cpus(host, cpuset_dir)
