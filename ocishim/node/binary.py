"""Finds out what the file is that stands behind a launcher."""

from ..core import runtimes
from ..core.runtimes import Runtime
from ..errors import Refusal
from . import files

# A wrapper passes `--version` on, but does not contain the runtime's help text.
HELP_TEXTS = {
    "runc": b"runc is a command line client for running applications",
    "crun": b"exec a command in a running container",
}


def identify(path: str, known: list[Runtime]) -> Runtime:
    """Return what `path` is now: one of `known` if that still holds, or else its own answer.

    A wrapper is always asked, as the runtime behind it can change unseen.
    """
    stamp = files.stamp(path)
    same = next((runtime for runtime in known if runtime.stamp == stamp), None)
    if same and not same.is_wrapped:
        return same
    from . import child  # Few calls get this far.

    output = child.program([path, "--version"])[1]
    runtime = runtimes.parse_version(output, () if same else traits(path), stamp)
    if runtime is None:
        raise Refusal(f"{path} --version names no runc or crun version", "use one of those")
    return runtime


def traits(path: str) -> tuple[str, ...]:
    import mmap  # Only needed after the binary has changed.

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if all(data.find(text) < 0 for text in HELP_TEXTS.values()):
                return ()
            # Symbol versions if it is linked dynamically, and GLIBC_TUNABLES if statically.
            has_glibc = data.find(b"GLIBC_") >= 0
    except (OSError, ValueError):
        return ()
    return (runtimes.DIRECT, runtimes.GLIBC) if has_glibc else (runtimes.DIRECT,)
