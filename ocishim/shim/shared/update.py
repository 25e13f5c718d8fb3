"""`update` and `checkpoint`, for a container that has shared CPUs or may come to have them.

The caller knows nothing of those. The container stays locked until the runtime has ended, so that
no other call changes its cpuset meanwhile.
"""

from __future__ import annotations

import posix

from ...core import creation, jsontext, quickjson
from ...core.settings import Settings
from ...core.shared import can_share
from ...core.shared_masks import CpusetChange
from ...cpulist import NO_CPUS, Cpus, render
from ...node import files, gather
from ...node.container import Container
from .. import helper, specfile
from ..invocation import Invocation
from ..notes import Notes
from .cpus import LOCK_SECONDS, SharedCpus


def prepare(invocation: Invocation, container: Container, settings: Settings, notes: Notes) -> None:
    if not (container.has_offer or settings.shared_cpus):
        return
    notes.lock(LOCK_SECONDS)
    # The runtime holds it too. If the helper is killed, it outlives that for a moment.
    posix.set_inheritable(notes.fd, True)
    shared = SharedCpus.of(container, notes, gather.isolated(container.host, settings))
    change, own = None, NO_CPUS
    if shared.state.offer:
        shared.put_right()
        if invocation.call.verb == "update":
            change, own = _begin(invocation, shared)
        elif shared.state.added:
            # CRIU refuses a mount that config.json lacks. The next exec adds the CPUs again.
            shared.withdraw("")

    def finish(runtime: helper.Peer) -> None:
        runtime.outlast()
        if change:
            shared.finish(change, has_succeeded=bool(own) and runtime.has_succeeded())

    helper.start(finish, invocation, keep=[notes.fd])


def _begin(invocation: Invocation, shared: SharedCpus) -> tuple[CpusetChange | None, Cpus]:
    """Return the change that an update makes, if any, and the list that it names."""
    try:
        text = _read_resources(invocation)
    except OSError:
        return None, NO_CPUS  # The runtime will say so.
    try:
        resources = quickjson.loads(text)
        listed = [jsontext.get(text, *keys) for keys in creation.CPUS_KEYS]
        if shared.state.added and creation.asks_for_partition(resources):
            shared.withdraw("partition")
        if set(listed) <= {"", '""'}:
            return None, NO_CPUS
        own = creation.named_cpus(resources)
    except ValueError:
        return None, NO_CPUS  # The runtime will say so.
    except jsontext.Ambiguous:
        # The cpuset will tell what the runtime has made of it, once it has only the workload's.
        shared.withdraw("")
        own = NO_CPUS

    # CPUs that are there stay in the list, or running execs would be thrown onto the workload.
    # Any others are added afterwards.
    cpus, kept = shared.cpuset.cpus(), NO_CPUS
    if can_share(own, shared.isolated) and own & shared.cpuset.allowed():
        kept = shared.state.added & cpus
    is_same = kept and own | kept == cpus  # The kernel ignores a list that it has.
    change = None if is_same else shared.begin(kept, own)
    if kept:
        _add_to_list(invocation, text, kept)
    return change, own


def _add_to_list(invocation: Invocation, text: str, cpus: Cpus) -> None:
    """The caller's own spelling stays, so that the runtime refuses what it would have refused."""
    if not invocation.call.value("resources"):
        listed = invocation.call.value("cpuset-cpus")
        invocation.new_values["cpuset-cpus"] = f"{render(cpus)},{listed}"
        return
    for keys in creation.CPUS_KEYS:
        listed = jsontext.get(text, *keys)
        if listed.startswith('"') and listed != '""':
            text = jsontext.put(text, keys, f'"{render(cpus)},{listed[1:]}')
    fd = specfile.new_file(invocation)
    files.write_all(fd, files.encode(text))
    _as_stdin(invocation, fd)


def _read_resources(invocation: Invocation) -> str:
    """With `--resources`, both runtimes ignore `--cpuset-cpus`."""
    path = invocation.call.value("resources")
    if not path:
        listed = invocation.call.value("cpuset-cpus")
        return quickjson.dumps({"cpu": {"cpus": listed}} if listed else {})
    source = 0 if path == "-" else posix.open(path, posix.O_RDONLY | posix.O_NOCTTY)
    # A pipe can be read only once, so from here on the runtime must get our copy.
    copy = specfile.new_file(invocation)
    try:
        specfile.drain(source, copy, invocation.call.kind)
        return files.read(f"/proc/self/fd/{copy}")
    finally:
        _as_stdin(invocation, copy)


def _as_stdin(invocation: Invocation, fd: int) -> None:
    """That is the one descriptor which a wrapper must pass on."""
    posix.lseek(fd, 0, 0)
    posix.dup2(fd, 0)
    posix.close(fd)
    if invocation.call.value("resources") != "-":  # For that, crun needs a /dev/stdin.
        invocation.new_values["resources"] = "/proc/self/fd/0"
