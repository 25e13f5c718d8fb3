"""The launcher's text: writing it from launcher.sh, and reading its header back."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from .. import __version__
from ..core.settings import Settings
from ..errors import Refusal
from ..node import files
from .tools import Tools

MARK = b"# ocishim launcher, format "
FORMAT = 2
TEMPLATE = Path(__file__).parent.parent / "shim/launcher.sh"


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
        "CAT": tools.cat,
        "GREP": tools.grep,
        "STAT": tools.stat,
        "TASKSET": tools.taskset,
    }
    verbs = ["exec", "create", "run", "update", *(["start"] if settings.deadline else [])]
    fields = {
        **{name: shlex.quote(word) for name, word in words.items()},
        "SHELL": tools.shell,
        "HEADER": json.dumps({**header, "library": launcher.library, "version": launcher.version}),
        "OUR_VERBS": " | ".join(f'*" {verb} "*' for verb in verbs),
        "NO_DEADLINE": '[ -z "$_oci_detach" ]' if settings.deadline else "true",
        "PLAIN_CREATES": " | ".join(f"{verb}:1:[!-]*" for verb in _plain_creates(settings)) or "''",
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
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(16384)
    except OSError:
        pass
    return b""


def is_launcher(path: Path) -> bool:
    return head(path).partition(b"\n")[2].startswith(MARK)


def read(path: Path) -> Launcher:
    if not is_launcher(path):
        raise Refusal(f"{path} is not an ocishim launcher", "ocishim install writes one")
    number, _, text = head(path).split(b"\n")[1].removeprefix(MARK).partition(b": ")
    try:
        if int(number) > FORMAT:
            raise Refusal(f"{path} is from a newer ocishim", "upgrade this one")
        header = json.loads(text)
        return Launcher(path, Settings.from_header(header), header["library"], header["version"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refusal(f"{path} has a damaged header", "run ocishim install again") from None
