"""Refuses a change of a launcher that would strand a container, or take its protection."""

from __future__ import annotations

from pathlib import Path

from ..core.request import DEFINITIVE, WAITING
from ..cpulist import Cpus
from ..errors import Refusal, named
from ..inventory import Inventory, dependents
from ..inventory.entry import Entry
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node.host import Host


def check_kind(path: Path, kind: str) -> None:
    """runc and crun can't read each other's state, so a switch strands running containers."""
    old = launcher.kind_behind(path) if path.exists() else ""
    if old in ("", kind):
        return
    if users := [user.label for user in dependents.of_program(path) if user.is_running]:
        problem = f"{path} serves running {old} containers: {named(users)}"
        raise Refusal(problem, "choose another --name")


def losers(path: Path, new: Launcher | None) -> list[str]:
    """Return the running containers that `new`, or no launcher, protects less than `path` does."""
    node, found = Inventory(Host()), []
    for entry in node.entries if launcher.is_launcher(path) else []:
        old = entry.route.launcher
        if not (old and old.path.samefile(path) and entry.cpus and entry.asks_for_a_place):
            continue
        if new:
            isolated = entry.facts.machine.isolated
            after = node.entry(entry.container, other_launcher=new)
            # It keeps its offer while it runs, but would start again without one.
            loses_offer = (entry.shared or entry.facts.offer) and not new.settings.shared_cpus
            ranks = zip(_protection(after, isolated), _protection(entry, isolated))
            if not loses_offer and all(now >= before for now, before in ranks):
                continue
        found.append(entry.label)
    return found


def _protection(entry: Entry, isolated: Cpus) -> list[bool]:
    """Return what a container's execs are spared."""
    keeps_off = bool(entry.cpus) and (not entry.cpus & isolated or bool(entry.facts.offer))
    avoids_loops = keeps_off or entry.acts_as in ("idle", WAITING)
    return [bool(entry.cpus), avoids_loops, keeps_off, entry.facts.request.mode == DEFINITIVE]
