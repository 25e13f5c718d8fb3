"""CRIU, which refuses a container that has the view."""

import pytest

from ..support import auto, machines
from ..support.guest import Guest
from .conftest import in_turn

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest(bed):
    with Guest(machines.CHECKPOINTS, bed) as guest:
        yield guest


@in_turn("choice", ["shared"], ["auto"], runtimes=["old-runc", "new-runc"])
def test_a_checkpoint_and_its_restore(guest, bed, runtime, choice):
    seen = guest.run(auto.checkpoint_and_restore, bed, runtime, choice, seconds=900)
    assert seen == [("1-3", ("1-5", {"4-5"}, "5"))] * 2
