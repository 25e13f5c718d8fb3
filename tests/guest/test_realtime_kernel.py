"""A guest with a PREEMPT_RT kernel."""

import pytest

from ..support import machines
from ..support.bed import run
from .conftest import assert_shared_probes_answer, booted

pytestmark = pytest.mark.long

OFFER = ("--shared-cpus", "1")


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.REALTIME, bed, OFFER) as guest:
        assert "PREEMPT_RT" in guest.run(run, "uname", "-v", text=True).stdout
        yield guest


def test_shared_probes_beside_loops_on_every_cpu(guest, bed, runtime):
    assert_shared_probes_answer(guest, bed, runtime, OFFER, own="2-3", housekeeping={0, 1})
