"""Which runtime stands behind ocishim, and what its version can do."""

from __future__ import annotations

import posix

from . import files
from .errors import Refusal
from .host import version_of

OLDEST = {"runc": (1, 1), "crun": (1, 19)}
NOTE = "ocishim.runtime"


class Runtime:
    def __init__(self, kind: str, version: str) -> None:
        self.kind = kind
        self.version = version
        self.number = number = version_of(version)
        self.supported = number >= OLDEST[kind]
        # Whether it reads `execCPUAffinity`.
        self.has_spec = number >= ((1, 3) if kind == "runc" else (1, 19))
        # Whether it widens an inherited mask when that field is absent.
        if kind == "runc":
            self.resets = number >= (1, 2, 7) and number != (1, 3, 0)
        else:
            self.resets = number >= (1, 25)

    def __str__(self) -> str:
        return f"{self.kind} {self.version}"

    def highest_cpu(self) -> int:
        """Return the highest CPU that is safe to name in `execCPUAffinity`."""
        if self.kind == "runc":
            return 1023
        # crun allocates 8 bytes for the mask, whatever its size (libcrun/scheduler.c), and
        # aborts once it overruns the heap. glibc's smallest block has room for 24.
        return 191 if "CS_GNU_LIBC_VERSION" in posix.confstr_names else 63


def parse_version(output: str) -> Runtime | None:
    """Read `--version`. A wrapper may print lines of its own first."""
    for line in output.splitlines():
        kind, _, version = line.partition(" version ")
        if kind in OLDEST and version_of(version):
            return Runtime(kind, version.split()[0])
    return None


def fingerprint(path: str) -> str:
    """Return a word that changes when the binary does."""
    status = posix.stat(path)
    return f"{status.st_size}-{status.st_mtime_ns}"


def identity(path: str) -> str:
    """Ask the binary what it is. The answer is `FINGERPRINT KIND VERSION`."""
    import subprocess

    before = fingerprint(path)
    try:
        output = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        ).stdout
    except subprocess.TimeoutExpired:
        output = b""
    runtime = parse_version(files.decode(output))
    if runtime is None:
        raise Refusal(f"{path} --version names no runc or crun version; use one of those")
    return f"{before} {runtime}"


def identify(path: str, known: str = "", state_dir: str = "") -> Runtime:
    """Return what `path` is now, asking it only if no remembered identity still fits.

    `known` is the identity at install time. A later one is noted in the container's state
    directory, which the runtime removes with the container.
    """
    current = fingerprint(path) + " "
    if not known.startswith(current) and state_dir:
        note = files.peek(f"{state_dir}/{NOTE}")
        # The full stop shows that the note was written whole.
        known = note[:-2] if note.endswith(" .") else ""
    if not known.startswith(current):
        known = identity(path)
        try:
            if state_dir:
                files.write(f"{state_dir}/{NOTE}", f"{known} .\n", posix.O_CREAT | posix.O_TRUNC)
        except OSError:
            pass
    return Runtime(*known.split()[1:3])


def default_root(kind: str, environ: dict[bytes, bytes]) -> str:
    """Return where the runtime keeps its state when no `--root` is given."""
    xdg = files.decode(environ.get(b"XDG_RUNTIME_DIR", b""))
    if xdg and kind == "runc" and posix.geteuid() == 0:
        real_root = files.peek("/proc/self/uid_map").split() in ([], ["0", "0", "4294967295"])
        if real_root or environ.get(b"USER") == b"root":
            xdg = ""
    return f"{xdg or '/run'}/{kind}"
