"""A guest with nohz_full=4-7 alone, where the scheduler balances over every CPU."""

import pytest

from ..support import busy, machines
from ..support.execs import traced_execs
from ..support.parts import Seen
from .conftest import booted, modes_in_turn

pytestmark = pytest.mark.long

FROM_PARTITIONS = ("--isolated-from", "nohz_full,partition")


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.NOHZ_ONLY, bed, FROM_PARTITIONS) as guest:
        yield guest


def test_definitive_never_trespasses(guest, bed, runtime):
    seen = guest.run(traced_execs, bed, runtime, "4-7", "definitive", count=6)
    assert (seen.masks, seen.cpus & {4, 5, 6, 7}) == ({"4"}, {4})


@modes_in_turn
def test_an_isolated_partition(guest, bed, runtime, mode):
    """The partition's CPUs are not nohz_full, and no task outside it can have them."""
    seen = guest.run(
        traced_execs, bed, runtime, "2-3", mode, partition=True, options=FROM_PARTITIONS
    )
    assert seen.masks == {"2-3" if mode == "temporary" else "2"}
    assert (seen.cpus - {0, 1}, seen.log) == ({2}, [])


@pytest.mark.parametrize(("name", "cpus", "mask"), [("sidecar", "0-1", "0-1"), (None, None, "0-3")])
def test_a_sidecar_and_a_pause_container_start_clean(guest, bed, runtime, name, cpus, mask):
    seen = guest.run(busy.cpus_touched_by_starts, bed, runtime, name, cpus)
    assert seen.touched & {4, 5, 6, 7} == set()
    assert seen.init_mask == ("0" if runtime == "old-runc" else mask)  # That passes its own on.


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_bare_runc_does_not(guest, bed, runtime):
    seen = guest.run(busy.cpus_touched_by_starts, bed, runtime, "sidecar", "0-1", bare=True)
    assert seen.touched - {0, 1}


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_a_create_that_fails_leaves_no_cgroup(guest, bed, runtime):
    seen = guest.run(busy.cgroup_after_a_create_that_fails_early, bed)
    assert seen == Seen(status=1, has_cgroup=False)
