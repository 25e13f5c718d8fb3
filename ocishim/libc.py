"""The C library's calls that `os` lacks."""

from __future__ import annotations

import _ctypes
import posix

PR_SET_CHILD_SUBREAPER = 36


# `import ctypes` costs 3 ms for the sake of these two classes.
class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class Uint64(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "Q"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Int


def call(name: str, *args: int | bytes | Uint64 | None) -> int:
    """Call a function that returns -1 and sets errno on failure. Raises OSError."""
    function = _Function(_ctypes.dlsym(_ctypes.dlopen(None), name))  # type: ignore[arg-type]
    result: int = function(*(_Long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        code = _ctypes.get_errno()
        raise OSError(code, f"{name}: {posix.strerror(code)}")
    return result


def become_subreaper() -> None:
    """Adopt orphaned descendants. This outlasts execve."""
    call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
