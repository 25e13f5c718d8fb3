"""Decodes the pages of the kernel's trace buffer (kernel/trace/ring_buffer.c). Pure.

In the text form a tenant could forge a line with a task's name, and the kernel would spend more.
"""

import re
import struct
from array import array
from collections.abc import Callable
from typing import Any

# Nanoseconds, the CPU, the event's name, and the fields: first the task that ran, then the others.
Event = tuple[int, int, str, tuple[Any, ...]]
# By the id of a kind of event: its name, and what reads its fields from a page.
Layouts = dict[int, tuple[str, Callable[[bytes, int], tuple[Any, ...]]]]

_FIELD = re.compile(r"field:(.*?) (\w+)(\[\w*\])?;\s*offset:(\d+);\s*size:(\d+);")
_INTEGERS = {1: "b", 2: "h", 4: "i", 8: "q"}
_HEAD = struct.Struct("@Ql")  # The page's time and length.
_DATA = 8 + struct.calcsize("l")
_LENGTH, _MISSED_EVENTS = (1 << 27) - 1, 1 << 31
_PADDING, _TIME_EXTEND = 29, 30  # And 31 is a time stamp.


def layout(name: str, text: str, wanted: list[str]) -> Layouts:
    """Return where one kind of event has its fields, from its `format` file."""
    found = {m[2]: (int(m[4]), int(m[5]), m[1], m[3]) for m in _FIELD.finditer(text)}
    wanted = ["common_pid", *wanted]
    names = sorted(wanted, key=found.__getitem__)
    codes, end = "=", 0
    for offset, size, _, is_array in map(found.__getitem__, names):
        codes += f"{offset - end}x" + (f"{size}s" if is_array else _INTEGERS[size])
        end = offset + size
    unpack = struct.Struct(codes).unpack_from
    order = [(names.index(field), "__data_loc" in found[field][2]) for field in wanted]

    def read(page: bytes, at: int) -> tuple[Any, ...]:
        raw, values = unpack(page, at), []
        for index, is_elsewhere in order:
            value = raw[index]
            if is_elsewhere:  # A text's length and offset.
                start = at + (value & 0xFFFF)
                value = page[start : start + (value >> 16)]
            if isinstance(value, bytes):
                value = value.partition(b"\0")[0].decode(errors="replace")
            values.append(value)
        return tuple(values)

    # Numbers in the kernel's own order need no Python, which is ten times as fast.
    is_plain = names == wanted and not any("char" in found[field][2] for field in wanted)
    return {int(text.partition("ID:")[2].split()[0]): (name, unpack if is_plain else read)}


def field_names(text: str) -> set[str]:
    return {match[2] for match in _FIELD.finditer(text)}


def trimmed(page: memoryview) -> bytes:
    return bytes(page[: _DATA + (_HEAD.unpack_from(page)[1] & _LENGTH)])


def start_time(page: bytes) -> int:
    return int(_HEAD.unpack_from(page)[0])


def follows_a_loss(page: bytes) -> bool:
    return bool(_HEAD.unpack_from(page)[1] & _MISSED_EVENTS)


def events(page: bytes, cpu: int, layouts: Layouts) -> list[Event]:
    """The page is a trimmed one."""
    found, time, words = [], start_time(page), array("I", page)
    at, end = _DATA // 4, len(words)
    while at < end:
        header = words[at]
        kind = header & 31
        if 0 < kind < _PADDING:  # It is the event's length in words.
            start = at + 1
            at = start + kind
        elif not kind:  # A long event has its length first.
            start = at + 2
            at += 1 + words[at + 1] // 4
        elif kind != _PADDING:
            time = (time if kind == _TIME_EXTEND else 0) + (words[at + 1] << 27) + (header >> 5)
            at += 2
            continue
        elif header >> 5:  # An event that was discarded.
            time += header >> 5
            at += 1 + words[at + 1] // 4
            continue
        else:
            break
        time += header >> 5
        if known := layouts.get(words[start] & 0xFFFF):
            found.append((time, cpu, known[0], known[1](page, 4 * start)))
    return found
