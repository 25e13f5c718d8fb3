"""What a container's annotations ask for, and what they say of its pod."""

from .. import heuristic
from ..cpulist import NO_CPUS, Cpus
from ..errors import Refusal, printable, quoted
from .quickjson import dig

TRANSITION = "org.opencontainers.runc.exec.isolated-cpu-affinity-transition"
EXEC_CPUS = "ocishim.exec-cpus"
TEMPORARY = "temporary"
DEFINITIVE = "definitive"
# What an engine must pass from a pod to the runtime. After the slash is a container's name.
PATTERNS = (TRANSITION, EXEC_CPUS, f"{TRANSITION}/*", f"{EXEC_CPUS}/*")
MODES = (TEMPORARY, DEFINITIVE)
# In effect besides `heuristic.CHOICES`. With these two, an exec goes to the runtime as it came.
POOLED = "pooled"  # The kubelet's pool has no housekeeping CPU, and nothing to protect.
WAITING = "waiting"  # `auto`, until the container's workload runs.


class BadAnnotation(Refusal):
    """It fails every exec of its container, and no other call."""


class Request:
    def __init__(self, mode: str = "", choice: str = "first", *, is_pooled: bool = False) -> None:
        self.mode = mode  # One of MODES, or empty for no transition.
        self.choice = choice  # One of `heuristic.CHOICES`; see also `in_effect`.
        self.is_pooled = is_pooled  # It asks for nothing, and runs in the kubelet's shared pool.

    @property
    def takes_offer(self) -> bool:
        return self.choice in ("shared", "auto")


class Pod:
    """A container's names in Kubernetes, by containerd's keys or CRI-O's; empty outside a pod."""

    def __init__(self, annotations: dict[str, str]) -> None:
        def value(containerd_key: str, crio_key: str) -> str:
            of_crio = annotations.get(f"io.kubernetes.{crio_key}", "")
            return annotations.get(f"io.kubernetes.cri.{containerd_key}", of_crio)

        self.namespace = value("sandbox-namespace", "pod.namespace")
        self.name = value("sandbox-name", "pod.name")
        self.is_pause = value("container-type", "cri-o.ContainerType") == "sandbox"
        self.container = "" if self.is_pause else value("container-name", "container.name")


def is_pooled(config: object, cgroup: str) -> bool:
    """Whether a container certainly runs in the kubelet's shared pool, by its config.json."""
    variables = map(str, dig(config, "process", "env") or [])
    if any(variable.startswith("DRA_CPUSET_") for variable in variables):  # The DRA CPU driver's.
        return False
    # The static policy gives CPUs to a Guaranteed pod's container that asks for whole ones.
    shares = dig(config, "linux", "resources", "cpu", "shares")
    if "kubepods" in cgroup and isinstance(shares, int) and shares % 1024:
        return True
    return "burstable" in cgroup or "besteffort" in cgroup


def read_request(
    annotations: dict[str, str],
    default_mode: str = "",
    default_choice: str = "",
    in_pool: bool = False,
) -> Request:
    key = key_in_force(annotations, TRANSITION)
    mode = _one_of(key, annotations.get(key, default_mode), MODES)
    if not mode:
        return Request()
    asks = key in annotations
    key = key_in_force(annotations, EXEC_CPUS)
    choice = _one_of(key, annotations.get(key, ""), heuristic.CHOICES)
    if choice:
        return Request(mode, choice)
    # The pool's pods would all have their execs on one CPU, or all take the offer.
    if in_pool and (not asks or default_choice == "auto"):
        return Request(mode, "housekeeping", is_pooled=not asks)
    return Request(mode, default_choice or ("first" if asks else "housekeeping"))


def in_effect(
    request: Request,
    cpuset: Cpus,
    isolated: Cpus,
    *,
    shared: Cpus = NO_CPUS,
    offer: Cpus = NO_CPUS,
    has_workload: bool = True,
) -> str:
    """`shared` has been added to the cpuset for execs, and `offer` could be."""
    choice = request.choice
    if heuristic.rule(cpuset, isolated) != "all-isolated":
        if choice == "auto":
            return "shared" if cpuset & shared else "housekeeping"
        return choice
    if request.is_pooled:
        return POOLED
    if choice == "auto" and not has_workload:
        return WAITING
    return "shared" if offer else heuristic.choice_in_effect(cpuset, isolated, choice)


def key_in_force(annotations: dict[str, str], key: str) -> str:
    """`KEY/CONTAINER` wins over the pod's `KEY`."""
    name = Pod(annotations).container
    return f"{key}/{name}" if name and f"{key}/{name}" in annotations else key


def pod_has_transition(annotations: dict[str, str], default_mode: str = "") -> bool:
    """Whether any container of the pod asks for one. Each carries the annotations of all."""
    by_name = [value for key, value in annotations.items() if key.startswith(f"{TRANSITION}/")]
    return any(value.strip() for value in [annotations.get(TRANSITION, default_mode), *by_name])


def _one_of(key: str, value: str, allowed: tuple[str, ...]) -> str:
    word = value.strip().lower()
    if word and word not in allowed:
        words = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        name = printable(key)  # It may end in a tenant's name for the container.
        raise BadAnnotation(f"bad value {quoted(value)} in annotation {name}", f"use {words}")
    return word
