"""tuned's profiles, as tuned/profiles/{locator,loader,merger}.py read them."""

from __future__ import annotations

import configparser
import re
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import Refusal, quoted
from ..node import procfs
from ..node.host import Host

NAME = "ocishim"
HEADER = "# Written by ocishim configure tuned, which replaces or removes it."
KEPT_IRQ = "# keep-irq: "
IRQ_PATTERN = re.compile(r"[\w*?@:.,+-]{1,64}", re.ASCII)  # A shell's `case` takes it as it stands.
POST_LOADED, PPD = "/etc/tuned/post_loaded_profile", "/etc/tuned/ppd.conf"
MOST_PROFILES = 100
_MAIN, _ACTIVE = "/etc/tuned/tuned-main.conf", "/etc/tuned/active_profile"
_PROFILE_NAME = re.compile(r"-?[\w.][\w.-]*", re.ASCII)
# A unit that is named again gets these anew, and else their defaults.
_RESET = ("type", "enabled", "devices")
Unit = dict[str, str]
Units = dict[str, Unit]


class Profile(NamedTuple):
    name: str
    path: str
    units: Units


@dataclass
class Stack:
    """The profiles that tuned loads, or would load, around ours."""

    include: list[str]
    before: list[Profile]
    after: list[Profile]  # These win over ours.
    is_in_force: bool


def is_installed(host: Host) -> bool:
    return host.has(_MAIN)


def folders(host: Host) -> list[str]:
    """Return where it looks for profiles. The last wins, and is the operator's."""
    given = read(host, _MAIN).get("", {}).get("profile_dirs")
    if given and not _items(given):
        raise Refusal(f"profile_dirs in {_MAIN} names no folder", "name one, or remove that line")
    if given:
        return [folder.rstrip("/") for folder in _items(given)]
    if host.has("/usr/lib/tuned/profiles"):  # From tuned 2.23.
        return ["/usr/lib/tuned/profiles", "/etc/tuned/profiles"]
    return ["/usr/lib/tuned", "/etc/tuned"]


def our_path(host: Host) -> str:
    return f"{folders(host)[-1]}/{NAME}/tuned.conf"


def ours(host: Host) -> Units:
    return read(host, our_path(host))


def kept_irqs(host: Host) -> tuple[str, ...]:
    lines = host.text(our_path(host)).splitlines()
    patterns = (line.removeprefix(KEPT_IRQ).strip() for line in lines if line.startswith(KEPT_IRQ))
    return tuple(filter(IRQ_PATTERN.fullmatch, patterns))


def active(host: Host) -> list[str]:
    return _names(host.text(_ACTIVE).split())


def in_force(host: Host) -> list[Profile]:
    return load(host, [*active(host), *_names(host.text(POST_LOADED).split())])


def is_reset_by_ppd(host: Host) -> bool:
    """tuned-ppd sets the profile that its own config names, each time that it starts."""
    is_enabled = host.has("/etc/systemd/system/graphical.target.wants/tuned-ppd.service")
    if not host.has(PPD) or not (is_enabled or procfs.called("tuned-ppd", f"{host.sysroot}/proc")):
        return False
    return NAME not in read(host, PPD).get("profiles", {}).values()


def stack(host: Host) -> Stack:
    names, earlier, profiles = active(host), _includes(ours(host)), in_force(host)
    loaded = [profile.name for profile in profiles]
    if NAME in loaded:
        at = loaded.index(NAME)
        include = [*names[: names.index(NAME)], *earlier] if NAME in names else earlier
        return Stack(list(dict.fromkeys(include)), profiles[:at], profiles[at + 1 :], True)
    include = names[: names.index(NAME)] if NAME in names else names  # Its file may have gone.
    before = load(host, include)
    return Stack(include, before, profiles[len(before) :], NAME in names)


