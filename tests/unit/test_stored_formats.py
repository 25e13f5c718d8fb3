"""What a release has stored on nodes, which every later one must read. Never edit these texts."""

import json

import pytest

from ocishim.core import bundle
from ocishim.core.shared import CAUSES, Sharing
from ocishim.core.shared_masks import CpusetChange
from ocishim.engines.containerd import edit
from ocishim.engines.crio import config as crio
from ocishim.launchers import launcher
from ocishim.node.host import Host
from ocishim.shim import record
from ocishim.tuning import configure as configure_tuned
from ocishim.tuning import tuned

LAUNCHER_1 = (
    "#!/bin/sh -p\n"
    '# ocishim launcher, format 1: {"runtime": "/usr/sbin/runc", "identity": "9-1 runc 1.1.5", '
    '"isolated_from": "nohz_full,isolcpus", "default_transition": "temporary", "deadline": "30", '
    '"key": "0f", "python": "/usr/bin/python3", "library": "/l/0e", "version": "0.1.0"}\n'
)
LAUNCHER_2 = (
    "#!/bin/sh -p\n"
    '# ocishim launcher, format 2: {"runtime": "/usr/sbin/runc", "identity": "9-1 runc 1.1.5", '
    '"isolated_from": "nohz_full,isolcpus", "default_transition": "temporary", "deadline": "30", '
    '"key": "0f", "python": "/usr/bin/python3", "stamp": "7 2026-01-01 00:00:00.000000000 +0000", '
    '"traits": ["direct", "glibc"], "sysroot": "", "isolated": "", "housekeeping": "0-1", '
    '"shared_cpus": "1", "default_exec_cpus": "shared", "library": "/l/0e", "version": "0.2.0"}\n'
)
CONFIG_1 = (
    "version = 2 # added by ocishim\n"
    "oom_score = 1\n"
    "\n"
    "# BEGIN ocishim handler rt\n"
    "[a]\n"
    "# END ocishim handler rt\n"
)


@pytest.mark.parametrize("text", [LAUNCHER_1, LAUNCHER_2], ids=["format 1", "format 2"])
def test_a_launchers_header(tmp_path, text):
    (tmp_path / "launcher").write_text(text)
    read = launcher.read(tmp_path / "launcher")
    settings = read.settings
    assert (settings.kind, read.library, settings.runtime_path) == (
        "runc",
        "/l/0e",
        "/usr/sbin/runc",
    )
    assert (settings.isolated_from, settings.deadline) == (("nohz_full", "isolcpus"), 30)


def test_a_handlers_block():
    assert edit.without_version(edit.without_block(CONFIG_1, "rt")) == "oom_score = 1\n"


def test_a_containers_warning(tmp_path):
    (tmp_path / "ocishim.warned").write_text("execs get temporary\n")
    found = record.read(str(tmp_path))
    assert (found.count, found.reason) == (1, "execs get temporary")


@pytest.mark.parametrize(("tally", "reason"), [("ppw", "why"), ("wwp", record.NO_PYTHON)])
def test_a_containers_tally(tmp_path, tally, reason):
    (tmp_path / "ocishim.warned").write_text("why\n")
    (tmp_path / "ocishim.unplaced").write_text(tally)
    found = record.read(str(tmp_path))
    assert (found.count, found.reason) == (3, reason)


def test_a_containers_shared_cpus():
    found = Sharing.from_line("offer=0-1 added=1")
    assert (found.offer, found.added) == ({0, 1}, {1})


def test_a_bundle_with_our_hook():
    orders = (
        '{"mask":"0,2-7","sharing":"offer=1 added=1",'
        '"edits":[[["linux","resources","cpu","cpus"],"4-5","1,4-5"]]}'
    )
    hook = {"path": "/bin/sh", "args": ["sh", "-c", "...", "ocishim-hook", "python3", orders]}
    config = {
        "hooks": {"createRuntime": [hook]},
        "linux": {"resources": {"cpu": {"cpus": "1,4-5"}}},
    }
    original = json.loads(bundle.without_plan(json.dumps(config)))
    assert original == {"linux": {"resources": {"cpu": {"cpus": "4-5"}}}}


