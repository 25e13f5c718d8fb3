"""Who will call a program again: containers, running or not, and the handlers of each engine.

A command asks this before it removes or alters a launcher or a handler.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..core import quickjson
from ..core.request import Pod
from ..engines import crio, docker, podman
from ..engines.containerd import config, cri, distributions, place
from ..engines.containerd.distributions import Setup
from ..errors import Refusal, printable
from ..launchers import launcher
from ..node import files, procfs
from ..node.host import Host
from ..system import daemons, programs, rewrite
from ..system.programs import SYSTEM_PATH
from . import route

RUNNING, STOPPED, HANDLER, UNREAD = "running", "stopped", "handler", "unread"
_MOST_NAMED = 10
# A template is no TOML, and a broken file may be fixed tomorrow.
_BINARY_NAME = re.compile(r"""(?im)^[^#\n]*?BinaryName["']?[ \t]*=[ \t]*["']([^"'\n]+)""")


@dataclass(frozen=True)
class Dependent:
    state: str
    label: str
    program: Path | None  # None for a part of an engine that can't be read.
    engine: str = ""  # As `ocishim configure` calls it.
    handler: str = ""  # The name by which Docker or Podman finds the program.
    id: str = ""

    def __str__(self) -> str:
        return self.label + (" (stopped)" if self.state == STOPPED else "")


_Reader = Callable[[], Iterator[Dependent]]


def everyone() -> list[Dependent]:
    monitored = list(_monitored())
    of_users = [partial(_of_podman, home) for home in podman.rootless_homes()]
    found = monitored + _read([*_readers_of_root(), *of_users])
    # A container may be known from several places, of which the last has its best name.
    running = {one.id for one in monitored}
    labels = {one.id: one.label for one in found if one.label != _label(one.id)}
    for index, one in enumerate(found):
        if one.id:
            state = RUNNING if one.id in running else one.state
            found[index] = replace(one, label=labels.get(one.id, one.label), state=state)
    return found


def handlers_of_root() -> list[Dependent]:
    return [one for one in _read(_readers_of_root()) if one.state == HANDLER]


def of_program(*paths: Path) -> list[Dependent]:
    """Return those that call one of these, and those that may."""
    found, targets = [], set(map(_real, paths))
    for one in everyone():
        last = one.program and launcher.behind(one.program)
        if last is None or {_real(one.program), _real(last)} & targets:
            found.append(one)
        elif route.is_foreign_wrapper(last):
            through = f"perhaps {one.label} through {printable(str(one.program))}"
            found.append(replace(one, label=through))
    return found


def _real(path: Path | None) -> str:
    with suppress(ValueError):  # A user's config may name what no path can be.
        return os.path.realpath(str(path))
    return ""


def named(labels: list[str]) -> str:
    """Return a list for a message."""
    labels = list(dict.fromkeys(labels))
    more = f", and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(labels[:_MOST_NAMED]) + more


def _readers_of_root() -> list[_Reader]:
    readers: list[_Reader] = [partial(_of_containerd, setup) for setup in _containerds()]
    return [*readers, _of_crio, _of_docker, _of_podman]


def _read(readers: Sequence[_Reader]) -> list[Dependent]:
    found: list[Dependent] = []
    for read in readers:
        try:
            found += read()
        except (OSError, Refusal) as error:
            # Root's engines don't call a user's own launcher.
            if not (isinstance(error, PermissionError) and os.geteuid()):
                cause = printable(error.problem if isinstance(error, Refusal) else str(error), 400)
                found.append(Dependent(UNREAD, f"what can't be read ({cause})", None))
    return found


def _label(id: str, name: str = "", namespace: str = "", pod: str = "") -> str:
    return printable(f"pod {namespace}/{pod}" if pod else f"container {name or id[:13]}")


def _monitored() -> Iterator[Dependent]:
    """A shim or conmon calls the program that it was started with, to kill and delete too."""
    host = Host()
    for pid in procfs.pids():
        comm = host.text(f"/proc/{pid}/comm")
        if not comm.startswith(("containerd-shim", "conmon")):
            continue
        words = host.text(f"/proc/{pid}/cmdline").split("\0")
        if comm.startswith("conmon"):
            name, bundle = route.conmons_runtime(host, pid), daemons.flag(words, "-b", "--bundle")
        else:  # Its working directory is a bundle, where it has noted the runtime.
            name, bundle = host.text(f"/proc/{pid}/cwd/runtime") or "runc", f"/proc/{pid}/cwd"
        if name and any(words):  # One that has ended has no command line.
            pod, id = _pod_in(bundle), daemons.flag(words, "-id", "-c", "--cid") or str(pid)
            label = _label(id, daemons.flag(words, "-n"), pod.namespace, pod.name)
            yield Dependent(RUNNING, label, route.called_by(host, pid, name), id=id)


def _pod_in(bundle: str) -> Pod:
    try:
        return Pod(dict(quickjson.loads(files.read(f"{bundle}/config.json"))["annotations"]))
    except (KeyError, OSError, TypeError, ValueError, Refusal):
        return Pod({})


def _containerds() -> list[Setup]:
    setups = {Path(one.config): one for one in distributions.ALL.values()}
    for words in daemons.command_lines("containerd"):
        if (main := daemons.flag(words, "-c", "--config")).startswith("/"):
            setups.setdefault(Path(main), distributions.CONTAINERD)
    return [Setup(distribution, main) for main, distribution in setups.items()]


def _of_containerd(setup: Setup) -> Iterator[Dependent]:
    def program(name: str) -> Path:
        return programs.resolve(Host(), name, [*route.SHIM_FOLDERS, *setup.bin_dirs, *SYSTEM_PATH])

    loaded = config.load(setup.main)
    texts = {file.path: file.text for file in loaded}
    texts |= {path: rewrite.text_of(path) or "" for path in place.sources(setup, "ocishim")}
    for path, text in texts.items():
        for name in _BINARY_NAME.findall(text):
            yield Dependent(HANDLER, f"a handler in {path}", program(name), "containerd")
    # Until its restart the daemon keeps a handler that the files have lost.
    socket = setup.socket(loaded[0].root)
    with suppress(OSError):
        for handler, table in cri.handlers(socket).items():
            if name := config.binary(table):
                label = f"the running containerd's handler {printable(handler)}"
                yield Dependent(HANDLER, label, program(name), "containerd")
    with suppress(OSError):
        for id, labels, name in cri.containers(socket):
            pod = (labels.get(f"io.kubernetes.pod.{key}", "") for key in ("namespace", "name"))
            # A pod's sandbox stands for its containers.
            if name and labels.get("io.cri-containerd.kind") != "container":
                label = _label(id, labels.get("nerdctl/name", ""), *pod)
                yield Dependent(STOPPED, label, program(name), id=id)


def _of_crio() -> Iterator[Dependent]:
    on_disk = crio.Config.load(crio.DEFAULT_PATH).without_drafts()
    for whose, one in (("CRI-O's", on_disk), ("the running CRI-O's", on_disk.loaded())):
        for name, table in one.runtime["runtimes"].items() if one else []:
            # For the others, such as Kata's, the path is that of a shim.
            if table.get("runtime_type") != "vm":
                program = programs.resolve(Host(), str(table.get("runtime_path") or name))
                yield Dependent(HANDLER, f"{whose} handler {printable(name)}", program, "crio")


def _of_docker() -> Iterator[Dependent]:
    loaded = docker.Config.load()
    yield from _by_name("docker", "Docker's", loaded.runtimes, loaded.containers())


def _of_podman(home: Path | None = None) -> Iterator[Dependent]:
    loaded = podman.Config.load(podman.DEFAULT_PATH)
    loaded = loaded.of_user(home) if home else loaded
    runtimes = loaded.runtimes
    if loaded.default_name.startswith("/"):
        runtimes[loaded.default_name] = loaded.default_name
    yield from _by_name("podman", "Podman's", runtimes, podman.containers(home))


def _by_name(
    engine: str, whose: str, runtimes: dict[str, str], containers: list[podman.Stored]
) -> Iterator[Dependent]:
    for name, path in runtimes.items():
        label = f"{whose} runtime {printable(name)}"
        yield Dependent(HANDLER, label, programs.resolve(Host(), path), engine, name)
    for one in containers:
        program = programs.resolve(Host(), runtimes.get(one.runtime, one.runtime))
        yield Dependent(STOPPED, _label(one.id, one.name), program, engine, one.runtime, one.id)
