"""Ordinary poll loops, and the execs that avoid or disturb them. Both CPUs count as isolated."""

import json
import os
import re
import time

import pytest

from ..support.bed import in_pod, ocishim, polling, run
from ..support.parts import RUNTIMES

pytestmark = pytest.mark.alone
BOTH = ("--isolated", "0-1")


def test_idle_follows_a_loop_that_moves(bed, runtime):
    with bed.container(runtime, "0-1", "definitive", "idle", options=BOTH) as box:
        with polling(0, box.cpuset_dir) as pid:
            for busy in (0, 1, 0):
                os.sched_setaffinity(pid, {busy})
                assert box.masks() == {str(1 - busy)}
                report = box.explain()
                assert (report["cpus"], busy in report["busy_cpus"]) == ([1 - busy], True)
        assert box.logged() == []


def test_idle_avoids_another_cgroups_loop(bed):
    with bed.container("crun", "0-1", "definitive", "idle", options=BOTH) as box, polling(0) as pid:
        for busy in (0, 1):
            os.sched_setaffinity(pid, {busy})
            time.sleep(1)
            assert box.probe() == str(1 - busy)


def test_idle_spares_the_containers_loop_before_a_strangers(bed):
    with bed.container("crun", "0-1", "definitive", "idle", options=BOTH) as box:
        for own in (0, 1):
            with polling(own, box.cpuset_dir), polling(1 - own):
                assert box.masks() == {str(1 - own)}


def test_where_all_are_busy_the_exec_still_runs(bed, runtime):
    with bed.container(runtime, "0-1", "definitive", "idle", options=BOTH) as box:
        with polling(0, box.cpuset_dir), polling(1, box.cpuset_dir):
            assert box.masks() <= {"0", "1"}
        assert box.logged() == []


def verify(box, name=None):
    where = ["--root", box.root, "--launcher", box.launcher]
    result = ocishim("verify", "--json", "--count=3", *where, name or box.id, check=False)
    return result.returncode, json.loads(result.stdout)


def test_verify_and_doctor_see_a_poll_loop_on_the_eligible_cpu(bed, runtime):
    with bed.container(runtime, "0", "definitive") as box:
        assert (verify(box)[1]["disturbed"], "busy-on-eligible" in box.findings()) == ([], False)
        with polling(0, box.cpuset_dir) as pid:
            status, report = verify(box)
            assert f"({pid}) keeps CPU 0 busy" in box.findings()["busy-on-eligible"]["problem"]
    (victim,) = [one for one in report["disturbed"] if one["pid"] == pid]
    assert (status, victim["cpu"], victim["preemptions"] >= 3) == (1, 0, True)
    assert 0.5 * report["seconds"]["0"] < victim["seconds"] <= report["seconds"]["0"] + 1e-5
    (said,) = re.findall(rf"took ([\d.]+) ms from .*\({pid}\)", "\n".join(report["problems"]))
    assert float(said) == pytest.approx(1000 * victim["seconds"] / 3, abs=0.01)


def test_a_shared_exec_takes_nothing_from_it(bed, runtime):
    options = ("--shared-cpus", "1")
    with bed.container(runtime, "0", "definitive", "shared", options=options) as box:
        with polling(0, box.cpuset_dir):
            status, report = verify(box)
            assert "busy-on-eligible" not in box.findings()
        assert (status, report["disturbed"], list(report["seconds"])) == (0, [], ["1"])


@pytest.fixture
def pod(bed):
    def member(name, cpus, mode, pod="ran"):
        return bed.container("old-runc", cpus, mode, edit=in_pod(name, pod))

    with (
        member(None, None, "definitive"),
        member("du", "0-1", "definitive") as du,
        member("log", "0", None),
        member("only", "0-1", "temporary", "solo\x1b[2J") as solo,
    ):
        yield du, solo


def test_a_container_by_the_names_that_kubectl_shows(pod):
    du, solo = pod
    where = ["--json", "--root", du.root, "--launcher", du.launcher]
    names = {"telco/ran/du": du, f"containerd://{du.id}": du, "telco/solo\x1b[2J": solo}
    for name, box in names.items():
        assert json.loads(ocishim("explain", *where, name).stdout)["id"] == box.id
    assert verify(du, "telco/ran/du")[1]["id"] == du.id
    for name, words in {
        "telco/ran": "several containers; end it with one of /du, /log",
        "telco/ran/cu": "no container; end it with one of /du, /log",
        "default/ran": "no pod 'default/ran'",
    }.items():
        result = ocishim("explain", *where, name, check=False)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_list(pod):
    du, _ = pod
    where = ["--root", du.root, "--launcher", du.launcher]
    lines = [line.split(None, 5)[1:] for line in ocishim("list", *where).stdout.splitlines()]
    assert lines[1:] == [
        ["telco/ran/(pause)", "1", "-", "definitive", "any CPU: no isolated CPU is in the cpuset"],
        ["telco/ran/du", "0-1", "-", "definitive", "1 (first)"],
        ["telco/ran/log", "0", "-", "-", "any CPU: no annotation has reached the runtime"],
        ["telco/solo\\x1b[2J/only", "0-1", "-", "temporary", "1 (first)"],
    ]
    row = json.loads(ocishim("list", "--json", *where).stdout)["containers"][1]
    assert row == {
        "id": du.id,
        "name": None,
        "namespace": "telco",
        "pod": "ran",
        "container": "du",
        "cpuset": "0-1",
        "shared_cpus": [],
        "owned_cpus": [],
        "status": "placed",
        "transition": "definitive",
        "choice": "first",
        "acts_as": "first",
        "cpus": [1],
        "reason": None,
        "mend": None,
    }
    assert "telco/ran/log" in du.findings()["container-unprotected"]["problem"]
    # runc's own `list` is still there for programs.
    assert du.id in ocishim("--root", du.root, "list", "-q").stdout.split()
    own = run(RUNTIMES["old-runc"], "list", "--format", "json", text=True).stdout
    assert ocishim("list", "--format", "json").stdout == own != ""
