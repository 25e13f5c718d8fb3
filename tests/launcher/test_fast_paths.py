"""When the launcher needs Python, and when it must not."""

import json
import os
import shutil
from pathlib import Path

import pytest

from ocishim import heuristic
from ocishim.core.request import TRANSITION

from ..conftest import require
from ..support.bed import process_spec
from ..support.stubnode import write_stub

NEW = ["runc 1.4.1", "crun 1.27"]
ALL = ["runc 1.1.5", *NEW]


def engines_calls(box):
    root, file, id = str(box.node.root), box.process_file(), box.id
    conmon = ["exec", "--pid-file", "p", "--process", file, "--detach"]
    return {
        "containerd": box.probe_args(),
        "containerd, with a terminal": [*box.probe_args()[:-1], "--console-socket", "s", id],
        "CRI-O's probe": [f"--root={root}", *conmon, id],
        "CRI-O's exec": ["--root", root, "--systemd-cgroup", "exec", "--process", file, id],
        "Podman": ["--log-format=json", "--log", "log", *conmon, id],
    }


@pytest.mark.parametrize("version", ALL)
@pytest.mark.parametrize("mode", [None, "definitive"])
def test_what_engines_send_takes_a_fast_path(node, version, mode):
    box = node.container(node.launcher(version), "1,4", mode)
    (node.path / "run" / version.split()[0]).symlink_to(node.root)
    env = {"XDG_RUNTIME_DIR": str(node.path / "run")}
    first = box.probe(caller="0")
    node.python_starts()
    for engine, args in engines_calls(box).items():
        seen = box.call(args, caller="0", env=env).heeded_by(version)
        assert (seen.mask, seen.spec, node.python_starts()) == (first.mask, first.spec, 0), engine
    expected = ("0-1", None) if version == "runc 1.1.5" else ("0", {"initial": "1"})
    assert (first.mask, first.field) == (expected if mode else ("0", None))


@pytest.mark.parametrize("shell", ["bash", "busybox sh"])
def test_other_shells_take_it_too(node, shell):
    require(shutil.which(shell.split()[0]), shell)
    box = node.container(node.launcher("crun 1.27"), "1,4", "definitive")
    first = box.probe()
    node.python_starts()
    assert (box.probe(shell=shell.split()), node.python_starts()) == (first, 0)


@pytest.mark.parametrize("version", ALL)
@pytest.mark.parametrize("notes", [{TRANSITION: ""}, {"note": f"see {TRANSITION}"}, {}])
def test_a_container_that_opts_out_or_only_mentions_the_key_is_plain(node, version, notes):
    box = node.container(node.launcher(version), "1,4", notes=notes)
    box.probe()
    node.python_starts()
    conmon_rs = [f"--root={node.root}", "exec", "-d", "--pid-file=p", box.id, "true"]
    for args in (box.probe_args(), conmon_rs):
        assert (box.call(args).args, node.python_starts()) == (args, 0)


def test_other_verbs_never_start_python(node):
    box = node.container(node.launcher("runc 1.4.1"), "1,4", "definitive")
    plain = node.container(box.launcher, "1,4")
    node.python_starts()
    for verb in ("create", "start", "state", "update", "kill", "delete"):
        args = ["--root", str(node.root), verb, box.id]
        assert (box.call(args, cwd=plain.bundle).args, node.python_starts()) == (args, 0)


@pytest.mark.parametrize("mode", [None, "definitive"])
def test_with_a_deadline_python_starts_once_for_a_probe(node, mode):
    box = node.container(node.launcher("runc 1.4.1", deadline=60), "1,4", mode)
    box.call(["--root", str(node.root), "start", box.id])
    node.python_starts()
    for _ in range(2):
        assert (bool(box.probe().field), node.python_starts()) == (bool(mode), 1)


def test_an_id_that_looks_like_flags(node):
    box = node.container(node.launcher("crun 1.27"), "1,4", "definitive", id="-dx")
    node.container(box.launcher, "1,4", id="true").probe()
    for _ in range(2):
        seen = box.call(["--root", str(node.root), "exec", "--", "-dx", "true"])
        assert (seen.spec["args"], seen.field) == (["true"], {"initial": "1"})


