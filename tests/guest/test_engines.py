"""A guest with systemd as PID 1, and nohz_full=2-3.

conda-forge builds crun without systemd and eBPF, which these callers need. Debian's has both.
"""

import pytest

from ..conftest import require
from ..support import busy, engines, machines, shared_cpus
from ..support.parts import RUNTIMES, Seen
from .conftest import assert_first_probes_move, booted, in_turn

pytestmark = pytest.mark.long

DEADLINE = ("--deadline", "5")
DEFAULT = ("--default-transition", "definitive")
OFFER = ("--shared-cpus", "1")
ONE_HOUSEKEEPING = ("--housekeeping", "0")  # The scheduler still balances over CPU 1.
MASKS = {"temporary": {"2-3"}, "definitive": {"2"}}
runcs = pytest.mark.parametrize("runtime", ["old-runc", "new-runc"], indirect=True)


@pytest.fixture(scope="module")
def guest(bed):
    require(RUNTIMES["unstable-crun"])
    bed.launcher("unstable-crun", *OFFER)
    with booted(machines.SYSTEMD, bed, DEADLINE, DEFAULT, OFFER, ONE_HOUSEKEEPING) as guest:
        yield guest


@in_turn("mode", ["definitive"], ["temporary"], runtimes=["old-runc", "new-runc"])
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


def assert_shared_cpus_last(guest, bed, runtime):
    """Through updates, and a `systemctl daemon-reload` after each."""
    layout = "namespace" if runtime == "old-runc" else "privileged"
    args = (bed, runtime, OFFER, layout, ["2-3", "0,2", "3"])
    seen = guest.run(shared_cpus.through_updates, *args, with_systemd=True)
    assert seen == [("1-3", {"2-3"}, "2-3"), ("0,2", {"0,2"}, "0,2"), ("1,3", {"3"}, "3")]
    trial = busy.masks_through_updates
    seen = guest.run(trial, bed, runtime, OFFER, ["2-3", "3"], with_systemd=True)
    assert seen == [Seen(init="2-3", execs={"1"}), Seen(init="3", execs={"1"})]


@pytest.mark.parametrize("runtime", ["old-runc", "new-runc", "unstable-crun"], indirect=True)
def test_shared_cpus_with_the_systemd_driver(guest, bed, runtime):
    assert_shared_cpus_last(guest, bed, runtime)


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
@pytest.mark.parametrize("bare", [False, True])
def test_a_sidecar_starts_clean_with_the_systemd_driver(guest, bed, runtime, bare):
    args = (bed, runtime, "sidecar", "0", ONE_HOUSEKEEPING)
    seen = guest.run(busy.cpus_touched_by_starts, *args, bare=bare, with_systemd=True)
    assert (seen.touched != {0}, seen.init_mask) == (bare, "0")


@pytest.mark.parametrize(
    ("runtime", "where", "status"),
    [("new-runc", "config", 0), ("new-runc", "exec", 0), ("crun", "config", 1)],
    indirect=["runtime"],
)
def test_a_deadline_task_runs_as_it_does_bare(guest, bed, runtime, where, status):
    """Bare crun creates such a container, but sets an exec's policy before that has left CPU 0."""
    seen = guest.run(shared_cpus.with_a_deadline_policy, bed, runtime, OFFER, where)
    assert (seen.ours, seen.bare.status) == (seen.bare, status)
    assert "SCHED_DEADLINE" in seen.record


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_a_cpuset_that_systemd_would_not_know_of_is_not_widened(guest, bed, runtime):
    seen = guest.run(shared_cpus.while_systemctl_fails, bed, runtime, OFFER)
    assert (seen.before, seen.after) == (("2-3", {"2-3"}, "2-3"), ("1-3", {"2-3"}, "2-3"))
    assert "systemctl could not" in seen.finding["problem"]


@pytest.mark.parametrize("runtime", ["new-runc", "unstable-crun"], indirect=True)
def test_first_probes_under_auto_with_the_systemd_driver(guest, bed, runtime):
    assert_first_probes_move(guest, bed, runtime, own="2-3", offer="1", with_systemd=True)


def test_a_kernel_without_rt_group_sched_does_not_throttle(guest):
    assert guest.run(shared_cpus.rt_limit_with_the_default_sysctl, 3) == "the fair server"


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_shared_cpus_with_the_systemd_driver_on_cgroup_v1(bed, runtime):
    with booted(machines.SYSTEMD_V1, bed, OFFER) as guest:
        assert_shared_cpus_last(guest, bed, runtime)
