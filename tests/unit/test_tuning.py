"""The audit and the profile for tuned, on a sysroot."""

import json
import os
import re
from pathlib import Path

import pytest

from ocishim.tuning import table, tuned

from ..support.bed import ocishim
from ..support.tuned_node import CPU, LINE, QUIET, RPS, WITH_TUNED, Node

NOISY = [
    ("irq-on-isolated", {"proc/irq/24/smp_affinity_list": "0-7"}),
    ("irq-default", {"proc/irq/default_smp_affinity": "ff"}),
    ("workqueue-on-isolated", {"sys/devices/virtual/workqueue/cpumask": "f0"}),
    ("watchdog-on-isolated", {"proc/sys/kernel/watchdog_cpumask": "0-7"}),
    ("rps-on-isolated", {RPS: "32"}),
    ("tuned-moves-threads", {**WITH_TUNED, "etc/tuned/active_profile": "stock"}),
    ("irqbalance", {"etc/sysconfig/irqbalance": '#\r\nIRQBALANCE_BANNED_CPULIST="1,4"\r'}),
    ("irqbalance", {"proc/2/environ": "A=b\0IRQBALANCE_BANNED_CPUS=00000030\0"}),
    ("kubelet-policy", {"var/lib/kubelet/cpu_manager_state": '{"policyName":"none"}'}),
    ("kubelet-reserved", {"var/lib/kubelet/config.yaml": "reservedSystemCPUs: 0-4"}),
    ("kubelet-reserved", {"var/lib/kubelet/config.yaml": "reservedSystemCPUs: 0-1"}),
    ("core-split", {f"{CPU}/cpu{cpu}/topology/thread_siblings_list": "1,5" for cpu in (1, 5)}),
    ("balanced-isolated", {f"{CPU}/isolated": "", "proc/cmdline": LINE.replace("domain,", "")}),
    ("managed-irq-on-isolated", {"proc/cmdline": "nohz_full=4-7 isolcpus=4-7"}),
    ("systemd-affinity", {"proc/1/status": "Cpus_allowed_list:\t0-7"}),
    ("clock-unstable", {"sys/devices/system/clocksource/clocksource0/current_clocksource": "hpet"}),
    (
        "clock-watchdog",
        {"sys/devices/system/clocksource/clocksource0/available_clocksource": "tsc"},
    ),
    (
        "irq-thread-on-isolated",
        {"proc/7/comm": "irq/24-eth0", "proc/7/status": "Name:\tirq\nCpus_allowed_list:\t5"},
    ),
    ("rt-throttling", {"proc/sys/kernel/sched_rt_runtime_us": "950000"}),
    ("timer-migration", {"proc/sys/kernel/timer_migration": "0"}),
    ("node-wide", {"proc/sys/vm/stat_interval": "1"}),
    ("node-wide", {"sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never"}),
    ("node-wide", {"sys/devices/system/machinecheck/machinecheck0/ignore_ce": "0"}),
    ("power", {f"{CPU}/cpu4/cpufreq/scaling_governor": "schedutil"}),
    ("power", {f"{CPU}/cpu4/cpuidle/state1/latency": "2"}),
]

# What a fix without a command must say, and the files of a node that has followed it.
BY_HAND = {
    "tuned-moves-threads": ("tuned-adm profile (ocishim)", {"etc/tuned/active_profile": r"\1"}),
    "irqbalance": (r"Set (IRQBALANCE_BANNED_CPU\S+) in /etc/", {"proc/2/environ": r"\1"}),
    "kubelet-policy": (
        "cpuManagerPolicy: (\\w+)",
        {"var/lib/kubelet/cpu_manager_state": r'{"policyName":"\1"}'},
    ),
    "kubelet-reserved": (r"reservedSystemCPUs: \S+", {"var/lib/kubelet/config.yaml": r"\g<0>"}),
    "core-split": (
        r"such as (1,4-7)\.",
        {
            "proc/cmdline": r"nohz_full=\1 isolcpus=domain,managed_irq,\1",
            **{f"{CPU}/{name}": r"\1" for name in ("nohz_full", "isolated")},
            "proc/irq/24/smp_affinity_list": "0",
            "proc/irq/default_smp_affinity": "1",
            "proc/sys/kernel/watchdog_cpumask": "0",
            "proc/1/status": "Cpus_allowed_list:\t0",
            "sys/devices/virtual/workqueue/cpumask": "1",
            "var/lib/kubelet/config.yaml": "reservedSystemCPUs: 0,2-3",
        },
    ),
    "balanced-isolated": (
        r"(isolcpus=domain,managed_irq,(4-7))",
        {"proc/cmdline": r"nohz_full=4-7 \1", f"{CPU}/isolated": r"\2"},
    ),
    "managed-irq-on-isolated": (r"Boot with (\S+)\.", {"proc/cmdline": r"nohz_full=4-7 \1"}),
    "systemd-affinity": (
        r"CPUAffinity=, CPUAffinity=(\S+)",
        {"proc/1/status": r"Cpus_allowed_list:\t\1"},
    ),
    "clock-watchdog": (r"Boot with (\S+)\.", {"proc/cmdline": rf"{LINE} \1"}),
    "irq-thread-on-isolated": (
        r"for n in 7; do taskset -pc (\S+)",
        {"proc/7/status": r"Name:\tirq\nCpus_allowed_list:\t\1"},
    ),
    "clock-unstable": (
        "boot with (tsc)=reliable",
        {"sys/devices/system/clocksource/clocksource0/current_clocksource": r"\1"},
    ),
}


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, cmdline=LINE)
    node.put(QUIET)
    return node


