"""From annotations and host facts to a decision: which CPUs, and for how long."""

from __future__ import annotations

from . import heuristic
from .errors import Refusal, quoted
from .host import Host, Isolation

TRANSITION = "org.opencontainers.runc.exec.isolated-cpu-affinity-transition"
EXEC_CPUS = "ocishim.exec-cpus"
TEMPORARY = "temporary"
DEFINITIVE = "definitive"
MODES = (TEMPORARY, DEFINITIVE)


class BadAnnotation(Refusal):
    """The one reason for which ocishim fails an exec."""


class Decision:
    """The rules' verdict on one cpuset. `cpus` is empty if the exec is to be left alone."""

    def __init__(
        self, host: Host, cpuset: frozenset[int], sources: list[Isolation], choice: str
    ) -> None:
        self.cpuset = cpuset
        self.sources = sources
        self.choice = choice
        self.isolated: frozenset[int] = frozenset().union(*(source.cpus for source in sources))
        first = heuristic.eligible_cpu(cpuset, self.isolated)
        wants_core = choice == "first-core"
        siblings = host.siblings(first) if wants_core and first is not None else frozenset()
        self.cpus = heuristic.eligible_cpus(cpuset, self.isolated, choice, siblings)


def decide(host: Host, cpuset: frozenset[int], isolated_from: str, choice: str) -> Decision:
    return Decision(host, cpuset, [host.isolation(s) for s in isolated_from.split(",")], choice)


def request(annotations: dict[str, str], default: str = "") -> tuple[str, str]:
    """Return the transition (empty for none) and the choice of CPUs that a container asks for."""
    mode = _one_of(TRANSITION, annotations.get(TRANSITION, default), MODES)
    choice = mode and _one_of(EXEC_CPUS, annotations.get(EXEC_CPUS, ""), heuristic.CHOICES)
    return mode, choice or "first"


def _one_of(key: str, value: str, allowed: tuple[str, ...]) -> str:
    word = value.strip().lower()
    if word and word not in allowed:
        words = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise BadAnnotation(f"bad value {quoted(value)} in annotation {key}: use {words}")
    return word
