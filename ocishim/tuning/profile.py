"""The profile for tuned, and the boot line, that agree with a split."""

from collections.abc import Collection

from ..core import bootline
from ..cpulist import render
from ..node.host import Host
from . import tuned
from .split import Split
from .table import SETTINGS

# Units of their own, which tuned applies after the base's and takes back before them.
_APART = ("sysfs", "sysctl")


def boot_line(split: Split) -> str:
    words = dict.fromkeys(setting.parameter(split) for setting in SETTINGS)
    return " ".join(sorted(filter(None, words), reverse=True))


def is_booted(host: Host, split: Split) -> bool:
    """Whether the kernel has taken from its command line all that `boot_line` asks for."""
    flags = host.boot_isolation().flags
    given = dict(bootline.parameters(host.text("/proc/cmdline")))
    is_same = [*flags.values()] == [split.isolated] * 3
    return is_same and given.get("irqaffinity") == render(split.housekeeping)


def text(host: Host, split: Split, options: Collection[str]) -> str:
    base = tuned.base(host)
    main = {"summary": f"Keep CPU {render(split.isolated)} quiet for containers"}
    units: tuned.Units = {"main": main | ({"include": ",".join(base)} if base else {})}
    for setting in SETTINGS:
        if setting.option and setting.option not in options:
            continue
        for plugin, key, value in setting.profile(host, split):
            if plugin in _APART:
                start = {"type": plugin, "priority": "20"}
                units.setdefault(f"{tuned.NAME}_{plugin}", start)[key] = value
            else:
                units.setdefault(plugin, {})[key] = value
    for name, unit in tuned.merge(host, base).schedulers().items():
        if tuned.moves_threads(unit):
            units.setdefault(name, {"type": "scheduler"}).update(ps_blacklist=".*", runtime="0")
        if rules := tuned.pinning_rules(unit):
            units.setdefault(name, {"type": "scheduler"})["drop"] = ",".join(rules)
    lines = [tuned.HEADER, f"# It goes with the boot line {boot_line(split)}"]
    for name, unit in units.items():
        lines += ["", f"[{name}]", *(f"{key}={value}" for key, value in unit.items())]
    return "\n".join(lines) + "\n"
