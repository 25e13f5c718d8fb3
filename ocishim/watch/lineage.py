"""Who each task is, from the events of its life, so that it may be gone when they are read."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ..cpulist import Cpus
from ..inventory import origin
from ..launchers import launcher
from ..node import files, procfs
from . import who
from .commands import Command
from .containers import Containers, Watched
from .who import IDLE, OWN, TASK, THREAD, Label, Sender, Who

CLONE_THREAD, CLONE_INTO_CGROUP = 1 << 16, 1 << 33
_LINGER_NS = 2 * 10**9  # A task runs on for a moment after its exit event.
_MOST_PIDS = 32
_SYSTEMD = "name=systemd"


@dataclass(eq=False)
class RuntimeCall:
    """One call of a runtime, with all that it starts."""

    command: Command
    start: int = 0  # 0 if it may be older than the watch.
    end: int = 0
    members: int = 0
    container: Watched | None = None
    has_launcher: bool = False
    program: str = ""  # What an exec runs, once it has got that far.
    result: str = ""
    cpus: set[int] = field(default_factory=set)
    isolated_ns: int = 0
    has_pinned_itself: bool = False  # To its container's own CPUs.
    is_workload: bool = False  # It has stayed busy there, or is real-time.
    starts_on: Cpus | None = None  # What the container that it creates owns, once that is known.
    pids: set[int] = field(default_factory=set)  # Its first few processes.

    @property
    def is_exec(self) -> bool:
        return self.command.verb == "exec"

    @property
    def is_start(self) -> bool:
        return self.command.verb in ("create", "run")

    @property
    def is_in_doubt(self) -> bool:
        """Whether its time on a CPU may turn out to be the owner's."""
        if self.is_start:
            return self.starts_on is None
        return self.has_pinned_itself and not self.is_workload

    @property
    def label(self) -> Label:
        return self.container.label if self.container else self.command.label


@dataclass(eq=False)
class Process:
    cgroup: str = ""
    pid: int = 0
    name: str = ""
    unit: str = ""
    owner: str = ""  # What `--owner` calls it, or one of its ancestors.
    is_kernel: bool = False
    is_command: bool = False  # It is an exec's command, or descends from that.
    has_known_past: bool = False  # Otherwise it may have been a launcher, or a launcher's child.
    call: RuntimeCall | None = None


