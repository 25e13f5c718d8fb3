"""Which CPU an exec may use. Pure and public.

The first rule that fits decides:

    no-cpuset            the container has no cpuset              no CPU
    no-isolated          the host has no isolated CPU             no CPU
    none-in-cpuset       no isolated CPU is in the cpuset         no CPU
    all-isolated         every CPU of the cpuset is isolated      its first CPU
    mixed                some are isolated and some are not       its first housekeeping CPU

By convention a real-time application keeps its slow thread on its first CPU and spins on
the others, so that is the one isolated CPU where an exec gets to run.

>>> eligible_cpu({4, 5, 6, 7, 8, 9}, isolated={4, 5, 6, 7})
8
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Set

RULES = {
    "no-cpuset": "the container has no cpuset",
    "no-isolated": "the host has no isolated CPU",
    "none-in-cpuset": "no isolated CPU is in the cpuset",
    "all-isolated": "every CPU of the cpuset is isolated",
    "mixed": "the cpuset has both isolated and housekeeping CPUs",
}
CHOICES = ("first", "last", "first-core", "housekeeping", "idle", "shared", "auto")


def rule(cpuset: Set[int] | None, isolated: Set[int]) -> str:
    """Return the key in `RULES` that applies. `cpuset` is None or empty if there is none."""
    if not cpuset:
        return "no-cpuset"
    if not isolated:
        return "no-isolated"
    if cpuset.isdisjoint(isolated):
        return "none-in-cpuset"
    return "all-isolated" if cpuset <= isolated else "mixed"


def candidates(cpuset: Set[int] | None, isolated: Set[int]) -> frozenset[int]:
    """Return the CPUs that the rules consider; the eligible CPU is the first of them."""
    if not cpuset or cpuset.isdisjoint(isolated):
        return frozenset()
    return frozenset(cpuset - isolated or cpuset)


def eligible_cpu(cpuset: Set[int] | None, isolated: Set[int]) -> int | None:
    """Return the CPU that the five rules give, or None to leave the exec alone."""
    return min(candidates(cpuset, isolated), default=None)


def eligible_cpus(
    cpuset: Set[int] | None,
    isolated: Set[int],
    choice: str = "first",
    siblings: Set[int] = frozenset(),
    harm: Mapping[int, float] | None = None,
) -> frozenset[int]:
    """Return the candidates that `choice`, one of `CHOICES`, picks.

    `siblings` are the SMT siblings of `eligible_cpu(...)`; only `first-core` uses them.
    `harm` says what an exec would cost on each candidate; `idle` takes the first of the cheapest.
    """
    if choice not in CHOICES:
        raise ValueError(f"choice {choice!r} is not one of {', '.join(CHOICES)}")
    pool = candidates(cpuset, isolated)
    if not pool:
        return pool
    if choice == "last":
        return frozenset({max(pool)})
    if choice == "first-core":
        return pool & {min(pool), *siblings}
    choice = choice_in_effect(cpuset, isolated, choice)
    if choice in ("housekeeping", "shared", "auto"):
        return pool
    costs = harm if harm and choice == "idle" else {}
    return frozenset({min(pool, key=lambda cpu: (costs.get(cpu, 0), cpu))})


def choice_in_effect(cpuset: Set[int] | None, isolated: Set[int], choice: str) -> str:
    """Return `choice`, or what it falls back on in a cpuset that has no housekeeping CPU."""
    if rule(cpuset, isolated) != "all-isolated":
        return choice
    return {"housekeeping": "first", "shared": "idle", "auto": "idle"}.get(choice, choice)
