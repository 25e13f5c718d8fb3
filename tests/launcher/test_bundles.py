"""`create` and `update` before a stub runtime: the launcher's shell, and what is done to files."""

import json
import os
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocishim.core.request import TRANSITION
from ocishim.shim.notes import Notes

from ..support.bed import process_spec

OFFER = {"shared_cpus": frozenset({0})}
DEFAULT = {**OFFER, "default_transition": "definitive", "default_exec_cpus": "shared"}
SPELLINGS = [
    lambda text: text,
    lambda text: text.replace('": ', '"\n:\n'),
    lambda text: text.replace("affinity-transition", "affinity\\u002Dtr\\u0061nsition"),
]
NOTES = [{}, {TRANSITION: ""}, {"example.com/last-transition": ""}, {TRANSITION: "definitive"}]


def bundle_of(node, launcher, mode="definitive", notes=()):
    box = node.container(launcher, "4-5", mode, "shared", notes=notes)
    config = json.loads((box.bundle / "config.json").read_text())
    (box.bundle / "config.json").write_text(json.dumps({**config, "root": {"path": "."}}))
    return box


def create(box, *args, **options):
    args = args or ("create", "--bundle", str(box.bundle), "new")
    return box.call(["--root", str(box.node.root), *args], **options)


def has_hook(path):
    return "ocishim-hook" in path.read_text(errors="replace")


@settings(max_examples=60)
@given(st.sampled_from(["runc 1.4.1", "crun 1.27"]), st.booleans(), st.data())
def test_the_shell_leaves_to_python_each_create_that_python_would_change(
    shared_node, version, has_default, data
):
    shared_node.reset()
    launcher = shared_node.launcher(version, **(DEFAULT if has_default else OFFER))
    notes = data.draw(st.sampled_from(NOTES + NOTES[-1:] * 3))
    box, decoy = (
        bundle_of(shared_node, launcher, None, notes),
        bundle_of(shared_node, launcher, None),
    )
    folder, other, config = str(box.bundle), str(decoy.bundle), box.bundle / "config.json"
    config.write_text(data.draw(st.sampled_from(SPELLINGS))(config.read_text()))
    shapes = [
        ["--bundle", folder, "--pid-file", "p", "--no-pivot", "new"],
        [f"--bundle={folder}", "new"],
        ["-b", folder, "new"],
        ["--pid-file", other, "--bundle", folder, "new"],
        ["--bundle", other, "--bundle", folder, "new"],
    ]
    if version.startswith("crun"):
        shapes += [[f"-b{folder}", "new"], ["--config", str(config), "--bundle", other, "new"]]
        shapes += [["--config", f"../{box.id}/config.json", "--bundle", "/", "new"]]
    else:
        shapes += [["new", "--bundle", folder], ["-bundle", folder, "new"]]
    verb = data.draw(st.sampled_from(["create", "run"]))
    create(box, verb, *data.draw(st.sampled_from(shapes)), cwd=decoy.bundle)
    assert has_hook(config) == bool(notes.get(TRANSITION, has_default))
    assert not has_hook(decoy.bundle / "config.json")


def sharer(node, version="runc 1.4.1", id=None):
    """Return a container that owns CPUs 4-5 and has been given CPU 0."""
    box = node.container(node.launcher(version, **OFFER), "0,4-5", "definitive", "shared", id=id)
    node.write(f"sys/fs/cgroup/{box.id}/cpuset.cpus", "0,4-5")
    node.write("sys/fs/cgroup/cpuset.cpus.effective", "0-7")
    (box.state_dir / "ocishim.shared").write_text("offer=0 added=0\n")
    return box


@settings(max_examples=40)
@given(
    st.sampled_from(["runc 1.4.1", "crun 1.27"]), st.sampled_from(["c", ".c", "update"]), st.data()
)
def test_the_shell_leaves_to_python_each_update_that_python_would_change(
    shared_node, version, id, data
):
    """Each flag's value is the id of a container that has no shared CPUs."""
    shared_node.reset()
    box = sharer(shared_node, version, id)
    shared_node.container(box.launcher, "1", id="4")
    (shared_node.folder / "4").write_text('{"cpu":{"cpus":"4"}}')
    lists = [["--cpuset-cpus", "4"], ["--cpuset-cpus=4"], ["--resources", "4"], ["-r", "4"]]
    flags = data.draw(st.sampled_from([[], ["--cpu-share", "4"]])) + data.draw(
        st.sampled_from(lists)
    )
    shapes = [[*flags, id], [*flags, "--", id]]
    if version.startswith("runc"):
        shapes.append([id, *flags])
    args = ["--root", str(shared_node.root), "update", *data.draw(st.sampled_from(shapes))]
    assert box.call(args, cwd=shared_node.folder).args != args


@pytest.mark.parametrize("text", ['{"cpu": {"cpus": "4"}} and more', '{"cpu": {"cpus": 4 4', "x"])
def test_an_update_from_a_pipe_that_stays_open(node, text):
    box, (reader, writer) = sharer(node), os.pipe()
    with open(reader), open(writer, "w") as pipe:
        print(text, end="", file=pipe, flush=True)
        args = ["--root", str(node.root), "update", "-r", "-", box.id]
        assert box.call(args, stdin=reader, timeout=30).args == args


