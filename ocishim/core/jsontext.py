"""Edits of a JSON text that leave the rest of it as it was written.

A trip through Python's values would not: `1e999`, `\\udc80` and repeated keys come back changed.
"""

from __future__ import annotations

from ..errors import Refusal, quoted
from .quickjson import SPACE, dumps, value_at


class Ambiguous(Refusal):
    """runc takes a key's last use in any letter case, and crun an exact one."""

    def __init__(self, key: str) -> None:
        super().__init__(
            f"the JSON key {quoted(key)} is repeated, or in another letter case", "write it once"
        )


def get(text: str, *keys: str) -> str:
    """Return the text of the value at `keys`; empty if there is none. Raises Ambiguous."""
    for key in keys:
        members = _parts(text)[0] if _is_object(text) else []
        index = _index(members, key)
        text = "" if index is None else members[index][2]
    return "" if text == "null" else text


def put(text: str, keys: tuple[str, ...], value: str, space: str = "") -> str:
    """Return `text` with the text `value` at `keys`. Raises Ambiguous and ValueError.

    An empty value removes the key, and the objects that this leaves empty. A new key comes
    after `space`.
    """
    if not _is_object(text):
        raise ValueError(f"{quoted(keys[0])} does not stand in a JSON object")
    members, end = _parts(text)
    index = _index(members, keys[0])
    if index is None:
        index = len(members)
        members.append((keys[0], f"{space}{dumps(keys[0])}:{space and ' '}", "null"))
    key, head, old = members[index]
    if keys[1:]:
        value = put("{}" if old == "null" else old, keys[1:], value, space)
        value = value if value.strip("{}" + SPACE) else ""
    members[index : index + 1] = [(key, head, value)] if value else []
    return "{" + ",".join(head + value for _, head, value in members) + end


def items(text: str) -> list[str]:
    """Return the text of each item of an array; none for no text. Raises ValueError."""
    if text and not text.startswith("["):
        raise ValueError(f"{quoted(text)} is not a JSON array")
    return [value for _, _, value in _parts(text)[0]] if text else []


def array(texts: list[str]) -> str:
    """The reverse of `items`."""
    return f"[{','.join(texts)}]" if texts else ""


def check_keys(text: str) -> None:
    """Raise Ambiguous if an object in `text`, outside its arrays, repeats a key."""
    if not _is_object(text):
        return
    seen = set()
    for key, _, value in _parts(text)[0]:
        if key.casefold() in seen:
            raise Ambiguous(key)
        seen.add(key.casefold())
        check_keys(value)


def _is_object(text: str) -> bool:
    return text.startswith("{", _skip_space(text, 0))


def _index(members: list[tuple[str, str, str]], key: str) -> int | None:
    found = [n for n, member in enumerate(members) if member[0].casefold() == key.casefold()]
    if found[1:] or (found and members[found[0]][0] != key):
        raise Ambiguous(key)
    return found[0] if found else None


def _parts(text: str) -> tuple[list[tuple[str, str, str]], str]:
    """Split a valid object or array.

    Returns each member's key, the text before its value, and its value; and all after the last.
    """
    start = _skip_space(text, 0)
    has_keys, start, parts = text[start] == "{", start + 1, []
    while text[(at := _skip_space(text, start))] not in "]}":
        if text[at] == ",":
            start = at + 1
            continue
        key = ""
        if has_keys:
            key, at = value_at(text, at)
            at = _skip_space(text, _skip_space(text, at) + 1)
        end = value_at(text, at)[1]
        parts.append((key, text[start:at], text[at:end]))
        start = end
    return parts, text[start:]


def _skip_space(text: str, at: int) -> int:
    while at < len(text) and text[at] in SPACE:
        at += 1
    return at
