"""What a fix is: a command or a setting, what must hold for it to be safe, and its price."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..cpulist import render
from ..node.host import Host
from .split import Split

UNKNOWN = "No safe fix is known"
DECLARED: dict[str, Fix] = {}


class Case(NamedTuple):
    """The node that a fix is for, and the values of its text."""

    host: Host
    split: Split
    values: dict[str, Any]


class Need(NamedTuple):
    unmet: str  # Why the fix is not offered, if this does not hold.
    holds: Callable[[Case], object]


@dataclass(frozen=True)
class Fix:
    """Its texts may have {isolated}, {housekeeping}, and the values that its users give."""

    id: str
    text: str = "Run {command}."
    command: str = ""  # Only numbers, and names that a shell takes as they stand, may go into it.
    price: str = ""
    needs: tuple[Need, ...] = ()

    def __post_init__(self) -> None:
        DECLARED[self.id] = self

    def say(self, **values: object) -> str:
        """Return one line, with the command between backticks. `offer` also checks its needs."""
        # A tenant's name must not look like a command.
        words = {key: str(value).replace("`", "'") for key, value in values.items()}
        command = f"`{self.command.format(**words)}`"
        return f"{self.text} {self.price}".format(**words, command=command).strip()


def wrap(text: str, width: int, indent: str = "", later_indent: str = "") -> list[str]:
    """A command stays on one line, however long, so that it can be pasted."""
    text = re.sub("`.*?`", lambda command: command[0].replace(" ", "\0"), text)
    wrapper = textwrap.TextWrapper(
        width, indent, later_indent, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in wrapper.wrap(text)]


def offer(host: Host, split: Split, *fixes: Fix, **values: Any) -> str:
    """Return the first of these that is safe on this node, or else why the first is not."""
    case, obstacles = Case(host, split, values), []
    words = {"isolated": render(split.isolated), "housekeeping": render(split.housekeeping)}
    for fix in fixes:
        unmet = next((need.unmet for need in fix.needs if not need.holds(case)), "")
        if not unmet:
            return fix.say(**words, **values)
        obstacles.append(unmet)
    return f"{UNKNOWN}: {obstacles[0]}."
