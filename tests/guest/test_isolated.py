"""Guests with nohz_full=4-7 isolcpus=4-7, watched by the kernel's tracer."""

import json
import os
from itertools import product

import pytest

from ..support import busy, execs, generated_updates, machines, shared_cpus
from ..support.bed import LAYOUTS, ocishim
from ..support.execs import traced_execs
from ..support.generated_execs import differences
from ..support.parts import MAIN_RUNTIMES, Seen
from .conftest import (
    assert_first_probes_move,
    assert_nests_as_bare_under_auto,
    assert_runs_as_bare_under_auto,
    assert_shared_probes_answer,
    assert_testpmd_polls_as_it_does_bare,
    assert_updates_as_bare,
    booted,
    cores_in_turn,
    in_turn,
)

FROM_ISOLCPUS = ("--isolated-from", "isolcpus", "--default-transition", "definitive")
OFFER = ("--shared-cpus", "0-1")
HOUSEKEEPING = {0, 1, 2, 3}


def pairwise(half):
    """Half of all cases. Each half has every pair, and kernels that act alike share the halves."""
    axes = (MAIN_RUNTIMES, ("temporary", "definitive"), (None, "0-3"))
    cases = product(*map(enumerate, axes))
    chosen = [[value for _, value in case] for case in cases if sum(n for n, _ in case) % 2 == half]
    return pytest.mark.parametrize(("runtime", "mode", "caller"), chosen, indirect=["runtime"])


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def assert_placed(guest, bed, runtime, mode, caller):
    seen = guest.run(traced_execs, bed, runtime, "4-7", mode, caller=caller)
    assert seen.masks == {"4-7" if mode == "temporary" else "4"}
    assert seen.cpus - HOUSEKEEPING == {4}
    assert seen.log == []


def assert_no_difference(guest, bed, runtime, seeds):
    placed = 0
    for seed in range(int(os.environ.get("OCISHIM_SEEDS", seeds))):
        lists = ["4-7", "6-7", "5", "2-5", "2-3"]
        found, count = guest.run(differences, bed, runtime, seed, lists, rounds=4, seconds=300)
        assert not found, "\n".join([f"seed {seed}", *found])
        placed += count
    assert placed


class EveryKernel:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        bed.launcher("crun", *OFFER, *generated_updates.killing_python(bed))
        with booted(self.machine, bed, FROM_ISOLCPUS, OFFER) as guest:
            yield guest

    def test_last_is_not_where_a_sleeping_init_would_wake(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "4-7", "temporary", "last")
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"4-7"}, {7})

    def test_a_callers_affinity_on_old_runc(self, guest, bed):
        assert guest.run(execs.masks_of_a_callers_affinity, bed) == ["6", "5-6"]


