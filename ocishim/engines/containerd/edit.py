"""The marked block that holds a handler, and adding it to a file's text. Pure.

All that is added or replaced is marked, so taking it out again restores every byte.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...core.quickjson import dig
from ...core.request import PATTERNS
from ...errors import Refusal
from .. import toml
from ..toml import Key, Table
from . import config
from .config import File

_BEGIN = "# BEGIN ocishim handler "
_END = "# END ocishim handler "
_DEFAULT_NOTE = "# The default handler calls the launcher too (--default)."
_SET = " # set for ocishim handler {}"
_REPLACED = "# replaced for ocishim handler {}: "
_VERSION_NOTE = " # added by ocishim"
_NEW_FILE_NOTE = ", with this file"
_VERSION_LINE = re.compile(rf"version = \d{_VERSION_NOTE}({_NEW_FILE_NOTE})?\r?\n")
_OWN_FILE = "# ocishim made this file, and removes it with its last block.\n"


@dataclass(frozen=True)
class Patch:
    """A handler to add under one of the CRI plugin's names."""

    name: str
    plugin: str
    tables: dict[str, Table]  # Ours, and any that must be spelled out beside it.
    default: Key = ()  # With --default: that handler, and the keys to set in it.
    overrides: dict[Key, object] = field(default_factory=dict)

    def applied_to(self, file: File) -> str:
        tables, text = self.tables, file.text
        default = ("plugins", self.plugin, "containerd", *self.default)
        # TOML can't open a table twice, so one that the file has is edited in place.
        in_place = bool(self.default) and dig(file.root, *default) is not None
        if not in_place:
            for key, value in self.overrides.items():
                tables = config.merge(tables, config.nested((self.default[-1], *key), value))
        lines = block(self.name, tables, self.plugin, is_default=bool(self.default))
        text = with_block(text, lines)
        if in_place:
            for key, value in self.overrides.items():
                text = _with_key(File(file.path, text), self.name, (*default, *key), value)
        return text


def overrides(model: Table, launcher: str) -> dict[Key, object]:
    """Return the keys that put the launcher behind a handler, as that spells them."""
    passed = list(dict.fromkeys([*model.get("pod_annotations", []), *PATTERNS]))
    names = config.spellings(model, "BinaryName") or ["BinaryName"]
    return {("pod_annotations",): passed, **{("options", name): launcher for name in names}}


def handler(default: Table, launcher: str) -> Table:
    """Return the default handler, with the launcher and our annotations."""
    table: Table = {"runtime_type": config.SHIM, **config.essence(default)}
    options = {k: v for k, v in table.get("options", {}).items() if k.lower() != "binaryname"}
    table["pod_annotations"] = overrides(default, launcher)["pod_annotations",]
    table["options"] = {**options, "BinaryName": launcher}
    return table


def block(name: str, tables: dict[str, Table], plugin: str, is_default: bool = False) -> list[str]:
    lines = [f"{_BEGIN}{name}", "# `ocishim configure containerd` rewrites this block."]
    if is_default:
        lines.append(_DEFAULT_NOTE)
    for key, table in tables.items():
        if key != name and "runtime_type" in table:
            lines += ["# Naming any handler drops the built-in one, so it is spelled out here."]
        lines += toml.lines(["plugins", plugin, "containerd", "runtimes", key], table)
    return [*lines, f"{_END}{name}"]


def with_block(text: str, lines: list[str]) -> str:
    return text + _newline(text).join(["", *lines, ""])


def without_block(text: str, name: str) -> str:
    """Take out a handler's block, and put back the lines that it replaced."""
    match = _find_block(text, name)
    if not match:
        return text
    before, after = text[: match.start()], text[match.end() :]
    if _DEFAULT_NOTE in match[0]:
        before, after = (_without_keys(part, name) for part in (before, after))
    return before + (match[1] if after and not before.endswith("\n") else "") + after


def has_block(text: str, name: str) -> bool:
    return bool(_find_block(text, name))


def has_blocks(text: str) -> bool:
    return _BEGIN in text


def sets_default(text: str, name: str) -> bool:
    match = _find_block(text, name)
    return bool(match and _DEFAULT_NOTE in match[0])


def without_tables(file: File, name: str) -> str:
    """Take out a handler that has lost its marks, as to `containerd config migrate`."""
    ours = [("plugins", plugin, "containerd", "runtimes", name) for plugin in config.CRI_NAMES]
    known = [*file.document.headers.items(), *file.document.settings.items()]
    cuts = [at for key, at in known if key[:5] in ours]
    cuts.sort(key=lambda cut: cut.start)
    starts, stops = [0, *(cut.stop for cut in cuts)], [*(cut.start for cut in cuts), None]
    return "".join(file.text[start:stop] for start, stop in zip(starts, stops))


def refuse_inline(file: File, key: Key) -> None:
    """TOML can add nothing to a table that is written as `{...}`."""
    for length in range(1, len(key)):
        if setting := file.document.settings.get(key[:length]):
            line = file.text.count("\n", 0, setting.start) + 1
            problem = f"{file.path}, line {line}: {key[length - 1]} is an inline table"
            raise Refusal(problem, "write it as [tables]")


def new_file(first_line: str = "") -> str:
    return (first_line and f"{first_line}\n") + _OWN_FILE


def is_empty_file_of_ours(text: str) -> bool:
    return text.endswith(_OWN_FILE) and text.count("\n") <= 2


def with_version(text: str, version: int, *, is_new_file: bool) -> str:
    note = _NEW_FILE_NOTE if is_new_file else ""
    line = f"version = {version}{_VERSION_NOTE}{note}{_newline(text)}"
    start = int(text.startswith("\ufeff"))
    return text[:start] + line + text[start:]


def without_version(text: str) -> str | None:
    """Undo `with_version`. None means that there was no file, and need be none."""
    match = _VERSION_LINE.search(text)
    rest = _VERSION_LINE.sub("", text, 1)
    return None if match and match[1] and not rest else rest


def _find_block(text: str, name: str) -> re.Match[str] | None:
    marks = (re.escape(mark + name) for mark in (_BEGIN, _END))
    pattern = r"(?s)(\r?\n|\A){}\r?\n.*?\n{}(\r?\n|\Z)".format(*marks)
    return re.search(pattern, text) if _END + name in text else None


def _with_key(file: File, name: str, key: Key, value: object) -> str:
    """Set a key below the nearest header, and make a comment of any old setting."""
    refuse_inline(file, key)
    text, headers = file.text, file.document.headers
    table = next((key[:n] for n in reversed(range(len(key))) if key[:n] in headers), ())
    below_header = headers[table].stop if table else 0
    old = file.document.settings.get(key, slice(below_header, below_header))
    kept = "".join(_REPLACED.format(name) + line for line in re.findall(".*\n", text[old]))
    line = f"  {toml.dotted(key[len(table) :])} = {toml.value(value)}{_SET.format(name)}"
    return text[: old.start] + kept + line + _newline(text) + text[old.stop :]


def _without_keys(text: str, name: str) -> str:
    added = re.escape(_SET.format(name))
    text = re.sub(rf"(?m)^.*{added}\r?\n|\r?\n.*{added}\Z", "", text)
    return re.sub("(?m)^" + re.escape(_REPLACED.format(name)), "", text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