def test_a_bundle_with_the_hooks_of_format_3():
    start = ["sh", "-c", "...", "ocishim-hook"]
    orders = '{"edits":[[["linux","resources","cpu","cpus"],null,"0-1"]],"offer":"1"}'
    hooks = {
        "prestart": [{"args": [*start, "{}", "/usr/bin/taskset", "-apc", "0-7"]}, {"path": "/x"}],
        "createRuntime": [{"args": [*start, orders, "/usr/bin/python3"]}],
    }
    config = {"hooks": hooks, "linux": {"resources": {"cpu": {"cpus": "0-1"}}}}
    assert bundle.changes_in(config)["offer"] == "1"
    assert json.loads(bundle.without_plan(json.dumps(config))) == {
        "hooks": {"prestart": [{"path": "/x"}]}
    }


def test_why_a_container_has_no_shared_cpus():
    for why in (
        *("unavailable", "partition", "rootless", "propagation"),
        *("view", "systemd", "refused", "uninstalled"),
        *("selinux", "no-mount-label", "apparmor"),  # Format 9.
    ):
        assert Sharing.from_line(f"offer=1 added= own=2-3 why={why}").why == why and why in CAUSES


def test_a_container_whose_launcher_was_uninstalled():
    found = Sharing.from_line("offer= added= own=2-3 why=uninstalled")
    assert (found.offer, found.own, found.why) == (set(), {2, 3}, "uninstalled")


def test_a_change_that_was_cut_short():
    found = CpusetChange.from_json(
        '{"cpuset":"1-3","old":"1","new":"","unpinned":"2-3","spare":"0","masks":{"7":"2"}}\n'
    )
    assert (found.cpuset, found.old, found.new) == ({1, 2, 3}, {1}, set())
    assert (found.unpinned, found.spare, found.masks) == ({2, 3}, {0}, {7: {2}})


def test_a_handler_that_is_the_default_too():
    text = (
        "[a]\n"
        '# replaced for ocishim handler rt:   BinaryName = "runc"\n'
        '  BinaryName = "/l" # set for ocishim handler rt\n'
        "\n"
        "# BEGIN ocishim handler rt\n"
        "# The default handler calls the launcher too (--default).\n"
        "# END ocishim handler rt\n"
    )
    assert edit.without_block(text, "rt") == '[a]\n  BinaryName = "runc"\n'


def test_files_of_our_own(tmp_path):
    mark = "# ocishim made this file, and removes it with its last block.\n"
    assert edit.is_empty_file_of_ours(mark) and edit.is_empty_file_of_ours(f"version = 2\n{mark}")
    text = "# `ocishim configure crio` rewrites this file. It is modelled on the handler runc.\n"
    config = crio.CrioConfig(
        tmp_path / "crio.conf", {tmp_path / "crio.conf.d/99-ocishim.conf": text}
    )
    assert config.model_of("ocishim") == "runc"


def test_who_left_a_containers_marks(tmp_path):
    slots = ["5000 127 r", "", "7000 129 w"]
    text = "".join(f"{slot:<31}\n" if slot else "\0" * 32 for slot in slots)
    (tmp_path / "ocishim.signed").write_text(text)
    assert record.marks_of(str(tmp_path), {129}, 0) == ["w"]
    assert record.marks_of(str(tmp_path), {127, 129}, 6000) == ["w"]


def test_our_profile_for_tuned(tmp_path):
    (path := tmp_path / "etc/tuned/ocishim/tuned.conf").parent.mkdir(parents=True)
    path.write_text(
        "# Written by ocishim configure tuned, which replaces or removes it.\n"
        "\n[main]\ninclude=site,powersave\n"
    )
    host = Host(str(tmp_path))
    assert [change.path for change in configure_tuned.removal(host).rewrites] == [path]
    (tmp_path / "etc/tuned/active_profile").write_text("ocishim\n")
    assert (tuned.stack(host).include, tuned.kept_irqs(host)) == (["site", "powersave"], ())
    path.write_text(path.read_text().replace("\n", "\n# keep-irq: enp3s0*\n", 1))  # Format 7.
    assert tuned.kept_irqs(host) == ("enp3s0*",)
