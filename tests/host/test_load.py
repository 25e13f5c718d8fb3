"""Many execs at once, and execs that share a CPU."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from ocishim.node import procfs
from ocishim.shim import record

from ..conftest import require
from ..support.bed import CGROUPS, SHOW_MASK, is_unified, mask_of, reap
from ..support.parts import wait_for
from .conftest import alive

pytestmark = pytest.mark.alone
KILLED = "its helper was killed"


def kill_helpers(pid):
    """Kill what a launcher that leads a session has started for itself, if anything."""
    tasks = filter(None, map(procfs.task, procfs.children(pid) + procfs.children(os.getpid())))
    ours = [t for t in tasks if t.session == pid != t.pid]
    helpers = [t.pid for t in ours if t.name.startswith(("python", "ocishim", "head", "stat"))]
    for helper in helpers:
        with suppress(ProcessLookupError):
            os.kill(helper, signal.SIGKILL)
    return bool(helpers)


def traces(box):
    """Return all that an exec might leave behind, but for processes."""
    cgroups = {folder for top in CGROUPS.glob(f"*/{box.cgroup}") for folder in top.rglob("*/")}
    marks = [
        path
        for pid in alive()
        for path in Path(f"/proc/{pid}/fd").iterdir()
        if "fanotify" in os.readlink(path)
    ]
    return cgroups, marks, set(box.bundle.iterdir()), set(box.state_dir.glob("ocishim*"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("runtime", "mode", "right"),
    [
        ("old-runc", "temporary", "0-1"),
        ("new-runc", "definitive", "1"),
        ("crun", "definitive", "1"),
    ],
    indirect=["runtime"],
)
def test_a_thousand_execs_with_kills_leave_nothing(bed, runtime, mode, right):
    with bed.container(runtime, "0-1", mode) as box:
        box.masks()
        forms = [[box.id, *SHOW_MASK], *[["--process", box.process_file(), box.id]] * 2]
        before, processes = traces(box), alive()

        def one_exec(number):
            dice = random.Random(number)
            victim = dice.choice(["nobody"] * 3 + ["caller", "helpers"])
            command = box.argv("exec", *dice.choice(forms))
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **pipes}
            with subprocess.Popen(command, **options) as call:
                if victim != "nobody":
                    time.sleep(dice.random() ** 2)
                if victim == "caller":
                    call.kill()
                if victim == "helpers" and (call.poll() is not None or not kill_helpers(call.pid)):
                    victim = "nobody"
                output, errors = call.communicate(timeout=120)
            assert b"Traceback" not in errors
            return victim, mask_of(output) if output else None

        with ThreadPoolExecutor(128) as pool:
            results = Counter(pool.map(one_exec, range(1000)))
        print(results)

        masks = {victim: {m for v, m in results if v == victim} for victim, _ in results}
        assert masks["nobody"] == {right}
        assert masks["caller"] <= {right, None}
        # Without its helper old runc can't widen the mask, so the command stays pinned.
        pinned = "1" if runtime == "old-runc" else None
        assert masks.get("helpers", set()) <= {right, pinned, None}
        with suppress(TimeoutError):
            wait_for(lambda: alive() <= processes, 10)
        assert [vars(procfs.task(pid)) for pid in alive() - processes] == []
        reap()
        # An exec whose helper is killed before it is ready goes unplaced, and must say so.
        unplaced = record.read(str(box.state_dir))
        victims = sum(count for (victim, _), count in results.items() if victim == "helpers")
        assert not unplaced or (unplaced.count <= victims and KILLED in unplaced.reason)
        for name in (record.TALLY, record.REASON, record.SIGNED):
            (box.state_dir / name).unlink(missing_ok=True)
        assert traces(box) == before
        warnings = [entry["msg"] for entry in box.logged() if "ocishim" in entry["msg"]]
        assert [KILLED in warning for warning in warnings] == [True] * bool(unplaced)
    assert not box.state_dir.exists()


def test_update_lowers_the_period_under_a_parent_with_a_quota(bed, runtime):
    """On cgroup v1 the kernel refuses the new period until the quota is lowered too."""
    require(not is_unified(), "cgroup v1")
    parent = CGROUPS / "cpu" / bed.name / f"limited-{runtime}"
    parent.mkdir(parents=True)
    (parent / "cpu.cfs_quota_us").write_text("50000")

    def edit(config):
        top, _, leaf = config["linux"]["cgroupsPath"].rpartition("/")
        config["linux"]["cgroupsPath"] = f"{top}/{parent.name}/{leaf}"
        config["linux"]["resources"]["cpu"].update(quota=50000, period=100000)

    outcomes = []
    for bare in (True, False):
        with bed.container(runtime, "0-1", "definitive", edit=edit) as box:
            args = ["update", "--cpu-period", "10000", "--cpu-quota", "3000", box.id]
            status = box.call(*args, via=box.runtime if bare else None, check=False).returncode
            limits = [
                (parent / box.id / f"cpu.cfs_{n}_us").read_text() for n in ("period", "quota")
            ]
            outcomes.append((status, limits))
            assert box.masks() == {"1"}
    assert outcomes == [(0, ["10000\n", "3000\n"])] * 2


def test_two_containers_share_their_eligible_cpu_evenly(bed, runtime):
    def nanoseconds(pid):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])

    with ExitStack() as stack:
        pids = []
        for _ in range(2):
            box = stack.enter_context(bed.container(runtime, "0-1", "definitive"))
            args = [
                "-d",
                "--pid-file",
                box.bundle / "pid",
                box.id,
                "sh",
                "-c",
                "while :; do :; done",
            ]
            box.call("exec", *args, capture_output=False)
            pids.append(pid := int((box.bundle / "pid").read_text()))
            stack.callback(os.waitpid, pid, 0)
            stack.callback(os.kill, pid, signal.SIGKILL)
        assert [os.sched_getaffinity(pid) for pid in pids] == [{1}, {1}]
        start = list(map(nanoseconds, pids))
        wait_for(lambda: sum(map(nanoseconds, pids)) - sum(start) > 1.5e9, 60)
        first, second = (nanoseconds(pid) - before for pid, before in zip(pids, start))
    assert 0.4 < first / (first + second) < 0.6
