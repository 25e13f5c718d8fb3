"""A guest whose container spins with SCHED_FIFO: the fault itself."""

import pytest

from ..support import machines, scenes
from .conftest import booted

DEADLINE = ("--deadline", "12")
runcs = pytest.mark.parametrize("runtime", ["old-runc", "new-runc"], indirect=True)


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.SPINNING, bed, DEADLINE) as guest:
        yield guest


@runcs
def test_bare_runc_hangs(guest, bed, runtime):
    _, hung = guest.run(scenes.execs_until_hang, bed, runtime, "temporary", bare=True, count=20)
    assert hung


@pytest.mark.parametrize(
    ("runtime", "mode", "mask"),
    [
        ("old-runc", "temporary", "1-3"),
        ("new-runc", "definitive", "1"),
        ("crun", "temporary", "1-3"),
    ],
    indirect=["runtime"],
)
def test_no_exec_hangs_through_ocishim(guest, bed, runtime, mode, mask):
    result = guest.run(scenes.execs_until_hang, bed, runtime, mode, bare=False, count=20)
    assert result == ([mask] * 20, False)


def test_the_deadline_frees_an_init_behind_a_loop_on_the_eligible_cpu(guest, bed, runtime):
    status, log, left = guest.run(scenes.exec_behind_a_loop, bed, runtime, DEADLINE)
    (entry,) = log
    assert (status, left) == (-9, [])
    assert "deadline" in entry["msg"]
    assert "waits for CPU 1 behind a real-time thread" in entry["msg"]


def test_doctor_finds_a_loop_on_the_eligible_cpu(guest, bed):
    found = guest.run(scenes.findings_beside_loops, bed)
    assert "realtime-on-eligible" in found["1"]
    assert "realtime-on-eligible" not in found["2"]


def test_verify_passes_through_ocishim(guest, bed, runtime, mode):
    status, report = guest.run(scenes.verify, bed, runtime, mode, "--count", "2")
    assert (status, report["verdict"], report["trespass"]) == (0, "pass", [])
    assert report["seconds"]["1"] > 0
    assert {one["mask"] for one in report["execs"]} == {"1-3" if mode == "temporary" else "1"}


def test_verify_fails_on_a_bare_runc_that_trespasses(guest, bed):
    status, report = guest.run(scenes.verify, bed, "old-runc", "temporary", "--count=8", bare=True)
    assert (status, report["verdict"]) == (1, "fail")
    assert set(report["trespass"]) & {2, 3}
