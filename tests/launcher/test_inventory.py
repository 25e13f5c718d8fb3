"""All commands tell one story of a container, and it is what its engine's next probe gets."""

import io
import json
import subprocess
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from ocishim import cpulist
from ocishim.inventory import Inventory
from ocishim.launchers.launcher import RETIRED
from ocishim.node.host import Host
from ocishim.watch.commands import Command
from ocishim.watch.containers import Containers
from ocishim.watch.lineage import Lineage
from ocishim.watch.who import Label

from ..support.bed import run
from ..support.stubs import script

MOST = 3
ISOLATED = frozenset({1, 4, 5, 6, 7})
UNPROTECTED = {"container-bypasses", "container-unprotected", "bad-annotation"}
containers = st.fixed_dictionaries(
    {
        "engine": st.sampled_from(["containerd", "containerd", "conmon", "conmonrs", None]),
        "program": st.sampled_from(
            ["launcher"] * 4 + ["link", "script", "bare", "uninstalled", "wrapper"]
        ),
        "default": st.sampled_from(["", "definitive"]),
        "qos": st.sampled_from(["guaranteed", "guaranteed", "burstable"]),
        "cpus": st.sampled_from(["1", "1,4", "1,5", "0-1", "0"]),
        "mode": st.sampled_from(["definitive", "temporary", "definitive", None, "", "typo"]),
        "choice": st.sampled_from([None, "housekeeping", "idle", "shared", "auto"]),
    }
)


@pytest.fixture(scope="module")
def pids():
    """A launcher leaves notes only for a container whose init lives."""
    with ExitStack() as stack:
        inits = [stack.enter_context(subprocess.Popen(["sleep", "9999"])) for _ in range(MOST)]
        yield [init.pid for init in inits]
        for init in inits:
            init.kill()


def program_of(launcher, kind):
    """Return what an engine may have been told to call."""
    path, runtime = launcher.path.with_name(kind), launcher.settings.runtime_path
    if kind == "link" and not path.exists():
        path.symlink_to(launcher.path)
    bodies = {
        "script": f"{launcher.path} $@",  # As dockerd writes it.
        "uninstalled": f'{RETIRED.decode()}\nexec {runtime} "$@"',
        "wrapper": f'true\nexec {runtime} "$@"',
    }
    if kind in bodies:
        script(path, bodies[kind])
    return Path(runtime) if kind == "bare" else path


def start(node, version, pid, *, engine, program, default, qos, **request):
    """Return a container whose `launcher` is what its engine calls. No launcher is on PATH."""
    launcher = node.launcher(version, default_transition=default)
    box = node.container(launcher, **request, id=f"{qos[:2]}{pid}{qos}", pid=pid)
    box.launcher = replace(launcher, path=program_of(launcher, program))
    if not (mirror := node.path / node.folder.parts[1]).exists():
        mirror.symlink_to(Path("/", mirror.name))
    if engine == "containerd":
        (box.bundle / "runtime").write_text(str(box.launcher.path))
    elif engine:
        flag = "-r\0" if engine == "conmon" else "--runtime="
        node.write(f"proc/{pid}/status", f"Name:\tinit\nPPid:\t9{pid}")
        node.write(f"proc/9{pid}/comm", engine)
        node.write(f"proc/9{pid}/cmdline", f"{engine}\0{flag}{box.launcher.path}\0")
    return box


def command(node, name, *args):
    with redirect_stdout(io.StringIO()) as output:
        where = ["--json", "--sysroot", str(node.path), "--root", "/run/state"]
        import_module(f"ocishim.cli.{name}").main([*where, *args])
    return json.loads(output.getvalue())


def watched(node):
    found = Containers(lambda: Inventory(Host(str(node.path)), "/run/state"))
    found.refresh(ISOLATED)
    return found


