"""docs/one-machine.md, in a guest that is booted as that page says."""

import re

import pytest

from ..conftest import require
from ..support import engines, machines, walkthrough
from ..support.guest import Guest

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest(bed):
    require(machines.ONE_MACHINE.tree)
    with Guest(machines.ONE_MACHINE, bed) as guest:
        guest.run(walkthrough.prepare)
        yield guest


@pytest.mark.parametrize("engine", ["Podman", "Docker"])
def test_the_walk_through(guest, engine):
    require(engines.DOCKER)
    proof, health, changed = guest.run(walkthrough.walk, engine, seconds=500)
    print(*proof)
    listed, watched, verified = proof
    assert re.search(r" feed +3 +[1-] +definitive +1 \(shared\)", listed)
    assert "warning" not in listed and listed.endswith("The transition can work here.\n")
    checks = re.findall(r" exec container=feed .* result=(\S+ cpus=\S+)", watched)
    assert (set(checks), "kind=task" in watched) == ({"placed cpus=1"}, False)
    calls = re.findall(" intruder .* name=call_function.*", watched)
    assert all(" function=" in line and " sender=" in line for line in calls)
    assert ("in feed" in verified, "PASS" in verified) == (True, True)
    assert (health, changed) == ("healthy", [])


def test_rootless_podman(guest, bed):
    masks, row, warning, said = guest.run(walkthrough.rootless, bed, seconds=500)
    assert (masks, row["name"], row["cpus"], row["acts_as"]) == (["2", "2"], "mine", [2], "idle")
    assert "root" in warning
    assert "needed by container mine;" in said and "container mine (stopped)" in said
