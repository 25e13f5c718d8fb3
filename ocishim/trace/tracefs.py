"""Private tracefs instances, which end with this process however that happens."""

import errno
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..cpulist import Cpus
from ..errors import Refusal
from ..node import libc, procfs
from ..node.host import Host
from ..system import hardening

SYS_FSOPEN, SYS_FSCONFIG, SYS_FSMOUNT = 430, 431, 432
FSCONFIG_CMD_CREATE = 6
CLOEXEC = 1  # FSOPEN_CLOEXEC and FSMOUNT_CLOEXEC
_KTHREADD = 2
_EXIT_TRIGGER = "events/sched/sched_process_exit/trigger"


@contextmanager
def instances(purpose: str, kilobytes: list[int]) -> Iterator[list[Path]]:
    """Lend one of each size for a CPU, with tracing off. Close all their files before the end."""
    hardening.check_lockdown(Host())
    with ExitStack() as stack:
        with refusing():
            folder = _mount(stack) / "instances"
            _sweep(folder, f"ocishim-{purpose}-*")
            paths = [folder / f"ocishim-{purpose}-{os.urandom(6).hex()}" for _ in kilobytes]
            stack.enter_context(_removed_at_exit(paths))
            free = _free_cpus()
            # This holds even if the cleaner is killed too, as with the rest of a pod.
            at_exit = f"traceoff if pid == {os.readlink('/proc/self')}"
            for path, size in zip(paths, kilobytes):
                path.mkdir()
                stack.callback(os.close, os.open(path / "tracing_on", os.O_RDONLY))
                configure(path, {f"per_cpu/cpu{cpu}/buffer_size_kb": str(size) for cpu in free})
                # To record tasks' names the kernel would patch three more tracepoints.
                configure(path, {"trace_options": "norecord-cmd"})
                configure(path, {_EXIT_TRIGGER: at_exit, "tracing_on": "0"})
        yield paths


def check_proc() -> None:
    if not ((task := procfs.task(_KTHREADD)) and task.flags & procfs.PF_KTHREAD):
        hardening.check_hidepid(Host())
        raise Refusal(
            "/proc does not show the node's processes", "run it in the node's pid namespace"
        )


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"can't use tracefs ({error.strerror})"
        hint = "use a kernel that has it, with sched events"
        if isinstance(error, PermissionError):
            hint = hardening.hint_for_denial()
        raise Refusal(problem, hint) from None


def configure(instance: Path, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        (instance / name).write_text(value)


def _free_cpus() -> Cpus:
    """The kernel resizes a buffer on its own CPU, which waits for ever behind a real-time loop.

    So busy CPUs keep the default size, 1.4 MB.
    """
    threads, me = procfs.user_threads(), procfs.task(int(os.readlink("/proc/self")))
    busy = {task.cpu for task in threads if task.is_realtime}
    busy |= {task.cpu for task in threads if task.state == "R"} - procfs.mask(0)
    # Before Linux 6.7, an event that is enabled before any resize resizes every CPU's main buffer.
    return Host().online() - busy or frozenset([me.cpu] if me else [])


def _mount(stack: ExitStack) -> Path:
    if os.path.isdir("/sys/kernel/tracing/instances"):
        return Path("/sys/kernel/tracing")
    # A mount that is attached nowhere, and ends with its descriptor.
    context = libc.call("syscall", SYS_FSOPEN, b"tracefs", CLOEXEC)
    stack.callback(os.close, context)
    libc.call("syscall", SYS_FSCONFIG, context, FSCONFIG_CMD_CREATE, None, None, 0)
    mount = libc.call("syscall", SYS_FSMOUNT, context, CLOEXEC, 0)
    stack.callback(os.close, mount)
    return Path(f"/proc/self/fd/{mount}")


def _sweep(folder: Path, pattern: str) -> None:
    """Remove those whose cleaner was killed. One that is in use has an open file, and stays."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            if (path / "tracing_on").read_text() == "0\n":
                path.rmdir()


@contextmanager
def _removed_at_exit(paths: list[Path]) -> Iterator[None]:
    """Leave the removal to a child that waits for a pipe to close, which SIGKILL does too."""
    watch, hold = os.pipe()
    cleaner = os.fork()
    if not cleaner:
        with suppress(BaseException):
            os.setsid()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            os.close(hold)
            os.read(watch, 1)
            for path in paths:
                _remove(path)
        os._exit(0)
    os.close(watch)
    try:
        yield
    finally:
        os.close(hold)
        os.waitpid(cleaner, 0)


def _remove(path: Path) -> None:
    for _ in range(300):  # A process that is killed may close its pipe before its other files.
        try:
            path.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                break
            time.sleep(0.1)