def load(host: Host, names: list[str]) -> list[Profile]:
    """Return each one after those that it includes."""
    found: list[Profile] = []
    seen, places = set(), folders(host)[::-1]

    def add(name: str) -> None:
        paths = (f"{folder}/{name}/tuned.conf" for folder in places)
        # A profile may include the stock one of its own name.
        if not (path := next((p for p in paths if p not in seen and host.has(p)), "")):
            return
        seen.add(path)
        if len(seen) > MOST_PROFILES:
            problem = f"tuned's profile {names[0]} includes over {MOST_PROFILES} others"
            raise Refusal(problem, "merge some")
        units = read(host, path)
        for included in _includes(units):
            add(included.removeprefix("-"))
        found.append(Profile(name, path, units))

    for name in names:
        add(name.removeprefix("-"))
    return found


def merge(profiles: list[Profile]) -> Units:
    merged: Units = {}
    for profile in profiles:
        for title, unit in profile.units.items():
            old = {} if _is_true(unit.get("replace", "")) else merged.get(title, {})
            dropped = (*_items(unit.get("drop", "")), *_RESET)
            merged[title] = {key: value for key, value in old.items() if key not in dropped} | unit
    return merged


def of_plugin(units: Units, plugin: str) -> Units:
    """Return its units that are enabled."""
    return {
        title: unit
        for title, unit in units.items()
        if unit.get("type", title) == plugin and _is_true(unit.get("enabled", "true"))
    }


def moves_threads(unit: Unit) -> bool:
    """Whether a unit of the scheduler plugin takes containers' threads off the isolated CPUs."""
    spares = ".*" in unit.get("ps_blacklist", "").split(";") or unit.get("cgroup_ps_blacklist")
    return bool(unit.get("isolated_cores")) and not spares


def moves_interrupts(unit: Unit) -> bool:
    return unit.get("irq_process", "1").lower() not in ("0", "n", "no", "f", "false")


def unpinned_rules(unit: Unit) -> Unit:
    """Return the rules that set the mask of all commands, with no mask. Others name a daemon."""
    rules = {key: _fields(value) for key, value in unit.items() if key.startswith("group.")}
    return {
        key: ":".join([*rule[:3], "*", rule[4]])
        for key, rule in rules.items()
        if len(rule) == 5 and rule[3] != "*" and _fits_any_command(rule[4])
    }


def unread_includes(profiles: list[Profile]) -> list[str]:
    """Return the profiles of which a function of tuned's works out what they include."""
    return [p.name for p in profiles if "${" in p.units.get("main", {}).get("include", "")]


def read(host: Host, path: str) -> Units:
    try:
        return parse(host.text(path))
    except configparser.Error:
        raise Refusal(
            f"{quoted(path, 256)} is not valid INI", "fix it, as tuned can't read it either"
        ) from None


def parse(text: str) -> Units:
    """Keys before the first section are in one with no name."""
    parser = configparser.RawConfigParser(delimiters="=", inline_comment_prefixes="#", strict=False)
    parser.optionxform = str  # type: ignore[assignment]
    # The parser's time grows with the square of a run of blanks.
    parser.read_string("[ ]\n" + re.sub(r"[^\S\n]{64,}", " " * 64, text.removeprefix("\ufeff")))
    return {title.strip(): dict(parser[title]) for title in parser.sections() if parser[title]}


def _fields(rule: str) -> list[str]:
    """A function of tuned's, in ${...}, has colons of its own."""
    fields, depth = [""], 0
    for piece in re.split(r"(\$\{|\}|:)", rule):
        depth = max(0, depth + (piece == "${") - (piece == "}"))
        if piece == ":" and not depth and len(fields) < 5:
            fields.append("")
        else:
            fields[-1] += piece
    return fields


def _fits_any_command(pattern: str) -> bool:
    try:
        return all(re.search(pattern, command) for command in ("/q/j -z", "x7"))
    except re.error:
        return False


def _includes(units: Units) -> list[str]:
    return _names(_items(units.get("main", {}).get("include", "")))


def _names(words: list[str]) -> list[str]:
    return [word for word in words if _PROFILE_NAME.fullmatch(word)]


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,;]", text) if item.strip()]


def _is_true(text: str) -> bool:
    return text in ("True", "true", "1")
