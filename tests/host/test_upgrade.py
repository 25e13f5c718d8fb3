"""What an earlier release has put on a node, in the hands of this one."""

import json
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from ocishim import __version__
from ocishim.launchers import launcher as launchers

from ..support.bed import make_realtime, ocishim, with_cgroups
from ..support.parts import RUNTIMES

pytestmark = pytest.mark.alone
CONFIG = "# Mine.\nversion = 2\noom_score = 1\n"


class Node:
    def __init__(self, folder, runtime):
        self.prefix, self.runtime = folder / "prefix", runtime
        self.launcher = self.prefix / "bin/shim"
        self.config = folder / "config.toml"
        self.config.write_text(CONFIG)

    def install(self, *args, **options):
        where = ["--prefix", self.prefix, "--name", self.launcher.name]
        ocishim("install", "--runtime", RUNTIMES[self.runtime], *where, *args, **options)

    def configure(self, *args, **options):
        where = ["--config", self.config, "--launcher", self.launcher]
        return ocishim("configure", "containerd", *where, *args, **options).stdout

    def findings(self, *args, is_sound=True):
        """Return those about the install, by id."""
        where = ["--config", self.config, "--launcher", self.launcher, *args]
        found = json.loads(ocishim("doctor", "--json", *where, check=False).stdout)["findings"]
        assert "error" not in {one["severity"] for one in found} or not is_sound
        kinds = ("launcher", "container", "annotation", "execs")
        return {one["id"]: one["problem"] for one in found if one["id"].startswith(kinds)}


@pytest.mark.parametrize(
    ("runtime", "mode"),
    [("old-runc", "temporary"), ("new-runc", "definitive"), ("crun", "temporary")],
    indirect=["runtime"],
)
def test_a_node_from_install_to_uninstall(bed, runtime, first_release, tmp_path, mode, births):
    def is_placed():
        """The bare runtime gives the mask of `temporary` too, but starts it beside the caller."""
        pid_file = box.bundle / "pid"
        seen = box.probe("--pid-file", pid_file, prefix=("taskset", "-c", "0"))
        return seen == mask and (mask == "1" or births.cpu_of_birth(int(pid_file.read_text())) == 1)

    mask = "1" if mode == "definitive" else "0-1"
    node = Node(tmp_path, runtime)
    node.install(source=first_release)
    node.configure(source=first_release)
    box = bed.prepare(runtime, "0-1", mode)
    box.launcher = node.launcher
    try:
        box.start()
        assert (box.masks(), is_placed()) == ({mask}, True)

        stale = f"{node.launcher} is from ocishim 0.1.0, not {__version__}"
        found = node.findings("--root", box.root)
        # That release had no annotations for single containers.
        assert found.pop("annotation-not-passed").endswith("/*")
        assert found == {"launcher-stale": stale}
        report = box.explain()
        assert (report["cpu"], report["transition"], report["warning"]) == (1, mode, None)
        where = ["--root", box.root, "--launcher", node.launcher]
        report = json.loads(ocishim("verify", "--json", *where, box.id, check=False).stdout)
        assert {one["mask"] for one in report["execs"]} == {mask}
        # Without `isolcpus` the scheduler may move a command that has the whole cpuset.
        moved = ["ran on or was queued for isolated CPU 0"] if mode == "temporary" else []
        assert report["problems"] in ([], moved)

        upgrade, masks = threading.Thread(target=node.install), set()
        upgrade.start()
        while upgrade.is_alive():
            masks |= box.masks()
        assert launchers.read(node.launcher).version == __version__
        assert (masks | box.masks(), is_placed(), box.logged()) == ({mask}, True, [])
        assert "restart containerd" in node.configure()
        assert node.findings("--root", box.root) == {}
        assert node.config.read_text().count("# BEGIN ocishim") == 1
        box.call("delete", "--force", box.id)
        assert not box.state_dir.exists()
    finally:
        box.remove()
    node.configure("--undo")
    ocishim("uninstall", "--prefix", node.prefix)
    assert node.config.read_text() == CONFIG
    assert {path.name for path in node.prefix.rglob("*")} == {"bin", "lib"}


def test_removal_without_an_upgrade(first_release, tmp_path):
    node = Node(tmp_path, "old-runc")
    node.install(source=first_release)
    node.configure(source=first_release)
    node.configure("--undo")
    ocishim("uninstall", "--prefix", node.prefix)
    assert node.config.read_text() == CONFIG
    assert {path.name for path in node.prefix.rglob("*")} == {"bin", "lib"}


def test_doctor_sees_a_truncated_pack(first_release, tmp_path):
    """Launchers of format 1 load their modules from one file."""
    node = Node(tmp_path, "old-runc")
    node.install(source=first_release)
    (pack,) = Path(launchers.read(node.launcher).library).rglob("*.pack")
    pack.write_bytes(pack.read_bytes()[:200])
    assert "launcher-broken" in node.findings(is_sound=False)


def test_a_shared_container_of_the_second_release(bed, runtime, second_release, tmp_path):
    node = Node(tmp_path, runtime)
    node.install("--shared-cpus", "1", source=second_release)
    box = bed.prepare(runtime, "0", "definitive", "shared", edit=with_cgroups())
    box.launcher = node.launcher
    try:
        box.start()
        assert (box.sharing(), box.masks()) == (("0-1", {"0-1"}, "0"), {"1"})
        node.install("--shared-cpus", "1")
        node.configure()
        assert node.findings("--root", box.root) == {}
        assert (box.masks(), box.sharing()) == ({"1"}, ("0-1", {"0"}, "0"))
        for cpus in ("0", "0-1", "0"):
            box.set_cpus(cpus)
            assert (box.sharing(), box.masks()) == (("0-1", {cpus}, cpus), {"1"})
        assert box.logged() == []
        # Its bundle has that release's hook and list.
        box.call("delete", "--force", box.id)
        box.start()
        assert box.sharing() == ("0-1", {"0"}, "0")
    finally:
        box.remove()


def test_containers_of_the_third_release_under_auto(bed, runtime, third_release, tmp_path):
    """One was protected by the chart's recipe of that time, and the other has shared CPUs."""
    node = Node(tmp_path, runtime)
    recipe = ["--default-transition", "definitive", "--default-exec-cpus", "idle"]
    node.install(*recipe, "--shared-cpus", "1", source=third_release)
    plain, shared = (
        bed.prepare(runtime, "0", None, choice, edit=with_cgroups()) for choice in (None, "shared")
    )
    with ExitStack() as stack:
        for box in (plain, shared):
            box.launcher = node.launcher
            stack.callback(box.remove)
            box.start()
            make_realtime(box.pid())
        assert (plain.masks(), shared.masks()) == ({"0"}, {"1"})
        node.install("--auto", "--shared-cpus", "1")
        for box in (plain, shared):
            assert (box.masks(), box.sharing()) == ({"1"}, ("0-1", {"0"}, "0"))
            box.set_cpus("0-1")
            assert (box.sharing(), box.logged()) == (("0-1", {"0-1"}, "0-1"), [])
