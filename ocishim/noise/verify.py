"""Makes real execs in a container, and judges them by the kernel's trace."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

from ..core.request import DEFINITIVE
from ..cpulist import Cpus, render
from ..errors import quoted
from ..inventory import busy
from ..inventory.outlook import Outlook
from ..node import procfs
from ..node.procfs import Task
from . import probe, tracer
from .probe import Probe


@dataclass(frozen=True)
class Victim:
    thread: Task
    loss: tracer.Loss  # In all execs together.


@dataclass(frozen=True)
class Verdict:
    probes: list[Probe]
    total: tracer.Usage
    allowed: Cpus
    trespass: Cpus
    victims: list[Victim]
    problems: list[str]


def verify(
    outlook: Outlook,
    binary: str,
    command: list[str],
    *,
    count: int,
    timeout: float,
    on_start: Callable[[int], None],
) -> Verdict:
    facts, decision = outlook.facts, outlook.decision
    isolated = facts.machine.isolated
    # As containerd is on a tuned node; what the launcher inherits is not ocishim's doing.
    procfs.pin(0, frozenset(os.sched_getaffinity(0)) - isolated)
    # A housekeeping CPU is there to be shared, but not the workload's time on one.
    own = busy.in_container(outlook.container)
    nearby = [task for task in procfs.user_threads() if task.cpu in isolated or task.pid in own]
    loops = busy.threads(outlook.container.host, nearby)
    probes = []
    with tracer.tracing() as trace:
        for number in range(1, count + 1):
            on_start(number)
            probes.append(probe.make(trace, binary, outlook.container, command, timeout))
            if probes[-1].status is None:
                break  # More would only disturb the workload.
    # `idle` may choose anew at each exec.
    choices = [frozenset({cpu}) for cpu in facts.load.siblings] if facts.load else []
    choices = choices or [decision.eligible]
    expected = choices if facts.request.mode == DEFINITIVE else [facts.destination.cpus]
    allowed = decision.own | decision.eligible
    if facts.load:
        allowed = allowed.union(*(one.mask for one in probes if one.mask in choices))
    return judge(probes, isolated, allowed, expected if decision.eligible else [], loops)


def judge(
    probes: list[Probe], isolated: Cpus, allowed: Cpus, expected: list[Cpus], loops: list[Task]
) -> Verdict:
    """Pure. `expected` are the masks that the command may have; none if nothing is promised."""
    total = tracer.Usage()
    for one in probes:
        for cpu, seconds in one.usage.seconds.items():
            total.add(cpu, seconds)
    trespass = total.cpus & isolated - allowed
    problems = []
    if trespass:
        problems.append(f"ran on or was queued for isolated CPU {render(trespass)}")
    wrong = [one.mask for one in probes if one.mask and one.mask not in expected]
    if expected and wrong:
        right = " or ".join(map(render, expected))
        problems.append(f"the command had CPUs {render(wrong[0])}, not {right}")
    victims = [Victim(loop, _loss(probes, loop.pid)) for loop in loops]
    victims = [victim for victim in victims if victim.loss.preemptions]
    for victim in victims:
        thread, loss = victim.thread, victim.loss
        problems.append(
            f"each exec took {1000 * loss.seconds / len(probes):.2f} ms from the busy thread "
            f"{quoted(thread.name)} ({thread.pid}) on CPU {thread.cpu}"
        )
    if any(one.status is None for one in probes):
        problems.append("an exec did not end in time")
    return Verdict(probes, total, allowed, trespass, victims, problems)


def _loss(probes: list[Probe], tid: int) -> tracer.Loss:
    losses = [one.usage.losses[tid] for one in probes if tid in one.usage.losses]
    return tracer.Loss(sum(one.preemptions for one in losses), sum(one.seconds for one in losses))