class TestOldKernelV1(EveryKernel):
    machine = machines.OLD_KERNEL_V1

    @pairwise(0)
    def test_the_right_mask_and_no_trespass(self, guest, bed, runtime, mode, caller):
        assert_placed(guest, bed, runtime, mode, caller)

    @pytest.mark.long
    @cores_in_turn
    def test_testpmd(self, guest, bed, runtime, cores):
        assert_testpmd_polls_as_it_does_bare(guest, bed, runtime, cores, OFFER)

    @in_turn("choice", ["shared"], ["auto"], runtimes=["old-runc", "crun"])
    def test_generated_creates_and_updates(self, guest, bed, runtime, choice):
        assert_updates_as_bare(guest, bed, runtime, OFFER, choice)

    @pytest.mark.parametrize(
        ("runtime", "image"),
        [("new-runc", "started by an exec"), long("old-runc", "testpmd"), long("crun", "oslat")],
        indirect=["runtime"],
    )
    def test_an_image_under_auto(self, guest, bed, runtime, image):
        assert_runs_as_bare_under_auto(guest, bed, runtime, image, offer="1-3")

    @pytest.mark.long
    @in_turn("inner", ["crun"], runtimes=["new-runc"])
    def test_a_nested_runtime_under_auto(self, guest, bed, runtime, inner):
        assert_nests_as_bare_under_auto(guest, bed, runtime, inner)

    @pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
    def test_first_probes_behind_loops(self, guest, bed, runtime):
        assert_first_probes_move(guest, bed, runtime, own="6-7", offer="1-3")

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_a_first_probe_that_is_killed_before_the_masks_are_put_back(self, guest, bed, runtime):
        args = (bed, runtime, OFFER[1], "4-5", [generated_updates.AFTER_THE_WIDENING])
        assert guest.run(generated_updates.harm_by_killed_probes, *args) == ([], 1)

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_an_exec_takes_back_what_anothers_write_gave_the_workload(self, guest, bed, runtime):
        """As does that of a runtime which was killed, and got that far after its update's end."""
        seen = guest.run(shared_cpus.after_a_late_write, bed, runtime, OFFER, "0-1,5-6")
        assert (seen.before.init_mask, seen.after) == ("0-1,5-6", ("0-1,5-6", {"5-6"}, "5-6"))

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_uninstall_costs_no_thread_its_pin(self, guest, bed, runtime):
        result = guest.run(shared_cpus.after_uninstall, bed, runtime, OFFER)
        assert result == [("4-5", {"4-5"}, "5")] * 2

    def test_explain_knows_that_a_confined_caller_leaves_its_cpuset(self, guest, bed, runtime):
        seen = guest.run(execs.plan_and_exec_of_a_confined_caller, bed, runtime)
        assert (seen.plan["leaves_cpuset"], seen.runtimes_cpuset) == (True, "/")
        assert seen.plan["initial"] == seen.plan["final"] == seen.mask == "4"


@pytest.mark.long
class TestOldKernelV2(EveryKernel):
    machine = machines.OLD_KERNEL_V2

    @pairwise(1)
    def test_the_right_mask_and_no_trespass(self, guest, bed, runtime, mode, caller):
        assert_placed(guest, bed, runtime, mode, caller)

    def test_generated_execs(self, guest, bed, runtime):
        """This kernel needs `final`, which fails the exec if the cgroup was foreseen wrongly."""
        assert_no_difference(guest, bed, runtime, seeds=3)

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    @pytest.mark.parametrize("lists", [["4-5"], ["2,4", "4-5"]], ids=["create", "update"])
    def test_a_kill_before_the_masks_are_put_back(self, guest, bed, runtime, lists):
        """This kernel resets them as the cpuset gets wider."""
        args = (bed, runtime, OFFER[1], lists, [generated_updates.AFTER_THE_WIDENING])
        assert guest.run(generated_updates.harm_by_kills, *args) == ([], 1)

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_a_storm_of_updates_with_kills(self, guest, bed, runtime):
        rounds = 12 * int(os.environ.get("OCISHIM_SEEDS", "1"))
        args = (bed, runtime, OFFER[1], ["4-5", "5-7"], rounds)
        assert guest.run(generated_updates.harm_by_a_storm, *args, seconds=30 * rounds) == []

    @in_turn("when", ["create"], ["update"], ["afterwards"])
    def test_a_partition_takes_no_shared_cpu(self, guest, bed, runtime, when):
        seen = guest.run(shared_cpus.in_a_partition, bed, runtime, OFFER, when)
        assert seen.cpus == ("6-7", {"6-7"}, "6-7")
        assert (seen.partition, seen.nodes_cpus) == ("isolated", "0-5")
        assert "the cpuset is exclusive" in seen.finding["problem"]

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_a_shared_cpu_that_goes_offline_and_returns_is_reported(self, guest, bed, runtime):
        seen = guest.run(shared_cpus.across_hotplug, bed, runtime, OFFER)
        assert (seen.mask, seen.fixed_mask) == ("0-1,4-5", "4-5")
        assert "offline" in seen.finding["consequence"]

    @pytest.mark.parametrize(
        ("runtime", "controllers", "depth", "cpu"),
        [
            ("old-runc", "+cpuset", 3, 6),
            ("new-runc", "+cpuset", 1, 6),
            ("new-runc", "+pids", 2, 4),
            ("crun", "+cpuset +pids", 2, 6),
        ],
        indirect=["runtime"],
    )
    def test_a_container_that_nests_cgroups(self, guest, bed, runtime, controllers, depth, cpu):
        result = guest.run(execs.masks_when_nested, bed, runtime, controllers, depth)
        assert result == Seen(masks={str(cpu)}, explained=[cpu], log=[])