@pytest.mark.parametrize("notes", [{}, {"x": '"bundle=/elsewhere'}, {"bundle": "/elsewhere"}])
def test_old_runc_gets_the_masks_in_config_json_whatever_the_bundle_is_called(node, notes):
    launcher = node.launcher("runc 1.1.5")
    box = node.container(launcher, "0-1", notes=notes, execCPUAffinity={"initial": "1"})
    assert [box.probe().mask for _ in range(2)] == ["1", "1"]


@pytest.mark.parametrize(
    ("shell", "locale"), [("sh", "C"), ("bash", "C"), ("bash", "C.UTF-8"), ("busybox sh", "C")]
)
@pytest.mark.parametrize("size", [60_000, 2_000_000])
def test_a_large_spec_in_any_layout(node, shell, locale, size):
    require(shutil.which(shell.split()[0]), shell)
    box = node.container(node.launcher("crun 1.27"), "0,4-5", "definitive", "shared")
    (box.state_dir / "ocishim.shared").write_text("offer=0 added=0\n")
    field, ours = box.probe().field, ["OCISHIM_CPUS=4-5", "OCISHIM_SHARED_CPUS=0"]
    # The limit on CPU time ends a shell that has gone quadratic.
    options = {"shell": ["prlimit", "--cpu=1", *shell.split()], "env": {"LC_ALL": locale}}
    for args, env in ((["é" * size], ["A=b"]), (["true"], ["A=" + "é" * size])):
        spec = process_spec(args, env=env)
        for style, end in (({"separators": (",", ":")}, ""), ({"indent": 2}, "\n")):
            seen = box.probe(json.dumps(spec, ensure_ascii=False, **style) + end, **options)
            assert seen.spec == {**spec, "env": ours + env, "execCPUAffinity": field}


def test_a_spec_over_the_limit_goes_to_the_runtime_as_it_came(node):
    box = node.container(node.launcher("crun 1.27"), "1,4", "definitive")
    box.probe()
    spec = process_spec(["x" * (9 << 20)])
    assert box.probe(json.dumps(spec, separators=(",", ":"))).spec == spec
    assert "over the limit" in box.explain()["unplaced"]["reason"]


def test_idle_is_decided_anew_at_each_probe(node):
    box = node.container(
        node.launcher("crun 1.27", isolated=frozenset({0})), "0-1", "definitive", "idle"
    )
    assert box.probe().field == {"initial": "0"}
    node.write(f"sys/fs/cgroup/{box.id}/cgroup.threads", "10")
    node.write("proc/10/task/10/stat", "10 (poll) R" + " 0" * 50)
    assert box.probe().field == {"initial": "1"}


def swap(launcher, version, way="in place"):
    """Replace the runtime with one of the same size and time."""
    path = Path(launcher.settings.runtime_path)
    before = path.stat()
    new = write_stub(path if way == "in place" else path.with_name("new"), version)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(new, path)
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("way", ["in place", "by rename"])
def test_a_runtime_that_is_swapped_and_keeps_its_size_and_time(node, way):
    box = node.container(node.launcher("runc 1.4.1", fresh=True), "1,4", "definitive")
    assert box.probe(caller="0").field
    swap(box.launcher, "runc 1.1.5", way)
    for _ in range(2):
        assert box.probe(caller="0").mask == "0-1"


@pytest.mark.parametrize(("old", "new"), [ALL[:2], ALL[1::-1]])
def test_a_plan_for_housekeeping_cpus_suits_any_runc(node, old, new):
    """The older heeds only the mask, and the newer only the field."""
    box = node.container(node.launcher(old, fresh=True), "0-1", "definitive")
    box.probe()
    swap(box.launcher, new)
    node.python_starts()
    seen = box.probe()
    assert (seen.mask, seen.field, node.python_starts()) == ("0", {"initial": "0"}, 0)
    os.utime(box.launcher.settings.runtime_path)
    box.probe()
    assert node.python_starts()


@pytest.mark.parametrize(
    ("isolcpus", "reach", "is_set_again"),
    [("", "0-7", False), ("1-7", "0-7", True), ("", "0-1", True)],
)
def test_a_mask_is_set_again_unless_the_kernel_is_known_to_remember_it(
    node, isolcpus, reach, is_set_again
):
    node.reset(reach=reach)
    node.cpu_file("isolated", isolcpus)
    box = node.container(node.launcher("runc 1.1.5"), "0-1", "definitive")
    box.probe(caller="0")
    (node.path / "sys/devices/system/cpu/isolated").unlink()
    mask = (box.state_dir / "ocishim.plan").read_text().split("\n")[1]
    assert mask == ("0" if is_set_again else "")


