"""All that the decision about one exec rests on. `node.gather` reads it."""

from __future__ import annotations

from ..cpulist import NO_CPUS, Cpus
from ..lean import dataclass
from . import quickjson
from .argv import Call
from .request import Request, in_effect
from .runtimes import Runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .load import Load
    from .shared import Obstacle

# The steps of a plan that can turn out to be impossible.
HAND_OFF = "hand-off"
LEAVE_CPUSET = "leave the cpuset"
REACH = "reach"


@dataclass
class Isolation:
    """The CPUs that one source calls isolated, and the file that said so."""

    name: str
    cpus: Cpus
    origin: str


def isolated_by(sources: list[Isolation]) -> Cpus:
    return NO_CPUS.union(*(source.cpus for source in sources))


@dataclass
class Machine:
    sources: list[Isolation]
    isolated: Cpus  # By any of them.
    possible: Cpus
    nodes: list[Cpus]  # NUMA nodes.
    siblings: Cpus  # Of the CPU that the five rules give.
    remembers: bool  # See `kernels.remembers_affinity`.
    limits_realtime: bool = True  # Whether sched_rt_runtime_us is other than -1.

    def forbids_mask(self, policy: str) -> bool:
        """Admission control wants the mask to cover the root domain; see `__sched_setscheduler`."""
        return policy == "SCHED_DEADLINE" and self.limits_realtime


@dataclass
class Caller:
    """This process, as the engine started it."""

    mask: Cpus
    reach: Cpus  # What its cpuset allows. A mask wholly outside that is EINVAL.
    root_reach: Cpus  # The same for the root cpuset; empty if it can't go there.
    is_root: bool
    has_asked: bool = False  # The kernel certainly remembers it as asking for this mask.


@dataclass
class Destination:
    """The cpuset that the exec will join."""

    cgroup: str  # A directory; empty if the container has no cgroup.
    cpus: Cpus
    is_set: bool  # False if the spec named no CPUs, and these are all online ones.
    is_known: bool = True

    @property
    def cpuset(self) -> Cpus:
        """The cpuset as the five rules mean it: empty for a container that has none."""
        return self.cpus if self.is_set else NO_CPUS


@dataclass
class Facts:
    call: Call
    process_text: str  # What the call's process file holds.
    request: Request
    config_process: quickjson.Object | None  # From config.json; None if that is unreadable.
    bundle_is_shadowed: bool  # An annotation is called "bundle".
    runtime: Runtime
    machine: Machine
    caller: Caller
    destination: Destination
    obstacles: dict[str, str]  # Why each of these steps is impossible.
    config_text: str = ""  # All of config.json.
    shared: Cpus = NO_CPUS  # The CPUs that were added to the cpuset for execs.
    # These three are only read for `shared` and `auto`, in a cpuset that is all isolated.
    offer: Cpus = NO_CPUS  # The CPUs that can be added to it now,
    unshared: Obstacle | None = None  # or why none can.
    has_workload: bool = True  # See `workload.runs`.
    load: Load | None = None  # Only measured where the choice is, or acts as, `idle`.

    @property
    def choice(self) -> str:
        """The one that is in effect."""
        return in_effect(
            self.request,
            self.destination.cpuset,
            self.machine.isolated,
            shared=self.shared,
            offer=self.offer,
            has_workload=self.has_workload,
        )

    def with_obstacle(self, step: str, reason: str) -> Facts:
        """Return a copy that knows that `step` can't be taken."""
        return Facts(**vars(self) | {"obstacles": {**self.obstacles, step: reason}})

    def with_offer_taken(self) -> Facts:
        """Return them as they will be once the cpuset has been widened."""
        wider = Destination(self.destination.cgroup, self.destination.cpus | self.offer, True)
        return Facts(**vars(self) | {"destination": wider, "shared": self.offer, "offer": NO_CPUS})
