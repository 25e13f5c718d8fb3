"""What a workload's cgroups do to it with no event of their own: a CFS quota, and v1's freezer."""

from __future__ import annotations

import os
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from ..node import cgroup, libc
from ..node.host import Host
from .members import Member
from .who import Workload

IN_MODIFY = 2
_NOTIFICATION = struct.Struct("iIII")


@dataclass
class Cgroups:
    cpu_dir: str
    freezer_dir: str
    quota_dir: str = ""  # It may be an ancestor's.
    throttles: int = 0
    throttled_ns: int = 0  # Since it was first seen.
    # When each was last noticed.
    last_throttle: int = 0
    last_freeze: int = 0
    _counts: tuple[int, int] | None = None

    def read_quota(self, host: Host) -> None:
        if (directory := cgroup.with_quota(host, self.cpu_dir)) != self.quota_dir:
            # A quota that is new has throttled nothing before.
            self.quota_dir, self._counts = directory, (0, 0) if self._counts else None
        lines = host.text(f"{directory}/cpu.stat").split("\n") if directory else []
        stat = {key: int(value) for key, value in map(str.split, filter(None, lines))}
        ns = stat.get("throttled_time") or 1000 * stat.get("throttled_usec", 0)
        counts = stat.get("nr_throttled", 0), ns
        if self._counts and counts > self._counts:
            self.throttles += counts[0] - self._counts[0]
            self.throttled_ns += counts[1] - self._counts[1]
            self.last_throttle = time.monotonic_ns()
        self._counts = counts

    def is_frozen(self, host: Host) -> bool:
        if host.is_unified:
            return host.line(f"{self.freezer_dir}/cgroup.events", "frozen ") == "1"
        return host.text(f"{self.freezer_dir}/freezer.state").startswith("FR")


class Limits:
    def __init__(self, host: Host) -> None:
        self.of: dict[Workload, Cgroups] = {}
        self._host = host
        self._inotify = -1
        self._watches: dict[int, list[Cgroups]] = {}

    def update(self, members: list[Member]) -> list[Workload]:
        """Follow the workloads of these threads. Return the new ones that cgroup v2 has frozen."""
        self._note_freezes()
        for own in self.of.values():
            if own.last_freeze and own.is_frozen(self._host):
                own.last_freeze = time.monotonic_ns()
        wanted = {member.workload: member for member in members}
        if wanted.keys() == self.of.keys():
            return []
        new = {workload: self._find(wanted[workload]) for workload in wanted.keys() - self.of}
        self.of = {workload: self.of.get(workload) or new[workload] for workload in wanted}
        if not self._host.is_unified:
            self._watch_freezers()
        frozen = [workload for workload, own in new.items() if own.is_frozen(self._host)]
        if self._host.is_unified:
            return frozen
        for workload in frozen:
            new[workload].last_freeze = time.monotonic_ns()
        return []

    def close(self) -> None:
        if self._inotify >= 0:
            os.close(self._inotify)
        self._inotify, self._watches = -1, {}

    def _find(self, member: Member) -> Cgroups:
        host = self._host
        if watched := member.watched:
            below = watched.cpuset_dir.removeprefix(cgroup.mount(host, "cpuset"))
            found = Cgroups(watched.cpu_dir, cgroup.mount(host, "freezer") + below)
        else:
            own = cgroup.of_process(host, member.pid)
            unified = own.get("", "")
            found = Cgroups(own.get("cpu", unified), own.get("freezer", unified))
        found.read_quota(host)
        return found

    def _watch_freezers(self) -> None:
        """v1 freezes a sleeper where it lies, so the only sign of it is the write to the file."""
        self.close()
        top = cgroup.mount(self._host, "freezer") + "/"
        with suppress(OSError):
            self._inotify = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        for own in self.of.values():
            directory = own.freezer_dir
            while directory.startswith(top):
                with suppress(OSError):
                    path = os.fsencode(f"{directory}/freezer.state")
                    watch = libc.call("inotify_add_watch", self._inotify, path, IN_MODIFY)
                    self._watches.setdefault(watch, []).append(own)
                directory = os.path.dirname(directory)

    def _note_freezes(self) -> None:
        with suppress(OSError):
            data = os.read(self._inotify, 1 << 16) if self._watches else b""
            for watch, mask, _, _ in _NOTIFICATION.iter_unpack(data):
                for own in self._watches.get(watch, []) if mask & IN_MODIFY else []:
                    own.last_freeze = time.monotonic_ns()