def test_a_tuned_node_has_no_finding(node):
    node.put(WITH_TUNED)
    assert node.findings() == []


def test_each_setting_has_a_case():
    ids = {setting.option or setting.id for setting in table.SETTINGS}
    elsewhere = {"tick-on-isolated", "housekeeping-too-small", "pool-not-balanced"}
    assert ids - {id for id, _ in NOISY} == elsewhere | {"irqbalance-moves-kept"}


def follow_the_fix(node, id, fix):
    """Run its commands, or else do by hand what it must ask for."""
    if id not in BY_HAND:
        node.follow(fix)
        return
    words, files = BY_HAND[id]
    match = re.search(words, fix)
    assert match, fix
    node.put({name: match.expand(text) for name, text in files.items()})


@pytest.mark.parametrize(("id", "files"), NOISY, ids=[id for id, _ in NOISY])
def test_a_setting_fires_and_its_fix_clears_it(node, id, files):
    node.put(files)
    (finding,) = node.findings()
    assert finding["id"] == id and finding["consequence"]
    if id == "rt-throttling":  # It always says what is in force.
        assert (finding["severity"], finding["mend"]) == ("note", "")
        return
    follow_the_fix(node, id, finding["mend"])
    assert node.findings() == []


def test_findings_come_in_the_order_of_their_fixes(node):
    for _, files in NOISY:
        node.put(files)
    found = [(one["severity"], one["stage"]) for one in node.findings()]
    order = [("warning", "now"), ("warning", "restart"), ("warning", "boot"), ("note", "now")]
    assert list(dict.fromkeys(found)) == order and found == sorted(found, key=order.index)
    text = ocishim("doctor", "--sysroot", node, check=False).stdout
    assert (
        text.index("[kubelet-policy]")
        < text.index(f"\n{LINE} tsc=nowatchdog\n")
        < text.index("[core-split]")
    )


def test_a_devices_name_is_never_shell(node):
    node.write("sys/class/net/a;id/queues/rx-0/rps_cpus", "f0")
    assert ";id" not in json.dumps(node.findings()) + node.configure().stdout


def test_the_printed_profile_can_be_saved_as_it_is(node):
    before, result = node.files(), node.configure()
    assert tuned.parse(result.stdout).keys() == {
        "main",
        "ocishim_scheduler",
        "ocishim_sysfs",
        "ocishim_sysctl",
    }
    assert {LINE, 'reservedSystemCPUs: "0-3"', "CPUAffinity=0-3"} <= set(result.stderr.split("\n"))
    assert "booted with these already" in result.stderr and node.files() == before
    assert "and reboot" in node.configure("--housekeeping", "0-1").stderr


@pytest.mark.parametrize(
    ("flag", "words"), [("--node-wide", "vm.stat_interval=60"), ("--power", "governor=performance")]
)
def test_some_settings_are_there_only_on_request(node, flag, words):
    assert words in node.configure(flag).stdout and words not in node.configure().stdout


def test_the_whole_profile(node):
    for id, files in NOISY:
        node.put(files if id not in ("tuned-moves-threads", "irqbalance") else {})
    node.put(WITH_TUNED | {f"{CPU}/nohz_full": "4-5"})
    node.put({"proc/sys/kernel/numa_balancing": "1", "sys/kernel/mm/ksm/run": "1"})
    printed = node.configure("--isolated", "4-7", "--node-wide", "--power").stdout
    assert printed == Path(__file__).with_name("tuned.conf").read_text()