@settings(max_examples=60)
@given(
    st.sampled_from(["runc 1.4.1", "crun 1.27"]), st.lists(containers, min_size=1, max_size=MOST)
)
def test_one_story(shared_node, pids, version, drawn):
    shared_node.reset()
    boxes = [start(shared_node, version, pid, **one) for pid, one in zip(pids, drawn)]
    rows = {row["id"]: row for row in command(shared_node, "list")["containers"]}
    findings, watch = command(shared_node, "doctor")["findings"], watched(shared_node)
    owned = {cpu for row in rows.values() for cpu in row["owned_cpus"]}
    assert watch.owners.keys() == owned

    for box, how in zip(boxes, drawn):
        row, status = rows[box.id], rows[box.id]["status"]
        event(status)
        assert bool(row["cpus"]) == (status == "placed") != bool(row["reason"])
        assert watch.called(box.id, "").is_protected == (status == "placed")
        assert not (how["qos"] == "burstable" and row["owned_cpus"])
        is_in_doubt = not how["engine"] or how["program"] == "wrapper"
        assert status != ("placed" if is_in_doubt else "unknown")

        ids = {one["id"] for one in findings if f"container {box.id[:13]}" in one["problem"]}
        assert ("container-unknown" in ids) == (status == "unknown")
        assert not ids & UNPROTECTED or status == "unprotected"
        assert ids & UNPROTECTED or status != "unprotected" or not row["owned_cpus"]

        if "bad-annotation" in ids:
            probe = run(box.launcher.path, *box.probe_args(), check=False)
            assert is_in_doubt or probe.returncode == 255
            continue
        report = command(shared_node, "explain", box.id)
        assert (report["status"], report["cpuset"]) == (status, row["cpuset"])
        assert row["reason"] in (None, report["reason"])
        if not is_in_doubt:
            unplaced = how["cpus"] if row["acts_as"] == "waiting" else ""
            initial = cpulist.parse((box.probe().field or {}).get("initial", unplaced))
            assert sorted(initial & cpulist.parse(how["cpus"])) == row["cpus"] == report["cpus"]


PLACED = {"engine": "conmon", "program": "launcher", "default": "", "mode": "definitive"}


def test_a_launcher_whose_python_has_gone_protects_nothing(node, pids):
    launcher = node.launcher("crun 1.27", fresh=True)
    box = node.container(launcher, "1", "definitive")
    Path(launcher.settings.python).unlink()
    (row,) = command(node, "list", "--launcher", str(launcher.path))["containers"]
    assert (row["status"], "is broken" in row["reason"]) == ("unprotected", True)
    assert box.probe().field is None


def lineage_of(containers, command):
    return Lineage(containers, (), lambda _: command, lambda: None, lambda _: False)


def test_watch_tells_an_owner_from_another_pod(node, pids):
    owner = start(node, "crun 1.27", pids[0], **PLACED, qos="guaranteed", cpus="4-5")
    other = start(node, "crun 1.27", pids[1], **PLACED, qos="burstable", cpus="0-7")
    lineage = lineage_of(watched(node), Command())
    for pid, box in zip(pids, (owner, other)):
        lineage.attached(pid, int(lineage._hierarchy), f"/{box.id}")
    who, call = lineage.identify(pids[0], "poll", 4)
    assert (who.is_owner, who.label.id, call) == (True, owner.id, None)
    who, _ = lineage.identify(pids[1], "sh", 4)
    assert (who.source, who.label.id) == ("pod", other.id)


def test_watch_counts_an_exec_that_went_past_the_launcher_as_unplaced(node, pids):
    box = start(node, "crun 1.27", pids[0], **PLACED, qos="guaranteed", cpus="4-5")
    watch = watched(node)
    results = [
        watch.result(watch.called(box.id, ""), set(), 0, True, through) for through in (True, False)
    ]
    assert (results, +watch.results) == (["placed", "unplaced"], {"placed": 1, "unplaced": 1})


@pytest.mark.parametrize(("mode", "results"), [("definitive", ["placed"]), (None, [])])
def test_watch_gives_one_result_to_an_exec_that_asks_for_a_place(node, pids, mode, results):
    box = start(node, "crun 1.27", pids[0], **PLACED | {"mode": mode}, qos="guaranteed", cpus="4-5")
    containers, call = watched(node), pids[1]
    lineage = lineage_of(containers, Command("exec", "", Label(id=box.id)))
    lineage.runtimes = frozenset({box.launcher.path.name})
    lineage.executed(1, 0, call, str(box.launcher.path), call)
    lineage.attached(call, int(lineage._hierarchy), f"/{box.id}")
    lineage.executed(2, 4, call, "/bin/true", call)
    lineage.exited(3, 4, call)
    assert [ended.result for ended in lineage.ended] == [*containers.results.elements()] == results


@pytest.mark.parametrize("version", ["runc 1.4.1", "crun 1.27"])
def test_watch_sees_an_update_that_comes_while_it_reads(node, pids, monkeypatch, version):
    box = start(node, version, pids[0], **PLACED, qos="guaranteed", cpus="4-5")
    read = Inventory.entry

    def read_and_update(*args):
        entry = read(*args)
        node.set_cpus(box.id, "6-7")
        return entry

    monkeypatch.setattr(Inventory, "entry", read_and_update)
    watch = watched(node)
    assert watch.owners.keys() == {4, 5}
    watch.refresh(ISOLATED)
    assert watch.owners.keys() == {6, 7}
