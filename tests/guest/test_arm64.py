"""An arm64 guest with pages of 16 KiB, nohz_full=2-3, and Debian's runc 1.1."""

import tempfile
from pathlib import Path

import pytest

from ocishim import __version__

from ..conftest import require
from ..support import arm64, busy, execs, images, machines
from ..support.guest import Guest
from ..support.parts import CHECKOUT, LONG_PARTS

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def image():
    """It lies in the checkout, which is all that the guest sees of this machine."""
    (CHECKOUT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CHECKOUT / "build") as folder:
        yield Path(folder, "image")


@pytest.fixture(scope="module")
def guest(bed, image):
    require(LONG_PARTS / "debian-base.tar")
    require(machines.ARM64.tree)
    require(machines.ARM64.root)
    assert images.build_for_arm64(bed, image) == "arm64"
    with Guest(machines.ARM64, None) as guest:
        assert guest.run(arm64.machine) == ("aarch64", 16384)
        yield guest


@pytest.mark.parametrize(("mode", "mask"), [("definitive", "2"), ("temporary", "2-3")])
def test_an_exec_touches_only_its_cpu(guest, mode, mask):
    """With this runc, `temporary` takes the gate."""
    seen = guest.run(execs.traced_execs, guest.bed, "old-runc", "2-3", mode, options=arm64.OFFER)
    assert (seen.masks, seen.cpus - {0, 1}, seen.log) == ({mask}, {2}, [])


def test_shared_probes_answer_beside_loops(guest):
    args = (guest.bed, "old-runc", "2-3", arm64.OFFER)
    seen = guest.run(busy.shared_probes_beside_loops, *args, 3)
    assert (seen.masks, seen.workload, seen.touched <= {0, 1}) == (["1"] * 3, "2-3", True)
    assert guest.run(busy.verify_beside_loops, *args)["verdict"] == "pass"


def test_doctor_does_not_take_the_timer_for_a_device(guest):
    findings, fired = guest.run(arm64.findings, guest.bed)
    assert [one for one in findings.values() if one["severity"] != "note"] == []
    assert "promise" in findings and "arch_timer" in fired


def test_watch(guest):
    report = guest.run(arm64.watched, guest.bed, seconds=400)
    rows = {(row["cpu"], row["source"], row["name"]) for row in report["intruders"]}
    assert rows >= {(3, "host", "basename"), (3, "timer", "arch_timer"), (3, "ipi", "IPI")}
    assert {source for cpu, source, _ in rows if cpu == 2}.isdisjoint({"exec", "device"})
    assert [(one["result"], one["cpus"]) for one in report["execs"]] == [("placed", [1])]
    assert report["lost"] == 0


def test_the_installers_image_for_arm64(guest, image):
    assert guest.run(arm64.version_in_image, image) == f"ocishim {__version__}\n"