def test_the_profile_builds_on_the_active_one_and_moves_no_thread(node):
    rules = "group.a=0:f:2:*:x\ngroup.b=0:f:2:3:^\\[ksoftirqd\ngroup.c=0:o:0:1:.*"
    extra = f"[main]\n[more]\ntype=scheduler\nisolated_cores=4\n{rules}"
    node.put({**WITH_TUNED, "etc/tuned/extra/tuned.conf": extra})
    node.write("etc/tuned/active_profile", "stock extra")
    assert "Next: tuned-adm profile ocishim" in node.configure("--write").stdout
    units = tuned.of_plugin(tuned.merge(node.loaded()), "scheduler")
    names = [profile.name for profile in node.loaded()]
    assert names == ["plain", "stock", "extra", "ocishim"]
    assert not any(map(tuned.moves_threads, units.values()))
    kept = [f"{key}={value}" for key, value in units["more"].items() if "group" in key]
    assert kept == rules.replace("0:o:0:1:", "0:o:0:*:").split("\n")

    node.write("etc/tuned/active_profile", "ocishim")
    assert "Nothing is changed" in node.configure("--write").stdout and node.findings() == []
    assert "systemctl restart tuned" in node.configure("--write", "--node-wide").stdout
    assert [profile.name for profile in node.loaded()] == names


@pytest.mark.parametrize(
    ("noisy", "applied", "line"),
    [
        ({RPS: "32"}, {RPS: "02"}, "rps_cpus=2"),
        (
            {f"{CPU}/nohz_full": "4-5", f"{CPU}/isolated": ""},
            {"etc/sysconfig/irqbalance": "IRQBALANCE_BANNED_CPUS=000000f0"},
            "banned_cpus=4-7",
        ),
    ],
    ids=["rps", "irqbalance"],
)
def test_a_second_write_keeps_what_the_first_has_put_right(node, noisy, applied, line):
    node.put(WITH_TUNED | noisy)
    node.configure("--write", "--isolated", "4-7")
    node.put(applied | {"etc/tuned/active_profile": "ocishim"})
    assert "Nothing is changed" in node.configure("--write", "--isolated", "4-7").stdout
    assert line in node.configure("--isolated", "4-7", "--power").stdout


def test_the_operators_ban_list_and_unsteered_queues_are_left_alone(node):
    node.put(WITH_TUNED | {RPS: "32", f"{CPU}/nohz_full": "4-5", f"{CPU}/isolated": ""})
    node.configure("--write", "--isolated", "4-7")
    node.put({RPS: "00", "etc/sysconfig/irqbalance": "IRQBALANCE_BANNED_CPUS=f2"})
    assert not re.search("rps_cpus|banned_cpus", node.configure("--isolated", "4-7").stdout)


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ({}, "etc/tuned"),
        ({"usr/lib/tuned/profiles/plain/tuned.conf": ""}, "etc/tuned/profiles"),
        ({"etc/tuned/tuned-main.conf": "profile_dirs = /usr/lib/tuned, /opt/p/\r"}, "opt/p"),
    ],
)
def test_it_is_written_where_this_tuned_looks_and_undone(node, files, folder):
    node.put({**WITH_TUNED, **files, f"{folder}/other/tuned.conf": ""})
    before = node.files()
    node.configure("--write", "--dry-run")
    assert node.files() == before
    node.configure("--write")
    assert (node.path / folder / "ocishim/tuned.conf").read_text() == node.configure().stdout
    node.write("etc/tuned/active_profile", "ocishim")
    assert "run tuned-adm profile plain first" in node.configure("--undo", check=False).stderr
    node.write("etc/tuned/active_profile", "plain")
    node.configure("--undo")
    assert node.files() == before


@pytest.mark.parametrize("linked", ["etc/tuned/ocishim", "etc/tuned/ocishim/tuned.conf"])
def test_a_profile_that_is_a_link_goes_without_its_target(node, linked):
    node.put(WITH_TUNED)
    node.configure("--write")
    link, text = node.path / linked, node.configure().stdout
    link.symlink_to(link.rename(node.path / link.name))
    node.configure("--undo")
    (kept,) = [*node.path.glob("tuned.conf"), *node.path.glob("ocishim/tuned.conf")]
    assert (os.path.lexists(node.path / "etc/tuned/ocishim"), kept.read_text()) == (False, text)


@pytest.mark.parametrize(
    ("files", "args", "words"),
    [
        ({}, ["--write"], "no tuned"),
        ({**WITH_TUNED, "etc/tuned/ocishim/tuned.conf": "[main]"}, ["--write"], "not written by"),
        ({**WITH_TUNED, "etc/tuned/ocishim/tuned.conf": "[main]"}, ["--undo"], "not written by"),
        ({}, ["--isolated", "0-3"], "CPU 0 keeps the time"),
        ({}, ["--isolated", "4-9"], "no CPU 8-9"),
        ({}, ["--housekeeping", "0-7"], "no online CPU"),
        ({}, ["--isolated", "7-4"], "7-4"),
        ({}, ["--keep-irq", "a;b"], "no pattern"),
        ({}, ["--default"], "not for tuned"),
    ],
)
def test_refusals(node, files, args, words):
    node.put(files)
    before, result = node.files(), node.configure(*args, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr and node.files() == before
