"""All that the decision about one exec rests on. `node.gather` reads it."""

from __future__ import annotations

from ..cpulist import NO_CPUS, Cpus
from . import choice, quickjson
from .argv import Call
from .request import Request
from .runtimes import Runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .load import Load
    from .shared import Unshared

# The steps of a plan that can turn out to be impossible.
HAND_OFF = "hand-off"
LEAVE_CPUSET = "leave the cpuset"
REACH = "reach"


class Isolation:
    """The CPUs that one source calls isolated, and the file that said so."""

    def __init__(self, name: str, cpus: Cpus, origin: str) -> None:
        self.name = name
        self.cpus = cpus
        self.origin = origin


class Machine:
    def __init__(
        self,
        *,
        sources: list[Isolation],
        possible: Cpus,
        nodes: list[Cpus],
        siblings: Cpus,
        remembers: bool,
        limits_realtime: bool = True,
    ) -> None:
        self.sources = sources
        self.isolated = NO_CPUS.union(*(source.cpus for source in sources))
        self.possible = possible
        self.nodes = nodes  # NUMA nodes.
        self.siblings = siblings  # Of the CPU that the five rules give.
        self.remembers = remembers  # See `kernels.remembers_affinity`.
        self.limits_realtime = limits_realtime  # Whether sched_rt_runtime_us is other than -1.

    def forbids_mask(self, policy: str) -> bool:
        """Admission control wants the mask to cover the root domain; see `__sched_setscheduler`."""
        return policy == "SCHED_DEADLINE" and self.limits_realtime


class Caller:
    """This process, as the engine started it."""

    def __init__(
        self, *, mask: Cpus, reach: Cpus, root_reach: Cpus, is_root: bool, has_asked: bool = False
    ) -> None:
        self.mask = mask
        self.has_asked = has_asked  # The kernel certainly remembers it as asking for this mask.
        self.reach = reach  # What its cpuset allows. A mask wholly outside that is EINVAL.
        self.root_reach = root_reach  # The same for the root cpuset; empty if it can't go there.
        self.is_root = is_root


class Destination:
    """The cpuset that the exec will join."""

    def __init__(self, cgroup: str, cpus: Cpus, *, is_set: bool, is_known: bool = True) -> None:
        self.cgroup = cgroup  # A directory; empty if the container has no cgroup.
        self.cpus = cpus
        self.is_set = is_set  # False if the spec named no CPUs, and these are all online ones.
        self.is_known = is_known

    @property
    def cpuset(self) -> Cpus:
        """The cpuset as the five rules mean it: empty for a container that has none."""
        return self.cpus if self.is_set else NO_CPUS


class Facts:
    def __init__(
        self,
        *,
        call: Call,
        process_text: str,
        request: Request,
        config_process: quickjson.Object | None,
        bundle_is_shadowed: bool,
        runtime: Runtime,
        machine: Machine,
        caller: Caller,
        destination: Destination,
        config_text: str = "",
        shared: Cpus = NO_CPUS,
        load: Load | None = None,
    ) -> None:
        self.call = call
        self.process_text = process_text  # What the call's process file holds.
        self.request = request
        self.config_process = config_process  # From config.json; None if that is unreadable.
        self.config_text = config_text  # All of that file.
        self.bundle_is_shadowed = bundle_is_shadowed  # An annotation is called "bundle".
        self.runtime = runtime
        self.machine = machine
        self.caller = caller
        self.destination = destination
        self.shared = shared  # The CPUs that were added to the cpuset for execs.
        # These three are only read for `shared` and `auto`, in a cpuset that is all isolated.
        self.offer = NO_CPUS  # The CPUs that can be added to it now,
        self.unshared: Unshared | None = None  # or why none can.
        self.has_workload = True  # See `workload.runs`.
        self.load = load  # Only measured where the choice is, or acts as, `idle`.
        self.obstacles: dict[str, str] = {}  # Why each of these steps is impossible.

    @property
    def choice(self) -> str:
        """The one that is in effect."""
        return choice.in_effect(
            self.request,
            self.destination.cpuset,
            self.machine.isolated,
            shared=self.shared,
            offer=self.offer,
            has_workload=self.has_workload,
        )

    def with_obstacle(self, step: str, reason: str) -> Facts:
        """Return a copy that knows that `step` can't be taken."""
        return self._copy(obstacles={**self.obstacles, step: reason})

    def with_offer_taken(self) -> Facts:
        """Return them as they will be once the cpuset has been widened."""
        wider = Destination(
            self.destination.cgroup, self.destination.cpus | self.offer, is_set=True
        )
        return self._copy(destination=wider, shared=self.offer, offer=NO_CPUS)

    def _copy(self, **changes: object) -> Facts:
        facts = Facts.__new__(Facts)
        vars(facts).update(vars(self), **changes)
        return facts
