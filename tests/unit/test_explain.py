import json
import re

import pytest

from ocishim import cli
from ocishim.node.host import Host
from ocishim.system import cpumap

from ..support.bed import ocishim
from ..support.sysroot import Sysroot


def explain(*args):
    return json.loads(ocishim("explain", "--json", *args).stdout)


def test_lists_alone():
    report = explain("--cpuset", "4-9", "--isolated", "4-7")
    assert (report["cpu"], report["rule"]) == (8, "mixed")
    assert explain("--cpuset", "0-3", "--isolated", "4-7")["cpu"] is None
    assert explain("--cpuset", "1023,1024", "--isolated", "1023")["cpu"] == 1024


@pytest.mark.parametrize(
    ("cmdline", "sysfs", "cpu", "origin"),
    [
        ("nohz_full=4-N", "6-7", 4, "/proc/cmdline"),
        ("nohz_full=4-99", "4-5", 6, "/sys/devices/system/cpu/nohz_full"),
        ("quiet", "4-6", 7, "/sys/devices/system/cpu/nohz_full"),
        ("isolcpus=4-7", "   (null)", None, "/sys/devices/system/cpu/nohz_full"),
    ],
)
def test_sources_in_a_sysroot(tmp_path, cmdline, sysfs, cpu, origin):
    root = Sysroot(tmp_path, cmdline=cmdline)
    root.cpu_file("nohz_full", sysfs)
    report = explain("--cpuset", "4-7", "--sysroot", root)
    assert (report["cpu"], report["sources"][0]["origin"]) == (cpu, origin)


@pytest.mark.parametrize("has_summary", [True, False])
def test_isolated_from_is_a_union(tmp_path, has_summary):
    root = Sysroot(tmp_path, cmdline="nohz_full=4 isolcpus=domain,5")
    if has_summary:
        root.write("sys/fs/cgroup/cpuset.cpus.isolated", "6")
    else:
        root.write("sys/fs/cgroup/a/cpuset.cpus.partition", "root")
        root.write("sys/fs/cgroup/a/b/cpuset.cpus.partition", "isolated")
        root.write("sys/fs/cgroup/a/b/cpuset.cpus.effective", "6")
    for sources, cpu in {"nohz_full": 5, "nohz_full,isolcpus": 6, "isolcpus": 4}.items():
        assert explain("--cpuset=4-7", "--sysroot", root, "--isolated-from", sources)["cpu"] == cpu
    every = "--isolated-from=nohz_full,isolcpus,partition"
    assert explain("--cpuset=4-7", "--sysroot", root, every)["cpu"] == 7


def test_first_core_reads_the_topology(tmp_path):
    root = Sysroot(tmp_path, threads=2, cmdline="nohz_full=2-3,6-7")
    assert explain("--cpuset=2-3,6-7", "--sysroot", root, "--exec-cpus=first-core")["cpus"] == [
        2,
        6,
    ]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--cpuset", "7-4"], "7-4"),
        (["--cpuset", "0-8192"], "8191"),
        (["--cpuset", "0", "--isolated", "0-99999999999999"], "--isolated"),
        (["--cpuset", "0", "--sysroot", "/nonexistent"], "/nonexistent"),
        (["--cpuset", "0", "--isolated-from", "rcu"], "rcu"),
        (["--root", "/nonexistent", "../x"], "../x"),
        ([], "--cpuset"),
    ],
)
def test_bad_input_gets_one_line(args, named):
    result = ocishim("explain", *args, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert named in result.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [(["docter"], "did you mean doctor?"), (["--debug", "doctor"], "put the command first")],
)
def test_a_mistyped_command_is_not_left_to_the_runtime(args, words):
    result = ocishim(*args, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_has_help_with_an_example(command):
    assert f"example:\n  ocishim {command}" in ocishim(command, "--help").stdout


class TestMap:
    def test_eight_cpus(self):
        picture = cpumap.CpuMap(
            [[cpu] for cpu in range(8)],
            isolated=frozenset({3, 4, 5, 6}),
            cpuset=frozenset({1, 2, 4, 5}),
            eligible=frozenset({1}),
            busy=frozenset({5}),
            offline=frozenset({7}),
        )
        numbers, symbols = picture.draw(colour=False).splitlines()[:2]
        assert numbers.split() == ["cpu", *"01234567"]
        assert symbols.split() == list(".EHiIRix")

    def test_256_cpus_fit_80_columns_with_or_without_colour(self, tmp_path):
        host = Host(str(Sysroot(tmp_path, cpus=256, threads=2).path))
        isolated = frozenset(range(256)) - {0, 1, 128, 129}
        picture = cpumap.read(host, isolated, frozenset({8, 9, 136, 137}), frozenset({8}))
        plain, coloured = picture.draw(colour=False), picture.draw(colour=True)
        lines = plain.splitlines()
        assert max(map(len, lines)) <= 80
        assert len(lines) <= 12
        assert (lines[1].split()[1], lines[3].split()[1]) == ("EIiiiiii", "IIiiiiii")
        assert coloured != plain == re.sub("\x1b\\[[0-9;]*m", "", coloured)

    @pytest.mark.parametrize(
        ("terminal", "no_color", "expected"),
        [(True, "", True), (True, "1", False), (False, "", False)],
    )
    def test_colour_is_for_terminals(self, monkeypatch, terminal, no_color, expected):
        monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("NO_COLOR", no_color)
        assert cpumap.wants_colour() is expected


@pytest.mark.parametrize(("choice", "acts_as"), [("housekeeping", "first"), ("shared", "idle")])
def test_a_choice_that_falls_back_says_so(choice, acts_as):
    args = ["--cpuset", "4-7", "--isolated", "4-7", "--exec-cpus", choice]
    assert (explain(*args)["acts_as"], explain(*args)["cpu"]) == (acts_as, 4)
    assert f"{choice} falls back on {acts_as}" in ocishim("explain", *args).stdout


def test_a_source_that_is_not_counted_is_named_with_its_option(tmp_path):
    root = Sysroot(tmp_path, cpus=16, cmdline="isolcpus=managed_irq,domain,2-15")
    args = ["--sysroot", root, "--cpuset", "4-7"]
    assert "--isolated-from nohz_full,isolcpus" in ocishim("explain", *args).stdout
    assert "isolcpus isolates CPU 2-15" in explain(*args)["hint"]
    for fix in (["--isolated-from", "nohz_full,isolcpus"], ["--housekeeping", "0-1"]):
        assert (explain(*args, *fix)["cpu"], explain(*args, *fix)["hint"]) == (4, None)