@pytest.mark.parametrize(
    ("state", "ticks", "policy", "mask", "is_workload"),
    [
        ("R", 99, 0, "4-5", False),
        ("S", 900, 0, "4-5", False),
        ("R", 100, 0, "4-5", True),
        ("S", 0, 1, "4-5", True),
        ("S", 0, 0, "5", True),
    ],
)
def test_auto_waits_for_a_thread_that_is_busy_realtime_or_pinned(
    node, state, ticks, policy, mask, is_workload
):
    box = node.container(node.launcher("crun 1.27"), "4-5", "definitive", "auto")
    assert box.probe().field is None
    fields = [state, *"0" * 50]
    fields[11], fields[36], fields[38] = str(ticks), "5", str(policy)
    node.write(f"sys/fs/cgroup/{box.id}/cgroup.threads", "10")
    node.write("proc/10/task/10/stat", f"10 (poll) {' '.join(fields)}")
    node.write("proc/10/status", f"Name:\tpoll\nCpus_allowed_list:\t{mask}")
    assert bool(box.probe().field) == is_workload


@pytest.mark.parametrize("default", heuristic.CHOICES)
def test_no_default_pins_an_ordinary_pod_to_one_cpu(node, default):
    node.reset(cmdline="nohz_full=4-7", reach="0-7")
    changes = {"default_transition": "definitive", "default_exec_cpus": default}
    launcher = node.launcher("crun 1.27", shared_cpus=frozenset({1}), **changes)
    box = node.container(launcher, "0-5", id="burstable")
    assert box.probe().field == {"initial": "0-3"}
    node.python_starts()
    assert (box.probe().field, node.python_starts()) == ({"initial": "0-3"}, 0)


def test_the_runtime_behind_a_wrapper_is_followed(node, tmp_path):
    launcher = node.launcher("runc 1.4.1", fresh=True, is_wrapper=True)
    Path(launcher.settings.runtime_path).write_text(f'#!/bin/sh\nexec {tmp_path}/real "$@"\n')
    box = node.container(launcher, "1,4", "definitive")
    for version, has_field in (("runc 1.4.1", True), ("runc 1.1.5", False), ("runc 1.3.0", True)):
        write_stub(tmp_path / "real", version)
        assert bool(box.probe().field) is has_field


@pytest.mark.parametrize("version", ALL)
def test_a_shared_probe_takes_the_fast_path_with_its_variables(node, version):
    box = node.container(node.launcher(version), "0,4-5", "definitive", "shared")
    (box.state_dir / "ocishim.shared").write_text("offer=0 added=0\n")
    first = box.probe(caller="1")
    assert first.spec["env"] == ["OCISHIM_CPUS=4-5", "OCISHIM_SHARED_CPUS=0", "PATH=/bin"]
    node.python_starts()
    again = box.probe(caller="1")
    assert (again.heeded_by(version), node.python_starts()) == (first.heeded_by(version), 0)
    (box.state_dir / "ocishim.shared").write_text("offer=0 added=\n")
    assert box.probe(caller="1").spec["env"][0] == "OCISHIM_CPUS=0,4-5"


@pytest.mark.parametrize(
    ("notes", "default", "has_transition"),
    [
        ({}, "", False),
        ({"note": "a<b & c"}, "", False),
        ({"last-applied": json.dumps({TRANSITION: "definitive"})}, "", False),
        ({}, "definitive", True),
        ({TRANSITION: "temporary"}, "", True),
        ({f"{TRANSITION}/app": "temporary"}, "", True),
    ],
)
def test_only_a_transition_costs_python_in_a_containers_life(node, notes, default, has_transition):
    changes = {"shared_cpus": frozenset({0}), "default_transition": default}
    box = node.container(node.launcher("runc 1.4.1", **changes), "4-5", notes=notes)
    bundle = box.bundle
    start = ["--root", str(node.root), "--log", "log", "--log-format", "json", "--systemd-cgroup"]
    for args, cwd in (
        (["create", "--bundle", str(bundle), "--pid-file", "p", "--no-pivot", "new"], "/"),
        (["run", f"--bundle={bundle}", "new"], "/"),
        (["run", "new"], bundle),
    ):
        node.python_starts()
        assert box.call([*start, *args], cwd=cwd).args == [*start, *args]
        assert bool(node.python_starts()) == has_transition
    box.call([*start, "start", box.id], cwd=bundle)
    assert node.python_starts() == 0
