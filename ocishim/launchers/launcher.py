"""The launcher's text: writing it from launcher.sh, and reading its header back."""

from __future__ import annotations

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .. import __version__
from ..core import runtimes
from ..core.settings import Settings
from ..errors import Refusal
from ..node import binary, files
from .tools import Tools

MARK = b"# ocishim launcher, format "
RETIRED = b"# ocishim is uninstalled. This stays for the containers that were started with it."
HEADER_FORMAT = 2
# As dockerd writes for `runtimeArgs`, and `uninstall` for a launcher that is in use.
_ONE_CALL = re.compile(rb'(?:#.*\n)+(?:exec )?(/[^\s;&|]+) [^\n;&|]*\$@"?\n*')
TEMPLATE = Path(__file__).with_name("launcher.sh")


@dataclass(frozen=True)
class Launcher:
    path: Path
    settings: Settings
    library: str
    version: str = __version__


def render(launcher: Launcher, tools: Tools) -> bytes:
    settings = launcher.settings
    header = settings.to_header()
    words = {
        "RUNTIME": settings.runtime_path,
        "KIND": settings.kind,
        "LIBRARY": launcher.library,
        "KEY": settings.key,
        "SETTINGS": json.dumps(header),
        "HEAD": tools.head,
        "GREP": tools.grep,
        "STAT": tools.stat,
        "TASKSET": tools.taskset,
    }
    verbs = ["exec", "create", "run", "update", "checkpoint"]
    if settings.deadline:
        verbs.append("start")
    fields = {
        **{name: shlex.quote(word) for name, word in words.items()},
        "SHELL": tools.shell,
        "HEADER": json.dumps({**header, "library": launcher.library, "version": launcher.version}),
        "OUR_VERBS": " | ".join(f'*" {verb} "*' for verb in verbs),
        "NO_DEADLINE": '[ -z "$_oci_detach" ]' if settings.deadline else "true",
        "PLAIN_CREATES": " | ".join(f"{verb}:1:[!-]*" for verb in _plain_creates(settings)) or "''",
        # With an offer, an exec may widen any container's cpuset while an update is under way.
        "PLAIN_UPDATES": "''" if settings.shared_cpus else "update:1:[!-]*",
        "PYTHON": shlex.join(tools.python_command),
        "PYTHON_FILES": shlex.join(tools.python_files),
    }
    return files.encode(re.sub("@([A-Z_]+)@", lambda m: fields[m[1]], TEMPLATE.read_text()))


def _plain_creates(settings: Settings) -> list[str]:
    """Return the verbs that need no Python for a bundle that names no transition."""
    if settings.default_transition:
        return []
    return ["run"] if settings.deadline else ["create", "run"]


def head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(16384)
    return b""


def is_launcher(path: Path) -> bool:
    return head(path).partition(b"\n")[2].startswith(MARK)


def is_retired(path: Path) -> bool:
    return head(path).split(b"\n")[1:2] == [RETIRED]


def is_command(path: Path) -> bool:
    """Whether it is the `ocishim` command, which serves as a runtime with no options."""
    text = head(path)
    return text.startswith(b"#!") and (b"ocishim.cli" in text or b"-m ocishim" in text)


def behind(path: Path, sysroot: str = "") -> Path:
    """Return the program that a script of one line calls; for any other file, that file."""
    match = None if is_command(path) else _ONE_CALL.fullmatch(head(path))
    return Path(sysroot + files.decode(match[1])) if match else path


def kind_behind(path: Path) -> str:
    """Return runc or crun, for a runtime or any program before one; nothing if that is unknown."""
    if installed := read_if_any(path):
        return installed.settings.kind
    if is_retired(path):
        path = Path(shlex.split(files.decode(head(path)), comments=True)[1])
    if path.name not in runtimes.OLDEST:
        with suppress(OSError, Refusal):
            return binary.identify(str(path), []).kind
    return next((kind for kind in runtimes.OLDEST if kind in path.name), "")


def is_ours(path: Path, sysroot: str = "") -> bool:
    """Whether a program is or was ocishim, or is a script that names a launcher."""
    if not (text := head(path)):  # It has been removed, or a sosreport has left it out.
        return path.name.startswith("ocishim")
    if is_launcher(path) or is_retired(path) or is_command(path):
        return True
    words = re.findall(rb"/[\w./+-]+", text) if text.startswith(b"#!") else []
    named = (Path(sysroot + files.decode(word)) for word in words)
    # A wrapper may name a launcher that is about to be installed.
    usual = ("ocishim-runc", "ocishim-crun")
    return any(program.name in usual or is_launcher(program) for program in named)


def read(path: Path) -> Launcher:
    if not is_launcher(path):
        raise Refusal(f"{path} is not an ocishim launcher", "ocishim install writes one")
    number, _, text = head(path).split(b"\n")[1].removeprefix(MARK).partition(b": ")
    try:
        if int(number) > HEADER_FORMAT:
            raise Refusal(f"{path} is from a newer ocishim", "upgrade this one")
        header = json.loads(text)
        return Launcher(path, Settings.from_header(header), header["library"], header["version"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refusal(f"{path} has a damaged header", "run ocishim install again") from None


def read_if_any(path: Path) -> Launcher | None:
    with suppress(Refusal):
        return read(path)
    return None
