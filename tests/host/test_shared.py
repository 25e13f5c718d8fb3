"""Shared CPUs. CPU 0 is isolated and the container's own; CPU 1 is offered."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from ocishim.core.request import EXEC_CPUS, TRANSITION

from ..conftest import require
from ..support.bed import SHOW_MASK, cpuset_root, in_pod, is_unified, mask_of, mask_of_pid, ocishim
from ..support.parts import MAIN_RUNTIMES, PYTHON, RUNTIMES, wait_for
from ..support.stubs import script

OFFER = ("--shared-cpus", "1")
SHOW_ALL = ["sh", "-c", f"{' '.join(SHOW_MASK)}; env | grep ^OCISHIM | sort; cat /proc/$$/cgroup"]


def environment(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return sorted(entry for entry in entries if entry.startswith("OCISHIM"))


def variables(own, shared):
    return [f"OCISHIM_CPUS={own}", f"OCISHIM_SHARED_CPUS={shared}"]


def execs(box):
    """Return what the command saw by flags, decided from a file, and repeated."""
    forms = [[box.id, *SHOW_ALL], *[["--process", box.process_file(SHOW_ALL), box.id]] * 2]
    (output,) = {box.call("exec", *form, text=True).stdout for form in forms}
    assert f"/{box.cgroup}\n" in output
    return mask_of(output), [line for line in output.split() if line.startswith("OCISHIM")]


@pytest.fixture
def box(bed, runtime):
    with bed.container(runtime, "0", "definitive", "shared", options=OFFER) as box:
        yield box


@pytest.mark.parametrize("runtime", RUNTIMES, indirect=True)
@pytest.mark.parametrize(("mode", "mask"), [("definitive", "1"), ("temporary", "0-1")])
def test_execs_get_the_shared_cpu_and_the_workload_its_own(bed, runtime, mode, mask):
    with bed.container(runtime, "0", mode, "shared", options=OFFER) as box:
        assert (box.cpuset(), mask_of_pid(box.pid())) == ("0-1", "0")
        wait_for(lambda: environment(box.pid()) == variables(0, 1))
        assert execs(box) == (mask, variables(0, 1))
        report = box.explain()
        assert (report["cpus"], report["shared_cpus"], report["warning"]) == ([1], [1], None)
        assert box.logged() == []
        assert not {"workload-on-shared", "shared-cpus-missing"} & set(box.findings())


@pytest.mark.parametrize("caller", ["0", "1", "0-1"])
def test_run_and_the_first_instruction(bed, runtime, caller):
    def edit(config):
        config["process"]["args"] = SHOW_MASK

    box = bed.prepare(runtime, "0", "definitive", "shared", options=OFFER, edit=edit)
    # The bundle is used again, and named in other ways.
    for args, cwd in ((["--bundle", box.bundle, box.id], "/"), ([box.id], box.bundle)):
        result = box.call("run", *args, cwd=cwd, prefix=["taskset", "-c", caller])
        assert (mask_of(result.stdout), result.stderr) == ("0", b"")
    config = json.loads((box.bundle / "config.json").read_text())
    has_mask_to_give_back = (runtime, caller) == ("old-runc", "0-1")
    assert len(config["hooks"]["createRuntime"]) == 1 + has_mask_to_give_back
    assert not box.state_dir.exists()


def test_a_bundle_that_is_used_again_without_the_offer(bed, runtime):
    box = bed.prepare(runtime, "0", "definitive", "shared", options=OFFER)
    (box.bundle / "config.json").chmod(0o640)
    try:
        box.start()
        box.call("delete", "--force", box.id)
        box.start(via=bed.launcher(runtime))
        assert (box.cpuset(), (box.bundle / "config.json").stat().st_mode & 0o777) == ("0", 0o640)
    finally:
        box.remove()


def update(box, way, cpus):
    text = json.dumps({"cpu": {"cpus": cpus, "shares": 512}})
    (file := box.bundle / "resources.json").write_text(text)
    args = {
        "flag": ["--cpuset-cpus", cpus],
        "stdin": ["--resources", "-"],
        "stdin, joined": ["--resources=-"],
        "file": ["-r", file],
    }[way]
    result = box.call("update", *args, box.id, input=text.encode())
    assert (result.stdout, result.stderr) == (b"", b"")


@pytest.mark.parametrize("way", ["flag", "stdin", "stdin, joined", "file"])
def test_updates(box, way):
    update(box, way, "0")
    assert (box.cpuset(), mask_of_pid(box.pid())) == ("0-1", "0")
    assert execs(box) == ("1", variables(0, 1))
    # A list that has a housekeeping CPU gets none added, and is all the workload's.
    update(box, way, "0-1")
    assert (box.cpuset(), mask_of_pid(box.pid())) == ("0-1", "0-1")
    assert box.masks() == {"1"}
    seen = box.call("exec", "-p", box.process_file(["env"]), box.id, text=True).stdout.split()
    assert set(seen) >= set(variables("0-1", ""))
    update(box, way, "0")
    assert (box.cpuset(), mask_of_pid(box.pid())) == ("0-1", "0")
    assert execs(box) == ("1", variables(0, 1))
    assert box.logged() == []


def test_an_update_that_names_no_cpus_or_is_refused(box):
    box.call("update", "--cpu-share", "512", box.id)
    for args, text in (
        (["-r", "-"], b"{"),
        (["-r", "-"], b'{"cpu": {"cpus": 1}}'),
        (["-r", "/nonexistent"], b""),
        (["--cpuset-cpus", "x"], b""),
        (["--cpuset-cpus", "4000"], b""),
    ):
        ours, bare = (
            box.call("update", *args, box.id, input=text, via=via, check=False)
            for via in (None, box.runtime)
        )
        assert ours.returncode == bare.returncode
        assert (box.cpuset(), mask_of_pid(box.pid())) == ("0-1", "0")


def test_the_offer_outlasts_a_launcher_that_makes_none(bed, runtime, box):
    box.launcher = bed.launcher(runtime)
    box.set_cpus("0")
    assert (box.cpuset(), execs(box)) == ("0-1", ("1", variables(0, 1)))


def test_a_cpuset_with_a_housekeeping_cpu_gets_none_added(bed, runtime):
    with bed.container(runtime, "0-1", "definitive", "shared", options=OFFER) as box:
        assert mask_of_pid(box.pid()) == "0-1"
        assert (execs(box), box.logged()) == (("1", variables("0-1", "")), [])


def assert_acts_as_idle(box):
    assert (box.cpuset(), box.masks()) == ("0", {"0"})
    assert ["shared acts as idle" in entry["msg"] for entry in box.logged()] == [True]
    assert box.explain()["acts_as"] == "idle"
    assert "shared-cpus-missing" in box.findings()


def test_a_container_that_is_older_than_the_offer_takes_it_at_its_next_exec(bed, runtime):
    with bed.container(runtime, "0", "definitive", "shared") as box:
        assert_acts_as_idle(box)
        box.launcher = bed.launcher(runtime, *OFFER)
        box.set_cpus("0")
        assert (box.masks(), box.cpuset(), mask_of_pid(box.pid())) == ({"1"}, "0-1", "0")


def test_an_offer_that_the_parent_cpuset_lacks(bed, runtime):
    require(not is_unified(), "cgroup v1, where such a list would fail the create")
    top = cpuset_root() / bed.name
    for folder, cpus in ((top, "0-1"), (top / f"narrow-{runtime}", "0")):
        folder.mkdir(exist_ok=True)
        (folder / "cpuset.cpus").write_text(cpus)
        (folder / "cpuset.mems").write_text("0")

    def edit(config):
        config["linux"]["cgroupsPath"] = f"/{bed.name}/narrow-{runtime}/box"

    with bed.container(runtime, "0", "definitive", "shared", options=OFFER, edit=edit) as box:
        box.cgroup = f"{bed.name}/narrow-{runtime}/box"
        box.set_cpus("0")
        assert_acts_as_idle(box)


def test_a_tenant_gets_no_cpu_by_its_own_word(bed, runtime):
    def edit(config):
        config["annotations"].update({"ocishim.shared": "offer=1 added=1", "shared_cpus": "1"})
        config["process"]["env"] += variables("0-1", 1)

    with bed.container(runtime, "0", "definitive", "shared", edit=edit) as box:
        box.set_cpus("0")
        assert (box.cpuset(), execs(box)) == ("0", ("0", variables(0, "")))


def test_a_default_needs_no_annotation(bed, runtime):
    options = (*OFFER, "--default-transition", "definitive", "--default-exec-cpus", "shared")
    for mode, choice, cpuset in ((None, None, "0-1"), (None, "first", "0"), ("", None, "0")):
        with bed.container(runtime, "0", mode, choice, options=options) as box:
            assert (box.cpuset(), box.masks()) == (cpuset, {cpuset[-1]})


def test_one_container_of_a_pod(bed, runtime):
    notes = {f"{TRANSITION}/app": "definitive", f"{EXEC_CPUS}/app": "shared"}
    notes[f"{TRANSITION}/off"] = ""
    for name, cpus, mask in (("app", "0", "1"), ("other", "0-1", "0-1"), ("off", "0-1", "0-1")):
        mode = "definitive" if name == "off" else "temporary"
        edit = in_pod(name, notes=notes)
        with bed.container(runtime, cpus, mode, "first", options=OFFER, edit=edit) as box:
            assert box.masks() == {mask}


@pytest.mark.parametrize(
    ("notes", "mask"),
    [({TRANSITION: "temporary"}, "1"), ({f"{TRANSITION}/a": "x"}, "1"), ({}, "0-1")],
)
def test_the_pause_container(bed, runtime, notes, mask):
    with bed.container(runtime, None, edit=in_pod(None, notes=notes)) as box:
        assert mask_of_pid(box.pid()) == mask


@pytest.mark.parametrize("runtime", [*MAIN_RUNTIMES, "old-crun"], indirect=True)
def test_hooks_keep_off_isolated_cpus_and_the_workload_keeps_its_mask(bed, runtime, tmp_path):
    def edit(config):
        command = f"{' '.join(SHOW_MASK)} >>{tmp_path}/masks"
        hook = {"path": "/bin/sh", "args": ["sh", "-c", command], "env": ["PATH=/usr/bin:/bin"]}
        config["hooks"] = {"prestart": [hook], "createRuntime": [hook]}

    with bed.container(runtime, "0-1", "definitive", edit=edit) as box:
        assert list(map(mask_of, (tmp_path / "masks").read_text().splitlines())) == ["1", "1"]
        assert mask_of_pid(box.pid()) == "0-1"


@pytest.mark.parametrize("fault", ["no Python", "no Python for the hook", "read-only bundle"])
def test_a_failure_of_ours_fails_no_call_and_hides_nothing(bed, runtime, tmp_path, fault):
    python = script(tmp_path / "python", f'exec {PYTHON} "$@"')
    args = ["--runtime", RUNTIMES[runtime], "--python", python, *OFFER]
    ocishim("install", "--prefix", tmp_path, "--name", "shim", *args)
    box = bed.prepare(runtime, "0", "definitive", "shared")
    box.launcher = tmp_path / "bin/shim"
    if fault == "read-only bundle":
        subprocess.run(
            ["mount", "--bind", "-o", "ro", *[box.bundle / "config.json"] * 2], check=True
        )
    else:
        pattern = "*shared.hook*" if "hook" in fault else "*"
        script(python, f'case "$*" in {pattern}) echo oops; exit 1; esac; exec {PYTHON} "$@"')
    try:
        box.start()
        assert (box.cpuset(), mask_of_pid(box.pid())) == ("0", "0")
        box.set_cpus("0")
        # An exec makes up for the hook.
        assert box.masks() == {"0" if fault == "no Python" else "1"}
        assert ("launcher-broken" in box.findings()) == (fault != "read-only bundle")
    finally:
        subprocess.run(["umount", "-q", box.bundle / "config.json"])
        box.remove()


def test_a_bad_annotation_fails_no_create(bed, runtime):
    with bed.container(runtime, "0", "definitive", "sideways", options=OFFER) as box:
        assert (box.cpuset(), box.logged()) == ("0", [])


def test_doctor_sees_a_workload_that_has_moved_there(box):
    os.sched_setaffinity(box.pid(), {0, 1})
    assert "shared CPU 1" in box.findings()["workload-on-shared"]["problem"]


def test_doctor_sees_a_definitive_command_that_an_update_has_set_free(bed, runtime):
    with bed.container(runtime, "1", "definitive", options=("--isolated", "0-1")) as box:
        box.call(*box.engine_args(["sleep", "600"]), capture_output=False)
        pid = int((box.bundle / "exec.pid").read_text())
        try:
            box.set_cpus("0-1")
            os.sched_setaffinity(pid, {1})
            assert "exec-roams" not in box.findings()
            os.sched_setaffinity(pid, {0, 1})  # Two CPUs are too few for an update to do that.
            assert "'sleep'" in box.findings()["exec-roams"]["problem"]
        finally:
            os.kill(pid, signal.SIGKILL)


@pytest.mark.alone
def test_a_command_that_stays_busy_on_the_containers_cpus_is_the_workload(bed):
    with bed.container("crun", "0-1", "definitive", options=("--isolated", "0-1")) as box:
        command = ["taskset", "-c", "0-1", "sh", "-c", "while :; do :; done"]
        box.call(*box.engine_args(command), capture_output=False)
        pid = int((box.bundle / "exec.pid").read_text())
        wait_for(lambda: mask_of_pid(pid) == "0-1")
        assert "exec-roams" not in box.findings()
        os.kill(pid, signal.SIGSTOP)
        assert "exec-roams" in box.findings()
        os.kill(pid, signal.SIGKILL)


def test_install_refuses_what_can_not_be_shared(bed, tmp_path):
    for args, words in (
        (["--shared-cpus", "0-1"], "CPU 0 is isolated by nohz_full"),
        (["--shared-cpus", "1", "--housekeeping", "0"], "CPU 1 is isolated by --housekeeping"),
        (["--shared-cpus", "1", "--isolated", "1"], "CPU 1 is isolated by --isolated"),
        (["--shared-cpus", "8000"], "no CPU 8000"),
        (["--shared-cpus", ""], "names no CPU"),
        (["--housekeeping", "one"], "'one'"),
        (["--housekeeping", "0", "--isolated", "1"], "not allowed with"),
        (["--default-exec-cpus", "any"], "idle"),
    ):
        result = ocishim("install", "--prefix", tmp_path, *args, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert words in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [("--housekeeping", "1"), ("--isolated", "0")])
def test_a_node_with_no_boot_flags(bed, runtime, options):
    bed.declare("quiet")
    with bed.container(runtime, "0", "definitive", "shared", options=(*options, *OFFER)) as box:
        assert (box.masks(), box.explain()["isolated"]) == ({"1"}, "0")
