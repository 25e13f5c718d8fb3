"""A guest with nohz_full=4-7 alone, where the scheduler balances over every CPU."""

import pytest

from ..support import machines
from ..support.scenes import traced_execs
from .conftest import booted

FROM_PARTITIONS = ("--isolated-from", "nohz_full,partition")


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.NOHZ_ONLY, bed, FROM_PARTITIONS) as guest:
        yield guest


def test_definitive_never_trespasses(guest, bed, runtime):
    seen = guest.run(traced_execs, bed, runtime, "4-7", "definitive", count=6)
    assert (seen.masks, seen.cpus & {4, 5, 6, 7}) == ({"4"}, {4})


def test_an_isolated_partition(guest, bed, runtime, mode):
    """The partition's CPUs are not nohz_full, and no task outside it can have them."""
    seen = guest.run(
        traced_execs, bed, runtime, "2-3", mode, partition=True, options=FROM_PARTITIONS
    )
    assert seen.masks == {"2-3" if mode == "temporary" else "2"}
    assert (seen.cpus - {0, 1}, seen.log) == ({2}, [])
