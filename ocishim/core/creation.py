"""The decision about a `create` or `run` in a pod with a transition. Pure.

Shared CPUs are never written into the config. A hook adds them once it has seen that this is safe,
so a container whose hook fails is as the bare runtime makes it.
"""

from __future__ import annotations

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..lean import dataclass
from . import spec
from .facts import Caller, Machine
from .quickjson import dig
from .request import Pod, Request
from .runtimes import Runtime
from .shared import cpus_to_add, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CPUS_KEYS = (("cpu", "cpus"), ("unified", "cpuset.cpus"))  # In `resources`; the last one wins.
RESOURCES = ("linux", "resources")
_ALLOWED_CPUS = ("annotations", "org.systemd.property.AllowedCPUs")


@dataclass
class NewCgroup:
    """Where the runtime will make the container's cpuset."""

    path: str  # Empty if that is not certain, or if it exists.
    allowed: Cpus  # The CPUs that it can be given; none if that is not certain.
    is_unified: bool
    systemd: int | None  # Its version, or 0 if unknown; None with the cgroupfs driver.


@dataclass
class CreateFacts:
    config: dict[str, Any]
    request: Request
    offer: Cpus
    runtime: Runtime
    machine: Machine
    caller: Caller
    cgroup: NewCgroup
    has_taskset: bool = True


class Creation:
    """An empty mask or list is not set."""

    def __init__(self) -> None:
        self.edits: list[list[Any]] = []  # For config.json: the keys, the old value, the new one.
        self.variables: list[str] = []
        self.offer = NO_CPUS  # For the hook that adds shared CPUs.
        self.early_cpus = NO_CPUS  # For a cgroup that is made before the runtime starts.
        self.runtime_mask = NO_CPUS
        self.init_mask = NO_CPUS  # A hook sets it, before any other hook runs.
        self.warning = ""

    def edit(self, config: dict[str, Any], keys: tuple[str, ...], value: str) -> None:
        self.edits.append([list(keys), dig(config, *keys), value])


def decide(facts: CreateFacts) -> Creation:
    plan, config, machine = Creation(), facts.config, facts.machine
    if machine.forbids_mask(spec.policy(facts.runtime, config.get("process"), None)):
        plan.warning = f"the container is left as it is: {spec.DEADLINE_NEEDS_ALL}"
        return plan
    resources = dig(config, *RESOURCES)
    cpuset = named_cpus(resources)
    is_pause = Pod(config.get("annotations") or {}).is_pause

    if is_pause and not cpuset and (cpuset := facts.cgroup.allowed - machine.isolated):
        plan.edit(config, (*RESOURCES, *CPUS_KEYS[0]), render(cpuset))
    elif facts.request.choice == "shared" and not is_pause:
        plan.offer = facts.offer  # Also with no cpuset: an update may bring the first.
        allowed = NO_CPUS if asks_for_partition(resources) else facts.cgroup.allowed
        added = cpus_to_add(cpuset, machine.isolated, facts.offer, allowed)
        plan.variables = variables(cpuset | added, added) if cpuset else []

    if cpuset and machine.isolated - cpuset:
        _set_cpuset_early(plan, cpuset, facts)
    if facts.caller.mask & machine.isolated:
        _keep_runtime_off_isolated_cpus(plan, facts)
    return plan


def _keep_runtime_off_isolated_cpus(plan: Creation, facts: CreateFacts) -> None:
    machine, mask = facts.machine, facts.caller.mask
    if facts.runtime.resets_affinity:
        plan.runtime_mask = mask - machine.isolated
    elif facts.has_taskset and mask - machine.isolated:
        # This runtime passes its mask on, so give back what init would have inherited.
        plan.runtime_mask = mask - machine.isolated
        plan.init_mask = mask if machine.remembers else machine.possible


def _set_cpuset_early(plan: Creation, cpuset: Cpus, facts: CreateFacts) -> None:
    """On cgroup v2 runc moves init in long before it writes the cpuset; see its `procHooks`.

    Meanwhile init has every CPU, from runc's own reset or from a kernel that forgets.
    """
    cgroup = facts.cgroup
    if facts.runtime.kind != "runc" or not cgroup.is_unified or not cpuset <= cgroup.allowed:
        return
    if cgroup.systemd is None:
        plan.early_cpus = cpuset if cgroup.path else NO_CPUS
    elif has_allowed_cpus(cgroup.systemd) and dig(facts.config, *_ALLOWED_CPUS) is None:
        bits = sum(1 << cpu for cpu in cpuset).to_bytes(max(cpuset) // 8 + 1, "little")
        plan.edit(facts.config, _ALLOWED_CPUS, f"@ay {list(bits)}")


def has_allowed_cpus(systemd: int) -> bool:
    """An older systemd leaves cpusets alone, and refuses a unit with that property."""
    return systemd >= 244


def named_cpus(resources: object) -> Cpus:
    """Return the cpuset that OCI `resources` name; none if there is none that we can read."""
    texts = [text for keys in CPUS_KEYS if (text := dig(resources, *keys))]
    try:
        return cpulist.parse(texts[-1]) if texts and isinstance(texts[-1], str) else NO_CPUS
    except cpulist.CpuListError:
        return NO_CPUS


def asks_for_partition(resources: object) -> bool:
    kind = dig(resources, "unified", "cpuset.cpus.partition")
    return bool(kind) and str(kind).strip() != "member"
