"""Container images, built with no registry."""

import hashlib
import io
import json
import shutil
import tarfile
from contextlib import contextmanager

from ocishim import __version__

from .bed import run
from .parts import CHECKOUT, LONG_PARTS

BUSYBOX_IMAGE = "busybox:1.37"


def write_busybox(bed, path):
    """Write the bed's root as an image archive, under the name that the examples use."""
    _write(path, BUSYBOX_IMAGE, run("tar", "-cC", bed.rootfs, ".").stdout)


def _write(path, tag, layer, architecture="amd64"):
    config = {
        "architecture": architecture,
        "os": "linux",
        "history": [{"created_by": "tar"}],
        "config": {"Env": ["PATH=/bin:/sbin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    members = {"config.json": json.dumps(config), "manifest.json": json.dumps(manifest)}
    with tarfile.open(path, "w") as archive:
        for name, data in [("layer.tar", layer), *((k, v.encode()) for k, v in members.items())]:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


@contextmanager
def _builder(bed, folder):
    """Yield a Podman that has the Containerfile's bases, made from Debian's packages."""
    folder.mkdir()
    options = ["--root", folder / "root", "--runroot", bed.run_dir / folder.name]
    options += ["--tmpdir", bed.run_dir / f"{folder.name}-tmp", "--storage-driver", "vfs"]
    options += ["--events-backend", "none", "--cgroup-manager", "cgroupfs", "--runtime", "runc"]

    def podman(*args):
        return run("podman", *options, *args, timeout=900, text=True).stdout

    write_busybox(bed, folder / "busybox.tar")
    podman("load", "-i", folder / "busybox.tar")
    podman("import", LONG_PARTS / "debian-base.tar", "localhost/mirror/debian")
    yield podman
    shutil.rmtree(folder / "root")


def _build(podman, context, name, *options):
    file = context / "examples/kubernetes/Containerfile"
    # With chroot, a step needs no cgroup and no limits that this machine may not give.
    podman("build", "--pull=never", "--isolation=chroot", *options, "-f", file, "-t", name, context)


def build_all(bed, releases):
    """Return archives of busybox, and of the installer of each release."""
    with _builder(bed, folder := bed.dir / "images") as podman:
        (folder / "no-stage/python").mkdir(parents=True)
        earlier = ["--build-context", f"python={folder}/no-stage"]  # Their node has a Python.
        for tag, context, options in (
            *((tag, release, earlier) for tag, release in releases.items()),
            (__version__, CHECKOUT, ["--build-arg=DEBIAN_IMAGE=localhost/mirror/debian"]),
        ):
            _build(podman, context, name := f"localhost/ocishim-installer:{tag}", *options)
            podman("save", "-o", folder / f"installer-{tag}.tar", name)
    return sorted(folder.glob("*.tar"))


def build_for_arm64(bed, target):
    """Unpack the installer's image for arm64 into `target`, and return its architecture."""
    with _builder(bed, folder := bed.dir / "arm64-images") as podman:
        layer = run("tar", "-cC", LONG_PARTS / "arm64", "bin/busybox").stdout
        _write(folder / "base.tar", "localhost/mirror/busybox:arm64", layer, "arm64")
        podman("load", "-i", folder / "base.tar")
        bases = [
            "DEBIAN_IMAGE=localhost/mirror/debian",
            "BUSYBOX_IMAGE=localhost/mirror/busybox:arm64",
        ]
        options = ["--platform=linux/arm64", *(f"--build-arg={one}" for one in bases)]
        options += [
            "--build-arg=BUILDPLATFORM=linux/amd64",
            "--build-arg=TARGETPLATFORM=linux/arm64",
        ]
        _build(podman, CHECKOUT, "localhost/arm", *options)
        shutil.copytree(podman("image", "mount", "localhost/arm").strip(), target, symlinks=True)
        podman("image", "unmount", "localhost/arm")
        return podman("inspect", "--format={{.Architecture}}", "localhost/arm").strip()
