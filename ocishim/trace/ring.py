"""Decodes the pages of the kernel's trace buffer (kernel/trace/ring_buffer.c). Pure.

In the text form a tenant could forge a line with a task's name, and the kernel would spend more.
"""

import re
import struct
from typing import Any

# Nanoseconds, the CPU, the event's name, the task that ran, and the fields that were asked for.
Event = tuple[int, int, str, int, list[Any]]

_FIELD = re.compile(r"field:(.*?) (\w+)(\[\w*\])?;\s*offset:(\d+);\s*size:(\d+);")
_INTEGERS = {1: "b", 2: "h", 4: "i", 8: "q"}
_WORD = struct.Struct("=I")
_HEAD = struct.Struct("@Ql")  # The page's time and length.
_DATA = 8 + struct.calcsize("l")
_LENGTH, _MISSED_EVENTS = (1 << 27) - 1, 1 << 31
_PADDING, _TIME_EXTEND, _TIME_STAMP = 29, 30, 31


class Layout:
    """Where one kind of event has its fields, from its `format` file."""

    def __init__(self, name: str, text: str, wanted: tuple[str, ...]) -> None:
        found = {m[2]: (int(m[4]), int(m[5]), m[1], m[3]) for m in _FIELD.finditer(text)}
        self.name = name
        self.id = int(text.partition("ID:")[2].split()[0])
        names = sorted({"common_pid", *wanted}, key=found.__getitem__)
        codes, end = "=", 0
        for offset, size, _, is_array in map(found.__getitem__, names):
            codes += f"{offset - end}x" + (f"{size}s" if is_array else _INTEGERS[size])
            end = offset + size
        self._struct = struct.Struct(codes)
        self._pid = names.index("common_pid")
        self._order = [(names.index(field), "__data_loc" in found[field][2]) for field in wanted]

    def read(self, page: bytes, at: int, time: int, cpu: int) -> Event:
        raw, values = self._struct.unpack_from(page, at), []
        for index, is_elsewhere in self._order:
            value = raw[index]
            if is_elsewhere:  # A text's length and offset.
                start = at + (value & 0xFFFF)
                value = page[start : start + (value >> 16)]
            if isinstance(value, bytes):
                value = value.partition(b"\0")[0].decode(errors="replace")
            values.append(value)
        return time, cpu, self.name, raw[self._pid], values


def field_names(text: str) -> set[str]:
    return {match[2] for match in _FIELD.finditer(text)}


def length(page: bytes) -> int:
    return int(_HEAD.unpack_from(page)[1] & _LENGTH)


def start_time(page: bytes) -> int:
    return int(_HEAD.unpack_from(page)[0])


def follows_a_loss(page: bytes) -> bool:
    return bool(_HEAD.unpack_from(page)[1] & _MISSED_EVENTS)


def events(page: bytes, cpu: int, layouts: dict[int, Layout]) -> list[Event]:
    found, time, at, end = [], start_time(page), _DATA, _DATA + length(page)
    while at < end:
        (header,) = _WORD.unpack_from(page, at)
        kind, delta = header & 31, header >> 5
        if kind == _PADDING and not delta:
            break
        (word,) = _WORD.unpack_from(page, at + 4)
        if kind in (_TIME_EXTEND, _TIME_STAMP):
            time = (time if kind == _TIME_EXTEND else 0) + (word << 27) + delta
            at += 8
            continue
        time += delta
        if kind != _PADDING:
            start = at + (4 if kind else 8)  # A long event has its length first.
            if layout := layouts.get(_WORD.unpack_from(page, start)[0] & 0xFFFF):
                found.append(layout.read(page, start, time, cpu))
        at += 4 + (4 * kind if 0 < kind < _PADDING else word)
    return found
