"""What tuned's own loader makes of a profile with ours, against what it made of it before."""

import json
import random
import re
import shutil
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from ocishim.cli import configure
from ocishim.tuning import tuned

from ..conftest import require
from ..support.bed import ocishim, run
from ..support.parts import PYTHON, TUNED
from ..support.sysroot import Sysroot

pytestmark = pytest.mark.long
# For each line of its input, the units that it would apply. Its functions would run programs.
LOADER = """
import json, re, sys, types
from tuned.profiles import Factory, Loader, Locator, Merger

def expand(text):
    return text and re.sub(r"\\$\\{f:virt_check:(.*?):.*\\}", r"\\1", text)

variables = types.SimpleNamespace(expand=expand, add_from_cfg=id)
for root, names in map(json.loads, sys.stdin):
    locator = Locator([f"{root}/usr/lib/tuned", f"{root}/etc/tuned"])
    units = Loader(locator, Factory(), Merger(), None, variables).load(names).units
    fields = ("type", "devices", "devices_udev_regex", "cpuinfo_regex", "uname_regex", "script_pre")
    print(json.dumps({
        name: {**unit.options, **{f"({key})": getattr(unit, key) for key in fields}}
        for name, unit in units.items() if unit.enabled
    }))
"""
SITE_LINES = {
    "scheduler": [
        "enabled=false",
        "replace=true",
        "isolated_cores=5-7",
        "ps_blacklist=.*pmd.*",
        "cgroup_ps_blacklist=/kubepods",
        "irq_process=false",
        "default_irq_smp_affinity=ignore",
        "group.ovs=0:f:50:0x3:ovs-vswitchd",
        "group.all=0:f:2:${f:cpulist2hex:0-1}:.*",
        "drop=group.ksoftirqd",
        "cgroup.site=0-1",
    ],
    "second": [
        "type=scheduler\nisolated_cores=6",
        "type=scheduler\nenabled=0",
        "type=vm\ndevices=a",
    ],
    "sysctl": ["enabled=False", "vm.stat_interval=5", "vm.swappiness=1", "kernel.numa_balancing=1"],
    "sysfs": ["/sys/devices/virtual/workqueue/cpumask=3", "/sys/kernel/mm/ksm/*=1"],
    "irqbalance": ["enabled=false", "banned_cpus=6"],
}
FILES = {
    "etc/tuned/tuned-main.conf": "",
    "proc/2/comm": "irqbalance",
    "proc/sys/kernel/watchdog_cpumask": "0-7",
    "proc/sys/kernel/numa_balancing": "1",
    "proc/sys/vm/stat_interval": "1",
    "sys/devices/virtual/workqueue/cpumask": "ff",
    "sys/kernel/mm/ksm/run": "1",
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    require(TUNED)
    node = Sysroot(tmp_path_factory.mktemp("node"))
    for name, text in FILES.items():
        node.write(name, text)
    shutil.copytree(TUNED / "usr/lib/tuned", node.path / "usr/lib/tuned")
    return node


def stock_profiles(node):
    return sorted(path.parent.name for path in node.path.glob("usr/lib/tuned/*/tuned.conf"))


def site_profile(dice, include):
    lines = ["[main]", f"include={include}" if include else ""]
    for title, choices in SITE_LINES.items():
        if chosen := dice.sample(choices, dice.randint(0, 1 if title == "second" else 2)):
            lines += [f"[{title}]", *chosen]
    return "\n".join(lines)


def applied(node, *lists):
    lines = "".join(json.dumps([str(node.path), names]) + "\n" for names in lists)
    environment = {"PYTHONPATH": str(TUNED / "usr/lib/python3/dist-packages")}
    result = run(PYTHON, "-Bc", LOADER, input=lines, env=environment, text=True)
    return [*map(json.loads, result.stdout.splitlines())]


def write(node, *options):
    """Return the units and keys that it says that it changes."""
    with redirect_stdout(said := StringIO()), redirect_stderr(said):
        configure.main(["tuned", "--sysroot", str(node.path), "--node-wide", *options])
    text = said.getvalue()
    node.write("etc/tuned/ocishim/tuned.conf", text.partition("\n\n# For isolated")[0])
    return set(re.findall(r"(?m)^#   \[(.*?)\] (\S+): ", text))


def assert_only_listed_lines_differ(node, base, *options):
    shutil.rmtree(node.path / "etc/tuned/ocishim", ignore_errors=True)
    node.write("etc/tuned/active_profile", base)
    listed = write(node, *options)
    before, after = applied(node, base, "ocishim")
    for title in before.keys() | {title for title in after if not title.startswith("ocishim_")}:
        old, new = before[title], after[title]
        changed = {(title, key) for key in old | new if old.get(key) != new.get(key)}
        assert changed <= listed, (base, title)
        for key in (key for key in old if key.startswith("group.")):
            assert new[key].split(":")[:3] == old[key].split(":")[:3]
    ours = {key for title in after.keys() - before for key in after[title] if key[0] != "("}
    for title, unit in before.items():  # A unit of ours that comes later wins over these too.
        own = after.get(f"ocishim_{unit['(type)']}", {}) if unit["(type)"].startswith("sys") else {}
        assert {
            (title, key) for key in ours & unit.keys() & own.keys() if own[key] != unit[key]
        } <= listed
    schedulers = [unit for unit in after.values() if unit["(type)"] == "scheduler"]
    assert not any(map(tuned.moves_threads, schedulers)), base
    moves = [unit.get("isolated_cores") for unit in schedulers if tuned.moves_interrupts(unit)]
    if options:
        assert not any(moves) and "ocishim_script" in after
    else:
        assert "4-7" in moves or "ocishim_script" in after


def test_over_each_stock_profile(node):
    names = stock_profiles(node)
    assert len(names) > 30
    for name in names:
        assert_only_listed_lines_differ(node, name)


@pytest.mark.parametrize("seed", range(4))
def test_over_site_profiles_on_top_of_them(node, seed):
    dice, stock = random.Random(seed), stock_profiles(node)
    for _ in range(40):
        favourites = ["realtime", "cpu-partitioning", "", dice.choice(stock)]
        node.write("etc/tuned/site/tuned.conf", site_profile(dice, dice.choice(favourites)))
        node.write("etc/tuned/more/tuned.conf", site_profile(dice, ""))
        options = dice.choice([(), (), ("--keep-irq=eth0",)])
        assert_only_listed_lines_differ(node, dice.choice(["site", "site more"]), *options)


def test_the_third_releases_profile_is_taken_over(node, third_release):
    shutil.rmtree(node.path / "etc/tuned/ocishim", ignore_errors=True)
    node.write("etc/tuned/active_profile", "realtime")
    write(node)
    (fresh,) = applied(node, "ocishim")
    old = ocishim("configure", "tuned", "--sysroot", node.path, "--node-wide", source=third_release)
    node.write("etc/tuned/ocishim/tuned.conf", old.stdout)
    node.write("etc/tuned/active_profile", "ocishim")
    found = json.loads(ocishim("doctor", "--json", "--sysroot", node.path).stdout)["findings"]
    assert not {"audit-incomplete", "tuned-moves-threads"} & {each["id"] for each in found}
    write(node)
    assert applied(node, "ocishim") == [fresh]


def test_a_profile_after_ours_still_wins(node):
    node.write("etc/tuned/mine/tuned.conf", "[main]\n[sysctl]\nvm.stat_interval=7")
    node.write("etc/tuned/active_profile", "realtime")
    write(node)
    node.write("etc/tuned/active_profile", "ocishim mine")
    write(node)
    (units,) = applied(node, "ocishim mine")
    assert [unit["vm.stat_interval"] for unit in units.values() if "vm.stat_interval" in unit] == [
        "7"
    ]
