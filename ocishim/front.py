"""The runtime's stand-in: does what a call needs, then becomes the runtime by execve.

The pid, descriptors and parent-death signal carry over by themselves. The environment and
the signal dispositions, which Python changes as it starts, are put back.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import posix

from . import argv, files, runtime
from .container import Container
from .host import Host
from .placement import Placement
from .policy import BadAnnotation
from .settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def launch(words: list[str]) -> NoReturn:
    """Serve a launcher, which passes its own /proc/self/stat, its settings and the call."""
    fields = words[0].rpartition(") ")[2].split()
    ignored = int(fields[30]) if len(fields) > 30 else 0
    serve(Settings(*words[1:7]), words[7:], ignored)


def serve(settings: Settings, args: list[str], ignored_signals: int = 0) -> NoReturn:
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    environ = _original_environment()
    kind = settings.identity.split()[1]
    call = argv.parse(kind, args)
    root = call.value("root") or runtime.default_root(kind, environ)
    if call.unknown and not (argv.is_id(call.id) and files.exists(f"{root}/{call.id}")):
        call = argv.parse(kind, args, greedy=True)
    if argv.is_id(call.id):
        args = _prepare(call, settings, environ, f"{root}/{call.id}")

    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        if not ignored_signals >> (number - 1) & 1:
            _signal.signal(number, _signal.SIG_DFL)
    try:
        # crun picks a handler by its argv[0], so that must be its own path.
        posix.execve(settings.runtime, [settings.runtime, *args], environ)
    except OSError as error:
        # Not strerror: Docker and Podman take ENOENT's text for a missing command.
        _fail(
            call,
            f"can't start the runtime {settings.runtime} (errno {error.errno}): "
            "restore it, or run ocishim install with another --runtime",
        )


def _prepare(
    call: argv.Call, settings: Settings, environ: dict[bytes, bytes], state_dir: str
) -> list[str]:
    """Return the runtime's arguments. Only a bad annotation may keep the call from it."""
    placement = Placement(call, settings, environ)
    warning = ""
    try:
        if settings.deadline and (call.verb != "exec" or call.switch("detach")):
            from . import deadline

            deadline.arm(call, settings, state_dir)
        if call.verb == "exec" and files.exists(state_dir):
            warning = placement.arrange(Container(state_dir, Host()))
        # Last, so that ocishim's own work stays off the eligible CPU.
        if placement.mask:
            posix.sched_setaffinity(0, placement.mask)
    except BadAnnotation as error:
        _fail(call, str(error))
    except Exception as error:
        warning = f"{call.verb} goes to the runtime as it came: {error}"
    if warning:
        from . import log

        log.warn_once(call, state_dir, warning)
    return placement.args


def _original_environment() -> dict[bytes, bytes]:
    """Return the environment as it was before Python added LC_CTYPE."""
    try:
        block = files.encode(files.read("/proc/self/environ"))
    except OSError:
        return dict(posix.environ)
    pairs = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _fail(call: argv.Call, message: str) -> NoReturn:
    from . import log

    log.error(call, message)
    posix._exit(255)