class Lineage:
    def __init__(
        self,
        containers: Containers,
        owners: tuple[str, ...],
        command_of: Callable[[int], Command],
        look: Callable[[], None],
        is_realtime: Callable[[int], bool],
    ) -> None:
        """`owners` are units and pids. `look` brings `containers` up to date."""
        self._owners, self._is_realtime = owners, is_realtime
        self._thread_names: dict[int, str] = {}  # For this turn.
        self.runtimes: frozenset[str] = frozenset()  # Patterns of file names, launchers' too.
        self.own_threads: tuple[str, ...] = ()  # How the names of kept interrupts' threads start.
        self.ended: list[RuntimeCall] = []
        self._containers, self._command_of, self._look = containers, command_of, look
        self._hierarchy = _cgroup_line("self", "cpuset")[0]
        self._unit_hierarchy = _cgroup_line("self", _SYSTEMD)[0]
        self._starts: set[RuntimeCall] = set()  # Those whose container is not known yet.
        self._tasks: dict[int, Process] = {}
        self._dead: dict[int, Process] = {}
        self._deaths: deque[tuple[int, int]] = deque()
        self._size = 0

    def identify(self, tid: int, name: str, cpu: int) -> tuple[Who, RuntimeCall | None]:
        if not tid:
            return IDLE, None
        process = self.process(tid)
        if process.is_kernel:
            kthread = who.kthread(name)
            return kthread._replace(kind=OWN) if name.startswith(
                self.own_threads
            ) else kthread, None
        if call := process.call:
            watched = call.container
            if watched and process.is_command and self._containers.owns(watched, cpu):
                is_realtime = self._is_realtime(tid)
                call.is_workload |= is_realtime
                if is_realtime or watched.is_self_pinned(tid, cpu):
                    call.has_pinned_itself = True
                    if call.is_workload:
                        return Who(OWN, THREAD, name, watched.label), None
            return Who(TASK, "exec" if call.is_exec else "runtime", name, call.label), call
        if container := self._containers.in_cgroup(process.cgroup):
            is_owner = self._containers.owns(container, cpu)
            return Who(*((OWN, THREAD) if is_owner else (TASK, "pod")), name, container.label), None
        if process.owner:
            return Who(OWN, THREAD, name, unit=process.unit), None
        return Who(TASK, "host" if process.cgroup else "unknown", name, unit=process.unit), None

    def container_of(self, process: Process) -> Watched | None:
        """Return the one whose program it is, which a runtime's own processes are not."""
        if process.call:
            return process.call.container if process.is_command else None
        return self._containers.in_cgroup(process.cgroup)

    def sender(self, tid: int, cpu: int) -> Sender | None:
        """Return a task as the sender of a request to `cpu`, if it is known."""
        process = self.process(tid)
        if process.is_kernel:
            # It is born as kthreadd.
            if process.name in ("", "kthreadd"):
                process.name = self.name(tid)
            return Sender(process.name, tid, is_kernel=True, tid=tid)
        if not process.cgroup:
            return None
        call = process.call
        watched = call.container if call else self._containers.in_cgroup(process.cgroup)
        if watched:
            is_own = not call or call.is_workload or call.is_start
            label, is_owner = watched.label, is_own and self._containers.owns(watched, cpu)
        else:
            label, is_owner = call.label if call else Label(), bool(process.owner)
        unit, thread = "" if label.id else process.unit, self.name(tid) if is_owner else ""
        return Sender(process.name, process.pid, label, unit, False, is_owner, thread, tid)

    def name(self, tid: int) -> str:
        """Return a thread's own, or that of its process if it has gone."""
        if tid not in self._thread_names:
            name = files.peek(f"/proc/{tid}/comm") or self.process(tid).name or "(gone)"
            # To a worker's name /proc adds its workqueue of the moment.
            self._thread_names[tid] = re.sub(r"^(kworker/[^-+]{2,})[-+].*", r"\1", name)
        return self._thread_names[tid]

    def read_all(self) -> None:
        """Read the processes that are older than the trace, since one may end before it is met."""
        for pid in procfs.pids():
            self.process(pid)

    def born(self, cpu: int, parent: int, tid: int, flags: int) -> None:
        process = self.process(parent)
        self._dead.pop(tid, None)
        if call := process.call:
            call.members += 1
            self._sight(process, cpu)
        if not flags & CLONE_THREAD:
            process = replace(process, pid=tid, has_known_past=bool(process.cgroup))
            if call and len(call.pids) < _MOST_PIDS:
                call.pids.add(tid)
        if flags & CLONE_INTO_CGROUP:  # It joins with no event.
            known = call and call.container and call.container.cpuset_dir
            self._join(process, known or _cgroup_line(tid, "cpuset")[1] or process.cgroup)
            self._join_unit(process, _cgroup_line(tid, _SYSTEMD)[1])
        self._tasks[tid] = process

    def attached(self, tid: int, hierarchy: int, path: str) -> None:
        if str(hierarchy) == self._hierarchy:
            self._join(self.process(tid), path)
        if str(hierarchy) == self._unit_hierarchy:
            self._join_unit(self.process(tid), path)

    def executed(self, now: int, cpu: int, pid: int, path: str, old_tid: int) -> None:
        process = self.process(old_tid)
        if old_tid != pid:  # A thread takes the place of its leader, whose exit has been seen.
            self._tasks[pid] = self._tasks.pop(old_tid, process)
        if process.is_kernel:  # A helper that the kernel runs, such as modprobe.
            process.is_kernel, process.pid, process.cgroup = False, pid, "/"
        name = os.path.basename(path)
        if not path.startswith("/proc/"):
            process.name = name[:15]
        container = self._containers.in_cgroup(process.cgroup)
        if not container and any(fnmatchcase(name, pattern) for pattern in self.runtimes):
            self._note_runtime(now, pid, process, path)
        if not (call := process.call) or path.startswith("/proc/"):  # That is `runc init`.
            return
        if call.is_exec and container and not call.program:
            call.program, process.is_command = path[:256], True
            self._judge(call)
        self._sight(process, cpu)
        if call.command.verb in ("create", "run", ""):
            self._find_container(call, process)
            if call.container and call.container.pid == pid:  # The workload starts.
                process.call, process.cgroup = None, call.container.cpuset_dir

    def exited(self, now: int, cpu: int | None, tid: int) -> None:
        if not (process := self._tasks.pop(tid, None)):
            return
        self._dead[tid] = process
        self._deaths.append((now, tid))
        if call := process.call:
            self._sight(process, cpu)
            call.members, call.end = call.members - 1, now
            if call.command.verb not in ("exec", "state"):
                self._look()
            elif not call.members and call.start:
                self._judge(call)
                if call.result:
                    self.ended.append(call)

    def running(self) -> list[RuntimeCall]:
        calls = dict.fromkeys(process.call for process in self._tasks.values())
        return [call for call in calls if call and call.result]

    def judge_starts(self) -> None:
        """A runtime saves a container's state only when its init has been running for a while."""
        for call in list(self._starts):
            watched = call.container or self._containers.called(call.label.id, call.command.root)
            if watched or call.members <= 0:
                call.starts_on = self._containers.cpus_of(watched)
                self._starts.remove(call)

    def tidy(self, now: int, is_thorough: bool) -> None:
        self._thread_names = {}
        while self._deaths and self._deaths[0][0] < now - _LINGER_NS:
            self._dead.pop(self._deaths.popleft()[1], None)
        if is_thorough or len(self._tasks) > 2 * self._size + 2000:  # Exits may have been lost.
            for tid in [tid for tid in self._tasks if not files.exists(f"/proc/{tid}")]:
                self.exited(now, None, tid)
            self._size = len(self._tasks)

    def _note_runtime(self, now: int, pid: int, process: Process, path: str) -> None:
        is_launcher = launcher.is_launcher(Path(path))
        start = now if is_launcher or process.has_known_past else 0
        call = process.call or RuntimeCall(Command(), start=start, members=1, pids={pid})
        process.call = call
        call.has_launcher |= is_launcher
        if not call.command.verb:
            call.command = self._command_of(pid)
            self._find_container(call, process)

    def _join(self, process: Process, path: str) -> None:
        process.cgroup = path
        if (call := process.call) and not call.container:
            self._find_container(call, process)

    def _join_unit(self, process: Process, path: str) -> None:
        process.unit = _unit(path)
        if not process.owner.isdigit():
            process.owner = next((name for name in path.split("/") if name in self._owners), "")

    def _find_container(self, call: RuntimeCall, process: Process) -> None:
        label, root = call.command.label, call.command.root
        if not call.is_exec or not self._containers.called(label.id, root):
            self._look()
        call.container = self._containers.called(label.id, root) if label.id else call.container
        if not call.command.verb and (found := self._containers.in_cgroup(process.cgroup)):
            verb = "create" if 0 < call.start <= found.born_ns else "exec"
            call.container, call.command = found, Command(verb, "", found.label)
        if call.is_start and call.starts_on is None:
            self._starts.add(call)

    def _judge(self, call: RuntimeCall) -> None:
        watched = call.container
        if call.is_exec and call.start and watched and watched.asks_for_a_place and not call.result:
            call.result = self._containers.result(
                watched, call.pids, call.start, bool(call.program), call.has_launcher
            )

    @staticmethod
    def _sight(process: Process, cpu: int | None) -> None:
        if process.call and process.is_command and cpu is not None:
            process.call.cpus.add(cpu)

    def process(self, tid: int) -> Process:
        if process := self._tasks.get(tid) or self._dead.get(tid):
            return process
        if not tid or not (task := procfs.thread(tid)):
            return Process()
        pid = procfs.leader(tid) or tid
        process = self.process(pid) if pid != tid else self._older(task)
        if process.call:
            process.call.members += 1
        self._tasks[tid] = process
        return process

    def _older(self, task: procfs.Task) -> Process:
        """Read a process whose birth was not seen."""
        if task.flags & procfs.PF_KTHREAD:
            return Process(is_kernel=True)
        cgroup, unit = (_cgroup_line(task.pid, name)[1] for name in ("cpuset", _SYSTEMD))
        process = Process(cgroup, task.pid, task.name)
        pids = (pid for pid in self._owners if pid.isdigit())
        process.owner = next((pid for pid in pids if procfs.descends_from(task.pid, int(pid))), "")
        self._join_unit(process, unit)
        container = self._containers.in_cgroup(process.cgroup)
        if container and origin.is_of_exec(task.pid, container.pid):
            process.call = RuntimeCall(Command("exec"), container=container)
            process.is_command = not task.name.startswith("runc:")
        return process


def is_in_cgroup(tid: int, path: str) -> bool:
    """In a cgroup namespace, /proc has `..` in place of a path's first names."""
    names = [name for name in _cgroup_line(tid, "")[1].split("/") if name not in ("", "..")]
    return bool(names) and path.endswith("/".join(["", *names]))


def _cgroup_line(task: int | str, controller: str) -> tuple[str, str]:
    """Return the number of the hierarchy that has a controller, and a task's cgroup in it."""
    lines = [line.split(":", 2) for line in files.peek(f"/proc/{task}/cgroup").split("\n")]
    lines = [line for line in lines if len(line) == 3]
    found = [line for line in lines if controller in line[1].split(",")] or lines[-1:]
    return (found[0][0], found[0][2]) if found else ("", "")


def _unit(cgroup: str) -> str:
    """Return the outermost, which is systemd's own: below it a user chooses the names."""
    names = (name for name in cgroup.split("/") if name.endswith((".service", ".scope")))
    return next(names, "")
