"""tuned's profiles, as tuned/profiles/{locator,loader,merger}.py read them."""

import re
from dataclasses import dataclass, field

from ..node.host import Host

NAME = "ocishim"
HEADER = "# Written by ocishim configure tuned, which replaces or removes it."
_MAIN, _ACTIVE = "/etc/tuned/tuned-main.conf", "/etc/tuned/active_profile"
_PROFILE_NAME = re.compile(r"-?[\w.][\w.-]*", re.ASCII)
Units = dict[str, dict[str, str]]


@dataclass
class Merged:
    """Profiles, with all that they include."""

    names: list[str] = field(default_factory=list)
    units: Units = field(default_factory=dict)

    def schedulers(self) -> Units:
        return {
            name: unit
            for name, unit in self.units.items()
            if unit.get("type", name) == "scheduler" and _is_true(unit.get("enabled", "true"))
        }


def is_installed(host: Host) -> bool:
    return host.has(_MAIN)


def folders(host: Host) -> list[str]:
    """Return where it looks for profiles. The last wins, and is the operator's."""
    if given := parse(host.text(_MAIN)).get("", {}).get("profile_dirs"):
        return [folder.rstrip("/") for folder in re.split(r"\s*[,;]\s*", given) if folder]
    if host.has("/usr/lib/tuned/profiles"):  # From tuned 2.23.
        return ["/usr/lib/tuned/profiles", "/etc/tuned/profiles"]
    return ["/usr/lib/tuned", "/etc/tuned"]


def our_path(host: Host) -> str:
    return f"{folders(host)[-1]}/{NAME}/tuned.conf"


def ours(host: Host) -> Units:
    return parse(host.text(our_path(host)))


def active(host: Host) -> list[str]:
    return [name for name in host.text(_ACTIVE).split() if _PROFILE_NAME.fullmatch(name)]


def base(host: Host) -> list[str]:
    """Return the profiles that ours builds on: the active ones, or those that it has replaced."""
    earlier = _includes(ours(host))
    names = active(host)
    if NAME not in names and NAME in merge(host, names).names:
        return earlier  # The operator's own builds on ours.
    found = (profile for name in names for profile in (earlier if name == NAME else [name]))
    return list(dict.fromkeys(found))


def merge(host: Host, names: list[str]) -> Merged:
    merged, seen = Merged(), set()

    def load(name: str) -> None:
        paths = (f"{folder}/{name.lstrip('-')}/tuned.conf" for folder in reversed(folders(host)))
        # A profile may include the stock one of its own name.
        if not (path := next((p for p in paths if p not in seen and host.has(p)), "")):
            return
        seen.add(path)
        units = parse(host.text(path))
        for included in _includes(units):
            load(included)
        merged.names.append(name.lstrip("-"))
        for title, unit in units.items():
            old = {} if _is_true(unit.get("replace", "")) else merged.units.get(title, {})
            dropped = re.split(r"\s*[,;]\s*", unit.get("drop", ""))
            merged.units[title] = {k: v for k, v in old.items() if k not in dropped} | unit

    for name in names:
        load(name)
    return merged


def moves_threads(unit: dict[str, str]) -> bool:
    """Whether a unit of the scheduler plugin takes containers' threads off the isolated CPUs."""
    spares = ".*" in unit.get("ps_blacklist", "").split(";") or unit.get("cgroup_ps_blacklist")
    return bool(unit.get("isolated_cores")) and not spares


def pinning_rules(unit: dict[str, str]) -> list[str]:
    """Return the groups that set a mask by a command's name, but for the kernel's threads."""
    rules = {key: value.split(":", 4) for key, value in unit.items() if key.startswith("group.")}
    return [
        key
        for key, rule in rules.items()
        if len(rule) == 5 and rule[3] != "*" and not rule[4].lstrip("^").startswith("\\[")
    ]


def parse(text: str) -> Units:
    units: Units = {}
    title = ""
    for line in text.removeprefix("\ufeff").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if line.startswith("[") and line.endswith("]"):
            title = line[1:-1].strip()
        elif "=" in line:
            key, _, value = line.partition("=")
            units.setdefault(title, {})[key.strip()] = value.strip()
    return units


def _includes(units: Units) -> list[str]:
    """One that a function of tuned's works out is left out."""
    names = re.split(r"\s*[,;]\s*", units.get("main", {}).get("include", ""))
    return [name for name in names if _PROFILE_NAME.fullmatch(name)]


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "1", "y", "yes", "t")
