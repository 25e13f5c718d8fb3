"""What the subcommands' argument parsers share."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .. import cpulist
from ..engines.containerd import distributions
from ..engines.engine import Location
from ..errors import Refusal, quoted
from ..node.host import SOURCES, Host
from ..system import hardening

PREFIX = Path("/usr/local")
ID_HELP = "a container's name, id or start of an id; containerd://ID; NAMESPACE/POD[/CONTAINER]"

_NS = {"ns": 1, "us": 1e3, "\u00b5s": 1e3, "\u03bcs": 1e3, "ms": 1e6, "s": 1e9, "": 1e9}
_NS |= {"m": 60e9, "min": 60e9, "h": 3600e9, "d": 86400e9}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, *examples: str) -> None:
        super().__init__(
            prog=f"ocishim {command}",
            description=description,
            epilog="example:\n" + "\n".join(f"  ocishim {command} {e}".rstrip() for e in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}", f"see {self.prog} --help")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object")

    def add_launcher(self) -> None:
        self.add_argument(
            "--launcher", metavar="FILE", type=absolute, help="default: the installed one"
        )

    def add_root(self) -> None:
        self.add_argument(
            "--root", metavar="DIR", help="the runtime's --root (default: the usual places)"
        )

    def add_sysroot(self) -> None:
        self.add_argument(
            "--sysroot",
            metavar="DIR",
            type=_sysroot,
            help="read proc/ and sys/ from DIR, such as an unpacked sosreport",
        )

    def add_prefix(self) -> None:
        self.add_argument("--prefix", metavar="DIR", type=absolute, help=f"default: {PREFIX}")

    def add_engine_location(self) -> None:
        self.add_argument("--config", metavar="FILE", type=absolute, help="an engine's main config")
        self.add_argument("--containerd", metavar="PATH", help="the binary that reads that")
        self.add_argument(
            "--distribution",
            type=word,
            choices=list(distributions.ALL),
            help="whose containerd is meant (default: the one that this node has)",
        )

    def add_isolated_from(self, group: argparse._ActionsContainer | None = None) -> None:
        (group or self).add_argument(
            "--isolated-from",
            metavar="SOURCES",
            type=_sources,
            help=f"count the union of these as isolated: {','.join(SOURCES)} (default: nohz_full)",
        )


def location(given: argparse.Namespace) -> Location:
    return Location(given.config, given.distribution or "", given.containerd or "")


def absolute(text: str) -> Path:
    return Path(os.path.abspath(text))


def word(text: str) -> str:
    return text.strip().lower()


def between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        with suppress(ValueError):
            if low <= int(text) <= high:
                return int(text)
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from {low} to {high}")

    return number


def duration(low: float, high: float) -> Callable[[str], float]:
    """Return a reader of times, such as `20us` or `1.5 h`. A bare number is in seconds."""

    def seconds(text: str) -> float:
        match = re.fullmatch(r"([\d.]+(?:e-?\d{1,2})?) *(\D*)", text.strip().lower())
        with suppress(ValueError, KeyError):
            if match and low <= (value := float(match[1]) * _NS[match[2]] / 1e9) <= high:
                return value
        problem = f"{quoted(text)} is not a time from {low:g} to {high:g} seconds"
        raise argparse.ArgumentTypeError(f"{problem}, such as 20us, 5ms, 30s, 10m or 2h")

    return seconds


def cpus(flag: str, text: str, host: Host) -> frozenset[int]:
    """Read a user's list. It may describe another machine, so only `N` depends on this one."""
    try:
        relative = "N" in text or "all" in text.lower()
        return cpulist.parse(text, max(host.possible, default=None) if relative else None)
    except cpulist.CpuListError as error:
        raise Refusal(f"{flag}: {error.problem}", error.hint) from None


def cpus_of_this_machine(flag: str, text: str | None, host: Host) -> frozenset[int]:
    """Read a list for `install`; no CPUs if the option is not given."""
    named = cpus(flag, text or "", host)
    if text is not None and not named:
        raise Refusal(f"{flag} {quoted(text)} names no CPU", "write CPUs as in 0-3,8")
    if missing := named - (host.possible or named):
        hint = f"use CPUs of {cpulist.render(host.possible)}"
        raise Refusal(f"{flag}: this machine has no CPU {cpulist.render(missing)}", hint)
    return named


def _sources(text: str) -> tuple[str, ...]:
    names = [word(name) for name in text.split(",")]
    for name in names:
        if name not in SOURCES:
            raise argparse.ArgumentTypeError(f"{quoted(name)} is not one of {', '.join(SOURCES)}")
    return tuple(dict.fromkeys(names))


def _sysroot(text: str) -> str:
    if not (os.path.isdir(f"{text}/proc") or os.path.isdir(f"{text}/sys")):
        raise argparse.ArgumentTypeError(f"{quoted(text, 256)} has no proc/ or sys/ in it")
    return os.path.abspath(text)


def worded(error: Exception, subject: str) -> str:
    """Return a refusal's line, or one for an error of the system."""
    if not isinstance(error, OSError):
        return str(error)
    is_denial = isinstance(error, PermissionError)
    fix = hardening.hint_for_denial() if is_denial else "fix that and retry"
    return f"{error.filename or subject}: {error.strerror or error}; {fix}"
