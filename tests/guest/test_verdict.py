"""The verdict of `ocishim watch`, beside workloads that measure their own lateness."""

import os

import pytest

from ..conftest import require
from ..support import disturbances, machines, periodic
from ..support.disturbances import CPU, LIMIT
from ..support.parts import LONG_PARTS, WORKLOADS
from ..support.watching import brief
from .conftest import booted

pytestmark = pytest.mark.long
SEEDS = int(os.environ.get("OCISHIM_SEEDS", "1"))


def verdict(seen):
    print(brief(seen.report))
    return seen.status, seen.report["verdict"]["result"]


class OnEachKernel:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        require(WORKLOADS)
        require(LONG_PARTS / f"headers-{self.machine.kernel}")
        periodic.build(bed)
        with booted(self.machine, bed) as guest:
            guest.run(disturbances.prepare, self.machine.kernel)
            yield guest

    @pytest.mark.parametrize(
        ("disturbance", "reason", "words"),
        [
            ("stranger", "intruder", "hog"),
            ("interrupts off", "intruder", "stall_with_interrupts_off"),
            ("timer's CPU", "timer", "which had stalled"),
            ("own thread", "thread", "own thread hog"),
            ("freeze", "frozen", "frozen"),
        ],
    )
    def test_the_longest_gap_is_cyclictests_maximum(self, guest, bed, disturbance, reason, words):
        seen = guest.run(disturbances.beside_cyclictest, bed, disturbance)
        worst, row = seen.report["worst"][0], seen.report["threads"][0]
        print(f"{disturbance}: cyclictest {seen.own:.4f} s, watch {worst['seconds']:.4f} s")
        assert verdict(seen) == (1, "fail")
        assert row["longest"] == worst["seconds"] == pytest.approx(seen.own, rel=0.05)
        assert (row["name"], row["judged_as"], row["wakeups"] > 100) == (
            "cyclictest",
            "realtime",
            True,
        )
        if self.machine.kernel == "6.1" and disturbance == "interrupts off":
            words = "only Linux 6.5 and later"
        assert (worst["reason"], words in worst["cause"]) == (reason, True)
        assert sum(gap["seconds"] > 1 for gap in seen.report["worst"]) == 1
        late = [event for event in seen.trace["traceEvents"] if event["name"] == f"late: {reason}"]
        assert late[0]["dur"] == pytest.approx(worst["seconds"] * 1e6)
        if reason == "timer":
            fixed = guest.run(disturbances.after_the_fix_for_a_timer, bed, worst["mend"])
            assert verdict(fixed) == (0, "pass")

    def test_an_undisturbed_cyclictest_passes_and_the_books_balance(self, guest, bed):
        seen = guest.run(disturbances.beside_cyclictest, bed, "none")
        assert verdict(seen) == (0, "pass")
        assert [row for row in seen.report["untraced"] if row["counter"] == "interrupts"] == []

    @pytest.mark.parametrize("seed", range(SEEDS))
    def test_no_verdict_contradicts_the_workloads_clock(self, guest, bed, seed):
        rounds = guest.run(
            disturbances.mixed, bed, f"{self.machine.kernel} {seed}", 12, seconds=900
        )
        for seen in rounds:
            result, longest = verdict(seen)[1], seen.report["threads"][0]["longest"]
            print(f"{seen.round}: {result}; {seen.within:.3f} s, and watch {longest:.3f} s\n")
            assert not (result == "pass" and seen.is_inside and seen.within > LIMIT)
            # A freeze also stops the one that would tell a thread when it was due.
            assert result != "fail" or seen.around > 0.95 * LIMIT or seen.cause == "freeze"
        results = [seen.report["verdict"]["result"] for seen in rounds]
        assert min(map(results.count, ("pass", "fail"))) >= 2 >= results.count("none")

    def test_a_brief_realtime_helper_hides_no_gap(self, guest, bed):
        seen = guest.run(disturbances.beside_a_brief_helper, bed)
        assert (verdict(seen), seen.report["worst"][0]["reason"]) == ((1, "fail"), "thread")
        # The helper may hold up its own main thread too, and for longer.
        longest = {row["name"]: row["longest"] for row in seen.report["threads"]}
        assert longest["cycle"] > LIMIT

    def test_a_stranger_of_the_same_priority_from_before_the_start(self, guest, bed):
        for seen in guest.run(disturbances.a_stranger_from_before_the_start, bed, seconds=400):
            assert verdict(seen) == (1, "fail")
            worst = seen.report["worst"][0]
            assert (worst["seconds"] > 1.9, worst["ran"][0]["pid"]) == (True, seen.stranger)
            assert [hang for hang in seen.report["hung"] if hang["kind"] == "task"] == []


class TestOldKernel(OnEachKernel):
    machine = machines.OLD_CAUSES


