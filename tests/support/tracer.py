"""Which CPUs a family of processes uses. It reads the trace's text, which the product does not."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ocishim.trace import tracefs

EVENTS = (
    "sched_switch",
    "sched_wakeup",
    "sched_wakeup_new",
    "sched_migrate_task",
    "sched_process_fork",
)

# Task names are the tenant's, so fields are found by column or from the end of the line.
_LINE = re.compile(r".{16}-(\d+) +\[(\d+)\] +(\d+\.\d+): (\w+): (.*)")
_SWITCH = re.compile(r".* prev_state=(\S+) ==> next_comm=.{0,16} next_pid=(\d+) next_prio=-?\d+$")
_QUEUE = re.compile(r".* pid=(\d+) prio=-?\d+ (?:\w+=\d+ )?(?:target|dest)_cpu=(\d+)$")
_FORK = re.compile(r".* child_pid=(\d+)$")
_COUNTS = re.compile(r"# entries-in-buffer/entries-written: (\d+)/(\d+)")


@dataclass
class Loss:
    """What one thread lost to the traced ones."""

    preemptions: int = 0
    seconds: float = 0.0


@dataclass
class Usage:
    """Seconds run, by CPU. A CPU on which a thread was only queued has 0."""

    seconds: dict[int, float] = field(default_factory=dict)
    complete: bool = True
    losses: dict[int, Loss] = field(default_factory=dict)  # By the thread's id.

    @property
    def cpus(self) -> frozenset[int]:
        return frozenset(self.seconds)

    def add(self, cpu: int, seconds: float) -> None:
        self.seconds[cpu] = self.seconds.get(cpu, 0.0) + seconds


def parse(trace: str, root: int) -> Usage:
    """Sum up a trace for `root` and all that it forked. Pure."""
    counts = _COUNTS.search(trace)
    usage = Usage(complete=not counts or counts[1] == counts[2])
    family = {root}
    running_since: dict[int, float] = {}
    waiting: dict[int, set[int]] = {}  # By CPU: the other threads that the family has preempted.
    for line in filter(None, map(_LINE.match, trace.split("\n"))):
        pid, cpu, now, event, rest = int(line[1]), int(line[2]), float(line[3]), line[4], line[5]
        if event == "sched_switch" and (match := _SWITCH.match(rest)):
            following, waiters = int(match[2]), waiting.setdefault(cpu, set())
            if cpu in running_since:
                usage.add(cpu, seconds := now - running_since.pop(cpu))
                for waiter in waiters:
                    usage.losses[waiter].seconds += seconds
            # A switch between two others is not traced, so `pid` may have had the CPU back.
            waiters -= set(waiters) if 0 in (pid, following) else {pid, following}
            if following in family:
                running_since[cpu] = now
                usage.add(cpu, 0.0)
                if pid and pid not in family and match[1].startswith("R"):
                    waiters.add(pid)
                    usage.losses.setdefault(pid, Loss()).preemptions += 1
        elif event == "sched_process_fork" and (match := _FORK.match(rest)):
            if pid in family:
                family.add(int(match[1]))
        elif (match := _QUEUE.match(rest)) and int(match[1]) in family:
            usage.add(int(match[2]), 0.0)
    return usage


class Tracer:
    def __init__(self, instance: Path) -> None:
        self.instance = instance
        self._root = 0
        for name, value in {
            "trace_clock": "mono",
            "options/event-fork": "1",
            "options/irq-info": "0",
            "options/record-tgid": "0",
            # With no filter the events would fire on every CPU, isolated ones too.
            "set_event_pid": str(os.getpid()),
            **{f"events/sched/{event}/enable": "1" for event in EVENTS},
        }.items():
            self._set(name, value)

    def start(self, command: list[str], output: int) -> subprocess.Popen[bytes]:
        """Start `command` under a fresh trace, with stdout and stderr on `output`."""

        def enrol() -> None:
            self._set("set_event_pid", str(os.getpid()))
            self._set("tracing_on", "1")

        self._set("trace", "")
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=enrol,
            start_new_session=True,
        )
        self._root = process.pid
        return process

    def stop(self) -> Usage:
        self._set("tracing_on", "0")
        return parse((self.instance / "trace").read_text("latin-1"), self._root)

    def _set(self, name: str, value: str) -> None:
        (self.instance / name).write_text(value)


@contextmanager
def tracing() -> Iterator[Tracer]:
    with tracefs.instances("witness", [1024]) as (instance,):
        with tracefs.refusing():
            tracer = Tracer(instance)
        yield tracer
