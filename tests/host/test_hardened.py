"""What a hardened node forbids, as far as that needs no guest."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from ..support.bed import ocishim, run
from ..support.parts import CHECKOUT, PYTHON
from ..support.wholenode import CONFIGS, Containerd, Crio, Docker, Podman, snapshot

PREFIX = Path("/opt/elsewhere")
ELSEWHERE = PREFIX / "bin/ocishim-runc"


def errors():
    found = json.loads(ocishim("doctor", "--json", check=False).stdout)["findings"]
    return {each["id"]: each["problem"] for each in found if each["severity"] == "error"}


def test_install_refuses_a_noexec_mount(start):
    run("mount", "-o", "remount,noexec", "/opt")
    result = ocishim("install", "--prefix", PREFIX, check=False)
    assert result.returncode == 2 and f"{ELSEWHERE} is on a noexec mount" in result.stderr
    assert not [path for path in PREFIX.rglob("*") if not path.is_dir()]


@pytest.mark.parametrize("engine", [Containerd, Crio, Docker, Podman])
def test_a_mount_that_becomes_noexec(start, engine):
    """doctor would find only the launcher in the usual place, but for the engine's config."""
    running, name = start(engine), engine.__name__.lower()
    ocishim("install")
    ocishim("install", "--prefix", PREFIX)
    configure = ["configure", name, "--write", "--launcher", ELSEWHERE]
    run("mount", "-o", "remount,noexec", "/opt")
    before = snapshot(*CONFIGS)
    assert "noexec" in ocishim(*configure, check=False).stderr
    assert snapshot(*CONFIGS) == before

    run("mount", "-o", "remount,exec", "/opt")
    ocishim(*configure)
    running.restart()
    assert errors() == {}
    run("mount", "-o", "remount,noexec", "/opt")
    assert errors()["launcher-denied"].startswith(f"{ELSEWHERE} is on a noexec mount")


def test_doctor_misses_the_launcher_that_containerd_names(start):
    containerd = start(Containerd)
    ocishim("install")
    ocishim("install", "--prefix", PREFIX)
    ocishim("configure", "containerd", "--launcher", ELSEWHERE)
    containerd.restart()
    ELSEWHERE.unlink()
    assert str(ELSEWHERE) in errors()["containerd-runtime-broken"]


def test_the_pod_of_a_watch_that_cant_work_stays():
    code = "from ocishim.kubernetes.watch import main; main()"
    command = [PYTHON, "-B", "-c", code, "watch", "--isolated", "8000"]
    with subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.PIPE, text=True) as pod:
        assert "8000" in pod.stderr.readline()
        assert "delete this pod" in pod.stderr.readline()
        pod.send_signal(signal.SIGTERM)
        assert (pod.wait(), pod.stderr.read()) == (0, "")
