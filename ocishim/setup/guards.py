"""Refuses a change that would strand a container, or take its protection in silence."""

from __future__ import annotations

from pathlib import Path

from ..core.choice import WAITING
from ..core.request import DEFINITIVE
from ..cpulist import Cpus
from ..engines import crio, docker, podman
from ..engines.containerd import config, cri
from ..engines.containerd.change import Change
from ..errors import Refusal, printable
from ..inventory import Inventory, dependents
from ..inventory.dependents import RUNNING, named
from ..inventory.entry import Entry
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node.host import Host
from ..system import programs

_AFTERWARDS = "run this again when they have been deleted"


def check_kind(path: Path, kind: str) -> None:
    """runc and crun can't read each other's state, so a switch strands running containers."""
    old = launcher.kind_behind(path) if path.exists() else ""
    if old in ("", kind):
        return
    if users := [one.label for one in dependents.of_program(path) if one.state == RUNNING]:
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
        found.append(entry.container.label)
    return found


def _protection(entry: Entry, isolated: Cpus) -> list[bool]:
    """Return what a container's execs are spared."""
    keeps_off = bool(entry.cpus) and (not entry.cpus & isolated or bool(entry.facts.offer))
    avoids_loops = keeps_off or entry.acts_as in ("idle", WAITING)
    return [bool(entry.cpus), avoids_loops, keeps_off, entry.facts.request.mode == DEFINITIVE]


def pods_of_containerd(change: Change, name: str) -> list[str]:
    """Return those that need a handler, finished ones too.

    containerd 2 looks it up for each exec and for the node's statistics, and 1.x for each start
    (`GetSandboxRuntime` in its internal/cri).
    """
    try:
        return [f"pod {printable(pod)}" for pod in cri.pods(change.socket, name)]
    except OSError:
        # It is stopped, and its shims run on. Which handler a shim came from is unknown.
        tables = config.handlers(config.merged(change.before))
        program = programs.resolve(Host(), config.binary(tables.get(name, {})) or name)
        users = (one for one in dependents.of_program(program) if one.state == RUNNING)
        return [one.label for one in users if one.label.startswith("pod ")]


def check_containerd(change: Change, name: str) -> None:
    if pods := pods_of_containerd(change, name):
        raise Refusal(f"the handler {name} is needed by {named(pods)}", _AFTERWARDS)


def check_crio(before: crio.Config, after: crio.Config, name: str) -> None:
    old, new = before.backend(""), after.backend("")
    # Even with no pod yet: one may start before CRI-O restarts.
    if after.default_name == name != before.default_name and old and old != new:
        problem = f"the default handler {before.default_name} has {old}, and this one {new}"
        hint = f"use a launcher for {old.kind}, and --like {before.default_name}"
        raise Refusal(f"{problem}, so CRI-O would lose every pod", hint)
    if pods := [pod for pod in before.pods() if crio.strands(pod, before, after)]:
        names = named([f"pod {printable(pod.name)}" for pod in pods])
        raise Refusal(f"after its restart CRI-O could not reach {names}", _AFTERWARDS)


def root_in_use(loaded: crio.Config, name: str) -> str:
    """Return the root that our handler names, if pods have their state there."""
    backend = loaded.backend(name)
    if not backend or not loaded.handler(name).get("runtime_root"):
        return ""
    served = (pod for pod in loaded.pods() if (pod.handler or loaded.default_name) == name)
    is_used = any(backend.root in pod.roots for pod in served)
    return str(loaded.handler(name)["runtime_root"]) if is_used else ""


def check_docker(loaded: docker.Config, name: str, new: Launcher | None) -> None:
    """A running container keeps its program, and a stopped one can start with any."""
    if new is None:
        if loaded.setting("default-runtime") == name:
            raise Refusal(f"{name} is dockerd's default-runtime", "change that first")
        _check_unused(name, loaded.containers())


def check_podman(loaded: podman.Config, name: str, new: Launcher | None) -> None:
    if new is None:
        homes = podman.rootless_homes()
        # Without its default runtime Podman does not start at all.
        for one in [loaded, *map(loaded.of_user, homes)]:
            if one.default_name == name and name not in one.without(name).runtimes:
                file = [path for path, table in one.tables.items() if "runtime" in table][-1]
                raise Refusal(f"{file} makes {name} Podman's runtime", "change that first")
        _check_unused(name, [one for home in [None, *homes] for one in podman.containers(home)])
    elif name in loaded.runtimes:
        old = launcher.kind_behind(Path(loaded.runtimes[name]))
        running = (one for one in dependents.everyone() if one.state == RUNNING)
        users = [one.label for one in running if (one.engine, one.handler) == ("podman", name)]
        if users and old not in ("", new.settings.kind):
            problem = f"the runtime {name} serves running {old} containers: {named(users)}"
            raise Refusal(problem, "choose another --name")


def _check_unused(name: str, containers: list[podman.Stored]) -> None:
    if users := [f"container {printable(one.name)}" for one in containers if one.runtime == name]:
        raise Refusal(f"the runtime {name} is needed by {named(users)}", _AFTERWARDS)
