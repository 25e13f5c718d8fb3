"""The kernel's events, in order of time, at a bounded cost.

It never waits on a buffer: a waiter makes the CPU that writes the next event interrupt itself.
"""

import bisect
import mmap
import os
import re
import resource
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path

from ..cpulist import Cpus, render
from ..node import files
from . import ring, tracefs
from .ring import Event

LOST = "lost"  # At each end of a time in which a CPU's events were lost.
BYTES_A_TURN = 256 << 10  # About 10,000 events; the rest of a flood is dropped.
NOT_RUNNABLE = 0xFF  # In `prev_state`. A task that was preempted has only a higher bit.
# Each event with its fields, and with those fields of which one must be an isolated CPU.
Events = dict[str, tuple[str, str]]
_MOST_PAGES = (2 << 20) // mmap.PAGESIZE  # More than a buffer of the default size has.
_LOSSES = re.compile(r"(?m)^(?:overrun|commit overrun|dropped events|read events): (\d+)")


class _Buffer:
    def __init__(self, folder: Path, cpu: int, stack: ExitStack) -> None:
        self.folder, self.cpu = folder, cpu
        self.fd = os.open(folder / "trace_pipe_raw", os.O_RDONLY | os.O_NONBLOCK)
        stack.callback(os.close, self.fd)
        self.decoded = self.lost = self.time = 0

    def pages(self) -> list[bytes]:
        found: list[bytes] = []
        try:
            while len(found) < _MOST_PAGES and (page := os.read(self.fd, mmap.PAGESIZE)):
                found.append(page)
        except OSError:
            pass  # It is empty, or its CPU has never been online.
        return found

    def decode(
        self, pages: list[bytes], layouts: dict[int, ring.Layout], has_loss: bool
    ) -> list[Event]:
        events: list[Event] = []
        for page in pages:
            if (has_loss and not events) or ring.follows_a_loss(page):
                ends = (self.time, ring.start_time(page))
                events += [(end, self.cpu, LOST, 0, []) for end in ends]
                has_loss = True
            if found := ring.events(page, self.cpu, layouts):
                events += found
                self.decoded, self.time = self.decoded + len(found), found[-1][0]
        if has_loss:
            gone = sum(map(int, _LOSSES.findall(files.peek(f"{self.folder}/stats"))))
            self.lost = max(self.lost, gone - self.decoded)
        return events


class Feed:
    def __init__(self, instance: Path, events: Events, present: Cpus, stack: ExitStack) -> None:
        self._instance = instance
        self._events = {instance / "events" / name: fields for name, fields in events.items()}
        layouts = (
            ring.Layout(folder.name, (folder / "format").read_text(), tuple(fields.split()))
            for folder, (fields, _) in self._events.items()
        )
        self._layouts = {layout.id: layout for layout in layouts}
        self._held: list[Event] = []
        tracefs.configure(instance, {"trace_clock": "mono"})
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2 * len(present) + 1024), most))
        self._buffers = [_Buffer(instance / f"per_cpu/cpu{cpu}", cpu, stack) for cpu in present]

    @property
    def lost(self) -> int:
        return sum(buffer.lost for buffer in self._buffers)

    def follow(self, isolated: Cpus) -> None:
        for folder, (_, fields) in self._events.items():
            if fields:
                (folder / "filter").write_text(cpu_filter(fields.split(), isolated))
            (folder / "enable").write_text("1")
        tracefs.configure(self._instance, {"tracing_on": "1"})

    def until(self, now: int, room: int = BYTES_A_TURN) -> list[Event]:
        """Later events are held back, since another CPU's earlier ones may be unread."""
        full = [(buffer, pages) for buffer in self._buffers if (pages := buffer.pages())]
        events = self._held
        # The quiet CPUs go first, so that a flood on one costs the others nothing.
        for number, (buffer, pages) in enumerate(sorted(full, key=lambda pair: len(pair[1]))):
            kept = _newest(pages, room // (len(full) - number))
            room -= sum(map(ring.length, kept))
            events += buffer.decode(kept, self._layouts, has_loss=len(kept) < len(pages))
        events.sort(key=itemgetter(0))
        end = bisect.bisect([event[0] for event in events], now)
        self._held = events[end:]
        return events[:end]


def available(instance: Path, events: Events) -> Events:
    """Return those that this kernel has, with all the fields that are asked for."""
    formats = {name: files.peek(f"{instance}/events/{name}/format") for name in events}
    return {
        name: (fields, cpus)
        for name, (fields, cpus) in events.items()
        if {"common_pid", *fields.split()} <= ring.field_names(formats[name])
    }


def cpu_filter(fields: list[str], cpus: Cpus) -> str:
    """The kernel takes at most a page of it, so a ragged list becomes the range around it."""
    ranges = [(part.split("-") * 2)[:2] for part in render(cpus).split(",") if part]
    ranges = ranges if len(ranges) <= 32 else [[ranges[0][0], ranges[-1][1]]]
    terms = [f"({field}>={low}&&{field}<={high})" for field in fields for low, high in ranges]
    return "||".join(terms) or f"{fields[0]}<0"


def _newest(pages: list[bytes], room: int) -> list[bytes]:
    """Keep at least one, from which to learn what runs now."""
    count = 1
    room -= ring.length(pages[-1])
    while count < len(pages) and (room := room - ring.length(pages[-count - 1])) >= 0:
        count += 1
    return pages[-count:]
