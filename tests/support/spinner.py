"""A program that spins."""

import os
import struct
from functools import cache
from pathlib import Path

from .parts import BUSYBOX, IS_GUEST

# ELF's number for each machine, and its code for `pause` or `yield` and a jump back.
_LOOPS = {
    "x86_64": (62, b"\xf3\x90\xeb\xfc"),
    "aarch64": (183, b"\x3f\x20\x03\xd5\xff\xff\xff\x17"),
}
_ADDRESS, _HEADER, _SEGMENT = 0x400000, 64, 56


@cache
def command():
    """In a guest it spins on `pause`, as DPDK does: at that the emulator turns to its next CPU."""
    if not IS_GUEST:
        return [BUSYBOX, "sh", "-c", "while :; do :; done"]
    (path := Path("/run/spin")).write_bytes(_executable(*_LOOPS[os.uname().machine]))
    path.chmod(0o755)
    return [path]


def _executable(machine, code):
    """Return an ELF file of one segment, so that the demo needs no compiler."""
    start, size = _HEADER + _SEGMENT, _HEADER + _SEGMENT + len(code)
    header = (
        b"\x7fELF\2\1\1",
        2,
        machine,
        1,
        _ADDRESS + start,
        _HEADER,
        0,
        0,
        _HEADER,
        _SEGMENT,
        1,
    )
    segment = (1, 5, 0, _ADDRESS, _ADDRESS, size, size, 4096)
    return struct.pack("<16sHHIQQQIHHH6x", *header) + struct.pack("<IIQQQQQQ", *segment) + code
