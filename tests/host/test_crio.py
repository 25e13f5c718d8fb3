"""CRI-O's calls, as internal/oci/runtime_oci.go makes them, with the real conmon."""

import json
import os
import subprocess

import pytest

from ..support.bed import mask_of, ocishim, polling, run
from ..support.parts import wait_for

ENV = {"CRI_O_EXTERNAL": "1", "PATH": "/usr/sbin:/usr/bin"}


def conmon(box, name, *args):
    """Run conmon, and return what it reports on its sync pipe."""
    reader, writer = os.pipe()
    common = ["-c", box.id, "-n", "name", "-r", box.launcher, "-p", box.bundle / f"{name}.pid"]
    common += ["-l", box.bundle / f"{name}.log", "--socket-dir-path", box.root.parent]
    common += ["--runtime-arg", f"--root={box.root}"]
    box.root.mkdir(parents=True, exist_ok=True)
    env = {**ENV, "_OCI_SYNCPIPE": str(writer)}
    quiet = {"capture_output": False, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    run("conmon", *common, *args, env=env, cwd=box.bundle, pass_fds=[writer], check=False, **quiet)
    os.close(writer)
    with open(reader) as pipe:
        return json.loads(pipe.readline())


@pytest.mark.parametrize(("mode", "expected"), [("temporary", "0-1"), ("definitive", "1")])
def test_a_containers_life(bed, runtime, mode, expected):
    box = bed.prepare(runtime, "0-1", mode)

    def call(*args, via=box.launcher, **options):
        return run(via, "--root", box.root, *args, env=ENV, **options)

    def probe(**fields):
        (box.bundle / "probe.log").unlink(missing_ok=True)
        spec = box.process_file(**fields)
        report = conmon(box, "probe", "-e", "--sync", "--exec-process-spec", spec)
        return report["exit_code"], (box.bundle / "probe.log").read_text()

    merged = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    assert "ociVersionMin" in json.loads(run(box.launcher, "features", env=ENV, **merged).stdout)
    try:
        created = conmon(box, "init", "-b", box.bundle, "-u", box.id, "--exit-dir", box.bundle)
        call("start", box.id)
        assert json.loads(call("state", box.id).stdout)["pid"] == created["pid"]

        assert [mask_of(probe()[1]) for _ in range(2)] == [expected] * 2
        assert probe(args=["sh", "-c", "exit 3"])[0] == 3
        # `exec_cpu_affinity = "first"` sets only `initial`, and wins.
        assert mask_of(probe(execCPUAffinity={"initial": "0"})[1]) != "1"
        # kubectl exec: attached, without conmon.
        assert mask_of(call("exec", "--process", box.process_file(), box.id).stdout) == expected

        call("update", "--resources", "-", box.id, input=b'{"cpu": {"cpus": "0"}}')
        assert mask_of(probe()[1]) == "0"
        for verb in ("pause", "resume"):
            call(verb, box.id)
        call("kill", box.id, "KILL")
        wait_for((box.bundle / box.id).exists, what="conmon's exit file")
        ours, bare = (
            call("kill", box.id, "15", via=v, check=False) for v in (box.launcher, box.runtime)
        )
        assert ours.returncode == bare.returncode != 0
        assert ours.stderr.split()[-1] == bare.stderr.split()[-1]
        call("delete", "--force", box.id)
        assert not box.state_dir.exists()
    finally:
        box.remove()


@pytest.mark.parametrize("is_bare", [False, True])
def test_every_command_asks_conmon_which_runtime_it_calls(bed, is_bare):
    """CRI-O passes the annotations to every handler, and Podman needs no handler."""
    box = bed.prepare("old-runc", "0-1", "definitive")
    where = ["--json", "--root", box.root, "--launcher", box.launcher]
    box.launcher = box.runtime if is_bare else box.launcher
    try:
        conmon(box, "init", "-b", box.bundle, "-u", box.id, "--exit-dir", box.bundle)
        box.call("start", box.id)
        listed, explained, examined, verified = (
            ocishim(command, *where, *args, check=False).stdout
            for command, *args in (["list"], ["explain", box.id], ["doctor"], ["verify", box.id])
        )
    finally:
        box.remove()
    (row,) = json.loads(listed)["containers"]
    assert row["cpus"] == json.loads(explained)["cpus"] == ([] if is_bare else [1])
    for report in (listed, explained, examined, verified):
        assert (f"runs it with '{box.runtime}'" in report) == is_bare


@pytest.mark.alone
@pytest.mark.parametrize(("runtime", "is_heeded"), [("new-runc", True), ("old-runc", False)])
def test_a_bare_runtime_that_pins_execs_to_a_free_cpu_protects(bed, runtime, is_heeded):
    def pinned(config):
        config["process"]["execCPUAffinity"] = {"initial": "1", "final": "1"}

    def status():
        report = ocishim("explain", "--json", "--root", box.root, "--isolated=0-1", box.id)
        return json.loads(report.stdout)["status"]

    box = bed.prepare(runtime, "0-1", edit=pinned)
    box.launcher = box.runtime
    try:
        conmon(box, "init", "-b", box.bundle, "-u", box.id, "--exit-dir", box.bundle)
        box.call("start", box.id)
        assert (box.probe(), status()) == (("1", "placed") if is_heeded else ("0-1", "unprotected"))
        with polling(1, box.cpuset_dir):
            assert status() == "unprotected"
    finally:
        box.remove()
