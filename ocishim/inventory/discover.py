"""Finds the runtimes, launchers and containers that a user has not named."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..core import argv, runtimes
from ..core.request import Pod
from ..engines import crio
from ..engines.containerd import config, distributions
from ..errors import Refusal, printable, quoted
from ..launchers import launcher
from ..launchers.tools import SYSTEM_PATH, programs, user_path
from ..node import files, procfs
from ..node.container import Container, default_root
from ..node.host import Host
from . import route

STAND_INS = tuple(runtimes.OLDEST)  # A launcher with such a name is found in the runtime's place.
# The installer's prefix, and the folders that containerd puts first on its shims' PATH.
_OTHER_FOLDERS = (
    "/opt/ocishim/bin",
    "/opt/containerd/bin",
    "/var/lib/rancher/k3s/agent/containerd/bin",
    "/var/lib/rancher/rke2/agent/containerd/bin",
)
ROOTS = (
    "run/runc",
    "run/crun",
    "run/containerd/runc/*",
    "run/docker/runtime-runc/*",
)


def find_runtime(*searches: list[str]) -> str:
    """Return runc or else crun, from the first list of folders that has either."""
    for folders in (*searches, ["/usr/libexec/crio"]):
        for kind in runtimes.OLDEST:
            for path in programs(kind, folders):
                if not launcher.is_ours(path):
                    return str(path)
    raise Refusal("found no runc or crun", "install one, or name it with ocishim install --runtime")


def real_runtime(binary_name: str, folders: list[str]) -> Path:
    """Return the runtime that a handler's `BinaryName` leads to, behind any launcher."""
    name = binary_name or "runc"
    found = [path for path in programs(name, folders + SYSTEM_PATH) if not launcher.is_ours(path)]
    if not found and launcher.is_launcher(path := route.resolve(Host(), name)):
        return Path(launcher.read(path).settings.runtime_path)
    return found[0] if found else Path(name)


def launchers(host: Host) -> list[Path]:
    folders = [host.sysroot + folder for folder in (*SYSTEM_PATH, *_OTHER_FOLDERS)]
    folders += [] if host.sysroot else user_path()
    patterns = [(Path(folder), name) for name in ("ocishim-*", *STAND_INS) for folder in folders]
    paths = (
        path
        for folder, name in patterns
        if os.access(folder, os.R_OK)
        for path in sorted(folder.glob(name))
    )
    return [path for path in {p.resolve(): p for p in paths}.values() if launcher.is_launcher(path)]


def configured() -> dict[Path, str]:
    """Return each program that a handler names, with the engine. Unreadable configs name none."""
    found: dict[Path, str] = {}
    with suppress(OSError, Refusal):
        tables = config.handlers(config.merged(config.load(distributions.find().main))).values()
        names = filter(None, map(config.binary, tables))
        found |= {route.resolve(Host(), name): "containerd" for name in names}
    found |= {Path(str(one.get("runtime_path"))): "crio" for one in _crio_handlers(Host())}
    return found


def _crio_handlers(host: Host) -> list[dict[str, object]]:
    with suppress(OSError, Refusal):
        loaded = crio.Config.load(Path(f"{host.sysroot}{crio.DEFAULT_PATH}"))
        return list(loaded.runtime["runtimes"].values())
    return []


def _roots_of_engines(host: Host) -> Iterator[Path]:
    """A handler may have a root of its own. containerd notes that in each bundle."""
    for state in {one.state for one in distributions.ALL.values()}:
        tasks = f"{host.sysroot}{state}/io.containerd.runtime.v2.task"
        for bundle in (
            path for space in files.subfolders(tasks) for path in files.subfolders(space)
        ):
            with suppress(KeyError, TypeError, ValueError):
                root = json.loads(files.peek(f"{bundle}/options.json"))["root"]
                yield Path(host.sysroot + root, Path(bundle).parent.name)
    roots = filter(None, (one.get("runtime_root") for one in _crio_handlers(host)))
    yield from (Path(f"{host.sysroot}{root}") for root in roots)


def state_dirs(host: Host, root: str | None) -> list[Path]:
    """Return every container's state directory, under `root` or wherever callers keep them."""
    if root:
        roots = [Path(host.sysroot + os.path.abspath(root))]
    else:
        roots = [path for pattern in ROOTS for path in Path(host.sysroot or "/").glob(pattern)]
        roots += _roots_of_engines(host)
        if not host.sysroot:
            roots += [Path(default_root(k, dict(os.environb))) for k in runtimes.OLDEST]
    readable = [path for path in dict.fromkeys(roots) if os.access(path, os.R_OK | os.X_OK)]
    return [path for folder in readable for path in sorted(folder.glob("*")) if path.is_dir()]


def container(host: Host, root: str | None, name: str) -> Container:
    """Return the one container that `name` fits: an id or its start, or a pod's names."""
    name = re.sub(r"^(containerd|cri-o|docker)://", "", name.strip())
    if "/" in name:
        return _in_pod(host, root, name)
    found = [p for p in state_dirs(host, root) if argv.is_id(name) and p.name.startswith(name)]
    found = [path for path in found if path.name == name] or found
    if not found:
        where = f"under {root}" if root else "in the usual places"
        fix = "name the runtime's --root" if os.geteuid() == 0 else "check --root, or be root"
        raise Refusal(f"no container {quoted(name)} {where}", f"check the id, {fix}")
    if len(found) > 1:
        raise Refusal(f"{quoted(name)} fits {found[0]} and {found[1]}", "give a full id and --root")
    try:
        return Container(str(found[0]), host)
    except (OSError, ValueError) as error:
        raise Refusal(f"can't read the state in {found[0]}: {error}", "is it running?") from None


def _in_pod(host: Host, root: str | None, name: str) -> Container:
    namespace, pod, *rest = name.split("/", 2)
    members = {}
    for state_dir in state_dirs(host, root):
        try:
            one = Container(str(state_dir), host)
        except (OSError, ValueError, Refusal):
            continue  # `list` names those that are not just coming or going.
        names = Pod(one.annotations)
        is_member = (names.namespace, names.name) == (namespace, pod) and names.container
        # One that has ended may stay beside its successor.
        if is_member and (names.container not in members or procfs.is_alive(one.pid)):
            members[names.container] = one
    if not members:
        hint = "see ocishim list" if os.geteuid() == 0 else "see ocishim list, as root"
        raise Refusal(f"no pod {quoted(f'{namespace}/{pod}', 320)} has a container here", hint)
    chosen = [members[key] for key in rest or members if key in members]
    if len(chosen) != 1:
        problem = f"{quoted(name, 400)} names {'several containers' if chosen else 'no container'}"
        ends = ", ".join(f"/{printable(key)}" for key in sorted(members))
        raise Refusal(problem, f"end it with one of {ends}")
    return chosen[0]
