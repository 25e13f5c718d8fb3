"""Reads the facts about one exec. `basis` lists those that can change."""

from __future__ import annotations

import posix

from .. import heuristic
from ..core import kernels
from ..core.argv import Call
from ..core.facts import Caller, Destination, Facts, Isolation, Machine, isolated_by
from ..core.request import Request, read_request
from ..core.runtimes import Runtime
from ..core.settings import Settings
from ..cpulist import NO_CPUS, Cpus
from . import cgroup
from .container import Container
from .host import CPU_DIR, Host


def request_of(container: Container, settings: Settings) -> Request:
    """Raises BadAnnotation."""
    defaults = settings.default_transition, settings.default_exec_cpus
    return read_request(container.annotations, *defaults, container.is_pooled)


def gather(
    call: Call,
    process_text: str,
    container: Container,
    runtime: Runtime,
    settings: Settings,
    request: Request,
    *,
    other_sources: list[Isolation] | None = None,
    has_tried: bool = False,
) -> Facts:
    """`has_tried`: this call has already tried to add shared CPUs."""
    host = container.host
    joined = destination(container, call.sub_cgroup())
    facts = Facts(
        call=call,
        process_text=process_text,
        request=request,
        config_process=container.process(),
        config_text=container.config_text,
        bundle_is_shadowed=container.bundle_is_shadowed,
        runtime=runtime,
        machine=machine(host, other_sources or sources(host, settings), joined.cpuset),
        caller=caller(host),
        destination=joined,
        obstacles={},
    )
    cpuset, isolated = joined.cpuset, facts.machine.isolated
    if request.takes_offer and container.has_offer:
        facts.shared = container.sharing().added
    if request.takes_offer and facts.choice == "idle":
        _read_offer(facts, container, settings, has_tried)
    if facts.choice == "idle" and (candidates := heuristic.candidates(cpuset, isolated)):
        from . import load  # No other probe pays for it.

        facts.load = load.measure(container, candidates)
    return facts


def _read_offer(facts: Facts, container: Container, settings: Settings, has_tried: bool) -> None:
    from ..core.shared import Obstacle  # Only needed until the offer is taken up.
    from . import workload
    from .shared.cpuset import offered_cpus

    if facts.request.choice == "auto":
        facts.has_workload = workload.runs(container, facts.destination.cpus)
    try:
        cpus = offered_cpus(container, settings, facts.machine.isolated)
        if has_tried:
            raise Obstacle("held-up")
        facts.offer = cpus
    except Obstacle as obstacle:
        facts.unshared = obstacle


def isolated(host: Host, settings: Settings) -> Cpus:
    return isolated_by(sources(host, settings))


def sources(host: Host, settings: Settings) -> list[Isolation]:
    """Return all that says which CPUs are isolated."""
    found = [host.isolation(source) for source in settings.isolated_from]
    if settings.isolated:
        found.append(Isolation("given", settings.isolated, "--isolated"))
    if settings.housekeeping:
        found.append(Isolation("given", host.possible - settings.housekeeping, "--housekeeping"))
    return found


def destination(container: Container, sub_cgroup: str = "") -> Destination:
    host, configured = container.host, container.cpuset_dir
    if not configured:
        return Destination("", NO_CPUS, is_set=False)
    directory = cgroup.destination(host, container.kind, configured, sub_cgroup, container.pid)
    cpus = cgroup.effective_cpus(host, directory)
    is_set = cpus != host.online() or container.names_cpus
    is_set = is_set or (container.has_offer and bool(container.sharing().added))
    return Destination(directory, cpus, is_set=is_set, is_known=bool(directory))


def machine(host: Host, sources: list[Isolation], cpuset: Cpus) -> Machine:
    isolated = isolated_by(sources)
    first = heuristic.eligible_cpu(cpuset, isolated)
    return Machine(
        sources=sources,
        isolated=isolated,
        possible=host.possible,
        nodes=host.numa_nodes(),
        siblings=NO_CPUS if first is None else host.siblings(first),
        remembers=kernels.remembers_affinity(host.release()),
        limits_realtime=host.text("/proc/sys/kernel/sched_rt_runtime_us") != "-1",
    )


def caller(host: Host) -> Caller:
    online = host.online()
    # A sosreport has no process of ours in it.
    mask = host.cpus("/proc/self/status", "Cpus_allowed_list:") & online or online
    root = cgroup.mount(host, "cpuset")
    may_leave = posix.access(f"{host.sysroot}{root}/cgroup.procs", posix.W_OK)
    reach = mask | cgroup.effective_cpus(host, cgroup.own_cpuset(host))
    # By itself the kernel gives a task all CPUs, or all but those of isolcpus. In a smaller
    # cpuset, the task may have asked for more than it has.
    defaults = online, online - host.cpus(f"{CPU_DIR}/isolated")
    return Caller(
        mask=mask,
        has_asked=reach == online and mask not in defaults,
        reach=reach,
        root_reach=cgroup.effective_cpus(host, root) if may_leave else NO_CPUS,
        is_root=host.is_root(),
    )
