"""The programs that a launcher calls, by absolute path, since callers may give it no PATH."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass

from ..errors import Refusal
from ..system.programs import output

# Prints the files without which this Python would not start: its libraries and first modules.
_LIST_OWN_FILES = """
import sys
assert sys.version_info >= (3, 9)
for module in list(sys.modules.values()):
    print(getattr(module, "__cached__", None) or "")
try:
    for line in open("/proc/self/maps"):
        print(line.split(maxsplit=5)[-1] if " r-xp " in line else "")
except OSError:
    pass
print(sys.modules["encodings"].__file__)
"""


@dataclass(frozen=True)
class Tools:
    shell: str
    grep: str
    # If one of these three is missing, the launcher only leaves more to Python.
    head: str
    stat: str
    taskset: str
    python_command: list[str]
    python_files: list[str]


def choose_python(named: str | None) -> str:
    """The system's comes first: it outlives any venv and gets security updates."""
    base = os.path.realpath(sys.executable) if sys.executable else ""
    for python in [named] if named else ["/usr/bin/python3", base]:
        python = os.path.abspath(shutil.which(python) or python)
        if _files_of([python]):
            return python
    raise Refusal(f"{named or 'python3'} is not Python 3.9 or later", "name one with --python")


def find(python: str, search: list[str]) -> Tools:
    def path(name: str) -> str:
        return shutil.which(name, path=":".join(["/usr/bin", "/bin", *search])) or f"/bin/{name}"

    # Python makes a traceback of an early SIGINT. env can hold it back since coreutils 8.31.
    command = [path("env"), "--block-signal=INT", python]
    if not (own_files := _files_of(command)):
        command, own_files = [python], _files_of([python])
    watched = dict.fromkeys([command[0], python, *own_files])
    grep, head, stat, taskset = map(path, ("grep", "head", "stat", "taskset"))
    # With -p, bash takes no functions or options from the environment. Not every sh has it.
    shell = "/bin/sh -p" if output("/bin/sh", "-p", "-c", "echo") else "/bin/sh"
    return Tools(shell, grep, head, stat, taskset, command, list(watched))


def _files_of(python_command: list[str]) -> list[str]:
    """Return nothing unless the command starts a Python that is new enough."""
    lines = output(*python_command, "-I", "-S", "-X", "utf8", "-c", _LIST_OWN_FILES).split("\n")
    return [line for line in lines if line.startswith("/") and os.path.isfile(line)]
