"""From a node that has only nohz_full to a quiet one, with Debian's tuned."""

import re
from dataclasses import replace

import pytest

from ..conftest import require
from ..support import machines, tuning
from ..support.parts import TUNED
from .conftest import booted

pytestmark = pytest.mark.long
SECONDS = 20
NOISE = {"irq-on-isolated", "irq-default", "workqueue-on-isolated"}
BOOT = {"balanced-isolated", "systemd-affinity"}


@pytest.fixture(scope="module")
def seen(bed):
    require(TUNED)
    with booted(machines.UNTUNED, bed) as guest:
        stock = guest.run(tuning.install, bed)
        seen = guest.run(tuning.first_boot, bed, SECONDS, seconds=900)
        return seen | {"stock": stock, "by hand": guest.run(tuning.by_hand, bed, seconds=400)}


def warnings(findings):
    return {id for id, one in findings.items() if one["severity"] != "note"}


def test_a_stock_profile_moves_a_pinned_thread_and_doctor_says_so(seen):
    mask, findings = seen["under the stock profile"]
    assert (mask, "tuned-moves-threads" in findings) == ("1", True)
    assert {"cpu-partitioning", "realtime"} <= seen["stock"]
    assert not {"throughput-performance", "openshift-node"} & seen["stock"]


def test_the_profile_leaves_only_findings_that_need_a_boot(seen):
    before, after = seen["findings"]
    assert (warnings(before), warnings(after), seen["errors"]) == (NOISE | BOOT, BOOT, [])
    assert {after[id]["stage"] for id in BOOT} == {"boot"}
    assert "node-wide" in before.keys() - after.keys()


def test_it_builds_on_the_active_profile(seen):
    assert seen["values"][1]["/proc/sys/vm/swappiness"] == "11\n"


def test_no_pinned_thread_moves(seen):
    assert (seen["masks"], seen["a later thread"]) == ({"3"}, "2")


def test_stopping_tuned_puts_every_value_back(seen):
    before, during, after = seen["values"]
    assert after == before != during


def test_watch_counts_no_device_and_no_unbound_work_afterwards(seen):
    (before, first), (after, second) = seen["counts"]
    print(f"untuned: {dict(before)}\nwith the profile: {dict(after)}")
    assert before["device"] > 20 and after["device"] < 5
    names = [{row["name"][:9] for row in report["intruders"]} for report in (first, second)]
    assert ["kworker/u" in each for each in names] == [True, False], names


def test_without_tuned_each_finding_has_a_command_that_works(seen):
    before, after, advice = seen["by hand"]
    assert warnings(before) == NOISE | BOOT | {"irqbalance"}
    assert warnings(after) == BOOT
    assert "smp_affinity_list" in advice["device"]


def test_a_boot_with_the_printed_line_leaves_no_warning(seen, bed):
    (line,) = re.findall("(?m)^nohz_full=.*", seen["printed"])
    with booted(replace(machines.UNTUNED, cmdline=line), bed) as guest:
        findings, (counts, _), status, text = guest.run(
            tuning.second_boot, bed, SECONDS, seconds=600
        )
    print(f"after the boot: {dict(counts)}\n{text}")
    assert (warnings(findings), status) == (set(), 0)
    assert "In both modes" in findings["promise"]["consequence"]
