"""What a `shared` container sees of its cpuset. CPU 0 is isolated and its own; CPU 1 is offered."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from ocishim.node import procfs

from ..conftest import require
from ..support.bed import CGROUPS, LAYOUTS, is_unified, mask_of_pid, ocishim, run, with_cgroups
from ..support.parts import PYTHON, RUNTIMES, wait_for
from ..support.stubs import script

OFFER = ("--shared-cpus", "1")
SHARED, BARE = ("0-1", {"0"}, "0"), ("0", {"0"}, "0")
TO_OWN_CPUSET = 'cd /sys/fs/cgroup; cd cpuset; cd ".$(cat /proc/self/cpuset)"'


def shared(bed, runtime, layout="namespace", then=None, cpus="0", mode="definitive"):
    return bed.container(
        runtime, cpus, mode, "shared", options=OFFER, edit=with_cgroups(layout, then)
    )


def cause(box):
    return box.findings()["shared-cpus-missing"]["problem"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_sees_its_own_cpus_after_each_update_and_the_node_sees_all(bed, runtime, layout):
    mounts = Path("/proc/self/mountinfo").read_text()
    with shared(bed, runtime, layout) as box:
        assert box.sharing() == SHARED
        for cpus in ("0-1", "0", "0"):
            box.set_cpus(cpus)
            assert (box.sharing(), box.probe()) == (("0-1", {cpus}, cpus), "1")
        assert Path("/proc/self/mountinfo").read_text() == mounts
        assert box.logged() == []
    assert not box.cpuset_dir.exists() and not box.state_dir.exists()


@pytest.mark.parametrize("runtime", RUNTIMES, indirect=True)
def test_from_the_first_instruction_and_it_can_not_write_that(bed, runtime):
    def edit(config):
        command = (
            f"{TO_OWN_CPUSET}; cat cpuset.cpus cpuset.*effective* | head -2; echo 1 >cpuset.cpus"
        )
        config["process"]["args"] = ["sh", "-c", command]
        for capabilities in config["process"]["capabilities"].values():
            capabilities.append("CAP_DAC_OVERRIDE")

    edit = with_cgroups("privileged", edit)
    box = bed.prepare(runtime, "0", "definitive", "shared", options=OFFER, edit=edit)
    result = box.call("run", "--bundle", box.bundle, box.id, check=False, text=True)
    assert (result.stdout, "Read-only file system" in result.stderr) == ("0\n0\n", True)


def test_in_a_user_namespace(bed, runtime):
    def edit(config):
        config["linux"]["namespaces"].append({"type": "user"})
        for kind in ("uidMappings", "gidMappings"):
            config["linux"][kind] = [{"containerID": 0, "hostID": 200000, "size": 65536}]
        # The kernel mounts no new proc for a user who has a file bound over the old one.
        config["mounts"][0].update(source="/proc", type="bind", options=["rbind"])

    with shared(bed, runtime, then=edit) as box:
        read = box.call("exec", box.id, "sh", "-c", f"{TO_OWN_CPUSET}; cat cpuset.cpus").stdout
        assert (box.sharing(), read) == (SHARED, b"0\n")


def test_a_pod_that_shares_another_volume_with_the_node(bed, runtime):
    def edit(config):
        config["linux"]["rootfsPropagation"] = "rshared"

    with shared(bed, runtime, then=edit) as box:
        box.set_cpus("0")
        assert box.sharing() == SHARED


def test_a_mount_that_would_reach_the_node_is_not_made(bed, runtime, tmp_path):
    def edit(config):
        config["linux"]["rootfsPropagation"] = "rshared"
        volume = {"destination": "/tmp", "type": "bind", "source": str(tmp_path)}
        config["mounts"].append({**volume, "options": ["rbind", "rshared"]})

    run(
        "mount",
        "--bind",
        "--make-shared",
        CGROUPS if is_unified() else CGROUPS / "cpuset",
        tmp_path,
    )
    try:
        with shared(bed, runtime, then=edit) as box:
            assert "ocishim.cpuset" not in Path("/proc/self/mountinfo").read_text()
            assert "ocishim.cpuset" not in Path(f"/proc/{box.pid()}/mountinfo").read_text()
            assert (box.sharing(), box.masks()) == (BARE, {"0"})
            assert "shares a mount of its cgroup" in cause(box)
            assert ["propagation" in entry["msg"] for entry in box.logged()] == [True]
    finally:
        run("umount", "-l", tmp_path)


def test_the_first_cpuset_may_come_by_an_update(bed, runtime):
    with shared(bed, runtime, cpus=None) as box:
        box.set_cpus("0")
        assert (box.sharing(), box.masks(), box.logged()) == (SHARED, {"1"}, [])


def test_an_agent_that_writes_the_cpuset_is_the_cause(bed, runtime):
    with shared(bed, runtime) as box:
        box.probe()
        (box.cpuset_dir / "cpuset.cpus").write_text("0")
        assert (box.probe(), box.sharing()) == ("0", BARE)
        found = box.findings()["shared-cpus-missing"]
        assert "something other than the runtime" in found["problem"]
        assert "--shared-cpus" not in found["mend"] + box.logged()[0]["msg"]
        box.set_cpus("0")
        assert (box.sharing(), box.probe()) == (SHARED, "1")


def test_a_new_list_of_isolated_cpus_does_not_hand_the_shared_ones_to_the_workload(bed, runtime):
    with shared(bed, runtime) as box:
        bed.declare("quiet")
        box.call("update", "--cpu-share", "512", box.id)
        assert box.sharing() == SHARED


def test_an_update_that_went_past_ocishim_is_followed_at_the_next_exec(bed, runtime):
    with shared(bed, runtime) as box:
        box.probe()
        box.call("update", "--cpuset-cpus", "1", box.id, via=box.runtime)
        assert "shared-cpus-stale" in box.findings()
        box.probe()
        assert box.sharing() == ("1", {"1"}, "1")
        assert "shared-cpus-stale" not in box.findings()


def test_a_cpuset_that_has_become_exclusive_gives_the_offer_back(bed, tmp_path):
    require(not is_unified(), "cgroup v1, where the guests test partitions")
    with shared(bed, "crun") as box:
        # The kernel allows the real flag only if no other cpuset has these CPUs.
        (flag := tmp_path / "flag").write_text("1\n")
        run("mount", "--bind", flag, box.cpuset_dir / "cpuset.cpu_exclusive")
        try:
            assert (box.mask(), box.sharing()) == ("0", BARE)
            assert "the cpuset is exclusive" in cause(box)
        finally:
            run("umount", box.cpuset_dir / "cpuset.cpu_exclusive")


def test_old_runcs_init_gets_its_mask_back_without_python(bed, tmp_path):
    python = script(
        tmp_path / "python", f'case "$*" in *shared.hook*) exit 1; esac; exec {PYTHON} "$@"'
    )
    options = ("--python", str(python))
    with bed.container("old-runc", "0-1", "definitive", options=options) as box:
        assert box.sharing()[2] == "0-1"


@pytest.mark.parametrize("stage", ["prestart", "createRuntime"])
@pytest.mark.parametrize("cpu", ["0", "1"])
def test_a_hook_that_pins_init(bed, runtime, stage, cpu):
    def edit(config):
        command = f"taskset -pc {cpu} $(sed 's/.*\"pid\"://; s/,.*//')"
        config["hooks"] = {stage: [{"path": "/bin/sh", "args": ["sh", "-c", command]}]}

    with bed.container(runtime, "0-1", "definitive", edit=edit) as box:
        assert box.sharing()[2] == cpu


def test_one_bundle_under_two_roots_at_once(bed, runtime, tmp_path):
    """The first runtime reads the config only after the second call has written it."""
    hold = f'case "$*" in *first*create*) : >{tmp_path}/held; read x <{tmp_path}/go; esac'
    slow = script(tmp_path / "runtime", f'{hold}; exec {RUNTIMES[runtime]} "$@"')
    os.mkfifo(tmp_path / "go")
    first = bed.prepare(slow, "0", "definitive", "shared", options=OFFER, edit=with_cgroups())
    first.root = first.root / "first"
    second = replace(first, root=first.root.with_name("second"))
    with ThreadPoolExecutor() as pool:
        try:
            starting = pool.submit(first.start)
            wait_for((tmp_path / "held").exists)
            second.start()
            assert second.sharing() == SHARED
            second.call("delete", "--force", second.id)  # The bundle names one cgroup.
        finally:
            (tmp_path / "go").write_text("\n")
        try:
            starting.result()
            assert (first.sharing(), first.probe()) == (SHARED, "1")
        finally:
            first.remove()


def test_an_update_to_the_same_list_leaves_an_execs_newborn_child_alone(bed, runtime, tmp_path):
    """The child is born while the runtime does the update."""
    shell = f"$(cat {tmp_path}/pid)"
    fork = f"kill -USR1 {shell}; until pgrep -x -P {shell} tail; do :; done"
    body = f'case " $* " in *" update "*) {fork} >/dev/null; esac; exec {RUNTIMES[runtime]} "$@"'
    with shared(bed, script(tmp_path / "runtime", body), mode="temporary") as box:
        command = "trap 'tail -f /dev/null &' USR1; : >/dev/ready; while :; do sleep 0.01; done"
        box.call(*box.engine_args(["sh", "-c", command]), capture_output=False)
        (tmp_path / "pid").write_text(shell := (box.bundle / "exec.pid").read_text())
        wait_for(Path(f"/proc/{shell}/root/dev/ready").exists)
        box.set_cpus("0")
        (child,) = run("pgrep", "-x", "-P", shell, "tail", text=True).stdout.split()
        assert mask_of_pid(child) == "0-1"


def test_under_a_bare_runtime_our_hook_does_nothing(bed, runtime):
    with shared(bed, runtime) as box:
        box.call("delete", "--force", box.id)
        box.start(via=box.runtime)
        assert box.sharing() == BARE


@pytest.mark.parametrize("mode", ["definitive", "temporary"])
def test_an_orphan_of_a_probe_is_not_the_workload(bed, runtime, mode):
    with shared(bed, runtime, mode=mode) as box:
        box.call(*box.engine_args(["sh", "-c", "sleep 500 & sleep 0.2"]), capture_output=False)
        wait_for(lambda: procfs.children(box.pid()), what="the orphan")
        assert not {"workload-on-shared", "exec-roams"} & set(box.findings())


def test_a_workload_that_daemonizes_in_its_pods_namespace_is_no_exec(bed, runtime):
    def edit(config):
        config["linux"]["namespaces"][0]["path"] = f"/proc/{pause.pid()}/ns/pid"
        config["process"]["args"] = ["sh", "-c", "(setsid sleep 500 &); exec sleep 500"]

    options = ("--isolated", "0-1")
    with (
        bed.container(runtime, None) as pause,
        bed.container(runtime, "0-1", "definitive", options=options, edit=edit) as box,
    ):
        (daemon,) = wait_for(lambda: procfs.children(pause.pid()), what="the daemon")
        wait_for(lambda: procfs.task(daemon).name == "sleep")
        assert "exec-roams" not in box.findings()
        os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_uninstall_leaves_the_container_as_the_bare_runtime_makes_it(bed, runtime, tmp_path):
    ocishim(
        "install", "--prefix", tmp_path, "--name", "shim", "--runtime", RUNTIMES[runtime], *OFFER
    )
    box = bed.prepare(runtime, "0", "definitive", "shared", edit=with_cgroups())
    box.launcher, box.root = tmp_path / "bin/shim", bed.run_dir / "xdg/crun"
    (box.bundle / "runtime").write_text(str(box.launcher))  # As containerd's shim does.
    try:
        box.start()
        assert box.sharing() == SHARED
        ocishim("uninstall", "--prefix", tmp_path, env={"XDG_RUNTIME_DIR": str(box.root.parent)})
        box.launcher = box.runtime
        assert box.sharing() == BARE
        box.set_cpus("0-1")
        assert box.sharing() == ("0-1", {"0-1"}, "0-1")
    finally:
        box.remove()