@pytest.mark.long
class TestNewestKernel(EveryKernel):
    machine = machines.NEWEST_KERNEL

    @pairwise(0)
    def test_the_right_mask_and_no_trespass(self, guest, bed, runtime, mode, caller):
        assert_placed(guest, bed, runtime, mode, caller)

    @pytest.mark.parametrize("runtime", ["unstable-runc", "unstable-crun"], indirect=True)
    def test_the_runtimes_of_its_suite(self, guest, bed, runtime, mode):
        assert_placed(guest, bed, runtime, mode, "0-3" if mode == "definitive" else None)


class TestNewKernel(EveryKernel):
    machine = machines.NEW_KERNEL

    @pairwise(1)
    def test_the_right_mask_and_no_trespass(self, guest, bed, runtime, mode, caller):
        assert_placed(guest, bed, runtime, mode, caller)

    @in_turn(
        "cpus,choice,mask,isolated_used",
        ("4-7", "first-core", "4-5", {4, 5}),
        ("2-7", "housekeeping", "2-3", set()),
        ("2-7", "first", "2", set()),
        ("2-7", "housekeeping", "2-3", set()),
        ("4-7", "first-core", "4-5", {4, 5}),
    )
    def test_choices(self, guest, bed, runtime, cpus, choice, mask, isolated_used):
        seen = guest.run(traced_execs, bed, runtime, cpus, "definitive", choice)
        assert seen.masks == {mask}
        assert seen.cpus - HOUSEKEEPING <= isolated_used

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_isolcpus_as_the_source_with_a_default_transition(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "5-7", None, options=FROM_ISOLCPUS)
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"5"}, {5})

    def test_a_caller_whose_cpuset_lies_inside_the_containers(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "0-7", "definitive", caller="2-3")
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"0"}, set())

    @in_turn("controllers", ["+cpuset"], ["+cpuset +memory"])
    def test_a_container_that_nests_cgroups(self, guest, bed, runtime, controllers):
        seen = guest.run(execs.masks_when_nested, bed, runtime, controllers, 1)
        assert seen == Seen(masks={"6"}, explained=[6], log=[])

    @pytest.mark.parametrize("runtime", ["old-runc", "new-runc"], indirect=True)
    def test_runc_follows_an_init_that_has_left_its_cgroup(self, guest, bed, runtime):
        seen = guest.run(execs.masks_when_init_has_left, bed, runtime)
        assert seen == Seen(masks={"6"}, explained=[6])

    def test_the_gate_leaves_runc_in_its_callers_cgroup(self, guest, bed):
        assert guest.run(execs.cgroup_of_a_gated_runc, bed) == "outer/inner"

    def test_no_wait_where_fanotify_is_switched_off(self, guest, bed):
        seen = guest.run(execs.exec_with_no_fanotify_group, bed)
        assert (seen.mask, seen.sleeps) == ("4", 0)
        assert (seen.record["count"], "fanotify" in seen.record["reason"]) == (1, True)

    def test_gates_wait_for_a_fanotify_group(self, guest, bed):
        assert guest.run(execs.masks_with_one_fanotify_group, bed) == {"4-7"}

    def test_doctor_on_a_real_node(self, guest, bed):
        result = guest.run(ocishim, "doctor", "--json", "--launcher", bed.launcher("old-runc"))
        report = json.loads(result.stdout)
        assert (report["ok"], report["isolated"]) == (True, "4-7")

    @pytest.mark.long
    @pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
    def test_generated_execs(self, guest, bed, runtime):
        assert_no_difference(guest, bed, runtime, seeds=2)

    def test_shared_cpus_outlast_updates(self, guest, bed, runtime):
        seen = guest.run(busy.masks_through_updates, bed, runtime, OFFER, ["4-5", "5-7"])
        assert seen == [Seen(init="4-5", execs={"0-1"}), Seen(init="5-7", execs={"0-1"})]

    @cores_in_turn
    def test_testpmd(self, guest, bed, runtime, cores):
        assert_testpmd_polls_as_it_does_bare(guest, bed, runtime, cores, OFFER)

    @in_turn("layout", *([layout] for layout in LAYOUTS))
    def test_a_shared_container_sees_its_own_cpus(self, guest, bed, runtime, layout):
        seen = guest.run(
            shared_cpus.through_updates, bed, runtime, OFFER, layout, [None, "4-5", "5-7"]
        )
        assert seen[1:] == [("0-1,4-5", {"4-5"}, "4-5"), ("0-1,5-7", {"5-7"}, "5-7")]

    @in_turn("choice", ["shared"], ["auto"], runtimes=["new-runc", "crun"])
    def test_generated_creates_and_updates(self, guest, bed, runtime, choice):
        assert_updates_as_bare(guest, bed, runtime, OFFER, choice)

    @pytest.mark.parametrize(
        ("runtime", "image"),
        [("crun", "testpmd"), long("new-runc", "oslat"), long("old-runc", "started by an exec")],
        indirect=["runtime"],
    )
    def test_an_image_under_auto(self, guest, bed, runtime, image):
        assert_runs_as_bare_under_auto(guest, bed, runtime, image, offer="2-3")

    @pytest.mark.long
    @in_turn("inner", ["new-runc"], runtimes=["old-runc"])
    def test_a_nested_runtime_under_auto(self, guest, bed, runtime, inner):
        assert_nests_as_bare_under_auto(guest, bed, runtime, inner)

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_first_probes_behind_loops(self, guest, bed, runtime):
        assert_first_probes_move(guest, bed, runtime, own="6-7", offer="2-3")

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_a_thread_that_is_pinned_to_the_only_cpu_keeps_its_pin(self, guest, bed, runtime):
        masks = guest.run(shared_cpus.pinned_and_unpinned, bed, runtime, OFFER, "4", "1,4")
        assert masks == Seen(pinned="4", unpinned="1,4")

    def test_doctor_sees_a_command_whose_cpu_an_update_took(self, guest, bed):
        seen = guest.run(busy.findings_after_an_update_takes_an_execs_cpu, bed)
        assert (seen.mask, "exec-roams" in seen.findings) == ("5-7", True)

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_idle_beside_the_fair_server_and_without_it(self, guest, bed, runtime):
        trial = busy.idle_probe_beside_loops_everywhere
        assert guest.run(trial, bed, runtime, "7", starve=False).status == 0
        assert guest.run(trial, bed, runtime, "7", starve=True).status == 255

    @pytest.mark.parametrize("runtime", ["crun"], indirect=True)
    def test_idle_prefers_a_quiet_core(self, guest, bed, runtime):
        first, second = guest.run(busy.idle_probes, bed, runtime, "4-7", ["4", "7"])
        assert (first, second in ("4", "5")) == ("6", True)

    def test_shared_probes_beside_loops_on_every_cpu(self, guest, bed, runtime):
        assert_shared_probes_answer(
            guest, bed, runtime, OFFER, own="6-7", housekeeping=HOUSEKEEPING
        )

    @pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
    def test_an_offline_cpu(self, guest, bed, runtime):
        assert guest.run(execs.masks_around_hotplug, bed, runtime) == [{"4"}, {"5"}]
