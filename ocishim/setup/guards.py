"""Refuses a change of a launcher that would strand a container, or take its protection."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..core.request import DEFINITIVE, WAITING
from ..cpulist import Cpus
from ..engines import ENGINES, callers
from ..engines.containerd.engine import Containerd
from ..engines.engine import Engine
from ..errors import Refusal, named
from ..inventory import Inventory, dependents
from ..inventory.entry import Entry
from ..launchers import launcher, permission
from ..launchers.launcher import Launcher
from ..node.host import Host
from ..system import programs
from ..system.rewrite import real


def check_kind(path: Path, kind: str) -> None:
    """runc and crun can't read each other's state, so a switch strands running containers."""
    old = launcher.kind_behind(path) if path.exists() else ""
    if old in ("", kind):
        return
    if users := [user.label for user in dependents.of_program(path) if user.is_running]:
        problem = f"{path} serves running {old} containers: {named(users)}"
        raise Refusal(problem, "choose another --name")


def check_callers(new: Launcher, draft: Path) -> None:
    """The node must let it run, and let each engine that already calls its path run it."""
    permission.check_runs(new, draft)
    node = Inventory(Host())
    for engine in (kind(node.host) for kind in ENGINES):
        if callers.may_be_confined(engine) and _calls(node, engine, new.path):
            callers.check(engine, new, draft)


def _calls(node: Inventory, engine: Engine, path: Path) -> bool:
    is_on_path = str(path.parent) in (*programs.SHIM_PATH, *programs.SYSTEM_PATH)
    if path.name == "runc" and is_on_path and isinstance(engine, Containerd):
        return True  # Its shims look for that name at each call.
    routes = [entry.route for entry in node.entries]
    called = [route.program for route in routes if isinstance(route.engine, type(engine))]
    with suppress(OSError, Refusal):
        called += [handler.program for handler in engine.handlers() if handler.is_roots]
    return any(program and real(launcher.behind(program)) == real(path) for program in called)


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
