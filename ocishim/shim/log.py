"""Messages in the runtime's log, in the form that its callers parse."""

import posix
import time

from ..core import quickjson
from ..core.argv import Call
from ..node import files


def error(call: Call, message: str) -> None:
    """Report a failure as the runtimes do: on stderr and in the log."""
    _append(call, "error", message)
    try:
        posix.write(2, files.encode(f"ocishim: {message}\n"))
    except OSError:
        pass


def warn(call: Call, message: str) -> None:
    """Warn in the log alone: stderr is the command's."""
    _append(call, "warning", message)


def _path(call: Call) -> str:
    path = call.value("log")
    if call.kind == "crun" and ":" in path:
        scheme, _, path = path.partition(":")
        return path if scheme == "file" else ""
    return "" if path in ("/dev/stderr", "/dev/stdout") else path


def _append(call: Call, level: str, message: str) -> None:
    # containerd stops reading at a line that is not JSON or whose time is not RFC 3339.
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    message = "ocishim: " + files.encode(message).decode("utf-8", "replace")
    if call.value("log-format") == "json":
        line = quickjson.dumps({"level": level, "msg": message, "time": now})
    else:
        line = f'time="{now}" level={level} msg={quickjson.dumps(message)}'
    try:
        files.write(_path(call), line + "\n", posix.O_CREAT | posix.O_APPEND)
    except OSError:
        pass
