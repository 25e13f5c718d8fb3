"""The names of the kernel's functions, for which its events hold only addresses."""

import re
import time
from contextlib import suppress

_FUNCTION = re.compile(rb"(?m)^([0-9a-f]+ )[tT] (?!__pfx_)(\w+)")
_REREAD_SECONDS = 60


class Symbols:
    def __init__(self) -> None:
        self._names: dict[int, str] = {0: ""}
        self._read()

    @property
    def are_hidden(self) -> bool:
        """Without CAP_SYSLOG, or with kernel.kptr_restrict=2, every address reads as 0."""
        return not self._table[:16].strip(b"0")

    def name(self, address: int) -> str:
        """Return nothing if it is not known."""
        if (name := self._names.get(address)) is None:
            name = self._find(address)
            if not name and not self.are_hidden and time.monotonic() > self._stale:
                self._read()  # A module may have been loaded.
                name = self._find(address)
            self._names[address] = name
        return name

    def address(self, name: str) -> int:
        """Return it as an event has it, with a sign; 0 if it is not known."""
        end = self._table.find(b" %s\n" % name.encode())
        if end < 0 or self.are_hidden:
            return 0
        return int.from_bytes(
            bytes.fromhex(self._table[end - 16 : end].decode()), "big", signed=True
        )

    def _find(self, address: int) -> str:
        key = b"%016x " % (address % (1 << 64))
        if (start := self._table.find(key)) < 0:
            return ""
        return self._table[start + len(key) : self._table.index(b"\n", start)].decode()

    def _read(self) -> None:
        # One text takes a sixth of the memory of a dict, and few names are ever asked for.
        self._table, self._names = bytearray(), {0: ""}
        self._stale = time.monotonic() + _REREAD_SECONDS
        with suppress(OSError), open("/proc/kallsyms", "rb") as file:
            while text := file.read(1 << 16) + file.readline():
                self._table += b"".join(b"%s%s\n" % pair for pair in _FUNCTION.findall(text))
