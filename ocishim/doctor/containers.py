"""What stands between a running container's execs and their CPU."""

import time
from collections.abc import Iterator

from ..core import decide
from ..core.request import EXEC_CPUS, TRANSITION
from ..cpulist import Cpus, render
from ..engines.engine import HOW_TO_RECREATE
from ..errors import printable
from ..finding import ERROR, WARNING, Finding
from ..inventory import Inventory, Unreadable, rivals
from ..inventory.entry import UNKNOWN, UNPROTECTED, Entry
from ..node import cgroup
from ..node.shared import view
from ..shim.notes import Notes
from ..tuning import fixes
from . import threads


def check(entry: Entry, node: Inventory) -> Iterator[Finding]:
    name, owned = entry.label, node.owned(entry)
    if error := entry.bad_annotation:
        yield Finding(
            "bad-annotation",
            ERROR,
            f"{name} has a {error.problem}",
            "Every exec in it fails, probes included.",
            f"Recreate it, and {error.hint}.",
        )
        return
    if past := entry.unplaced:
        last = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(past.time))
        yield Finding(
            "execs-unplaced",
            WARNING,
            f"{past.count} exec(s) in {name} did not get their CPUs, the last at {last}: "
            + past.reason,
            "They ran, but may have disturbed the workload.",
            "Fix that cause. The record goes with the container.",
        )
    yield from _stale_view(entry)
    yield from threads.on_shared_cpus(entry)
    if entry.status == UNKNOWN:
        yield _unknown(entry)
    if entry.route.lack:
        yield Finding(
            "container-lacks-options",
            WARNING,
            f"{name}: {entry.route.lack}",
            "It gets no shared CPUs, defaults or deadline.",
            "Give its engine the launcher's path with ocishim configure, and recreate it.",
        )
    if entry.bypass and entry.asks_for_a_place:
        yield Finding(
            "container-bypasses",
            WARNING,
            f"{name} asks for a transition, but {entry.cause}",
            "Its execs may land on any CPU of its cpuset.",
            f"{_reroute(entry)}.",
        )
    elif entry.facts.request.is_pooled:
        return  # It has nothing to protect, and its quota and busy threads are as they should be.
    elif entry.facts.request.mode and entry.decided_cpus:
        yield from _with_transition(entry)
        yield from threads.on_eligible_cpus(entry, node)
        yield from threads.roaming_execs(entry, node)
    elif owned and entry.status == UNPROTECTED:
        yield unprotected(entry, owned)


def unreadable(container: Unreadable) -> Finding:
    is_certain = container.status == UNPROTECTED
    return Finding(
        "container-unreadable",
        WARNING,
        f"container {printable(container.id[:13])} is {container.status}: {container.cause}",
        "Its execs may land on any CPU of its cpuset.",
        "Recreate it with a smaller config." if is_certain else "Run ocishim doctor as root.",
    )


def _unknown(entry: Entry) -> Finding:
    fix = "Name the launcher that you use for it with --launcher."
    if entry.route.program:
        fix = f"Run ocishim verify {printable(entry.container.id)} on the node, which tries it."
    return Finding(
        "container-unknown",
        WARNING,
        f"whether execs in {entry.label} are placed is unknown: {entry.cause}",
        "Those that don't pass through ocishim may land on any CPU of its cpuset.",
        fix,
    )


def unprotected(entry: Entry, owned: Cpus) -> Finding:
    """Say why a container that owns CPUs is not protected, or not known to be."""
    if entry.status == UNKNOWN:
        return _unknown(entry)
    if entry.rivals:
        fix = entry.fix
    elif entry.bad_annotation:
        fix = f"Recreate it, and {entry.bad_annotation.hint}."
    elif entry.bypass and entry.facts.request.mode:
        fix = f"{_reroute(entry)}."
    elif entry.bypass:
        # A pod may have it already: containerd passes on only what the handler lists.
        fix = f"{_reroute(entry)}. If it lacks the annotation {TRANSITION}, add that too."
    elif entry.decision.is_skipped_for(decide.PLAIN):
        fix = f"Add --auto to the options of ocishim install, or give it {TRANSITION}: definitive."
    else:
        fix = "Fix that cause, or count its CPUs as isolated with ocishim install."
    return Finding(
        "container-unprotected",
        WARNING,
        f"{entry.label} owns the isolated CPU {render(owned)}, and is not protected: {entry.cause}",
        "Its execs may hang on those CPUs, or disturb the workload there.",
        fix,
    )


def _reroute(entry: Entry) -> str:
    if entry.route.launcher:
        return "Run ocishim install again"
    return entry.route.engine.how_to_recreate if entry.route.engine else HOW_TO_RECREATE


def _with_transition(entry: Entry) -> Iterator[Finding]:
    name, facts = entry.label, entry.facts
    if overriding := entry.decision.own & facts.machine.isolated:
        yield Finding(
            "exec-affinity-wins",
            WARNING,
            f"{name} asks for a transition, but its execCPUAffinity sends its execs to the "
            f"isolated CPU {render(overriding)}",
            "That field wins over the annotations. An exec hangs if a real-time loop runs there.",
            rivals.OWN_AFFINITY_FIX,
        )
    elif facts.unshared and entry.acts_as == "idle":
        yield Finding(
            "shared-cpus-missing",
            WARNING,
            f"{name} asks for {EXEC_CPUS}: {facts.request.choice}, but {facts.unshared.cause}",
            "It has no housekeeping CPU, so its execs act as idle.",
            f"To give it shared CPUs, {facts.unshared.fix}.",
        )
    if limited := cgroup.with_quota(entry.container.host, entry.container.cpu_dir):
        yield Finding(
            "cfs-quota",
            WARNING,
            f"{name} has its execs placed, and has a CFS quota in {limited}",
            "Its busy threads can use the quota up, and execs then wait for the next period.",
            fixes.DROP_QUOTA.say(workload=name),
        )


def _stale_view(entry: Entry) -> Iterator[Finding]:
    container = entry.container
    if container.host.sysroot or not view.is_stale(container):
        return
    with Notes(container.state_dir) as notes:  # An update that is under way holds the lock.
        is_left = notes.fd >= 0 and notes.lock(0) and view.is_stale(container)
    if is_left:
        yield Finding(
            "shared-cpus-stale",
            WARNING,
            f"the cpuset of {entry.label} has changed, and ocishim has not followed that yet",
            "Its workload may read an old list of CPUs, or have a shared CPU in its mask.",
            "Its next exec or update through the launcher puts that right, as does "
            f"ocishim verify {printable(container.id)}.",
        )