class TestNewKernel(OnEachKernel):
    machine = machines.CAUSES

    def test_a_long_nmi(self, guest, bed):
        options = {"migrates": False, "lasting": 10, "limit": 0.1}
        seen = guest.run(disturbances.beside_cyclictest, bed, "NMI", **options)
        worst = seen.report["worst"][0]
        assert (verdict(seen), worst["ran"][0]["source"]) == ((1, "fail"), "nmi")
        assert worst["seconds"] == pytest.approx(seen.own, rel=0.05)

    def test_a_sleep_from_before_the_watch(self, guest, bed):
        seen = guest.run(disturbances.a_slow_timer_from_before_the_watch, bed)
        assert verdict(seen) == (1, "fail")
        assert seen.report["worst"][0]["seconds"] == pytest.approx(seen.own, rel=0.05)

    def test_a_deadline_task_that_yields_is_not_late(self, guest, bed):
        seen = guest.run(disturbances.a_deadline_task_that_yields, bed)
        assert (verdict(seen), seen.report["threads"][0]["wakeups"] > 3) == ((0, "pass"), True)

    def test_watch_and_doctor_tell_of_two_pollers_on_one_cpu(self, guest, bed):
        seen, afterwards = guest.run(disturbances.two_pollers_on_one_cpu, bed, seconds=400)
        assert (verdict(seen), seen.report["worst"][0]["reason"]) == ((1, "fail"), "thread")
        for row in seen.report["threads"]:
            assert row["late_seconds"] > 0.4 * row["seconds"] and "taskset -pc 3" in row["mend"]
        assert "taskset -pc 3" in seen.findings["threads-share-a-cpu"]["mend"]
        assert "threads-share-a-cpu" not in afterwards

    @pytest.mark.parametrize(("kind", "priority"), [("spin", 0), ("sleep", 0), ("sleep", 80)])
    def test_a_workload_that_an_exec_starts_is_judged_at_once(self, guest, bed, kind, priority):
        seen = guest.run(disturbances.started_by_an_exec, bed, kind, priority, "stranger")
        assert verdict(seen) == (1, "fail")
        youngest = max(seen.report["threads"], key=lambda row: row["tid"])
        assert (youngest["name"], youngest["longest"] > 0.5) == ("cycle", True)

    def test_its_init_is_not(self, guest, bed):
        seen = guest.run(disturbances.started_by_an_exec, bed, "spin", 80, "none")
        assert verdict(seen) == (0, "pass")
        assert seen.report["threads"][0]["judged_as"] == "realtime"
        assert [row for row in seen.report["intruders"] if row["name"] == "cycle"] == []

    @pytest.mark.parametrize(("own", "other"), [("1-3", "0-3"), ("2-3", "3")])
    def test_a_newcomers_cpuset_takes_nothing_away(self, guest, bed, own, other):
        seen = guest.run(disturbances.beside_a_newcomer, bed, own, other)
        worst = seen.report["worst"][0]
        assert (verdict(seen), worst["pod"], worst["seconds"] > 0.5) == ((1, "fail"), "ran", True)
        assert {row["cpu"]: row["pod"] for row in seen.report["owners"]}[CPU] == "ran"

    def test_a_vector_with_no_tracepoint_is_counted(self, guest, bed):
        seen = guest.run(disturbances.a_vector_with_no_tracepoint, bed)
        assert verdict(seen) == (2, "none")
        assert "CPU 3 took 3 interrupts (SPU " in seen.report["verdict"]["reason"]

    def test_the_thread_that_unmaps_is_the_sender(self, guest, bed):
        seen = guest.run(disturbances.a_thread_that_unmaps, bed)
        (row,) = (row for row in seen.report["own"] if row["function"] == "flush_tlb_func")
        assert f"thread control ({seen.control}) changed page tables" in row["cause"]
        assert verdict(seen) and {gap["thread"] for gap in seen.report["worst"]} == {"cycle"}

    def test_one_incident_is_one_entry(self, guest, bed):
        *lines, summary = guest.run(disturbances.one_read_of_the_statistics, bed, seconds=400)
        print(*lines, sep="\n")
        for entries in (
            [line for line in lines if line["event"] == "intruder"],
            [line for line in lines if line["event"] == "spike"],
        ):
            (entry,) = (entry for entry in entries if "sysctl" in (entry["cause"] or ""))
            assert entry["cpus"] == [2, 3]
        assert sum("sysctl" in gap["cause"] for gap in summary["worst"]) <= 1

    def test_the_kernels_own_modprobe_is_a_sender(self, guest, bed):
        rows = guest.run(disturbances.a_module_is_loaded, bed, "6.12").report["intruders"]
        flushes = [row for row in rows if row["function"] in ("do_flush_tlb_all", "do_sync_core")]
        assert "modprobe" in {row["sender"] and row["sender"]["name"] for row in flushes}
        assert all(row["sender"] for row in flushes), flushes
