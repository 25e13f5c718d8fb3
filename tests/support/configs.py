"""A folder with containerd's config, and a real containerd to read it."""

import json
import shutil

import pytest
import tomllib

from ocishim.core.request import EXEC_CPUS, TRANSITION
from ocishim.engines.containerd import config

from ..conftest import require
from .bed import ocishim, run
from .parts import CHECKOUT, CONTAINERDS

RUNTIMES = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes'
KEYS = (TRANSITION, EXEC_CPUS)
SYSTEMD = f"""\
# Keep me.
version = 2
[{RUNTIMES}.runc] # And me.
  runtime_type = "io.containerd.runc.v2"
  pod_annotations = ["mine/*"]
  [{RUNTIMES}.runc.options]
    SystemdCgroup = true
"""
V3 = SYSTEMD.replace("version = 2", "version = 3").replace(config.CRI_V2, config.CRI_V3)


class Node:
    def __init__(self, main, version, launcher):
        require(CONTAINERDS[version])
        self.main, self.folder, self.launcher = main, main.parent, launcher
        self.version, self.containerd = version, CONTAINERDS[version]
        self.folder.mkdir(parents=True, exist_ok=True)

    def configure(self, *args, **options):
        where = ["--config", self.main, "--containerd", self.containerd]
        return ocishim(
            "configure", "containerd", *where, "--launcher", self.launcher, *args, **options
        )

    def configure_as(self, release):
        """An earlier release can't read this one's launcher, so it installs its own first."""
        prefix = self.folder.parent / "prefix"
        ocishim("install", "--prefix", prefix, source=release)
        self.launcher = prefix / "bin/ocishim-runc"
        self.configure(source=release)

    def findings(self):
        """Return doctor's about the config, by id."""
        where = ["--config", self.main, "--containerd", self.containerd]
        report = ocishim("doctor", "--json", *where, "--launcher", self.launcher, check=False)
        kinds = ("containerd", "handler", "cgroup", "annotation")
        found = json.loads(report.stdout)["findings"]
        return {one["id"]: one for one in found if one["id"].startswith(kinds)}

    def lay_out(self, name):
        """Start from one of tests/layouts."""
        source = CHECKOUT / "tests/layouts" / name
        if not source.is_dir():
            return shutil.copy(source, self.main)
        shutil.copytree(source, self.folder, dirs_exist_ok=True)
        # Old versions resolve a relative glob in the working directory.
        return self.main.write_text(self.main.read_text().replace('["', f'["{self.folder}/'))

    def files(self):
        paths = (p for p in self.folder.rglob("*") if p.is_file() and "backup" not in p.name)
        return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}

    def handlers(self):
        dump = run(self.containerd, "--config", self.main, "config", "dump", text=True).stdout
        return config.handlers(tomllib.loads(dump))

    def round_trip(self, unit="containerd"):
        """Add the handler twice and remove it again. Returns the handlers in between."""
        original = self.files()
        assert "+  BinaryName" in self.configure("--dry-run").stdout
        assert self.files() == original
        assert f"restart {unit}" in self.configure().stdout
        changed, handlers = self.files(), self.handlers()
        assert "Nothing is changed" in self.configure().stdout
        assert self.files() == changed
        assert handlers["ocishim"]["options"]["BinaryName"] == str(self.launcher)
        assert handlers["ocishim"]["pod_annotations"][-4:] == [*KEYS, *(f"{k}/*" for k in KEYS)]
        for _ in range(2):
            self.configure("--undo")
            assert self.files() == original
        return handlers

    def assert_refuses(self, reason, *args):
        before = self.files()
        result = self.configure(*args, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert reason in result.stderr
        assert self.files() == before
        return result.stdout


def on(*versions):
    """Choose the containerds of the fixture `node`."""
    return pytest.mark.parametrize("node", versions, indirect=True)
