"""`auto`. CPU 0 is isolated and the container's own; CPU 1 is offered."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ..support import generated_updates
from ..support.bed import (
    await_busy,
    make_realtime,
    mask_of_pid,
    ocishim,
    polling,
    privileged,
    run,
    with_cgroups,
)
from ..support.parts import PYTHON, RUNTIMES, wait_for
from ..support.stubs import script

AUTO = ("--auto", "--shared-cpus", "1")
SHARED, BARE = ("0-1", {"0"}, "0"), ("0", {"0"}, "0")


def container(bed, runtime, cpus="0", *args, options=AUTO, edit=None, **more):
    return bed.container(runtime, cpus, *args, options=options, edit=edit or with_cgroups(), **more)


def variables(box):
    output = box.call("exec", "--process", box.process_file(["env"]), box.id, text=True).stdout
    return [line for line in output.split() if line.startswith("OCISHIM")]


@pytest.mark.alone
def test_a_container_with_nothing_to_protect_is_left_alone(bed, runtime):
    with container(bed, runtime) as box:
        assert (box.masks(), box.sharing(), variables(box)) == ({"0"}, BARE, [])
        for name in ("environ", "mountinfo"):
            assert "OCISHIM_" not in (text := Path(f"/proc/{box.pid()}/{name}").read_text())
            assert "ocishim.cpuset" not in text
        box.set_cpus("0")
        report = box.explain()
        assert (report["status"], report["acts_as"]) == ("placed", "waiting")
        assert (report["cpus"], report["offered_cpus"], report["warning"]) == ([0], [1], None)
        assert (box.sharing(), box.logged()) == (BARE, [])


def test_its_execs_move_once_it_polls_and_then_start_no_python(bed, runtime, tmp_path):
    python = script(tmp_path / "python", f'echo >>{tmp_path}/starts; exec {PYTHON} "$@"')
    with container(bed, runtime, options=(*AUTO, "--python", str(python))) as box:
        assert box.probe() == "0"
        with polling(0, box.cpuset_dir) as loop:
            await_busy(loop)
            report = box.explain()
            assert (report["status"], report["cpus"], box.sharing()) == ("placed", [1], BARE)
            assert (box.probe(), box.sharing(), mask_of_pid(loop)) == ("1", SHARED, "0")
        (tmp_path / "starts").unlink()
        assert (box.probe(), variables(box)) == ("1", ["OCISHIM_CPUS=0", "OCISHIM_SHARED_CPUS=1"])
        assert not (tmp_path / "starts").exists()
        assert (box.mask(), box.explain()["acts_as"], box.logged()) == ("1", "shared", [])


def test_probes_are_no_workload(bed, runtime):
    work = ["sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done"]
    with container(bed, runtime) as box, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: box.call("exec", box.id, *work), range(12)))
        assert box.sharing() == BARE


def test_many_first_probes_beside_updates(bed, runtime):
    with container(bed, runtime) as box, ThreadPoolExecutor(10) as pool:
        make_realtime(box.pid())
        calls = [box.probe] * 4 + [lambda: box.set_cpus("0") or "1"]
        assert set(pool.map(lambda call: call(), calls * 2)) == {"1"}
        assert (box.sharing(), box.logged()) == (SHARED, [])


def holding_updates(path, runtime):
    """Return a runtime that waits before an update whose --log is called `held`."""
    os.mkfifo(path / "go")
    hold = f'case "$*" in *held*update*) : >{path}/holds; read x <{path}/go; esac'
    return script(path / "runtime", f'{hold}; exec {RUNTIMES[runtime]} "$@"')


def while_an_update_is_held(box, path, cpus, other_call):
    held = [box.launcher, "--root", box.root, "--log", path / "held", "update"]
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(run, *held, "--cpuset-cpus", cpus, box.id)]
        wait_for((path / "holds").exists)
        calls.append(pool.submit(other_call))
        time.sleep(1)  # Time for that call to get ahead, if it could.
        (path / "go").write_text("\n")
        return [call.result() for call in calls][1]


def test_the_first_probe_does_not_undo_an_update_that_is_under_way(bed, runtime, tmp_path):
    with container(bed, holding_updates(tmp_path, runtime)) as box:
        make_realtime(box.pid())
        assert while_an_update_is_held(box, tmp_path, "0-1", box.probe) == "1"
        assert box.sharing() == ("0-1", {"0-1"}, "0-1")


def test_two_updates_leave_one_of_their_lists(bed, runtime, tmp_path):
    """The first changes nothing, and so has nothing to finish."""
    with container(bed, holding_updates(tmp_path, runtime), "0", "definitive", "shared") as box:
        while_an_update_is_held(box, tmp_path, "0", lambda: box.set_cpus("1"))
        assert box.sharing() == ("1", {"1"}, "1")


@pytest.mark.parametrize(
    ("runtime", "whom"),
    [("crun", "itself"), pytest.param("new-runc", "the whole call", marks=pytest.mark.long)],
    indirect=["runtime"],
)
def test_a_kill_at_each_step_of_the_first_probe(bed, runtime, whom):
    found, kills = generated_updates.harm_by_killed_probes(
        bed, runtime, "1", "0", range(1, 200), whom
    )
    assert (found, kills > 20) == ([], True)


@pytest.mark.parametrize(
    ("cause", "words"), [("no offer", "offers no CPU"), ("cgroups", "cgroups of its own")]
)
def test_where_it_can_not_widen_it_acts_as_idle_and_says_why(bed, runtime, cause, words):
    with container(bed, runtime, options=AUTO[:1] if cause == "no offer" else AUTO) as box:
        if cause == "cgroups":
            (box.cpuset_dir / "inner").mkdir()
        assert (box.masks(), box.logged()) == ({"0"}, [])
        make_realtime(box.pid())
        assert (box.masks(), box.sharing(), variables(box)) == ({"0"}, BARE, [])
        (entry,) = box.logged()
        assert "auto acts as idle" in entry["msg"] and words in entry["msg"]
        assert words in box.findings()["shared-cpus-missing"]["problem"]
        box.launcher = bed.launcher(runtime, *AUTO)
        if cause == "cgroups":
            (box.cpuset_dir / "inner").rmdir()
        assert (box.probe(), box.sharing()) == ("1", SHARED)


@pytest.mark.parametrize(
    ("mode", "choice", "expected"),
    [(None, None, BARE), ("definitive", None, BARE), (None, "auto", SHARED)],
)
def test_no_default_gives_the_offer_to_the_kubelets_pool(bed, mode, choice, expected):
    with container(bed, "crun", "0", mode, choice, qos="burstable") as box:
        make_realtime(box.pid())
        box.probe()
        assert box.sharing() == expected


def test_an_ordinary_pod_keeps_its_housekeeping_cpus_and_gets_no_advice(bed, runtime):
    def edit(config):
        config["linux"]["resources"]["cpu"].update(quota=50000, period=100000)

    ordinary = container(bed, runtime, "0-1", edit=edit, qos="burstable")
    with ordinary as box, polling(1, box.cpuset_dir):
        assert (box.masks(), variables(box)) == ({"1"}, [])
        assert not {"busy-on-eligible", "cfs-quota"} & set(box.findings())


@pytest.mark.parametrize("choice", ["auto", "shared"])
def test_a_privileged_container_unmounts_its_cgroups_or_binds_them_in_a_user_namespace(
    bed, runtime, choice
):
    """The view of `shared` is in the way of both, as docs/support.md says."""
    commands = ["unshare -Urm mount --bind $top /etc", "umount $top"]
    top = "top=/sys/fs/cgroup; [ ! -e $top/cpuset ] || top=$top/cpuset"

    def edit(config):
        privileged(config)
        config["linux"]["namespaces"].append({"type": "cgroup"})

    with container(bed, runtime, "0", None, choice, edit=with_cgroups("privileged", edit)) as box:
        for command in commands:
            result = box.call("exec", box.id, "sh", "-c", f"{top}; {command}", check=False)
            assert (result.returncode == 0) == (choice == "auto"), result.stderr


def test_verify_widens_no_container_that_its_engine_runs_bare(bed):
    with container(bed, "crun") as box:
        make_realtime(box.pid())
        (box.bundle / "runtime").write_text(str(box.runtime))  # As containerd's shim does.
        where = ["--root", box.root, "--launcher", box.launcher]
        result = ocishim("verify", *where, box.id, check=False)
        assert (result.returncode, "shared CPUs" in result.stderr, box.sharing()) == (2, True, BARE)


def test_install_says_why_it_offers_nothing_and_doctor_finds_an_offer_of_everything(bed, tmp_path):
    said = ocishim("install", "--auto", "--prefix", tmp_path).stdout
    assert "offers no CPU, because the node has only one for itself" in said
    shown = ocishim("install", "--show", "--prefix", tmp_path).stdout
    assert shown.endswith(" --default-transition definitive --default-exec-cpus auto\n")
    for options, is_found in ((AUTO[:1], False), (AUTO, True)):
        where = ["--launcher", bed.launcher("crun", *options)]
        report = json.loads(ocishim("doctor", "--json", *where, check=False).stdout)
        assert ("offer-leaves-none" in [one["id"] for one in report["findings"]]) == is_found


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
@pytest.mark.parametrize("has_workload", [False, True])
def test_an_uninstall_that_is_killed_and_run_again(bed, runtime, tmp_path, has_workload):
    def uninstall(**options):
        env = {"XDG_RUNTIME_DIR": str(bed.run_dir / "xdg")}
        return ocishim("uninstall", "--prefix", tmp_path, env=env, check=False, **options)

    for step in range(1, 100):
        ocishim("install", "--prefix", tmp_path, "--runtime", RUNTIMES[runtime], *AUTO)
        box = bed.prepare(runtime, "0", edit=with_cgroups())
        box.launcher, box.root = tmp_path / "bin/ocishim-crun", bed.run_dir / "xdg/crun"
        (box.bundle / "runtime").write_text(str(box.launcher))  # As containerd's shim does.
        try:
            box.start()
            if has_workload:
                make_realtime(box.pid())
                assert box.probe() == "1"
            was_killed = uninstall(kill_at=step).returncode < 0
            assert uninstall().returncode == 0
            box.launcher = bed.launcher(runtime, *AUTO)
            assert "ocishim.cpuset" not in Path(f"/proc/{box.pid()}/mountinfo").read_text()
            # A probe that was on its way into the launcher adds nothing.
            make_realtime(box.pid())
            assert (box.probe(), box.sharing()) == ("0", BARE)
        finally:
            box.remove()
        if not (was_killed and has_workload):
            break
    assert (step > 5) == has_workload
