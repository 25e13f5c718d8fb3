"""Reads and writes TOML 1.0, as Python 3.9 can't.

It is lenient where containerd will judge anyway, and gives dates as text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..errors import Refusal
from ..node import files

Table = dict[str, Any]
Key = tuple[str, ...]

# A group that repeats costs `re` memory at each turn, so none repeats for every character.
_SPACE = re.compile(r"[ \t]*")
_FILLER = re.compile(r"[ \t\r\n]+|#[^\n]*")
_LINE_END = re.compile(r"[ \t]*(?:#[^\n]*)?(?:\r?\n|\Z)")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_STRING = re.compile(
    r'"""(?:\r?\n)?([^"\\]*(?:(?:\\.|"(?!""(?!")))[^"\\]*)*)"""'
    r"|'''(?:\r?\n)?(.*?'{0,2})'''(?!')"
    r'|"([^"\\\n]*(?:\\.[^"\\\n]*)*)"'
    r"|'([^'\n]*)'",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u(.{4})|U(.{8})|[ \t]*\r?\n[ \t\r\n]*|(.))", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip('btnfre"\\', '\b\t\n\f\r\x1b"\\'))
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d\d:[\d:.Zz+-]+)?|\d\d:\d\d[\d:.]*")
_WORD = re.compile(r"[\w+.-]+")


class Document:
    """Parsed text. Raises ValueError, naming the line."""

    def __init__(self, text: str) -> None:
        self.root: Table = {}
        # The whole lines that open each table and set each key, by its full name.
        self.headers: dict[Key, slice] = {}
        self.settings: dict[Key, slice] = {}
        self._text = text
        if lone := re.search(r"\r(?!\n)", text):  # containerd 1.x reads on in a comment.
            self._at = lone.start()
            self._fail("LF or CRLF as a line's end")
        self._at = first = int(text.startswith("\ufeff"))
        section: Key = ()
        table = self.root
        while self._skip_filler() < len(text):
            start = max(first, text.rfind("\n", 0, self._at) + 1)
            if self._skip("["):
                section, table = self._header()
                index, key = self.headers, section
            else:
                index, key = self.settings, section + self._assignment(table)
            if not self._take(_LINE_END):
                self._fail("the end of the line")
            index[key] = slice(start, self._at)

    def _header(self) -> tuple[Key, Table]:
        is_array = self._text.startswith("[", self._at)
        if is_array:
            self._at += 1
        *path, last = self._key()
        self._expect("]]" if is_array else "]")
        parent = self._descend(self.root, path)
        if is_array and isinstance(parent.setdefault(last, []), list):
            parent[last].append({})
        return (*path, last), self._descend(parent, [last])

    def _descend(self, table: Table, path: list[str]) -> Table:
        for name in path:
            child = table.setdefault(name, {})
            table = child[-1] if isinstance(child, list) and child else child
            if not isinstance(table, dict):
                self._fail(f"a table at {name}")
        return table

    def _assignment(self, table: Table) -> Key:
        *path, last = key = self._key()
        self._expect("=")
        table = self._descend(table, path)
        if last in table:
            self._fail(f"{last} only once")
        table[last] = self._value()
        return tuple(key)

    def _key(self) -> list[str]:
        parts: list[str] = []
        while not parts or self._skip("."):
            self._take(_SPACE)
            bare = self._take(_BARE_KEY)
            parts.append(bare[0] if bare else self._string())
        return parts

    def _value(self) -> Any:
        if self._skip("["):
            return [self._value() for _ in self._items("]")]
        if self._skip("{"):
            table: Table = {}
            for _ in self._items("}"):
                self._assignment(table)
            return table
        if date := self._take(_DATE):
            return date[0]
        if not (word := self._take(_WORD)):
            return self._string()
        if word[0] in ("true", "false"):
            return word[0] == "true"
        try:
            return int(word[0], 0)
        except ValueError:
            try:
                return float(word[0])
            except ValueError:
                self._fail("a value")

    def _items(self, closer: str) -> Iterator[None]:
        """Yield once before each item of an array or inline table."""
        while self._skip_filler() and not self._skip(closer):
            yield
            self._skip_filler()
            if not self._skip(","):
                self._expect(closer)
                return

    def _string(self) -> str:
        match = self._take(_STRING)
        if not match or not match.lastindex:
            self._fail("a key or value")
        text = match[match.lastindex].replace("\r\n", "\n")
        try:
            return _ESCAPE.sub(_unescape, text) if match.lastindex % 2 else text
        except (KeyError, OverflowError, ValueError):
            self._fail("a known escape")

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _skip_filler(self) -> int:
        """Pass blank space and comments, and return the new position."""
        while self._take(_FILLER):
            pass
        return self._at

    def _skip(self, token: str) -> bool:
        self._take(_SPACE)
        found = self._text.startswith(token, self._at)
        if found:
            self._at += len(token)
        return found

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            self._fail(token)

    def _fail(self, wanted: str) -> NoReturn:
        line = self._text.count("\n", 0, self._at) + 1
        found = self._text[self._at : self._at + 1]
        unseen = f", not {found!a}" if not found.isprintable() and found not in "\n" else ""
        raise ValueError(f"line {line}: expected {wanted}{unseen}")


def parse(path: Path, text: str) -> Document:
    try:
        return Document(text)
    except (ValueError, RecursionError) as error:
        if "\0" in text:
            raise Refusal(f"{path} is not UTF-8 text", "save it as UTF-8") from None
        raise Refusal(f"{path} is not valid TOML ({error})", "fix it") from None


def read(path: Path) -> Table:
    return parse(path, files.read(str(path))).root


def _unescape(match: re.Match[str]) -> str:
    if code := match[1] or match[2]:
        return chr(int(code, 16))
    return _SIMPLE_ESCAPES[match[3]] if match[3] else ""


def lines(path: Sequence[str], table: Table) -> list[str]:
    """Write `table` under a header, and its tables under theirs."""
    result = [f"[{dotted(path)}]"]
    result += [f"  {_key(k)} = {value(v)}" for k, v in table.items() if not isinstance(v, dict)]
    for name, child in table.items():
        if isinstance(child, dict):
            result += lines([*path, name], child)
    return result


def value(item: object) -> str:
    if isinstance(item, list):
        return "[" + ", ".join(map(value, item)) + "]"
    if isinstance(item, dict):
        return "{" + ", ".join(f"{_key(k)} = {value(v)}" for k, v in item.items()) + "}"
    return json.dumps(item, ensure_ascii=False).replace("\x7f", "\\u007f")


def dotted(path: Sequence[str]) -> str:
    return ".".join(map(_key, path))


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else value(name)
