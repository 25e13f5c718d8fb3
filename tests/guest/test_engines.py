"""A guest with systemd as PID 1, and nohz_full=2-3.

conda-forge builds crun without systemd and eBPF, which these callers need.
"""

import pytest

from ..conftest import require
from ..support import engines, machines
from .conftest import booted

DEADLINE = ("--deadline", "5")
DEFAULT = ("--default-transition", "definitive")
MASKS = {"temporary": {"2-3"}, "definitive": {"2"}}
runcs = pytest.mark.parametrize("runtime", ["old-runc", "new-runc"], indirect=True)


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.SYSTEMD, bed, DEADLINE, DEFAULT) as guest:
        yield guest


@runcs
def test_the_systemd_cgroup_driver(guest, bed, runtime, mode):
    before, after, cgroup, log = guest.run(engines.with_the_systemd_driver, bed, runtime, mode)
    assert (before, after, log) == (MASKS[mode], {"1-3" if mode == "temporary" else "1"}, [])
    assert cgroup.startswith("0::/system.slice/test-")


@runcs
def test_the_deadline_ends_a_wait_for_systemd(guest, bed, runtime):
    status, log, has_state = guest.run(
        engines.create_while_the_bus_is_stuck, bed, runtime, DEADLINE
    )
    assert (status, has_state) == (-9, False)
    assert ["create passed its deadline" in entry["msg"] for entry in log] == [True]


@pytest.mark.parametrize(
    ("runtime", "mode"),
    [("old-runc", "temporary"), ("new-runc", "definitive")],
    indirect=["runtime"],
)
def test_podman(guest, bed, runtime, mode):
    assert guest.run(engines.under_podman, bed, runtime, mode) == (MASKS[mode], 3, b"")


def test_docker(guest, bed):
    require(engines.DOCKER)
    runtimes = {"plain": bed.launcher("old-runc"), "default": bed.launcher("old-runc", *DEFAULT)}
    results, log = guest.run(engines.under_docker, bed, runtimes, seconds=300)
    assert results == {"plain": ({"2-3"}, 3, b""), "default": ({"2"}, 3, b"")}
    assert "failed to parse" not in log
