"""Finds the runtimes, launchers and containers that a user has not named."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .. import engines
from ..core import argv, runtimes
from ..core.request import Pod
from ..errors import Refusal, printable, quoted
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import procfs
from ..node.container import Container, default_root
from ..node.host import Host
from ..system import programs
from ..system.programs import SYSTEM_PATH, find_all, user_path

STAND_INS = tuple(runtimes.OLDEST)  # A launcher with such a name is found in the runtime's place.
_OTHER_FOLDERS = ("/opt/ocishim/bin", *programs.SHIM_PATH)  # The first is the installer's.


def find_runtime(*searches: list[str]) -> str:
    """Return runc or else crun, from the first list of folders that has either."""
    for folders in (*searches, ["/usr/libexec/crio"]):
        for kind in runtimes.OLDEST:
            for path in find_all(kind, folders):
                if not launcher.is_ours(path):
                    return str(path)
    raise Refusal("found no runc or crun", "install one, or name it with ocishim install --runtime")


def real_runtime(binary_name: str, folders: list[str]) -> Path:
    """Return the runtime that a handler's `BinaryName` leads to, behind any launcher."""
    name = binary_name or "runc"
    found = [path for path in find_all(name, folders + SYSTEM_PATH) if not launcher.is_ours(path)]
    if not found and launcher.is_launcher(path := programs.resolve(Host(), name)):
        return Path(launcher.read(path).settings.runtime_path)
    return found[0] if found else Path(name)


def launchers(host: Host, *, on_path: bool = True) -> list[Path]:
    folders = [host.sysroot + folder for folder in (*SYSTEM_PATH, *_OTHER_FOLDERS)]
    folders += user_path() if on_path and not host.sysroot else []
    patterns = [(Path(folder), name) for name in ("ocishim-*", *STAND_INS) for folder in folders]
    paths = (
        path
        for folder, name in patterns
        if os.access(folder, os.R_OK)
        for path in sorted(folder.glob(name))
    )
    return list({path.resolve(): path for path in paths if launcher.is_launcher(path)}.values())


def behind_command(host: Host, kind: str) -> tuple[Launcher | None, str]:
    """Return the launcher to which the `ocishim` command hands a runtime's call, or why none.

    Podman falls back on that command for a runtime called ocishim whose path has gone. PATH plays
    no part, as callers vary it from call to call.
    """
    found = [*filter(None, map(launcher.read_if_any, launchers(host, on_path=False)))]
    fitting = [installed for installed in found if installed.settings.kind == kind]
    if len(fitting) == 1:
        return fitting[0], ""
    names = " and ".join(str(installed.path) for installed in fitting or found)
    return None, names and f"its runtime is the ocishim command, without the options of {names}"


def state_dirs(host: Host, root: str | None) -> list[Path]:
    """Return every container's state directory, under `root` or wherever callers keep them."""
    if root:
        roots = [Path(host.sysroot + os.path.abspath(root))]
    else:
        roots = [Path(f"{host.sysroot}/run/{kind}") for kind in runtimes.OLDEST]
        roots += [path for kind in engines.ENGINES for path in kind(host).state_roots()]
        if not host.sysroot:
            roots += [Path(default_root(k, dict(os.environb))) for k in runtimes.OLDEST]
    readable = [path for path in dict.fromkeys(roots) if os.access(path, os.R_OK | os.X_OK)]
    return [path for folder in readable for path in sorted(folder.glob("*")) if path.is_dir()]


def container(host: Host, root: str | None, name: str) -> Container:
    """Return the one container that `name` fits: an id, a name, an id's start, or a pod's names."""
    name = re.sub(r"^(containerd|cri-o|docker)://", "", name.strip())
    if "/" in name:
        return _in_pod(host, root, name)
    paths = state_dirs(host, root) if argv.is_id(name) else []
    # In this order, as Docker and Podman do: a name such as `feed` may also start an id.
    found = [path for path in paths if path.name == name]
    named = (known for known in _readable(host, root) if name and engines.name_of(known) == name)
    found = found or [Path(known.state_dir) for known in named]
    found = found or [path for path in paths if path.name.startswith(name)]
    if not found:
        where = f"under {root}" if root else "in the usual places"
        fix = "or name the runtime's --root" if os.geteuid() == 0 else "check --root, or be root"
        raise Refusal(f"no container {quoted(name)} {where}", f"see ocishim list, {fix}")
    if len(found) > 1:
        raise Refusal(f"{quoted(name)} fits {found[0]} and {found[1]}", "give a full id and --root")
    try:
        return Container(str(found[0]), host)
    except (OSError, ValueError) as error:
        raise Refusal(f"can't read the state in {found[0]}: {error}", "is it running?") from None


def _readable(host: Host, root: str | None) -> Iterator[Container]:
    """`list` names the others, unless they are just coming or going."""
    for state_dir in state_dirs(host, root):
        with suppress(OSError, ValueError, Refusal):
            yield Container(str(state_dir), host)


def _in_pod(host: Host, root: str | None, name: str) -> Container:
    namespace, pod, *rest = name.split("/", 2)
    members = {}
    for member in _readable(host, root):
        names = Pod(member.annotations)
        is_member = (names.namespace, names.name) == (namespace, pod) and names.container
        # One that has ended may stay beside its successor.
        if is_member and (names.container not in members or procfs.is_alive(member.pid)):
            members[names.container] = member
    if not members:
        hint = "see ocishim list" if os.geteuid() == 0 else "see ocishim list, as root"
        raise Refusal(f"no pod {quoted(f'{namespace}/{pod}', 320)} has a container here", hint)
    chosen = [members[key] for key in rest or members if key in members]
    if len(chosen) != 1:
        problem = f"{quoted(name, 400)} names {'several containers' if chosen else 'no container'}"
        ends = ", ".join(f"/{printable(key)}" for key in sorted(members))
        raise Refusal(problem, f"end it with one of {ends}")
    return chosen[0]
