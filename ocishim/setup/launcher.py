"""The launcher's text: writing it from launcher.sh, and reading its header back."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from .. import __version__, argv
from ..errors import Refusal
from ..settings import Settings

MARK = b"# ocishim launcher, format "
FORMAT = 1


@dataclass(frozen=True)
class Launcher:
    path: Path
    settings: Settings
    python: str
    library: str
    version: str = __version__

    @property
    def kind(self) -> str:
        return self.settings.identity.split()[1]


def render(launcher: Launcher, shell: str, tools: dict[str, str]) -> bytes:
    """`tools` has the paths that launcher.sh calls GREP, CAT, TASKSET and LANDMARK."""
    settings = launcher.settings
    header = {**vars(settings), "python": launcher.python, "library": launcher.library}
    words = {
        "RUNTIME": settings.runtime,
        "KIND": launcher.kind,
        "PYTHON": launcher.python,
        "LIBRARY": launcher.library,
        "DEADLINE": settings.deadline,
        "DEFAULT": settings.default_transition,
        "KEY": settings.key,
        **tools,
    }
    busy_verbs = ("exec", "create", "start") if settings.deadline else ("exec",)
    fields = {
        **{name: shlex.quote(word) for name, word in words.items()},
        "SHELL": shell,
        "HEADER": json.dumps({**header, "version": launcher.version}),
        "SETTINGS": shlex.join(settings.words()),
        "GLOBAL_VALUED": _valued_flags("", launcher.kind, "root"),
        "EXEC_VALUED": _valued_flags("exec", launcher.kind, "process"),
        "BUSY_VERBS": " | ".join(f'*" {verb} "*' for verb in busy_verbs),
        "OTHER_VERBS": " | ".join(verb for verb in argv.VERBS if verb != "exec"),
    }
    template = Path(__file__).with_name("launcher.sh").read_text()
    text = re.sub("@([A-Z_]+)@", lambda match: fields[match[1]], template)
    return text.encode("utf-8", "surrogateescape")


def _valued_flags(verb: str, kind: str, but: str) -> str:
    names = [name for name in argv.FLAGS[verb][0].split() if name != but]
    spellings = [f"-{letter}" for letter, name in argv.SHORT.items() if name in names]
    spellings += [f"--{name}" for name in names]
    if kind == "runc":
        spellings += [f"-{name}" for name in names]
    return " | ".join(spellings)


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
        raise Refusal(f"{path} is not an ocishim launcher; ocishim install writes one")
    number, _, header = head(path).split(b"\n")[1].removeprefix(MARK).partition(b": ")
    try:
        if int(number) > FORMAT:
            raise Refusal(f"{path} is from a newer ocishim; upgrade this one")
        fields = json.loads(header)
        own = {key: fields.pop(key) for key in ("python", "library", "version")}
        return Launcher(path, Settings(**fields), **own)
    except (KeyError, TypeError, ValueError):
        raise Refusal(f"{path} has a damaged header; run ocishim install again") from None
