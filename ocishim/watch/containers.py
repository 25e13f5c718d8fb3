"""The node's containers, as far as a watch needs them: names, cgroups, and who owns which CPU."""

from __future__ import annotations

import os
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..core.masks import Plan
from ..core.request import WAITING
from ..core.shared import NOTE
from ..cpulist import NO_CPUS, Cpus
from ..errors import Refusal
from ..inventory import Inventory, discover, rivals
from ..inventory.entry import Entry
from ..inventory.owners import Claim, owned
from ..inventory.rivals import OnSharedCpu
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
        self._by_cpuset: dict[int, Watched] = {}
        self._at_work: dict[Watched, set[int]] = {}
        self._pools: set[Cpus] = set()

    @property
    def unprotected(self) -> int:
        return len({watched for watched in self.owners.values() if not watched.is_protected})

    def busy_on_shared_cpus(self) -> list[tuple[Label, OnSharedCpu]]:
        host, found = Host(), []
        for watched in self._all:
            if watched.shared and not watched.gone:
                busy = rivals.on_shared_cpus(host, watched.cpuset_dir, watched.pid, watched.shared)
                found += [(watched.label, thread) for thread in busy]
        return found

    def look_for_rivals(self, running: list[int]) -> None:
        """`running` are on isolated CPUs. To read all threads of the node would cost too much."""
        placed = (owner for owner in self.owners.values() if owner.is_placed)
        entries = {owner: owner.entry for owner in placed if owner.entry}
        tids = set(running)
        for entry in entries.values():
            tids.update(t for t in entry.container.threads() if procfs.mask(t) & _reach(entry))
        tasks = (task for tid in tids if (task := procfs.thread(tid)))
        cpus = NO_CPUS.union(*map(_reach, entries.values()))
        candidates = [t for t in tasks if t.cpu in cpus and not t.flags & procfs.PF_KTHREAD]
        found = workload.busy(Host(), candidates)
        for watched, entry in entries.items():
            watched.has_rival = bool(entry.rivals_among(lambda: found))

    def owns(self, watched: Watched, cpu: int) -> bool:
        if self.owners.get(cpu) is watched:
            return True
        return watched.owned.get(cpu, float("-inf")) > time.monotonic() - _GRACE_SECONDS

    def is_pooled(self, watched: Watched) -> bool:
        return watched.claim.cpus in self._pools

    def note_at_work(self, cpus: dict[Watched, set[int]]) -> None:
        """Take the CPUs on which each container has a real-time or busy thread."""
        if cpus != self._at_work:
            self._at_work = cpus
            self._choose_owners()

    def cpus_of(self, watched: Watched | None) -> Cpus:
        """Return those that it owns, or has just given up."""
        if not watched:
            return NO_CPUS
        return frozenset(cpu for cpu in watched.claim.cpus if self.owns(watched, cpu))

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
            for watched in self._by_leaf.get(names[-1], ()):
                if watched.cpuset_dir.endswith("/" + "/".join(names)):
                    return watched
            names.pop()
        return None

    def called(self, id: str, root: str) -> Watched | None:
        found = [watched for watched in self._all if watched.label.id == id]
        state_dir = os.path.normpath(f"{root}/{id}")
        exact = [watched for watched in found if watched.state_dir == state_dir]
        return next(iter(exact or found), None)

    def reconsider(self) -> None:
        for watched in self._all:
            watched.stamp = None

    def refresh(self, isolated: Cpus) -> None:
        """Read only the containers that have changed; all of them would take a second."""
        node, now = self._inventory(), time.monotonic()
        known, found = {watched.state_dir: watched for watched in reversed(self._all)}, set()
        for path in map(str, discover.state_dirs(node.host, node.root)):
            with suppress(OSError, ValueError, Refusal):  # It is being created or deleted.
                watched = known.get(path)
                is_same = watched and watched.stamp == _stamp(node.host, path, watched.cpuset_dir)
                found.add(watched if watched and is_same else self._read(path, watched, node))
        for watched in list(self._all):
            watched.gone = 0.0 if watched in found else watched.gone or now
            if watched.gone and now - watched.gone >= _GRACE_SECONDS:
                self._all.remove(watched)
        self._by_leaf, self._by_path = {}, {}
        for watched in self._all:
            self._by_leaf.setdefault(watched.cpuset_dir.rpartition("/")[2], []).append(watched)
            self._read_marks(watched)
        live = [watched for watched in found if procfs.is_alive(watched.pid)]
        self._share_out(live, isolated)
        self._is_first = False

    def result(
        self, watched: Watched, pids: set[int], start: int, has_started: bool, has_launcher: bool
    ) -> str:
        """Pair an exec with a mark that its launcher has left, and count it if there is none."""
        self._read_marks(watched)
        if marks := record.marks_of(watched.state_dir, pids, start):
            return _MARKS.get(marks[-1], UNPLACED)
        for wanted in [UNPLACED] if has_started else [DEADLINE, REFUSED, UNPLACED]:
            for mark in watched.marks:
                if mark[1] == wanted and mark[0] > time.monotonic() - _MARK_SECONDS:
                    watched.marks.remove(mark)
                    return wanted
        result = PLACED if has_launcher else UNPLACED
        self.results[result] += 1
        return result

    def _read(self, path: str, old: Watched | None, node: Inventory) -> Watched:
        container = Container(path, node.host)
        # The stamp comes first, so that an update during the read shows at the next refresh.
        stamp = _stamp(node.host, path, container.cpuset_dir)
        entry, watched = node.entry(container), old
        if not watched or watched.pid != container.pid:
            label = Label.of(container.id, container.annotations, entry.name)
            pid, born = container.pid, _birth(container.pid)
            watched = Watched(path, pid, label, container.cpuset_dir, born, container.cpu_dir)
            self._all.insert(0, watched)
        watched.shared, watched.claim = container.sharing().added, Claim.of(entry)
        plan = entry.decision.outcome
        watched.exec_mask = plan.result if isinstance(plan, Plan) and entry.cpus else entry.cpuset
        if entry.facts.load or entry.acts_as == WAITING:
            watched.exec_mask = entry.facts.offer
        watched.asks_for_a_place, watched.is_placed = entry.asks_for_a_place, bool(entry.cpus)
        has_place = entry.asks_for_a_place or entry.decision.own
        watched.entry = entry if has_place and not watched.claim.is_pooled else None
        watched.stamp = stamp
        return watched

    def _share_out(self, live: list[Watched], isolated: Cpus) -> None:
        self._pools = {watched.claim.cpus for watched in live if watched.claim.is_pooled}
        found = owned({watched: watched.claim for watched in live}, isolated)
        # Where owners overlap, the smaller cpuset wins, and then the older container.
        ranked = sorted(found, key=lambda watched: (len(watched.claim.cpus), watched.born_ns))
        self._by_cpuset = {cpu: watched for watched in reversed(ranked) for cpu in found[watched]}
        self._choose_owners()

    def _choose_owners(self) -> None:
        """A container that is at work does not lose its CPUs to one that only has them listed."""
        for cpu, watched in self.owners.items():
            watched.owned[cpu] = time.monotonic()
        self.owners = dict(self._by_cpuset)
        for watched, cpus in self._at_work.items():
            for cpu in cpus if not watched.gone else ():
                if self.owners.get(cpu) not in self._at_work:
                    self.owners[cpu] = watched

    def _read_marks(self, watched: Watched) -> None:
        if not watched.asks_for_a_place:
            return
        signed = f"{watched.state_dir}/{record.SIGNED}"
        for name in (record.TALLY, record.FAILURES):
            with suppress(OSError), open(f"{watched.state_dir}/{name}", "rb") as tally:
                if self._is_first:
                    watched.tallied[name] = tally.seek(0, os.SEEK_END)
                tally.seek(watched.tallied[name])
                for mark in files.decode(tally.read(4096)):
                    watched.tallied[name] += 1
                    result = _MARKS.get(mark, UNPLACED)
                    self.results[result] += 1
                    # The launcher's shell signs no mark, nor does an earlier release.
                    if mark == record.NO_START or not files.exists(signed):
                        watched.marks.append((time.monotonic(), result))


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
