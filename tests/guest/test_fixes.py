"""Each fix that has a command, on a real kernel: it ends its fault, and harms nothing."""

import re
import string

import pytest

from ocishim.tuning.fix import DECLARED

from ..conftest import require
from ..support import machines, periodic, remedies
from ..support.parts import KUBERNETES, TUNED
from .conftest import booted

pytestmark = pytest.mark.long
# Those of a kernel with no fair server, and of cgroup v1.
OF_OLD_NODES = ["throttle", "end-throttling", "move-process"]


def boot(machine, bed):
    require(TUNED)
    periodic.build(bed)
    with booted(machine, bed, remedies.OFFER) as guest:
        yield guest


def assert_it_works(guest, bed, id):
    seen = guest.run(remedies.attempt, bed, id, seconds=400)
    parts = string.Formatter().parse(DECLARED[id].command)
    command = "".join(re.escape(text) + (".+" if field else "") for text, field, *_ in parts)
    assert re.fullmatch(command, re.search("`(.*?)`", seen.fix)[1])
    assert (seen.left, seen.after, seen.probe) == ("", seen.before, "1")
    assert seen.user_map == ["0", "100000", "65536"]


class TestOldNode:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        yield from boot(machines.OLD_CAUSES, bed)

    @pytest.mark.parametrize("id", OF_OLD_NODES)
    def test_a_fix(self, guest, bed, id):
        assert_it_works(guest, bed, id)


class TestNewNode:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        yield from boot(machines.WATCHED_CLOCK, bed)

    @pytest.mark.parametrize("id", [id for id in remedies.TRIALS if id not in OF_OLD_NODES])
    def test_a_fix(self, guest, bed, id):
        assert_it_works(guest, bed, id)

    def test_no_unit_that_holds_a_workload_is_moved(self, guest, bed):
        fixes = guest.run(remedies.units_that_hold_a_workload, bed)
        assert len(fixes) == 3 and not any("`" in fix for fix in fixes.values()), fixes
        assert "--cpuset-cpus" in fixes["conmon"]

    @pytest.mark.parametrize(
        ("file", "words", "fix"),
        [
            ("drop_caches", "dropped the page cache", "stop writing to vm.drop_caches"),
            ("compact_memory", "compacted memory", "lock its memory"),
        ],
    )
    def test_the_act_is_named(self, guest, bed, file, words, fix):
        rows = guest.run(remedies.acts, bed, f"open('/proc/sys/vm/{file}', 'w').write('1')")
        print(*((row["function"], row["cause"], row["mend"]) for row in rows), sep="\n")
        assert all(row["mend"] for row in rows)
        (row, *_) = (row for row in rows if row["function"] == "lru_add_drain_per_cpu")
        assert (words in row["cause"], fix in row["mend"]) == (True, True)
        (row, *_) = (row for row in rows if row["function"] == "clocksource_watchdog")
        assert row["mend"] == guest.run(remedies.of_setting, "clock-watchdog") != ""

    def test_a_kept_interrupt_stays_and_is_the_workloads(self, guest, bed):
        seen = guest.run(remedies.a_kept_interrupt, bed, seconds=400)
        still = {number for number, cpus in seen.during.items() if cpus == "3"}
        assert still == {seen.own} < {number for number, cpus in seen.before.items() if cpus == "3"}
        assert (seen.finding, seen.after) == ("", seen.before)
        sources = [{row["source"] for row in seen.report[key]} for key in ("own", "intruders")]
        assert ["device" in each for each in sources] == [True, False]

    def test_our_drop_in_replaces_the_sites_affinity(self, guest):
        assert guest.run(remedies.systemd_with_an_affinity_of_its_own) == ["0-2", "0-1"]


class TestKubelet:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        require(KUBERNETES)
        with booted(machines.CAUSES, bed) as guest:
            yield guest

    def test_with_reserved_cgroups(self, guest):
        config = {"kubeReservedCgroup": "/runtime", "systemReservedCgroup": "/system"}
        config["enforceNodeAllocatable"] = ["pods", "kube-reserved", "system-reserved"]
        seen = guest.run(remedies.a_kubelet_with, config, {}, seconds=500)
        assert (seen.checkpoint["policyName"], seen.checkpoint["defaultCpuSet"]) == (
            "static",
            "0-3",
        )
        assert seen.left == []

    def test_with_strict_reservation_in_a_subfolder(self, guest):
        """This guest has booted with isolcpus, which its ordinary pods can't bear."""
        drop_in = {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
        seen = guest.run(remedies.a_kubelet_with, {}, drop_in, seconds=500)
        assert (seen.checkpoint["defaultCpuSet"], seen.left) == ("2-3", ["pool-not-balanced"])
