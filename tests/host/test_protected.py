"""Every command and metric agrees on whether probes would take time from a busy thread."""

import json
from contextlib import ExitStack

import pytest

from ocishim.inventory import discover
from ocishim.kubernetes.summary import Summary

from ..support.bed import await_busy, in_pod, ocishim, polling
from ..support.watching import watching

pytestmark = pytest.mark.alone
OFFER = ("--shared-cpus", "1")
# As the chart's pods have it: the node's /proc, and pid and cgroup namespaces of their own.
IN_A_POD = ("unshare", "--pid", "--cgroup", "--fork")


def listed(box, *flags, **options):
    return ocishim("list", *flags, "--root", box.root, "--launcher", box.launcher, **options).stdout


def status_of_the_node(box, monkeypatch):
    monkeypatch.setattr(discover, "state_dirs", lambda *_: [box.state_dir])
    monkeypatch.setattr(Summary, "_examine", lambda *_: None)  # That is doctor.
    return Summary(box.launcher, None).read("Ready")


@pytest.mark.parametrize(
    ("choice", "options", "is_own", "fix"),
    [
        ("first", OFFER, True, "ocishim.exec-cpus: auto"),
        ("idle", OFFER, True, "ocishim.exec-cpus: auto"),
        ("shared", (), True, "--shared-cpus"),
        ("auto", (), True, "--shared-cpus"),
        ("auto", OFFER, False, "Move that thread"),
        ("auto", OFFER, True, None),
        ("shared", OFFER, True, None),
    ],
)
def test_a_pod_that_polls_on_its_only_cpu(bed, monkeypatch, choice, options, is_own, fix):
    with ExitStack() as stack:
        box = bed.container("crun", "0", "definitive", choice, options=options, edit=in_pod("du"))
        box = stack.enter_context(box)
        assert box.explain()["status"] == "placed"
        await_busy(loop := stack.enter_context(polling(0, box.cpuset_dir if is_own else None)))

        report, (fields, events) = box.explain(), status_of_the_node(box, monkeypatch)
        (row,) = json.loads(listed(box, "--json"))["containers"]
        assert report["status"] == row["status"] == ("unprotected" if fix else "placed")
        assert (fields["protected"], fields["unprotected"]) == ((0, 1) if fix else (1, 0))
        assert ("busy-on-eligible" in box.findings()) == bool(fix)
        (event,) = events
        assert event.reason == ("Unprotected" if fix else "Protected")
        if fix:
            for text in (event.message, listed(box), f"{report['reason']} {report['mend']}"):
                assert f"({loop})" in text and fix in text
        with watching(box) as watch:
            watch.await_value("doctor_findings")
            assert f"\nocishim_unprotected_containers {int(bool(fix))}\n" in watch.metrics()
            assert watch.metrics().count(
                f'pod="ran",container="du"}} {int(not fix)}\n'
            ) == 2 - bool(fix)


def test_idle_is_protected_while_it_has_a_free_cpu(bed):
    idle = bed.container("crun", "0-1", "definitive", "idle", options=("--isolated", "0-1"))
    with idle as box, polling(0, box.cpuset_dir):
        assert box.explain()["status"] == "placed"
        with polling(1, box.cpuset_dir):
            assert box.explain()["status"] == "unprotected"


def test_a_probe_is_no_rival_of_the_next_one(bed):
    with bed.container("crun", "0", "definitive") as box:
        box.call(*box.engine_args(["sh", "-c", "while :; do :; done"]), capture_output=False)
        assert box.explain()["status"] == "placed"


def test_the_charts_pods_see_a_containers_threads(bed):
    def edit(config):
        config["process"]["args"] = ["sh", "-c", "while :; do :; done"]

    with bed.container("crun", "0", "definitive", "auto", options=OFFER, edit=edit) as box:
        await_busy(box.pid())
        (row,) = json.loads(listed(box, "--json", prefix=IN_A_POD))["containers"]
        assert (row["status"], row["acts_as"], row["cpus"]) == ("placed", "shared", [1])
