"""JSON through the C core of the `json` module, whose Python half imports `re` (8 ms)."""

from __future__ import annotations

from ..errors import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Object = dict[str, Any]

SPACE = " \t\r\n"
_UNFINISHED = ("true", "false", "null", "-", ".", "e+", "e-", "E+", "E-")
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}


class _Defaults:
    """What the C scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def value_at(text: str, start: int) -> tuple[Any, int]:
    """Return the value at offset `start` and the offset just past it.

    Raises ValueError for what Go would reject too, and Refusal for what only Python can't read.
    """
    try:
        from _json import make_scanner

        return make_scanner(_Defaults)(text, start)  # type: ignore[arg-type]
    except Exception:
        # Bad input, or a Python whose private scanner differs: let the public one judge.
        import json

        try:
            return json.JSONDecoder().raw_decode(text, start)
        except RecursionError:
            raise Refusal("JSON is nested too deeply", "flatten it") from None


def scan(text: str) -> tuple[Object, int]:
    """As `value_at`, for the object that `text` starts with. Go's decoder ignores the rest too."""
    value, end = value_at(text, len(text) - len(text.lstrip(SPACE)))
    if not isinstance(value, dict):
        raise ValueError("JSON is not an object")
    return value, end


def is_cut_short(text: str) -> bool:
    """Whether `text` is no whole object yet, but more text could make it one."""
    try:
        scan(text)
    except ValueError as error:
        rest, problem = text[getattr(error, "pos", 0) :], str(error)
        is_in_string = problem.startswith("Unterminated") or ("\\u" in problem and len(rest) < 7)
        return is_in_string or any(word.startswith(rest) for word in _UNFINISHED)
    except Refusal:
        pass
    return False


def loads(text: str) -> Object:
    return scan(text)[0]


def dumps(value: object) -> str:
    """Encode `value`, leaving characters beyond ASCII as they are."""
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(k)}:{dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    # A number that is too large for a float has been read as infinity.
    return "null" if value is None else str(value).lower().replace("inf", "1e999")


def dig(value: Any, *keys: str) -> Any:
    """Follow `keys` through nested objects; None where one is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
