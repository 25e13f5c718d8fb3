"""The kernel command line, read as `next_arg` and `housekeeping_setup` read it. Pure."""

from .. import cpulist


def values(line: str, name: str) -> list[str]:
    """Return every value given to the kernel parameter `name`, in order."""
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
        if has_value and key.replace("-", "_") == name:
            found.append(value)
    return found


def nohz_full(line: str, possible: frozenset[int]) -> frozenset[int]:
    """Return the CPUs of the first `nohz_full=` that the kernel accepts."""
    return _first_accepted(values(line, "nohz_full"), possible)


def isolcpus(line: str, possible: frozenset[int]) -> frozenset[int]:
    """Return the CPUs of the first `isolcpus=` that keeps the scheduler or the tick away."""
    parts = map(_split_flags, values(line, "isolcpus"))
    return _first_accepted([text for flags, text in parts if flags != {"managed_irq"}], possible)


def unbalanced(line: str, possible: frozenset[int]) -> frozenset[int]:
    """Return the CPUs that `isolcpus=` takes from the scheduler: with `domain`, or with no flag."""
    parts = map(_split_flags, values(line, "isolcpus"))
    return _first_accepted(
        [text for flags, text in parts if not flags or "domain" in flags], possible
    )


def rejected_isolcpus(line: str, possible: frozenset[int]) -> list[str]:
    """Return the values of `isolcpus=` from which the kernel takes no CPU."""
    given = filter(None, values(line, "isolcpus"))
    return [value for value in given if not _first_accepted([_split_flags(value)[1]], possible)]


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


def _first_accepted(lists: list[str], possible: frozenset[int]) -> frozenset[int]:
    for text in lists:
        try:
            cpus = cpulist.parse(text, max(possible, default=None))
        except cpulist.CpuListError:
            continue
        if possible and cpus >= possible:
            cpus -= {min(possible)}  # The kernel keeps the boot CPU for housekeeping.
        if cpus:
            return cpus
    return frozenset()


def _split_flags(value: str) -> tuple[set[str], str]:
    flags = set()
    # Whatever starts with a letter is a flag to the kernel, even `N` and `all`.
    while value[:1].isalpha():
        flag, _, value = value.partition(",")
        if not flag.replace("_", "").isalpha():
            return set(), ""
        flags.add(flag)
    return flags & {"domain", "nohz", "managed_irq"}, value
