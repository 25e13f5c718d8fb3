"""`ocishim watch` names the function and the sender, and its fixes work."""

import pytest

from ..conftest import require
from ..support import causes, machines
from ..support.causes import row_of, rows_of
from ..support.parts import WORKLOADS
from ..support.watching import value
from .conftest import booted

pytestmark = pytest.mark.long
FOUR = [
    ("__rdmsr_safe_on_cpu", "telegraf"),
    ("refresh_vm_stats", "collectd"),
    ("flush_tlb_func", "ksmd"),
    ("tick_nohz_handler", "backup"),
]


class TestNewKernel:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        with booted(machines.CAUSES, bed) as guest:
            yield guest

    @pytest.fixture(scope="class")
    def reports(self, guest, bed):
        return guest.run(causes.named_and_fixed, bed, FOUR, seconds=400)

    @pytest.mark.parametrize(("function", "sender"), FOUR)
    def test_an_intruder_is_named_and_its_fix_works(self, reports, function, sender):
        before, pids, after = reports
        print(row := row_of(before, function, sender))
        assert row["count"] > 3 and sender in row["cause"]
        if sender in pids:
            assert (row["sender"]["pid"], row["sender"]["unit"]) == (
                pids[sender],
                f"{sender}.service",
            )
        assert rows_of(after, function, sender) == []

    def test_a_tick_for_a_workers_sake_has_the_fix_of_that_work(self, reports):
        work = row_of(reports[0], "refresh_vm_stats", "collectd")
        assert row_of(reports[0], "tick_nohz_handler", "collectd")["mend"] == work["mend"]
        assert rows_of(reports[2], "tick_nohz_handler", "collectd") == []

    def test_the_tick_has_its_reason(self, reports):
        assert row_of(reports[0], *FOUR[-1])["reason"] == "sched"

    def test_a_sender_in_a_pod(self, guest, bed):
        as_root, as_user = guest.run(causes.a_pod_reads_the_statistics, bed, seconds=400)
        row = row_of(as_root, "refresh_vm_stats", "collectd")
        assert (row["sender"]["pod"], row["sender"]["unit"]) == ("agent", None)
        assert "in pod telco/agent/du" in row["cause"] and "other than root" in row["mend"]
        assert rows_of(as_user, "refresh_vm_stats", "collectd") == []

    def test_the_owners_packets_and_timers_are_its_own(self, guest, bed):
        report, metrics = guest.run(causes.own_packets_and_timers, bed, seconds=300)
        functions = {"net_rx_action", "sched_ttwu_pending"}  # Its timer expires on another CPU.
        own = {row["function"]: row["count"] for row in report["own"]}
        assert all(own[name] > 20 for name in functions), own
        others = [row for row in report["intruders"] if row["cpu"] == causes.CPU]
        assert sum(row["count"] for row in others if row["function"] in functions) < 5, others
        assert value(metrics, 'own_seconds_total{cpu="3",source="softirq"}') > 0

    def test_a_quota_keeps_the_tick_running(self, guest, bed):
        before, after = guest.run(causes.a_quota_keeps_the_tick, bed, seconds=300)
        row = row_of(before, "tick_nohz_handler", None)
        assert (row["reason"], "quota of telco/ran/du" in row["mend"]) == ("sched", True)
        later = sum(row["count"] for row in rows_of(after, "tick_nohz_handler", None))
        assert row["count"] > 100 > 5 * later

    def test_the_poll_for_hardware_errors_has_a_fix_and_its_price(self, guest, bed):
        before, after = guest.run(causes.the_poll_for_hardware_errors, bed, seconds=300)
        row = row_of(before, "mce_timer_fn", None)
        assert "hardware errors" in row["cause"] and "can't log" in row["mend"]
        assert rows_of(after, "mce_timer_fn", None) == []

    def test_a_host_task_gets_a_line_each_time(self, guest, bed):
        lines = guest.run(causes.a_short_and_a_long_hog, bed, seconds=300)
        spikes = [one for one in lines if one["event"] == "spike"]
        spikes = [one for one in spikes if one["ran"][0]["name"] == "hog"]
        assert [one["seconds"] > 3 for one in spikes] == [False, True]
        assert len({one["ran"][0]["pid"] for one in spikes}) == 2
        rows = [one for one in lines if one["event"] == "intruder" and one["name"] == "hog"]
        assert rows[0]["seconds"] < 1 and rows[-1]["seconds"] > 3
        assert {one["unit"] for one in rows} == {"hog.service"}

    def test_each_hang_has_a_fix_that_ends_it(self, guest, bed):
        agent, worker = guest.run(causes.hangs_and_fixes, bed, seconds=400)
        print(agent, worker)
        assert "backup.service AllowedCPUs=0-1" in agent["mend"]
        assert "fair_server/cpu3" in worker["mend"] and worker["function"]

    def test_the_longest_gap_is_oslats_maximum(self, guest, bed):
        require(WORKLOADS)
        # oslat also counts any time in which the emulator runs another CPU, so the gap is long.
        most, status, report = guest.run(causes.beside_oslat, bed, 4, seconds=400)
        worst = report["worst"][0]
        print(f"oslat {most:.4f} s, watch {worst['seconds']:.4f} s")
        assert worst["seconds"] == pytest.approx(most, rel=0.02)
        assert (status, report["verdict"]["result"], worst["ran"][0]["name"]) == (1, "fail", "hog")

    def test_a_pass_needs_an_owner_at_work(self, guest, bed):
        (idle, why), (busy, text) = guest.run(causes.verdicts, bed, seconds=300)
        assert (idle, busy) == (2, 0)
        assert "result=none" in why and "result=pass" in text and "cpus=3" in text


class TestOldKernel:
    @pytest.fixture(scope="class")
    def guest(self, bed):
        with booted(machines.OLD_CAUSES, bed) as guest:
            yield guest

    def test_it_names_the_functions_and_no_sender_of_a_call(self, guest, bed):
        before, pids, _ = guest.run(causes.named_and_fixed, bed, [], seconds=400)
        for function in ("rdmsr", "flush_tlb_func"):
            assert "sender is unknown" in row_of(before, function, None)["cause"]
        assert not any(row["sender"] for row in before["intruders"] if row["source"] == "ipi")
        assert "leave /dev/cpu/3/msr alone" in row_of(before, "rdmsr", None)["mend"]
        # These two this kernel does tell.
        assert row_of(before, "refresh_vm_stats", "collectd")["sender"]["pid"] == pids["collectd"]
        assert row_of(before, "tick_sched_timer", "backup")["sender"]["unit"] == "backup.service"

    def test_a_task_that_the_owner_preempts_is_hung(self, guest, bed):
        pid, line = guest.run(causes.a_task_that_the_owner_preempts, bed, seconds=400)
        assert (line["pid"], line["unit"]) == (pid, "backup.service")

    def test_each_hang_has_a_fix_that_ends_it(self, guest, bed):
        agent, worker = guest.run(causes.hangs_and_fixes, bed, seconds=400)
        assert "taskset" in agent["mend"] and "sched_rt_runtime_us" in worker["mend"]
