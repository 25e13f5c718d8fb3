"""Makes real execs in a container, and judges them by the kernel's trace."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from ..core.request import DEFINITIVE
from ..cpulist import Cpus, render
from ..errors import Refusal
from ..inventory.entry import Entry
from ..node import files, procfs, workload
from ..node.procfs import Task
from ..trace import tracefs
from . import probe, tracer
from .probe import Probe


@dataclass(frozen=True)
class Placement:
    probes: list[Probe]
    total: tracer.Usage
    allowed: Cpus
    trespass: Cpus
    victims: dict[Task, tracer.Loss]  # In all execs together.
    problems: list[str]


def check_namespace() -> None:
    """The tracer knows a task by its id in the node's pid namespace."""
    tracefs.check_proc()
    if procfs.pid_depth(procfs.own_pid()) > 1:
        raise Refusal("verify runs in a pid namespace of its own", "run it in the node's")


def verify(
    entry: Entry,
    binary: str,
    command: list[str],
    *,
    count: int,
    timeout: float,
    on_start: Callable[[int], None],
) -> Placement:
    container, facts, decision = entry.container, entry.facts, entry.decision
    if files.exists(f"{container.state_dir}/exec.fifo"):  # Both runtimes remove that at `start`.
        raise Refusal(f"{entry.label} has not been started", "start it, and try again")
    isolated = facts.machine.isolated
    # As containerd is on a tuned node; what the launcher inherits is not ocishim's doing.
    procfs.pin(0, frozenset(os.sched_getaffinity(0)) - isolated)
    # A housekeeping CPU is there to be shared, but not the workload's time on one.
    own = set(container.threads())
    nearby = [task for task in procfs.user_threads() if task.cpu in isolated or task.pid in own]
    loops = workload.busy(container.host, nearby)
    probes = []
    with tracer.tracing() as trace:
        for number in range(1, count + 1):
            on_start(number)
            probes.append(probe.make(trace, binary, container, command, timeout))
            if probes[-1].status is None:
                break  # More would only disturb the workload.
    # `idle` may choose anew at each exec.
    choices = [frozenset({cpu}) for cpu in facts.load.siblings] if facts.load else []
    choices = choices or [decision.eligible]
    whole = facts.destination.cpus | decision.adds
    expected = choices if facts.request.mode == DEFINITIVE else [whole]
    allowed = decision.own | decision.eligible
    if facts.load:
        allowed = allowed.union(*(made.mask for made in probes if made.mask in choices))
    verdict = judge(probes, isolated, allowed, expected if decision.eligible else [], loops, own)
    if entry.bypass and entry.asks_for_a_place:
        verdict.problems.insert(0, f"its engine's execs are not placed: {entry.cause}")
    return verdict


def judge(
    probes: list[Probe],
    isolated: Cpus,
    allowed: Cpus,
    expected: list[Cpus],
    loops: list[Task],
    own: set[int],
) -> Placement:
    """Pure. `expected` are the masks that the command may have; none if nothing is promised.

    `own` are the container's threads, whose time counts on any CPU. Another loop may have left
    the isolated CPUs meanwhile.
    """
    total = tracer.Usage()
    for made in probes:
        for cpu, seconds in made.usage.seconds.items():
            total.add(cpu, seconds)
    trespass = total.cpus & isolated - allowed
    problems = []
    if trespass:
        problems.append(f"ran on or was queued for isolated CPU {render(trespass)}")
    wrong = [made.mask for made in probes if made.mask and made.mask not in expected]
    if expected and wrong:
        right = " or ".join(map(render, expected))
        problems.append(f"the command had CPUs {render(wrong[0])}, not {right}")
    losses = {t: _loss(probes, t.pid, total.cpus if t.pid in own else isolated) for t in loops}
    victims = {thread: loss for thread, loss in losses.items() if loss.preemptions}
    for thread, loss in victims.items():
        problems.append(
            f"each exec took {1000 * loss.seconds / len(probes):.2f} ms from the busy thread "
            f"{thread} on CPU {thread.cpu}"
        )
    if any(made.status is None for made in probes):
        problems.append("an exec did not end in time")
    return Placement(probes, total, allowed, trespass, victims, problems)


def _loss(probes: list[Probe], tid: int, cpus: Cpus) -> tracer.Loss:
    found = (made.usage.losses.get((tid, cpu)) for made in probes for cpu in cpus)
    losses = [loss for loss in found if loss]
    preemptions = sum(loss.preemptions for loss in losses)
    return tracer.Loss(preemptions, sum(loss.seconds for loss in losses))
