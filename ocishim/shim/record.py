"""The record of a container's execs that did not get what it asked for.

ocishim.unplaced   a byte for each: "w", or "p" if the launcher could not start ocishim
ocishim.warned     the reason for the last "w"
ocishim.failed     a byte for each that ocishim ended: "r" if refused, "d" if past the deadline
ocishim.signed     the latest of those bytes again, each with its writer's pid and the time
"""

from __future__ import annotations

import posix
import time

from ..core.argv import Call
from ..node import files
from . import log
from .notes import Notes

TALLY = "ocishim.unplaced"
FAILURES = "ocishim.failed"
SIGNED = "ocishim.signed"
WARNED, NO_START, REFUSED, TIMED_OUT = "w", "p", "r", "d"
_SLOTS, _SLOT_BYTES = 127, 32
REASON = "ocishim.warned"
NO_PYTHON = "execs are not placed: the launcher's Python or files are broken; see ocishim doctor"


class Unplaced:
    def __init__(self, count: int, reason: str, time: float) -> None:
        self.count = count
        self.reason = reason  # Of the last one, as is the time.
        self.time = time


def add(notes: Notes, call: Call, reason: str) -> None:
    """Only a container's first such exec goes into the runtime's log, which is never rotated."""
    if call.verb != "exec":
        log.warn(call, reason)
        return
    if notes.add(REASON, f"{reason}\n"):
        log.warn(call, reason)
    else:
        notes.replace(REASON, f"{reason}\n")
    mark(notes, WARNED)


def mark(notes: Notes, letter: str) -> None:
    """A slot for each pid needs no lock, and the note never grows."""
    pid = posix.getpid()
    line = f"{time.monotonic_ns()} {pid} {letter}".ljust(_SLOT_BYTES - 1) + "\n"
    notes.write_at(SIGNED, pid % _SLOTS * _SLOT_BYTES, line)
    notes.append(TALLY if letter == WARNED else FAILURES, letter)


def marks_of(state_dir: str, pids: set[int], since_ns: int) -> list[str]:
    """Return the marks that these processes have left, the oldest first."""
    lines = files.peek(f"{state_dir}/{SIGNED}").replace("\0", "").split("\n")
    rows = (row for row in map(str.split, lines) if len(row) == 3 and "".join(row[:2]).isdecimal())
    found = sorted((int(then), letter) for then, pid, letter in rows if int(pid) in pids)
    return [letter for then, letter in found if then >= since_ns]


def read(state_dir: str) -> Unplaced | None:
    reason = files.peek(f"{state_dir}/{REASON}")
    try:
        with open(f"{state_dir}/{TALLY}", "rb") as tally:
            count = tally.seek(-1, 2) + 1
            reason = NO_PYTHON if tally.read(1) == b"p" else reason
            return Unplaced(count, reason, posix.fstat(tally.fileno()).st_mtime)
    except OSError:
        pass
    try:
        # A launcher of format 1 keeps no tally.
        return Unplaced(1, reason, posix.stat(f"{state_dir}/{REASON}").st_mtime)
    except OSError:
        return None
