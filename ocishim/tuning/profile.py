"""The profile for tuned that agrees with a split. It lists all that it changes of the site's."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from string import Template

from ..cpulist import render
from ..errors import printable
from ..node.host import Host
from . import boot, tuned
from .setting import ProfileLine, to_hex
from .split import Split
from .table import SETTINGS
from .tuned import Unit, Units

SCRIPT = "interrupts.sh"
_LAST = "20"  # tuned applies a unit of this priority after the site's, and takes it back first.


class OurProfile:
    def __init__(self, host: Host, split: Split, options: Collection[str]) -> None:
        self.stack = tuned.stack(host)
        self.script = ""
        self.changes: list[str] = []  # What it does to the lines of other profiles.
        self._base = tuned.merge(self.stack.before)
        main = {"summary": f"Keep CPU {render(split.isolated)} quiet for containers"}
        include = {"include": ",".join(self.stack.include)} if self.stack.include else {}
        self._units: Units = {"main": main | include}
        self._spare_threads(split)
        self._move_interrupts(host, split)
        for setting in SETTINGS:
            if not setting.option or setting.option in options:
                for line in setting.profile(host, split):
                    self._add(line)
        lines = [tuned.HEADER, *(tuned.KEPT_IRQ + pattern for pattern in split.kept_irqs)]
        if boot_line := boot.line(host, split):
            lines.append(f"# It goes with the boot line {boot_line}")
        for title, unit in self._units.items():
            lines += ["", f"[{title}]", *(f"{key}={value}" for key, value in unit.items())]
        self.text = "\n".join(lines) + "\n"

    def _spare_threads(self, split: Split) -> None:
        for title, unit in tuned.of_plugin(self._base, "scheduler").items():
            moves_kept = (
                split.kept_irqs and unit.get("isolated_cores") and tuned.moves_interrupts(unit)
            )
            if moves_kept and unit.get("cgroup_ps_blacklist"):  # It is to move the host's threads.
                self._override(title, "irq_process", "false")
            elif moves_kept:
                self._override(title, "drop", "isolated_cores")
            elif tuned.moves_threads(unit):
                self._override(title, "ps_blacklist", ".*")
            for key, rule in tuned.unpinned_rules(unit).items():
                self._override(title, key, rule)

    def _move_interrupts(self, host: Host, split: Split) -> None:
        """The scheduler plugin's units share its state, so the site's is used if it has one."""
        isolated = render(split.isolated & host.online())
        units = tuned.of_plugin(self._base, "scheduler")
        if split.kept_irqs or not all(map(tuned.moves_interrupts, units.values())):
            # That plugin moves every interrupt or none.
            self._own("script")["script"] = SCRIPT
            self.script = Template(Path(__file__).with_name(SCRIPT).read_text()).safe_substitute(
                ISOLATED=isolated,
                HOUSEKEEPING=render(split.housekeeping),
                MASK=to_hex(split.housekeeping),
                KEPT="|".join(split.kept_irqs) or '""',
            )
        elif title := self._unit_of_site("scheduler", "isolated_cores"):
            # isolated_cores alone also moves every thread, a container's pinned ones too.
            if not units[title].get("isolated_cores"):
                self._override(title, "ps_blacklist", ".*")
            self._override(title, "isolated_cores", isolated)
        else:
            self._own("scheduler").update(isolated_cores=isolated, ps_blacklist=".*", runtime="0")

    def _add(self, line: ProfileLine) -> None:
        plugin, key, value = line
        if winner := next((p for p in self.stack.after if _setters(p.units, plugin, key)), None):
            self.changes.append(f"{key} is left to the profile {winner.name}")
        elif plugin == "irqbalance" and (title := self._unit_of_site(plugin, key)):
            self._override(title, key, value)
        else:
            self._own(plugin)[key] = value
            for title, old in _setters(self._base, plugin, key).items():
                self._note(title, key, old, value)

    def _unit_of_site(self, plugin: str, key: str) -> str:
        """Return the one that sets this key, or else any, unless it holds only on some machines."""
        units = tuned.of_plugin(self._base, plugin)
        titles = [t for t in units if not units[t].keys() & {"cpuinfo_regex", "uname_regex"}]
        return max(titles, key=lambda title: key in units[title], default="")

    def _own(self, plugin: str) -> Unit:
        return self._units.setdefault(f"{tuned.NAME}_{plugin}", {"type": plugin, "priority": _LAST})

    def _override(self, title: str, key: str, value: str) -> None:
        old = self._base[title]
        if old.get(key) == value and key != "drop":
            return
        kept = {key: old[key] for key in ("type", "devices") if key in old}
        self._units.setdefault(title, kept)[key] = value
        if key == "drop":
            self._note(title, value, old[value], "nothing")
        else:
            self._note(title, key, old.get(key, "nothing"), value)

    def _note(self, title: str, key: str, old: str, new: str) -> None:
        if old != new:
            self.changes.append(
                printable(f"[{title}] {key}: ") + f"{_shown(new)} in place of {_shown(old)}"
            )


def _setters(units: Units, plugin: str, key: str) -> dict[str, str]:
    """Return the value that each enabled unit gives it. A key of sysfs may be a pattern."""
    return {
        title: value
        for title, unit in tuned.of_plugin(units, plugin).items()
        for pattern, value in unit.items()
        if pattern == key or (plugin == "sysfs" and fnmatchcase(key, pattern))
    }


def _shown(value: str) -> str:
    return value if value.isprintable() and value.isascii() else printable(value)
