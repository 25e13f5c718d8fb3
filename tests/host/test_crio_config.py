"""`configure crio` and doctor, on the config that CRI-O's packages and OpenShift's tuning write."""

import json

import pytest
import tomllib

from ..support.bed import ocishim
from ..support.stubs import script

PACKAGED = """\
[crio.runtime]
default_runtime = "runc"
[crio.runtime.runtimes.runc]
runtime_path = "/usr/sbin/runc"
runtime_root = "/run/own"
monitor_path = "/usr/bin/conmon"
allowed_annotations = ["io.containers.trace-syscall"]
"""
TUNED = """\
[crio.runtime]
infra_ctr_cpuset = "0"
[crio.runtime.runtimes.high-performance]
inherit_default_runtime = true
monitor_exec_cgroup = "container"
allowed_annotations = ["cpu-load-balancing.crio.io", "irq-load-balancing.crio.io"]
"""


class Crio:
    def __init__(self, folder, launcher):
        self.folder, self.launcher = folder / "crio.conf.d", launcher
        self.where = ["--config", folder / "crio.conf", "--launcher", launcher]
        self.folder.mkdir()
        (self.folder / "10-crio.conf").write_text(PACKAGED)
        (self.folder / "99-runtimes.conf").write_text(TUNED)

    def configure(self, *args, **options):
        return ocishim("configure", "crio", *self.where, *args, **options)

    def ours(self):
        texts = (path.read_text() for path in self.folder.glob("99-ocishim*"))
        return [tomllib.loads(text)["crio"]["runtime"] for text in texts]

    def findings(self):
        report = json.loads(ocishim("doctor", "--json", *self.where, check=False).stdout)
        return {one["id"] for one in report["findings"] if one["id"].startswith("crio")}


@pytest.fixture
def crio(session_bed, tmp_path):
    return Crio(tmp_path, session_bed.launcher("old-runc"))


def test_the_handler_is_a_copy_of_the_default(crio):
    printed = tomllib.loads(crio.configure().stdout)["crio"]["runtime"]
    crio.configure("--write", "--dry-run")
    assert (crio.ours(), crio.findings()) == ([], {"crio-no-handler"})
    crio.configure("--write")
    model = tomllib.loads(PACKAGED)["crio"]["runtime"]["runtimes"]["runc"]
    expected = {**model, "runtime_type": "oci", "runtime_path": str(crio.launcher)}
    assert crio.ours() == [printed] == [{"runtimes": {"ocishim": expected}}]
    assert crio.findings() == set()
    assert "Nothing is changed" in crio.configure("--write").stdout
    crio.configure("--undo")
    assert crio.ours() == []


def test_a_tuned_pod_keeps_its_tuning(crio):
    crio.configure("--write", "--like", "high-performance")
    ((name, handler),) = crio.ours()[0]["runtimes"].items()
    assert name == "ocishim-high-performance"
    assert handler == {
        "runtime_type": "oci",
        "runtime_path": str(crio.launcher),
        "runtime_root": "/run/own",
        "monitor_path": "/usr/bin/conmon",
        "allowed_annotations": ["cpu-load-balancing.crio.io", "irq-load-balancing.crio.io"],
    }
    assert crio.findings() == set()
    crio.configure("--undo", "--like", "high-performance")
    assert crio.ours() == []


@pytest.mark.parametrize(
    ("version", "runtime", "devices", "memory"),
    [
        ("1.30.4", "old-runc", "io.kubernetes.cri-o.Devices", None),
        ("1.34.0", "crun", "io.kubernetes.cri-o.Devices", "500KiB"),
        ("1.37.0", "crun", "devices.crio.io", "500KiB"),
    ],
    indirect=["runtime"],
)
def test_the_built_in_handler_is_copied_as_each_version_has_it(
    crio, session_bed, tmp_path, version, runtime, devices, memory
):
    """From `defaultRuntimeHandler` in pkg/config/config.go."""
    for path in crio.folder.iterdir():
        path.unlink()
    script(tmp_path / "crio", f"echo crio version {version}")
    args = ["--write", "--default", "--launcher", session_bed.launcher(runtime)]
    crio.configure(*args, env={"PATH": f"{tmp_path}:/usr/bin"})
    handler = crio.ours()[0]["runtimes"]["ocishim"]
    assert handler["allowed_annotations"] == ["io.containers.trace-syscall", devices]
    assert (handler.get("container_min_memory"), handler.get("runtime_root")) == (memory, None)


def test_as_the_default(crio):
    for args in (["--default"], []):
        crio.configure("--write", *args)
        assert crio.ours()[0]["default_runtime"] == "ocishim"
    crio.configure("--undo", "--default")
    assert crio.ours()[0].keys() == {"runtimes"}


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("/usr/bin/conmon", "/nowhere/conmon", "crio-handler-broken"),
        ("  runtime_type", "inherit_default_runtime = true\nruntime_type", "crio-handler-broken"),
        ('syscall"', 'syscall", "ocishim.exec-cpus"', "crio-handler-broken"),
        ("  runtime_type", 'monitor_exec_cgroup = "container"\nruntime_type', "crio-monitor-joins"),
        ("  runtime_type", 'exec_cpu_affinity = "first"\nruntime_type', "crio-exec-affinity"),
        ('"io.containers.trace-syscall"', "", "crio-handler-differs"),
        ("[crio", "crio", "crio-unreadable"),
    ],
)
def test_doctor_checks_the_drop_in(crio, old, new, finding):
    crio.configure("--write")
    path = crio.folder / "99-ocishim.conf"
    path.write_text(path.read_text().replace(old, new))
    assert crio.findings() == {finding}


def test_refusals(crio):
    assert "'runc', 'high-performance'" in crio.configure("--like", "x", check=False).stderr
    (crio.folder / "99-ocishim.conf").write_text("[crio.image]\n")
    for flag in ("--write", "--undo"):
        assert "is not ocishim's" in crio.configure(flag, check=False).stderr
    assert (crio.folder / "99-ocishim.conf").read_text() == "[crio.image]\n"
