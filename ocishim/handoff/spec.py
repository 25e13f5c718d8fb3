"""The process spec: reading the caller's, and handing the runtime one with `execCPUAffinity`."""

from __future__ import annotations

import posix

from .. import cpulist, files, quickjson
from ..argv import Call
from ..plan import Plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIELD = "execCPUAffinity"
S_IFMT, S_IFIFO, S_IFREG = 0o170000, 0o010000, 0o100000


def file_type(path: str) -> int:
    return posix.stat(path).st_mode & S_IFMT


def drain(path: str, spool: int) -> None:
    """Copy a spec from a pipe, which can be read only once, to the descriptor `spool`."""
    fd = posix.open(path, posix.O_RDONLY)
    try:
        data = b""
        while chunk := posix.read(fd, 1 << 20):
            _write_all(spool, chunk)
            if len(data) > files.MAX_BYTES:
                continue
            data += chunk
            # runc stops at the end of the object, so its writer need not close the pipe.
            if data.lstrip()[:1] not in (b"", b"{") or _is_whole(data):
                break
    finally:
        posix.close(fd)


def _is_whole(data: bytes) -> bool:
    try:
        return data.rstrip().endswith(b"}") and quickjson.scan(files.decode(data))[1] > 0
    except ValueError:
        return False


def affinity(process: dict[str, Any] | None) -> tuple[str, str] | None:
    """Return the `initial` and `final` that a spec sets, or None if it sets neither."""
    field = _get(process, FIELD)
    initial, final = _get(field, "initial") or "", _get(field, "final") or ""
    return (str(initial), str(final)) if initial or final else None


def _get(value: object, key: str) -> Any:
    # Go matches keys in any letter case.
    items = value.items() if isinstance(value, dict) else ()
    return {name.lower(): item for name, item in items}.get(key.lower())


def field(plan: Plan) -> str:
    masks = {"initial": plan.initial, "final": plan.final}
    return quickjson.dumps({name: cpulist.render(cpus) for name, cpus in masks.items() if cpus})


def with_affinity(text: str, kind: str, plan: Plan) -> str:
    """Add the plan's masks to a spec as text, so that every other byte stays as it was."""
    process, end = quickjson.scan(text)
    # The spec may have the key already, empty. runc heeds a key's last use; crun may not.
    if kind == "crun" and FIELD in process:
        return quickjson.dumps({**process, FIELD: quickjson.loads(field(plan))})
    comma = "," if process else ""
    return f'{text[: end - 1]}{comma}"{FIELD}":{field(plan)}{text[end - 1 :]}'


def new_file(call: Call, environ: dict[bytes, bytes]) -> int:
    """Return an empty file in memory that outlasts execve. Both runtimes close it in init.

    It needs no room in /run and no cleaning up.
    """
    if hasattr(posix, "memfd_create"):
        fd = posix.memfd_create("ocishim-process")
    else:  # A Python that was built against an old C library.
        from .. import libc

        fd = libc.call("memfd_create", b"ocishim-process", 0)
    # Descriptors below this number are passed on to the command, whatever they are.
    number = 3 + _count(call.value("preserve-fds"))
    number += _count(files.decode(environ.get(b"LISTEN_FDS", b"")))
    try:
        while files.exists(f"/proc/self/fd/{number}"):
            number += 1
        return posix.dup2(fd, number)
    finally:
        posix.close(fd)


def _count(text: str) -> int:
    """Return the most that a runtime could read into `text`; runc takes 0x10 as well."""
    for base in (10, 0):
        try:
            return max(0, int(text, base))
        except ValueError:
            pass
    return 0


def store(text: str, call: Call, environ: dict[bytes, bytes]) -> str:
    """Return a path at which the runtime will find `text`."""
    data = files.encode(text)
    fd = new_file(call, environ)
    _write_all(fd, data)
    return f"/proc/self/fd/{fd}"


def _write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]
