"""What stands between a running container's execs and their CPU."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from ..core import decide
from ..core.request import EXEC_CPUS, TRANSITION, BadAnnotation
from ..cpulist import Cpus, render
from ..errors import printable, quoted
from ..inventory.outlook import Outlook
from ..inventory.survey import Entry
from ..node import view
from ..node.container import Container
from ..node.host import CGROUP_DIR
from ..shim.notes import Notes
from . import threads
from .finding import ERROR, WARNING, Finding

_USE_THE_HANDLER = "Recreate it with ocishim's handler (runtimeClassName, in a pod)"


def check(entry: Entry, seen: threads.Snapshot) -> Iterator[Finding]:
    ahead, name = entry.ahead, entry.container.label
    if isinstance(ahead, BadAnnotation):
        yield Finding(
            "bad-annotation",
            ERROR,
            f"{name} has a {ahead.problem}",
            "Every exec in it fails, probes included.",
            f"Recreate it, and {ahead.hint}.",
        )
        return
    if past := ahead.unplaced:
        last = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(past.time))
        yield Finding(
            "execs-unplaced",
            WARNING,
            f"{past.count} exec(s) in {name} did not get their CPUs, the last at {last}: "
            + past.reason,
            "They ran, but may have disturbed the workload.",
            "Fix that cause. The record goes with the container.",
        )
    yield from _stale_view(entry.container)
    yield from threads.on_shared_cpus(ahead)
    cpus = ahead.decision.eligible | ahead.decision.own & ahead.facts.destination.cpus
    if ahead.facts.request.mode and cpus:
        yield from _with_transition(entry, ahead)
        yield from threads.rivals(ahead, cpus, seen)
        yield from threads.roaming_execs(ahead, seen)


def unprotected(entry: Entry, isolated: Cpus) -> Iterator[Finding]:
    """For a container that owns isolated CPUs. Other findings cover one that asks for a mode."""
    ahead = entry.ahead
    if isinstance(ahead, BadAnnotation) or entry.cpus or ahead.decision.eligible:
        return
    outcome = ahead.decision.outcome
    if entry.bypass:
        fix = f"{_USE_THE_HANDLER} and the annotation {TRANSITION}; other handlers drop that."
    elif isinstance(outcome, decide.Skip) and outcome.cause == decide.PLAIN:
        fix = f"Recreate it with {TRANSITION}: definitive, or install --default-transition."
    else:
        fix = "Fix that cause, or count its CPUs as isolated with ocishim install."
    yield Finding(
        "container-unprotected",
        WARNING,
        f"{entry.container.label} owns the isolated CPU {render(entry.cpuset & isolated)}, and its "
        f"execs are not placed: {entry.cause}",
        "They may land on any of those CPUs, and hang or disturb the workload there.",
        fix,
    )


def _with_transition(entry: Entry, ahead: Outlook) -> Iterator[Finding]:
    name, facts = entry.container.label, ahead.facts
    if entry.bypass:
        yield Finding(
            "container-bypasses",
            WARNING,
            f"{name} asks for a transition, but containerd runs it with {quoted(entry.bypass)}",
            "Its execs may land on any CPU of its cpuset.",
            f"{_USE_THE_HANDLER}.",
        )
    elif overriding := ahead.decision.own & facts.machine.isolated:
        yield Finding(
            "exec-affinity-wins",
            WARNING,
            f"{name} asks for a transition, but its execCPUAffinity sends its execs to the "
            f"isolated CPU {render(overriding)}",
            "That field wins over the annotations. An exec hangs if a real-time loop runs there.",
            threads.OWN_AFFINITY_FIX,
        )
    elif facts.unshared and ahead.decision.eligible:
        yield Finding(
            "shared-cpus-missing",
            WARNING,
            f"{name} asks for {EXEC_CPUS}: shared, but {facts.unshared.cause}",
            "It has no housekeeping CPU, so its execs act as idle.",
            f"To give it shared CPUs, {facts.unshared.fix}.",
        )
    if limited := _cgroup_with_quota(entry.container):
        yield Finding(
            "cfs-quota",
            WARNING,
            f"{name} has its execs placed, and has a CFS quota in {limited}",
            "Its busy threads can use the quota up, and execs then wait for the next period.",
            "Drop its CPU quota; the cpuset is limit enough. From Kubernetes 1.33 the kubelet "
            "does so for a Guaranteed pod with whole CPUs.",
        )


def _stale_view(container: Container) -> Iterator[Finding]:
    if container.host.sysroot or not view.is_stale(container):
        return
    notes = Notes(container.state_dir)
    # An update that is under way holds the lock.
    is_left = notes.fd >= 0 and notes.lock(0) and view.is_stale(container)
    notes.close()
    if is_left:
        yield Finding(
            "shared-cpus-stale",
            WARNING,
            f"the cpuset of {container.label} has changed, and ocishim has not followed that yet",
            "Its workload may read an old list of CPUs, or have a shared CPU in its mask.",
            "Its next exec or update through the launcher puts that right, as does "
            f"ocishim verify {printable(container.id)}.",
        )


def _cgroup_with_quota(container: Container) -> str:
    directory = Path(container.cpu_dir or "/")
    for folder in (directory, *directory.parents):
        if not folder.is_relative_to(CGROUP_DIR):
            break
        for name in ("cpu.max", "cpu.cfs_quota_us"):
            if container.host.line(f"{folder}/{name}")[:1].isdigit():
                return str(folder)
    return ""
