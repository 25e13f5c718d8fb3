"""A guest whose container spins with SCHED_FIFO: the fault itself."""

import pytest

from ..support import busy, execs, machines, shared_cpus
from ..support.parts import Seen
from .conftest import assert_shared_probes_answer, booted, modes_in_turn

pytestmark = pytest.mark.long
DEADLINE = ("--deadline", "12")
OFFER = ("--shared-cpus", "0")
runcs = pytest.mark.parametrize("runtime", ["old-runc", "new-runc"], indirect=True)


@pytest.fixture(scope="module")
def guest(bed):
    with booted(machines.SPINNING, bed, DEADLINE, OFFER) as guest:
        yield guest


@runcs
def test_bare_runc_hangs(guest, bed, runtime):
    seen = guest.run(execs.execs_until_hang, bed, runtime, "temporary", bare=True, count=20)
    assert seen.has_hung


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
    result = guest.run(execs.execs_until_hang, bed, runtime, mode, bare=False, count=20)
    assert result == Seen(masks=[mask] * 20, has_hung=False)


def test_the_deadline_frees_an_init_behind_a_loop_on_the_eligible_cpu(guest, bed, runtime):
    seen = guest.run(execs.exec_behind_a_loop, bed, runtime, DEADLINE)
    (entry,) = seen.log
    assert (seen.status, seen.processes_left) == (-9, [])
    assert "deadline" in entry["msg"]
    assert "waits for CPU 1 behind a real-time thread" in entry["msg"]


def test_doctor_finds_a_loop_on_the_eligible_cpu(guest, bed):
    found = guest.run(execs.findings_beside_loops, bed)
    assert "realtime-on-eligible" in found["1"]
    assert "realtime-on-eligible" not in found["2"]


@modes_in_turn
def test_verify_passes_through_ocishim(guest, bed, runtime, mode):
    seen = guest.run(execs.verify, bed, runtime, mode, "--count", "2")
    report = seen.report
    assert (seen.status, report["verdict"], report["trespass"]) == (0, "pass", [])
    assert report["seconds"]["1"] > 0
    assert {one["mask"] for one in report["execs"]} == {"1-3" if mode == "temporary" else "1"}


def test_verify_fails_on_a_bare_runc_that_trespasses(guest, bed):
    seen = guest.run(execs.verify, bed, "old-runc", "temporary", "--count=8", bare=True)
    assert (seen.status, seen.report["verdict"]) == (1, "fail")
    assert set(seen.report["trespass"]) & {2, 3}


def test_shared_probes_beside_loops_on_every_cpu(guest, bed, runtime):
    assert_shared_probes_answer(guest, bed, runtime, OFFER, own="2-3", housekeeping={0})


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_verify_needs_nothing_of_a_cpu_that_never_yields(guest, bed, runtime):
    assert guest.run(busy.verify_beside_loops, bed, runtime, "2-3", OFFER)["verdict"] == "pass"


def test_shared_cpus_outlast_updates_that_reset_every_mask(guest, bed, runtime):
    seen = guest.run(busy.masks_through_updates, bed, runtime, OFFER, ["2-3", "1-2"])
    assert seen == [Seen(init="2-3", execs={"0"}), Seen(init="1-2", execs={"0"})]


def test_an_update_to_the_same_list_changes_no_mask(guest, bed):
    trial = busy.mask_of_a_pinned_thread_after_the_same_list
    assert guest.run(trial, bed, "old-runc", OFFER, "2-3", 3) == "3"


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_idle_lets_an_exec_run_that_outranks_the_loops(guest, bed, runtime):
    assert guest.run(shared_cpus.idle_probe_above_loops, bed, runtime) in "23"


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_idle_takes_no_deadline_thread_for_a_loop(guest, bed, runtime):
    assert guest.run(shared_cpus.idle_probe_beside_deadline_threads, bed, runtime) in "23"


def test_idle_follows_a_loop_that_moves(guest, bed, runtime):
    assert guest.run(busy.idle_probes, bed, runtime, "2-3", ["2", "3"]) == ["3", "2"]


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_idle_refuses_only_an_exec_that_is_certain_to_hang(guest, bed, runtime):
    trial = busy.idle_probe_beside_loops_everywhere
    seen = guest.run(trial, bed, runtime, "2-3", starve=True)
    assert (seen.status, seen.output, seen.errors.count("\n")) == (255, "", 1)
    assert "--shared-cpus" in seen.errors
    seen = guest.run(trial, bed, runtime, "2-3", starve=False)
    assert (seen.status, seen.output.split()[-1] in "23", seen.errors) == (0, True, "")


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_a_task_that_starves_in_its_execve_holds_nothing_up(guest, bed, runtime):
    seen = guest.run(busy.beside_a_starved_execve, bed, runtime)
    assert (seen.mask, "promise" in seen.findings) == ("3", True)


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_the_deadline_ends_a_call_that_starves_in_an_execve(guest, bed, runtime):
    trial = busy.create_whose_hook_starves_in_its_execve
    seen = guest.run(trial, bed, runtime, DEADLINE)
    (entry,) = seen.log
    assert (seen.status, seen.is_anything_left) == (-9, False)
    assert "is in its execve" in entry["msg"]