@pytest.mark.parametrize(
    "odd",
    [
        '"x": 1e999',
        '"x": "\\udc80"',
        '"x": 1, "x": 2',
        '"Hooks": {"createRuntime": [{"path": "/x"}]}',
    ],
)
def test_odd_json_reaches_the_runtime_as_it_was_written(node, odd):
    box = bundle_of(node, node.launcher("crun 1.27", **OFFER))
    config = box.bundle / "config.json"
    config.write_text(f"{{{odd}, {config.read_text()[1:]}")
    create(box)
    assert (odd in config.read_text(), has_hook(config)) == (True, "Hooks" not in odd)

    spec = f"{{{odd}, {json.dumps(process_spec(['true']))[1:]}"
    args = ["exec", "--process", box.process_file(spec), box.id]
    result = subprocess.run([box.launcher.path, "--root", node.root, *args], capture_output=True)
    assert odd.encode() in result.stdout and b"OCISHIM_CPUS" in result.stdout


def test_a_config_that_is_a_link_stays_one(node):
    box = bundle_of(node, node.launcher("runc 1.4.1", **OFFER))
    target = (box.bundle / "config.json").rename(node.path / "run/template.json")
    (box.bundle / "config.json").symlink_to(target)
    create(box)
    assert ((box.bundle / "config.json").is_symlink(), has_hook(target)) == (True, True)


def test_a_launcher_with_no_options_undoes_an_old_plan(node):
    box = bundle_of(node, node.launcher("runc 1.4.1", **DEFAULT), mode=None)
    original = json.loads((config := box.bundle / "config.json").read_text())
    create(box)
    assert has_hook(config)
    box.launcher = node.launcher("runc 1.4.1")
    create(box)
    assert json.loads(config.read_text()) == original


def test_the_next_create_clears_a_draft(node):
    box = bundle_of(node, node.launcher("runc 1.4.1", **OFFER))
    (box.bundle / "config.json.ocishim").write_text("{")
    create(box)
    assert [path.name for path in box.bundle.iterdir()] == ["config.json"]


def test_a_note_is_the_old_or_the_new_at_every_moment(tmp_path):
    notes, seen = Notes(str(tmp_path)), set()
    notes.add("note", "0")
    writer = threading.Thread(
        target=lambda: [notes.replace("note", str(n % 2)) for n in range(2000)]
    )
    writer.start()
    while writer.is_alive():
        seen.add(notes.read("note"))
    assert seen <= {"0", "1"}


def test_a_note_that_can_not_be_written_stays_as_it_was(tmp_path, monkeypatch):
    notes = Notes(str(tmp_path))
    notes.add("note", "old")
    monkeypatch.setattr("ocishim.node.files.write_all", lambda *_: os.write(-1, b""))
    notes.replace("note", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"note": "old"}


@pytest.mark.parametrize(("mode", "cpus"), [(None, "0,2-3"), ("definitive", "0")])
def test_a_default_gives_a_pod_of_the_pool_all_its_housekeeping_cpus(node, mode, cpus):
    box = node.container(node.launcher("crun 1.27", default_transition="definitive"), "0-7", mode)
    assert box.probe(caller="0").field["initial"] == cpus


@pytest.mark.parametrize("where", ["config", "spec"])
@pytest.mark.parametrize("throttle", ["950000", "-1"])
def test_a_deadline_task_gets_no_mask_while_the_kernel_would_refuse_it(node, where, throttle):
    node.write("proc/sys/kernel/sched_rt_runtime_us", throttle)
    fields = {"scheduler": {"policy": "SCHED_DEADLINE"}}
    box = node.container(
        node.launcher("runc 1.4.1"), "1,4", "definitive", **fields if where == "config" else {}
    )
    box.probe()  # So that the launcher has a plan, if there is one.
    text = json.dumps(process_spec(["true"], **fields), separators=(",", ":"))
    seen = box.probe(text if where == "spec" else None)
    assert bool(seen.field) == (throttle == "-1")
    assert ("SCHED_DEADLINE" in str(box.explain()["unplaced"])) == (throttle != "-1")


@pytest.mark.parametrize(
    ("qos", "mode", "gets"),
    [("burstable", None, False), ("burstable", "definitive", True), ("guaranteed", None, True)],
)
def test_a_default_gives_nothing_to_a_pool_that_is_all_isolated(node, qos, mode, gets):
    box = node.container(node.launcher("crun 1.27", **DEFAULT), "1,4", mode, id=f"{qos}-c")
    assert bool(box.probe(caller="0").field) == gets
    config = json.loads((path := box.bundle / "config.json").read_text())
    config["linux"]["cgroupsPath"], config["root"] = f"/kubepods/{qos}/pod/c", {"path": "."}
    path.write_text(json.dumps(config))
    create(box)
    assert has_hook(path) == gets


def test_an_update_keeps_the_shared_cpus_in_the_list(node):
    box = sharer(node)
    args = ["--root", str(node.root), "update", "--cpuset-cpus", "4", box.id]
    assert box.call(args).args[-2] == "0,4"
