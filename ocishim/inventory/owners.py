"""Which containers own isolated CPUs. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ..cpulist import NO_CPUS, Cpus
from .entry import Entry

Key = TypeVar("Key")


class Claim(NamedTuple):
    cpus: Cpus = NO_CPUS  # The workload's, so without any shared CPUs.
    is_pooled: bool = False

    @classmethod
    def of(cls, entry: Entry) -> Claim:
        cpus = NO_CPUS if entry.pod.is_pause else entry.cpuset - entry.shared
        return cls(cpus, entry.container.is_pooled)


def owned(claims: Mapping[Key, Claim], isolated: Cpus) -> dict[Key, Cpus]:
    """Return the isolated CPUs of each container that owns any.

    The kubelet's shared pool has every isolated CPU that no pod has taken yet, and owns none.
    """
    users = Counter(cpu for claim in claims.values() for cpu in claim.cpus)
    # Under a DRA driver only its cpuset shows that a Guaranteed pod's container is in the pool.
    pools = {claim.cpus for claim in claims.values() if claim.is_pooled}
    found = {}
    for key, (cpus, _) in claims.items():
        has_one_alone = any(users[cpu] == 1 for cpu in cpus & isolated)
        if cpus not in pools and (has_one_alone or NO_CPUS < cpus <= isolated):
            found[key] = cpus & isolated
    return found
