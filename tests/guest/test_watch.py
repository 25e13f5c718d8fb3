"""`ocishim watch` on real isolated CPUs, and the .deb that runs it as a service."""

import pytest

from ..conftest import require
from ..support import intruders, machines, workloads
from ..support.parts import WORKLOADS
from .conftest import booted

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest(bed, packages):
    bed.launcher("new-runc", *intruders.OFFER)
    with booted(machines.WATCHED, bed) as guest:
        yield guest


@pytest.fixture(scope="module")
def report(guest, bed):
    return guest.run(intruders.every_kind, bed, seconds=400)


def rows(report, key="intruders", **wanted):
    found = (row for row in report[key] if wanted.items() <= row.items())
    return {(row["cpu"], row["source"], row["pod"], row["container"]) for row in found}


def test_it_names_a_host_process(report):
    assert rows(report, name="basename", kind="task") == {(5, "host", None, None)}


def test_it_names_another_pods_probe(report):
    assert rows(report, name="uname") == {(2, "exec", "pool", "du")}


def test_it_names_a_first_probe(report):
    assert rows(report, name="id") == rows(report, pod="first") == {(4, "exec", "first", "du")}


def test_it_names_a_kernel_thread_and_an_interrupt(report):
    workers = [row for row in report["intruders"] if row["source"] == "kworker"]
    assert {row["cpu"] for row in workers} == {2, 3, 4, 5}
    assert all(row["name"].startswith(f"kworker/{row['cpu']}:") for row in workers)
    assert (3, "timer", None, None) in rows(report, kind="irq", name="local_timer")


def test_it_names_a_hung_exec(report):
    assert rows(report, "hung", kind="task") == {(3, "exec", "pool", "du")}
    assert all(row["seconds"] > 1 for row in report["hung"])


def test_it_is_silent_about_the_owner_and_its_shared_probes(report):
    assert {row["cpu"]: row["pod"] for row in report["owners"]} == {
        2: "ran",
        3: "ran",
        4: "first",
        5: "first",
    }
    assert rows(report, pod="ran") == set()
    audit = [
        (e["pod"], e["command"], e["cpus"], e["isolated_seconds"] > 0) for e in report["execs"]
    ]
    assert audit == [("ran", "/bin/true", [1], False)] * 2 + [("first", "/bin/id", [4], True)]


@pytest.mark.parametrize(
    ("image", "name", "words"),
    [
        ("oslat", "oslat", "the container's cpuset.cpus as an option"),
        ("exec", "spin", 'taskset -c "$OCISHIM_CPUS"'),
    ],
    ids=["oslat", "exec"],
)
def test_a_workload_on_a_shared_cpu_is_named_with_a_fix_that_works(guest, bed, image, name, words):
    require(WORKLOADS)
    before, after = guest.run(workloads.named_and_fixed, bed, intruders.OFFER, image, seconds=1200)
    print(f"named after {before['seconds']:.0f} s")
    (line,) = before["lines"]
    assert (line["cpu"], line["name"], line["pod"], words in line["mend"]) == (1, name, "ran", True)
    assert before["findings"]["busy-on-shared"]["mend"] == line["mend"]
    assert (before["moved to"], after["masks"]) == ("2", {"2"})
    assert (after["intruders"], after["busy"], after["findings"]) == ([], [], set())


def test_what_was_there_before_it(guest, bed):
    report = guest.run(intruders.older_than_the_watch, bed, seconds=300)
    assert rows(report, "hung", kind="task") == {(2, "exec", "ran", "du")}
    (loop,) = (row for row in report["intruders"] if row["kind"] == "task")
    assert (loop["cpu"], loop["name"], loop["count"], loop["seconds"] > 0.5) == (2, "spin", 1, True)


def test_a_second_tracer_sees_nothing_of_it(guest, bed):
    used, interrupts, switches = guest.run(intruders.seen_by_a_second_tracer, bed, seconds=400)
    assert set() < used <= {0, 1}
    assert (interrupts, switches > 20) == ([], True)


def test_the_deb(guest, bed, packages):
    trial = intruders.life_of_the_package
    masks, metrics, left, afterwards = guest.run(trial, bed, packages["deb"], seconds=600)
    assert (masks, left, afterwards) == (["2", "2"], [], "")
    assert 'ocishim_cpu_owner{cpu="2"' in metrics
    assert 'id="promise"' in metrics and 'id="launcher-' not in metrics


def test_a_cpu_may_go_offline(guest, bed):
    report = guest.run(intruders.across_a_cpu_that_goes_offline, bed, seconds=300)
    assert max(row["longest"] for row in report["intruders"] if row["cpu"] == 5) < 2
    assert rows(report, name="basename") == {(5, "host", None, None)}
