"""Which mask an exec ends up with."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest

from ocishim.core.kernels import remembers_affinity
from ocishim.core.request import TRANSITION
from ocishim.node import binary
from ocishim.shim import cache

from ..conftest import require
from ..support.bed import SHOW_MASK, confinement, mask_of, ocishim, run
from ..support.parts import CHECKOUT, OLDEST_PYTHON, RUNTIMES
from ..support.terminal import LINGER, on_terminal, through_console_socket

MASKS = {"temporary": "0-1", "definitive": "1"}
ON_CPU_0 = ["taskset", "-c", "0"]


@pytest.mark.parametrize("runtime", RUNTIMES, indirect=True)
@pytest.mark.parametrize("mode", MASKS)
class TestBothModes:
    """The bare runtime gives the mask of `temporary` too, so these also ask where the exec entered.

    For a caller on CPU 0, only ocishim makes that CPU 1.
    """

    @pytest.fixture
    def box(self, bed, runtime, mode):
        with bed.container(runtime, "0-1", mode) as box:
            yield box

    @pytest.fixture
    def check(self, box, mode, births):
        def check(run_exec):
            pid_file = box.bundle / "pid"
            assert run_exec("--pid-file", pid_file) == MASKS[mode]
            if mode == "temporary":
                assert births.cpu_of_birth(int(pid_file.read_text())) == 1

        return check

    def test_attached(self, box, runtime, mode, check):
        assert box.masks() == {MASKS[mode]}
        for route in (box.mask, box.probe, box.probe):
            check(partial(route, prefix=ON_CPU_0))
        needs_gate = (runtime, mode) == ("old-runc", "temporary")
        assert (box.state_dir / cache.PLAN).exists() is not needs_gate
        assert box.logged() == []

    def test_detached(self, box, check):
        for route in (box.mask, box.probe, box.probe):
            check(partial(route, "--detach", prefix=ON_CPU_0))

    def test_with_a_terminal(self, box, check):
        def attached(*flags):
            command = box.argv("exec", "-t", *flags, box.id, *LINGER, *SHOW_MASK)
            status, output = on_terminal([*ON_CPU_0, *command])
            assert status == 0
            return mask_of(output)

        def detached(*flags):
            path, file = box.bundle / "console", box.process_file(terminal=True)
            args = ["exec", "-d", *flags, "--console-socket", path, "--process", file, box.id]
            return mask_of(through_console_socket(path, lambda: box.call(*args, prefix=ON_CPU_0)))

        for route in (attached, detached, detached):
            check(route)

    def test_a_confined_caller(self, bed, box, check):
        box.probe()  # A note made for a free caller must not be used for this one.
        with confinement(f"{bed.name}-caller", "0") as prefix:
            for route in (box.mask, box.probe, box.probe):
                check(partial(route, prefix=prefix))


def test_without_ocishim_an_exec_is_born_beside_its_caller(bed, runtime, births):
    with bed.container(runtime, "0-1", "temporary") as box:
        box.probe("--pid-file", box.bundle / "pid", via=box.runtime, prefix=ON_CPU_0)
        assert births.cpu_of_birth(int((box.bundle / "pid").read_text())) == 0


def test_a_cpu_that_becomes_eligible_is_used(bed, runtime):
    with bed.container(runtime, "1", "definitive") as box:
        assert box.masks() == {"1"}
        box.set_cpus("0-1")
        assert box.probe() == "1"


def test_update_is_followed(bed, runtime):
    with bed.container(runtime, "0", "definitive") as box:
        assert box.masks() == {"0"}
        box.set_cpus("0-1")
        assert box.masks() == {"1"}


@pytest.mark.parametrize(("mode", "expected"), [("temporary", {0, 1}), ("definitive", {0})])
def test_a_running_exec_when_the_cpuset_grows(bed, runtime, mode, expected):
    with bed.container(runtime, "0", mode) as box:
        quiet = {"capture_output": False, "stdout": subprocess.DEVNULL}
        box.call("exec", "-d", "--pid-file", box.bundle / "pid", box.id, "sleep", "99", **quiet)
        box.set_cpus("0-1")
        pid = int((box.bundle / "pid").read_text())
        got = os.sched_getaffinity(pid)
        os.kill(pid, 9)
        os.waitpid(pid, 0)
        assert got == (expected if remembers_affinity(os.uname().release) else {0, 1})


@pytest.mark.parametrize(
    ("cpus", "mode", "cmdline"),
    [
        ("0-1", None, "nohz_full=0"),
        ("0-1", "", "nohz_full=0"),
        (None, "definitive", "nohz_full=0"),
        ("0-1", "definitive", "isolcpus=0"),
        ("0-1", "definitive", "-- nohz_full=0"),
    ],
    ids=["no annotation", "empty", "no cpuset", "isolcpus", "not the kernel's"],
)
def test_with_nothing_to_do_the_call_is_unchanged(bed, runtime, cpus, mode, cmdline):
    bed.declare(cmdline)
    with bed.container(runtime, cpus, mode) as box:
        assert box.masks(prefix=ON_CPU_0) == {box.mask(via=box.runtime, prefix=ON_CPU_0)}
        assert box.masks() == {box.mask(via=box.runtime)}
        assert box.logged() == []


def test_case_and_outer_spaces_do_not_matter(bed, runtime):
    with bed.container(runtime, "0-1", " DeFinitive\t", " LAST ") as box:
        assert box.masks() == {"1"}


def test_a_key_spelled_with_escapes(bed, runtime):
    box = bed.prepare(runtime, "0-1", "definitive")
    config = box.bundle / "config.json"
    config.write_text(config.read_text().replace("-transition", "\\u002dtr\\u0061nsition"))
    try:
        box.start()
        assert box.masks() == {"1"}
    finally:
        box.remove()


@pytest.mark.parametrize(
    ("mode", "choice", "words"),
    [
        ('fore"ver\n$(x)', None, ['fore"ver', "temporary or definitive", TRANSITION]),
        (
            "temporary",
            "middle",
            ["middle", "first, last, first-core, housekeeping, idle, shared or auto"],
        ),
    ],
)
def test_a_bad_value_fails_the_exec(bed, runtime, mode, choice, words):
    with bed.container(runtime, "0-1", mode, choice) as box:
        result = box.call("exec", box.id, "echo", "ran", check=False, text=True)
        (entry,) = box.logged()
        assert (result.returncode, result.stdout, result.stderr) == (255, "", entry["msg"] + "\n")
        assert entry["level"] == "error"
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", entry["time"])
        assert all(word in entry["msg"] for word in words)
        assert json.loads(box.call("state", box.id).stdout)["status"] == "running"

        text_log = box.bundle / "log.txt"
        run(
            box.launcher, "--root", box.root, "--log", text_log, "exec", box.id, "true", check=False
        )
        assert re.fullmatch(r'time="\S+" level=error msg="ocishim: bad .*"\n', text_log.read_text())


@pytest.mark.parametrize("mode", [None, "definitive"])
def test_a_callers_affinity_wins(bed, runtime, mode):
    with bed.container(runtime, "0-1", mode) as box:
        box.probe()
        for field, expected in (({"final": "0"}, "0"), ({"initial": "1", "final": "0-1"}, "0-1")):
            file = box.process_file(execCPUAffinity=field)
            assert mask_of(box.call("exec", "--process", file, box.id).stdout) == expected
        assert box.logged() == []


@pytest.mark.parametrize("field", [None, {}])
def test_an_empty_affinity_is_none(bed, runtime, field):
    with bed.container(runtime, "0-1", "definitive") as box:
        file = box.process_file(execCPUAffinity=field)
        for _ in range(2):
            assert mask_of(box.call("exec", "--process", file, box.id).stdout) == "1"


@pytest.mark.parametrize(
    ("runtime", "mode"),
    [("old-runc", None), *((name, "definitive") for name in RUNTIMES)],
    indirect=["runtime"],
)
def test_an_affinity_in_config_json_wins(bed, runtime, mode):
    def edit(config):
        config["process"]["execCPUAffinity"] = {"final": "0"}

    with bed.container(runtime, "0-1", mode, edit=edit) as box:
        assert box.masks() == {"0"}


def test_an_affinity_that_old_runc_ignored_still_fails_nothing(bed):
    with bed.container("old-runc", "0-1") as box:
        for field in ({"initial": "4000"}, {"final": "zero"}):
            file = box.process_file(execCPUAffinity=field)
            assert mask_of(box.call("exec", "--process", file, box.id).stdout) == "0-1"
        assert [entry["level"] for entry in box.logged()] == ["warning"]


def test_a_sub_cgroup_has_its_own_cpuset(bed, runtime):
    bed.declare("nohz_full=1")
    with bed.container(runtime, "0-1", "definitive") as box:
        tops = {box.cpuset_dir, *box.cpuset_dir.parents[2].glob(f"*/{box.cgroup}")}
        for top in {path.resolve() for path in tops}:
            (top / "sub").mkdir()
        if (box.cpuset_dir / "cgroup.subtree_control").exists():
            (box.cpuset_dir / "cgroup.subtree_control").write_text("+cpuset")
            (box.cpuset_dir / "sub/cgroup.type").write_text("threaded")
        (box.cpuset_dir / "sub/cpuset.mems").write_text("0")
        (box.cpuset_dir / "sub/cpuset.cpus").write_text("1")
        assert box.masks() == {"0"}
        assert box.mask("--cgroup", "sub") == box.probe("--cgroup=sub") == "1"


def test_a_default_transition(bed, runtime):
    options = ("--default-transition", "definitive")
    for mode, expected in ((None, "1"), ("temporary", "0-1"), ("", "0-1")):
        with bed.container(runtime, "0-1", mode, options=options) as box:
            assert box.masks() == {expected}


def test_another_launchers_note_is_not_replayed(bed, runtime):
    bed.declare("nohz_full=0 isolcpus=1")
    other = bed.launcher(runtime, "--isolated-from", "isolcpus")
    with bed.container(runtime, "0-1", "definitive") as box:
        assert box.masks() == {"1"}
        assert box.masks(via=other) == {"0"}


@pytest.mark.parametrize("runtime", ["crun", "old-crun"], indirect=True)
def test_crun_survives_the_highest_cpu_that_it_is_given(bed, runtime):
    everything = f"0-{binary.identify(str(RUNTIMES[runtime]), []).highest_cpu}"
    with bed.container(runtime, "0-1") as box:
        file = box.process_file(execCPUAffinity={"initial": everything, "final": everything})
        assert mask_of(box.call("exec", "-p", file, box.id, via=box.runtime).stdout) == "0-1"


def test_the_oldest_python(bed, runtime):
    require(OLDEST_PYTHON)
    options = ("--python", str(OLDEST_PYTHON), "--deadline", "60")
    for mode, expected in MASKS.items():
        with bed.container(runtime, "0-1", mode, options=options) as box:
            assert box.masks() == {expected}
            assert box.logged() == []


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_the_plain_command_is_a_runtime_too(bed, locale):
    env = {"PYTHONPATH": str(CHECKOUT), "LC_ALL": locale, "PYTHONUTF8": "0"}
    plain = [sys.executable, "-m", "ocishim"]
    assert run(*plain, "--version", env=env).stdout == run(RUNTIMES["old-runc"], "--version").stdout
    for mode, expected in MASKS.items():
        with bed.container("old-runc", "0-1", mode) as box:
            result = run(*plain, *box.argv("exec", box.id, *SHOW_MASK)[1:], env=env)
            assert mask_of(result.stdout) == expected


def test_explain_prints_the_plan_that_exec_carries_out(bed, runtime):
    with bed.container(runtime, "0-1", "definitive") as box:
        args = ["explain", "--root", box.root, "--launcher", box.launcher, box.id[:8]]
        report = json.loads(ocishim(*args, "--json").stdout)
        assert (report["cpu"], report["rule"], report["transition"]) == (1, "mixed", "definitive")
        assert report["plan"]["handoff"] == ("inherit" if runtime == "old-runc" else "spec")
        assert report["plan"]["final"] == box.mask() == box.probe()
        assert "nohz_full in /proc/cmdline" in ocishim(*args).stdout
    with bed.container(runtime, "0-1") as box:
        assert (
            json.loads(ocishim("explain", "--root", box.root, box.id, "--json").stdout)["cpu"]
            is None
        )
