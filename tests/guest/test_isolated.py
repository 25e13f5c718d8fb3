"""Guests with nohz_full=4-7 isolcpus=4-7, watched by the kernel's tracer."""

import json

import pytest

from ..support import machines, scenes
from ..support.bed import ocishim
from ..support.scenes import traced_execs
from .conftest import booted

FROM_ISOLCPUS = ("--isolated-from", "isolcpus", "--default-transition", "definitive")
HOUSEKEEPING = {0, 1, 2, 3}


class EveryKernel:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        with booted(self.machine, bed, FROM_ISOLCPUS) as guest:
            yield guest

    @pytest.mark.parametrize("caller", [None, "0-3"], ids=["free", "confined"])
    def test_the_right_mask_and_no_trespass(self, guest, bed, runtime, mode, caller):
        seen = guest.run(traced_execs, bed, runtime, "4-7", mode, caller=caller)
        assert seen.masks == {"4-7" if mode == "temporary" else "4"}
        assert seen.cpus - HOUSEKEEPING == {4}
        assert seen.log == []

    def test_last_is_not_where_a_sleeping_init_would_wake(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "4-7", "temporary", "last")
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"4-7"}, {7})

    def test_a_callers_affinity_on_old_runc(self, guest, bed):
        assert guest.run(scenes.masks_of_a_callers_affinity, bed) == ["6", "5-6"]


class TestOldKernelV1(EveryKernel):
    machine = machines.OLD_KERNEL_V1


class TestOldKernelV2(EveryKernel):
    machine = machines.OLD_KERNEL_V2


class TestNewKernel(EveryKernel):
    machine = machines.NEW_KERNEL

    @pytest.mark.parametrize(
        ("cpus", "choice", "mask", "isolated_used"),
        [
            ("4-7", "first-core", "4-5", {4, 5}),
            ("2-7", "housekeeping", "2-3", set()),
            ("2-7", "first", "2", set()),
        ],
    )
    def test_choices(self, guest, bed, runtime, cpus, choice, mask, isolated_used):
        seen = guest.run(traced_execs, bed, runtime, cpus, "definitive", choice)
        assert seen.masks == {mask}
        assert seen.cpus - HOUSEKEEPING <= isolated_used

    def test_isolcpus_as_the_source_with_a_default_transition(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "5-7", None, options=FROM_ISOLCPUS)
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"5"}, {5})

    def test_a_caller_whose_cpuset_lies_inside_the_containers(self, guest, bed, runtime):
        seen = guest.run(traced_execs, bed, runtime, "0-7", "definitive", caller="2-3")
        assert (seen.masks, seen.cpus - HOUSEKEEPING) == ({"0"}, set())

    def test_a_container_that_nests_cgroups(self, guest, bed, runtime):
        assert guest.run(scenes.masks_when_nested, bed, runtime) == {"6"}

    def test_gates_wait_for_a_fanotify_group(self, guest, bed):
        assert guest.run(scenes.masks_with_one_fanotify_group, bed) == {"4-7"}

    def test_doctor_on_a_real_node(self, guest, bed):
        result = guest.run(ocishim, "doctor", "--json", "--launcher", bed.launcher("old-runc"))
        report = json.loads(result.stdout)
        assert (report["ok"], report["isolated"]) == (True, "4-7")

    @pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
    def test_an_offline_cpu(self, guest, bed, runtime):
        assert guest.run(scenes.masks_around_hotplug, bed, runtime) == [{"4"}, {"5"}]
