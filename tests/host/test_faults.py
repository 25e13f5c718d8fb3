"""Whatever breaks, an exec that the bare runtime would have run still runs."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from ocishim.core.request import MODES
from ocishim.launchers import launcher as launchers
from ocishim.node import files

from ..support.bed import SHOW_MASK, mask_of, ocishim, process_spec, run
from ..support.parts import PYTHON, RUNTIMES, wait_for
from ..support.stubs import posing, script


def runs_quietly(box, **options):
    for form in ([box.id, *SHOW_MASK], *[["--process", box.process_file(), box.id]] * 2):
        result = box.call("exec", *form, **options)
        assert result.stderr == b""
    return mask_of(result.stdout)


def own_install(tmp_path, runtime):
    """Install with a Python that the test may break."""
    python = script(tmp_path / "python", f'echo >>{tmp_path}/starts; exec {PYTHON} "$@"')
    ocishim("install", "--runtime", RUNTIMES[runtime], "--prefix", tmp_path, "--python", python)
    (tmp_path / "starts").write_text("")
    return launchers.read(next((tmp_path / "bin").iterdir()))


def garble(library, pattern):
    for path in library.rglob(pattern):
        path.write_bytes(b"garbage(")


def break_in_place(python):
    before = python.stat()
    os.utime(script(python, "exit 127"), ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "no python": lambda python, library: python.unlink(),
    "python crashes": lambda python, library: script(python, "echo oops >&2; kill -SEGV $$"),
    "python lost a library": lambda python, library: break_in_place(python),
    "no library": lambda python, library: shutil.rmtree(library),
    "garbled library": lambda python, library: garble(library, "*.p*"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_broken_install(bed, runtime, tmp_path, damage):
    launcher = own_install(tmp_path, runtime)
    DAMAGE[damage](Path(launcher.settings.python), Path(launcher.library))
    for mode in (None, "definitive"):
        box = bed.prepare(runtime, "0-1", mode)
        try:
            box.start(via=launcher.path)
            assert runs_quietly(box, via=launcher.path) == "0-1"
            assert json.loads(box.call("state", box.id, via=launcher.path).stdout)["id"] == box.id
        finally:
            box.remove()


def test_a_python_without_compiled_files_imports_the_source(bed, runtime, tmp_path):
    launcher = own_install(tmp_path, runtime)
    for path in Path(launcher.library).rglob("*.pyc"):
        path.unlink()
    with bed.container(runtime, "0-1", "definitive") as box:
        assert runs_quietly(box, via=launcher.path) == "1"


@pytest.mark.parametrize(
    ("cpus", "mode"), [("0-1", None), (None, "definitive"), *(("0-1", mode) for mode in MODES)]
)
def test_when_python_starts(bed, runtime, tmp_path, cpus, mode):
    via, starts = own_install(tmp_path, runtime).path, tmp_path / "starts"
    box = bed.prepare(runtime, cpus, mode)
    try:
        box.start(via=via)
        assert bool(starts.read_text()) == bool(mode)
        starts.write_text("")
        masks = {mask_of(box.call(*box.engine_args(), via=via).stdout) for _ in range(3)}
    finally:
        box.remove()
    assert masks == {"1" if (cpus, mode) == ("0-1", "definitive") else "0-1"}
    # A trial run and the decision; after that only old runc's gate needs Python.
    needs_gate = (runtime, mode) == ("old-runc", "temporary")
    assert len(starts.read_text()) == (4 if needs_gate else 2)


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_the_exec_path_imports_no_heavy_module(bed, runtime, tmp_path, flags):
    launcher = tmp_path / "launcher"
    text = bed.launcher(runtime, "--deadline", "60").read_text()
    launcher.write_text(text.replace("-X utf8", "-X utf8 -v"))
    launcher.chmod(0o755)
    with bed.container(runtime, "0-1", "temporary") as box:
        lines = box.call("exec", *flags, box.id, "true", via=launcher, text=True).stderr.split("\n")
    imported = {line.split("'")[1] for line in lines if line.startswith("import '")}
    assert "ocishim.shim.main" in imported
    assert not imported & {"os", "re", "json", "typing", "ctypes", "collections", "enum"}
    assert not [line for line in lines if re.match(r"# code object from .*ocishim.*\.py$", line)]


def test_a_missing_runtime_is_reported_in_the_log(bed, tmp_path):
    stub = posing(tmp_path / "runc", "old-runc", "")
    launcher = bed.launcher(stub)
    stub.unlink()
    log = tmp_path / "log"
    result = run(launcher, "--log", log, "--log-format=json", "state", "c", check=False, text=True)
    entry = json.loads(log.read_text())
    assert (result.returncode, entry["level"]) == (255, "error")
    assert str(stub) in result.stderr
    assert "no such file" not in result.stderr.lower()


@pytest.mark.parametrize("text", ["", "{", "[]", '{"config": 1, "pid": []}'])
def test_a_state_file_that_only_the_runtime_understands(bed, runtime, tmp_path, text):
    via = bed.launcher(posing(tmp_path / "stub", runtime, "echo ran"))
    with bed.container(runtime, "0-1", "definitive") as box:
        box.mask()
        state = box.state_dir / ("status" if runtime == "crun" else "state.json")
        original = state.read_bytes()
        try:
            state.write_text(text)
            results = [box.call("exec", box.id, "true", via=via) for _ in range(2)]
        finally:
            state.write_bytes(original)
        assert [(r.stdout, r.stderr) for r in results] == [(b"ran\n", b"")] * 2
        assert [entry["level"] for entry in box.logged()] == ["warning"]


def test_damaged_notes(bed, runtime, tmp_path):
    with bed.container(runtime, "0-1", "definitive") as box:
        box.masks()
        canary = f"$(touch {tmp_path}/sprung)\n"
        for kept_lines in range(6):
            for name in ("identity", "plan", "python"):
                note = box.state_dir / f"ocishim.{name}"
                lines = note.read_text().splitlines(True) if note.exists() else []
                note.write_text("".join(lines[:kept_lines]) + canary * 3 + "\0")
            assert box.probe() == "1"
        assert runs_quietly(box) == "1"
    assert not (tmp_path / "sprung").exists()


def test_a_vanished_cgroup(bed, runtime):
    with bed.container(runtime, "0-1", "definitive") as box:
        box.probe()
        pid = json.loads(box.call("state", box.id).stdout)["pid"]
        (elsewhere := box.cpuset_dir.with_name(f"{box.id}-moved")).mkdir()
        for name, value in {"cpuset.cpus": "0-1", "cpuset.mems": "0", "cgroup.procs": pid}.items():
            (elsewhere / name).write_text(str(value))
        wait_for(lambda: not (box.cpuset_dir / "cgroup.procs").read_text())
        box.cpuset_dir.rmdir()
        args = ["exec", "--process", box.process_file(), box.id]
        ours, bare = (box.call(*args, via=via, check=False) for via in (None, box.runtime))
        assert (ours.returncode, ours.stdout) == (bare.returncode, bare.stdout)
        assert b"Traceback" not in ours.stderr


def test_a_vanished_bundle(bed, runtime):
    with bed.container(runtime, "0-1", "definitive") as box:
        (box.bundle / "config.json").unlink()
        assert box.probe() == "1"


def test_a_full_run(bed, runtime, tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=64", "tmpfs", tmp_path)
    box = bed.prepare(runtime, "0-1", "definitive")
    box.root = tmp_path / "root"
    try:
        box.start()
        run(
            "sh",
            "-c",
            "cat /dev/zero >fill; for n in $(seq 64); do true >$n; done; :",
            cwd=tmp_path,
        )
        assert runs_quietly(box) == "1"
        assert not list(box.state_dir.glob("ocishim*"))
    finally:
        box.remove()
        run("umount", "-l", tmp_path)


def test_an_unwritable_log_does_not_hide_a_refusal(bed, runtime):
    with bed.container(runtime, "0-1", "sideways") as box:
        command = [box.launcher, "--root", box.root, "--log", "/nonexistent/log", "exec", box.id]
        result = run(*command, "true", check=False)
        assert (result.returncode, result.stderr.count(b"\n")) == (255, 1)


def test_a_process_file_over_the_limit_runs_unplaced(bed, runtime):
    text = json.dumps(process_spec(SHOW_MASK, padding="x" * files.MAX_BYTES)).encode()
    with bed.container(runtime, "0-1", "definitive") as box:
        (box.bundle / "p").write_bytes(text)
        for path in (box.bundle / "p", "/dev/stdin"):
            result = box.call("exec", "--process", path, box.id, input=text)
            assert mask_of(result.stdout) == "0-1"
        assert ["8 MiB" in entry["msg"] for entry in box.logged()] == [True]


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_runc_1_2_7_warns_once(bed, runtime, tmp_path):
    """No package has it. Later runc resets the mask as it does, so one stands in."""
    body = f'[ "$1" != --version ] && exec {RUNTIMES[runtime]} "$@"; echo runc version 1.2.7'
    via = bed.launcher(script(tmp_path / "runc", body))
    with bed.container(runtime, "0-1", "definitive") as box:
        assert runs_quietly(box, via=via) == "0-1"
        assert ["temporary, not definitive" in entry["msg"] for entry in box.logged()] == [True]


def test_a_stopped_container(bed, runtime):
    with bed.container(runtime, "0-1", "definitive") as box:
        box.probe()
        pid = json.loads(box.call("state", box.id).stdout)["pid"]
        box.call("kill", box.id, "KILL")
        os.waitpid(pid, 0)
        args = ["exec", "--process", box.process_file(), box.id]
        ours, bare = (box.call(*args, via=via, check=False) for via in (None, box.runtime))
        assert ours.returncode == bare.returncode != 0
        assert ours.stderr == bare.stderr
