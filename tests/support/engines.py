"""Podman, dockerd and the systemd cgroup driver. For a guest with systemd as PID 1."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from ocishim.core.request import TRANSITION

from .bed import SHOW_MASK, mask_of, run
from .parts import LONG_PARTS, wait_for

DOCKER = LONG_PARTS / "docker"


def _systemd_box(bed, runtime, mode, options=()):
    def edit(config):
        config["linux"]["cgroupsPath"] = "system.slice:test:" + config["linux"]["cgroupsPath"][-12:]

    box = bed.prepare(runtime, "2-3", mode, edit=edit, options=options)
    box.flags = ["--systemd-cgroup"]
    return box


def with_the_systemd_driver(bed, runtime, mode):
    """Return the masks before and after an update, and an exec's cgroup."""
    box = _systemd_box(bed, runtime, mode)
    try:
        box.start()
        before = box.masks()
        box.set_cpus("1-3")
        cgroup = box.call("exec", box.id, "cat", "/proc/self/cgroup", text=True).stdout
        return before, box.masks(), cgroup, [e for e in box.logged() if "ocishim" in e["msg"]]
    finally:
        box.remove()


def create_while_the_bus_is_stuck(bed, runtime, options):
    box = _systemd_box(bed, runtime, None, options)
    bus = int(run("systemctl", "show", "--value", "-p", "MainPID", "dbus").stdout)
    os.kill(bus, signal.SIGSTOP)
    try:
        command = box.argv("create", "--bundle", box.bundle, box.id)
        status = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=60).returncode
    finally:
        os.kill(bus, signal.SIGCONT)
    return status, box.logged(), box.state_dir.exists()


def under_podman(bed, runtime, mode):
    """Return the masks of two execs, the exit status of a third, and the stderr of all."""
    podman = ["podman", "--root", "/run/podman-root", "--storage-driver", "vfs"]
    podman += ["--events-backend", "none", "--cgroup-manager", "systemd"]
    podman += ["--runtime", bed.launcher(runtime)]
    options = ["--network", "none", "--cpuset-cpus", "2-3", "--annotation", f"{TRANSITION}={mode}"]
    options += ["--ulimit", "nofile=1024", "--ulimit", "nproc=1024", "--name", "box"]
    run(*podman, "run", "-d", *options, "--rootfs", bed.rootfs, "sleep", "1000")
    try:
        return _three_execs(podman)
    finally:
        run(*podman, "rm", "--force", "--time", "0", "box")


def _three_execs(engine):
    commands = (SHOW_MASK, SHOW_MASK, ["sh", "-c", "exit 3"])
    results = [run(*engine, "exec", "box", *command, check=False) for command in commands]
    stderr = b"".join(result.stderr for result in results)
    masks = None if stderr else {mask_of(result.stdout) for result in results[:2]}
    return masks, results[2].returncode, stderr


@contextmanager
def _dockerd(runtimes):
    config = {
        "runtimes": {name: {"path": str(path)} for name, path in runtimes.items()},
        "default-runtime": next(iter(runtimes)),
        "exec-opts": ["native.cgroupdriver=systemd"],
        "data-root": "/run/docker-data",
        "storage-driver": "vfs",
        "bridge": "none",
        "iptables": False,
    }
    (file := Path("/run/daemon.json")).write_text(json.dumps(config))
    with open("/run/dockerd.log", "wb") as log:
        daemon = subprocess.Popen(
            [DOCKER / "usr/sbin/dockerd", "--config-file", file], stdout=log, stderr=log
        )
    try:
        docker = DOCKER / "usr/bin/docker"
        wait_for(lambda: not run(docker, "version", check=False).returncode, 120, "dockerd")
        yield docker
    finally:
        daemon.terminate()
        daemon.wait(60)


def under_docker(bed, runtimes):
    """Return `_three_execs` for each runtime, and dockerd's log."""
    results = {}
    with _dockerd(runtimes) as docker:
        run(docker, "import", "-", "box", input=run("tar", "-cC", bed.rootfs, ".").stdout)
        for name in runtimes:
            options = [
                "--runtime",
                name,
                "--network",
                "none",
                "--cpuset-cpus",
                "2-3",
                "--name",
                "box",
            ]
            run(docker, "run", "-d", *options, "box", "sleep", "1000")
            results[name] = _three_execs([docker])
            run(docker, "rm", "--force", "box")
    return results, Path("/run/dockerd.log").read_text()
