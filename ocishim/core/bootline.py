"""The kernel command line, read as `next_arg` and `housekeeping_setup` read it. Pure."""

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus

# Why the kernel drops a parameter.
BAD_LIST, NO_NOHZ, MISMATCH = "bad list", "no CONFIG_NO_HZ_FULL", "mismatch"


class BootIsolation:
    """What the kernel makes of all `nohz_full=` and `isolcpus=` on a line, in their order."""

    def __init__(self, line: str, possible: Cpus, present: Cpus, has_nohz: bool = True) -> None:
        self.flags: dict[str, Cpus] = {}  # For each of nohz, domain and managed_irq, once set.
        self.named: dict[str, Cpus] = {}  # What each parameter keeps the tick or the tasks from.
        self.rejected: list[tuple[str, str, str]] = []  # Parameter, value, reason.
        given = parameters(line)
        limits = [int(text) for name, text in given if name == "maxcpus" and text.isdecimal()]
        booted = frozenset(cpu for cpu in present if not limits or cpu < limits[-1])
        for name, value in given:
            if name not in ("nohz_full", "isolcpus") or not value:
                continue
            flags, text = _split_flags(value) if name == "isolcpus" else ({"nohz"}, value)
            cpus = _taken(text, possible, booted)
            if "nohz" in flags and not has_nohz:
                self.rejected.append((name, value, NO_NOHZ))
            elif not cpus:
                self.rejected.append((name, value, BAD_LIST))
            elif any(self.flags.get(flag, cpus) != cpus for flag in flags):
                self.rejected.append((name, value, MISMATCH))
            else:
                self.flags.update(dict.fromkeys(flags, cpus))
                if flags != {"managed_irq"}:
                    self.named.setdefault(name, cpus)


def parameters(line: str) -> list[tuple[str, str]]:
    """Return the kernel's parameters that have a value, in order."""
    found = []
    for word in _words(line):
        key, has_value, value = word.removeprefix('"').partition("=")
        if word.startswith('"') or value.startswith('"'):
            if has_value:
                value = value.removeprefix('"').removesuffix('"')
            else:
                key = key.removesuffix('"')
        if key == "--" and not has_value:
            break  # The rest belongs to init.
        if has_value:
            found.append((key.replace("-", "_"), value))
    return found


def _words(line: str) -> list[str]:
    for space in "\t\n\r\v\f":
        line = line.replace(space, " ")
    words: list[str] = []
    in_quotes = False
    for piece in line.rstrip(" ").split(" "):
        if in_quotes:
            words[-1] += " " + piece
        elif piece:
            words.append(piece)
        in_quotes ^= piece.count('"') % 2 == 1
    return words


def _taken(text: str, possible: Cpus, booted: Cpus) -> Cpus:
    try:
        cpus = cpulist.parse(text, max(possible, default=None))
    except cpulist.CpuListError:
        return NO_CPUS
    if possible and cpus >= booted:
        return cpus - {min(possible)}  # The kernel keeps the boot CPU for housekeeping.
    return cpus


def _split_flags(value: str) -> tuple[set[str], str]:
    flags = set()
    # Whatever starts with a letter is a flag to the kernel, even `N` and `all`.
    while value[:1].isalpha():
        flag, _, value = value.partition(",")
        if not flag.replace("_", "").isalpha():
            return set(), ""
        flags.add(flag)
    return flags & {"domain", "nohz", "managed_irq"} or {"domain"}, value
