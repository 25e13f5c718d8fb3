"""Reads each runtime's command line while it still runs.

No event names the container of a call, nor the cgroup of a process that is cloned into one.
"""

import json
import os
import re
import select
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from ..core import argv
from ..cpulist import Cpus
from ..node import files, procfs
from ..trace import tracefs
from ..tuning.setting import to_hex
from .who import Label

_EVENT = "events/sched/sched_process_exec"
_KEPT, _KEPT_SECONDS = 1024, 10


@dataclass(frozen=True)
class Command:
    verb: str = ""  # Empty if it ended before it was read.
    root: str = ""
    label: Label = Label()  # noqa: RUF009


class Commands:
    def __init__(self, instance: Path, stack: ExitStack) -> None:
        self._instance = instance
        self._read: dict[int, tuple[float, Command]] = {}
        tracefs.configure(instance, {"buffer_percent": "0"})
        pipe = os.open(instance / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
        ended, end = os.pipe()
        thread = threading.Thread(target=self._listen, args=(pipe, ended), daemon=True)
        sys.setswitchinterval(0.001)  # A whole call of crun may take only 10 ms.
        thread.start()
        for fd in (pipe, ended):
            stack.callback(os.close, fd)
        stack.callback(thread.join)
        stack.callback(os.close, end)

    def follow(self, programs: frozenset[str], housekeeping: Cpus) -> None:
        """Only housekeeping CPUs record these events, because recording one wakes the reader."""
        names = (name for name in programs if re.fullmatch(r"[\w+.*-]+", name))
        settings = {
            "tracing_cpumask": to_hex(housekeeping),
            f"{_EVENT}/filter": "||".join(f'filename ~ "*/{name}"' for name in names),
            f"{_EVENT}/enable": "1",
            "tracing_on": "1",
        }
        tracefs.configure(self._instance, settings)

    def of(self, pid: int) -> Command:
        """Only the thread reads: a runtime that starves may hold the lock that a read needs."""
        then, command = self._read.get(pid, (0.0, Command()))
        return command if then > time.monotonic() - _KEPT_SECONDS else Command()

    def _listen(self, pipe: int, ended: int) -> None:
        waiter = select.poll()
        for fd in (pipe, ended):
            waiter.register(fd, select.POLLIN)
        while ended not in dict(waiter.poll()):
            with suppress(BlockingIOError):
                # A forged line only makes this read one more command line.
                for pid in map(int, re.findall(rb"pid=(\d{1,9}) old_pid", os.read(pipe, 65536))):
                    if (command := read(pid)).verb:
                        self._read[pid] = time.monotonic(), command
                    if len(self._read) > _KEPT:
                        del self._read[next(iter(self._read))]


def read(pid: int) -> Command:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            words = files.decode(file.read(32 << 10)).split("\0")
    except OSError:
        return Command()
    # Before the runtime's arguments may be those of a launcher's shell or Python.
    calls = (argv.parse("runc", words[start:]) for start in range(1, min(len(words), 20)))
    call = next((call for call in calls if call.verb in argv.VERBS), None)
    if call is None:
        return Command()
    notes = {}
    # A container may be gone before the next look at the runtime's state. A tenant's program
    # could name any path here, so only a call from the host's pid namespace is believed.
    if call.verb in ("create", "run") and call.value("bundle") and procfs.pid_depth(pid) == 1:
        with suppress(Exception):  # The runtime will say what is wrong with it.
            found = json.loads(files.read(call.value("bundle") + "/config.json"))["annotations"]
            notes = {key: str(value) for key, value in found.items()}
    return Command(call.verb, call.value("root")[:4096], Label.of(call.id, notes))
