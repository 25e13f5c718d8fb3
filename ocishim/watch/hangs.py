"""The intruders that have waited over a second for an isolated CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..node import procfs
from .causes import Causes
from .containers import Watched
from .lineage import Lineage
from .members import Members
from .threads import Wait
from .who import Label, Who


@dataclass
class Hang:
    who: Who
    wait: Wait  # As it was at the last turn.


class Hangs:
    def __init__(self, lineage: Lineage, members: Members, causes: Causes) -> None:
        self.count = 0
        self.last: dict[int, tuple[int, Label]] = {}  # When each CPU had one, and its owner then.
        self.open: dict[tuple[int, int], Hang] = {}  # By thread, and the start of its wait.
        self._lineage, self._members, self._causes = lineage, members, causes

    def update(self, waits: list[Wait], now: int, owners: Mapping[int, Watched]) -> list[Hang]:
        """Take the long waits of a turn, and return the hangs that are new."""
        known, self.open, new = self.open, {}, []
        for wait in waits:
            key, is_open = (wait.tid, wait.since), wait.until == now
            hang = known.get(key)
            if not hang and (not is_open or procfs.state(wait.tid) == "R"):
                hang = self._of(wait)
                new += [hang] if hang else []
            if hang:
                hang.wait = wait
                owner = owners.get(wait.cpu)
                self.last[wait.cpu] = now, owner.label if owner else Label()
                self.open |= {key: hang} if is_open else {}
        self.count += len(new)
        return new

    def _of(self, wait: Wait) -> Hang | None:
        """The wait of an owner's thread, or of any real-time or busy one, is a gap instead."""
        members = self._members
        if any(m.thread.tid == wait.tid and members.is_at_work(m) for m in members.live.values()):
            return None
        who = self._lineage.identify(wait.tid, self._lineage.name(wait.tid), wait.cpu)[0]
        return None if who.is_owner else Hang(self._causes.with_waiting_work(who, wait.cpu), wait)
