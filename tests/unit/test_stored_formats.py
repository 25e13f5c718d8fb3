"""What a release has stored on nodes, which every later one must read. Never edit these texts."""

from ocishim import runtime
from ocishim.containerd import edit
from ocishim.setup import launcher

LAUNCHER_1 = (
    "#!/bin/sh -p\n"
    '# ocishim launcher, format 1: {"runtime": "/usr/sbin/runc", "identity": "9-1 runc 1.1.5", '
    '"isolated_from": "nohz_full,isolcpus", "default_transition": "temporary", "deadline": "30", '
    '"key": "0f", "python": "/usr/bin/python3", "library": "/l/0e", "version": "0.1.0"}\n'
)
CONFIG_1 = (
    "version = 2 # added by ocishim\n"
    "oom_score = 1\n"
    "\n"
    "# BEGIN ocishim handler rt\n"
    "[a]\n"
    "# END ocishim handler rt\n"
)


def test_a_launchers_header(tmp_path):
    (tmp_path / "launcher").write_text(LAUNCHER_1)
    read = launcher.read(tmp_path / "launcher")
    settings = read.settings
    assert (read.kind, read.library, settings.runtime) == ("runc", "/l/0e", "/usr/sbin/runc")
    assert (settings.isolated_from, settings.deadline) == ("nohz_full,isolcpus", "30")


def test_a_handlers_block():
    assert edit.without_version(edit.without_block(CONFIG_1, "rt")) == "oom_score = 1\n"


def test_a_containers_note_of_its_runtime(tmp_path):
    (binary := tmp_path / "runc").write_text("never run")
    status = binary.stat()
    (tmp_path / "ocishim.runtime").write_text(f"9-{status.st_mtime_ns} runc 1.3.2 .\n")
    assert str(runtime.identify(str(binary), "", str(tmp_path))) == "runc 1.3.2"
