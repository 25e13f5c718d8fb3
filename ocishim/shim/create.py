"""`create` and `run`, for a pod with a transition. `core.creation` decides."""

from __future__ import annotations

import posix
import sys

from ..core import bundle, creation, quickjson
from ..core.creation import Creation
from ..core.quickjson import dig
from ..core.request import BadAnnotation, Request, is_pooled, pod_has_transition, read_request
from ..core.settings import Settings
from ..core.shared import HOOK_VARIABLE
from ..cpulist import NO_CPUS, Cpus, render
from ..node import binary, child, files, gather, newcgroup
from ..node.host import CGROUP_DIR, Host
from . import log
from .invocation import Invocation

S_IFMT, S_IFREG = 0o170000, 0o100000
_RUN_HOOK = (
    "import sys; sys.path.insert(0, sys.argv[1]); import ocishim.shim.shared.hook as h; h.main()"
)


def prepare(invocation: Invocation, settings: Settings, state_dir: str) -> None:
    call, host = invocation.call, Host(settings.sysroot)
    try:
        folder = files.real_path(call.value("bundle") or ".")
        # crun looks for a `--config` of any other name before it enters the bundle.
        name = call.value("config") or "config.json"
        path = files.real_path(f"{folder}/{name}" if name == "config.json" else name)
        if posix.stat(path).st_mode & S_IFMT != S_IFREG:
            return  # A pipe can be read only once.
        found = files.read(path)
        original = bundle.without_plan(found)
    except (OSError, ValueError):
        return  # The runtime will say so.
    if files.exists(state_dir):
        return  # And that the id is in use.

    facts = _gather(quickjson.loads(original), invocation, settings, host)
    plan = Creation()
    if facts:
        bundle.check(original)
        plan = creation.decide(facts)
    text = bundle.with_plan(original, plan, files.program("taskset"), _hook_command(settings))
    if facts and plan.offer:
        given = _hook_input(facts, folder, state_dir)
        invocation.environ[HOOK_VARIABLE] = files.encode(quickjson.dumps(given))
    if text != found:
        child.run(lambda: _replace(path, text))
    if plan.warning:
        log.warn(call, plan.warning)
    invocation.mask = plan.runtime_mask
    if facts and plan.early_cpus:
        _make_cgroup(invocation, host.sysroot, facts.cgroup.path, plan.early_cpus, state_dir)


def _gather(
    config: quickjson.Object, invocation: Invocation, settings: Settings, host: Host
) -> creation.CreateFacts | None:
    annotations = {key: value or "" for key, value in (config.get("annotations") or {}).items()}
    if not pod_has_transition(annotations, settings.default_transition):
        return None
    cgroups_path = dig(config, "linux", "cgroupsPath") or ""
    defaults = settings.default_transition, settings.default_exec_cpus
    try:
        request = read_request(annotations, *defaults, is_pooled(config, cgroups_path))
    except BadAnnotation:
        request = Request()  # Its execs will say so.
    machine = gather.machine(host, gather.sources(host, settings), NO_CPUS)
    if not machine.isolated:
        return None
    return creation.CreateFacts(
        config=config,
        request=request,
        offer=settings.shared_cpus,
        runtime=binary.identify(settings.runtime_path, [settings.runtime]),
        machine=machine,
        caller=gather.caller(host),
        cgroup=newcgroup.foresee(host, invocation.call, cgroups_path),
        has_taskset=bool(files.program("taskset")),
    )


def _hook_command(settings: Settings) -> list[str]:
    python = [settings.python or sys.executable, "-I", "-S", "-B", "-X", "utf8"]
    return [*python, "-c", _RUN_HOOK, __file__.rsplit("/", 3)[0]]


def _hook_input(facts: creation.CreateFacts, folder: str, state_dir: str) -> dict[str, object]:
    from ..node.shared import view

    config, rootfs = facts.config, str(dig(facts.config, "root", "path") or "")
    return {
        "state_dir": state_dir if state_dir.startswith("/") else f"{posix.getcwd()}/{state_dir}",
        "rootfs": files.real_path(rootfs if rootfs.startswith("/") else f"{folder}/{rootfs}"),
        "cpus": render(creation.named_cpus(dig(config, *creation.RESOURCES))),
        "offer": render(facts.offer),
        "isolated": render(facts.machine.isolated),
        "cgroups_path": str(dig(config, "linux", "cgroupsPath") or ""),
        "labels": list(view.labels_in(config)),
    }


def _replace(path: str, text: str) -> None:
    """Replace a file whole or not at all, with the same owner and mode: it may hold secrets."""
    old, draft = posix.stat(path), f"{path}.ocishim"
    # The draft has one name, so that the next call clears what a crash has left.
    if not files.lock(posix.open(f"{path.rpartition('/')[0]}/", posix.O_RDONLY), 1.0):
        draft += f"-{posix.getpid()}"  # The caller itself may hold that lock.
    if files.exists(draft):
        posix.unlink(draft)
    fd = posix.open(draft, posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL, 0o600)
    try:
        files.write_all(fd, files.encode(text))
        posix.fchown(fd, old.st_uid, old.st_gid)
        posix.fchmod(fd, old.st_mode & 0o777)
        posix.rename(draft, path)
    except OSError:
        posix.unlink(draft)
        raise


def _make_cgroup(
    invocation: Invocation, sysroot: str, directory: str, cpus: Cpus, state_dir: str
) -> None:
    """Make a v2 cgroup as runc would, and have it removed if runc fails before it knows of it."""
    from . import helper  # It needs the C library.

    made: list[str] = []

    def remove() -> None:
        for folder in reversed(made):
            try:
                posix.rmdir(folder)
            except OSError:
                pass

    def see_through(runc: helper.Peer) -> None:
        runc.release()
        # runc removes the cgroup with the container, from the moment that it has a state.
        while runc.runs() and not files.exists(state_dir):
            runc.wait(0.05)
        if not files.exists(state_dir):
            remove()

    try:
        folder = sysroot + CGROUP_DIR
        for name in directory.removeprefix(f"{CGROUP_DIR}/").split("/"):
            files.write(f"{folder}/cgroup.subtree_control", "+cpuset")
            folder = f"{folder}/{name}"
            if not files.exists(folder):
                posix.mkdir(folder, 0o755)
                made.append(folder)
        files.write(f"{folder}/cpuset.cpus", render(cpus))
        helper.start(see_through, invocation, keep=[])
    except OSError:
        remove()
        raise
