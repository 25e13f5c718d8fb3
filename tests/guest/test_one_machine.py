"""docs/one-machine.md, in a guest that is booted as that page says."""

import re

import pytest

from ..conftest import require
from ..support import engines, machines, walkthrough
from ..support.guest import Guest
from ..support.parts import COMPOSE, PODMAN_5

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest(bed):
    require(machines.ONE_MACHINE.tree)
    with Guest(machines.ONE_MACHINE, bed) as guest:
        guest.run(walkthrough.prepare)
        yield guest


@pytest.mark.parametrize("way", ["podman run", "Quadlet", "docker run", "Compose"])
def test_the_walk_through(guest, way):
    require({"Quadlet": PODMAN_5, "Compose": COMPOSE}.get(way, engines.DOCKER))
    seen = guest.run(walkthrough.walk, way, seconds=600)
    listed, watched, verified = seen.listed, seen.watched, seen.verified
    print(listed, watched, verified)
    assert re.search(r" feed +3 +[1-] +definitive +1 \(shared\)", listed)
    assert "warning" not in listed and listed.endswith("placed in 1 of 1 container(s).\n")
    checks = re.findall(r" exec container=feed .* result=(\S+ cpus=\S+)", watched)
    assert (set(checks), "kind=task" in watched) == ({"placed cpus=1"}, False)
    calls = re.findall(" intruder .* name=call_function.*", watched)
    assert all(" function=" in line and " sender=" in line for line in calls)
    assert ("in feed" in verified, "PASS" in verified) == (True, True)
    assert seen.changed_files == []


def test_dockers_containers_are_found_with_userns_remap(guest, bed):
    require(engines.DOCKER)
    seen = guest.run(walkthrough.with_remapped_users, bed, seconds=500)
    assert " feed " in seen.listed and "needed by container feed;" in seen.undo


def test_rootless_podman(guest, bed):
    seen = guest.run(walkthrough.rootless, bed, seconds=500)
    assert (seen.masks, "root" in seen.warning) == (["2", "2"], True)
    assert [seen.row[key] for key in ("name", "cpus", "acts_as")] == ["mine", [2], "idle"]
    assert "needed by container mine;" in seen.said and "container mine (stopped)" in seen.said
