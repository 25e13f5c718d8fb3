"""One machine with Podman or Docker: their configs, containers' names, and doctor."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomllib

from ..support.acl import ACL, acl_for_user
from ..support.bed import ocishim
from ..support.stubs import script
from ..support.watching import watching
from ..support.wholenode import LAUNCHER, Containerd, Crio, Docker, Podman, snapshot, write

DAEMON = (
    '{\n    "log-level": "warn" ,\n    "runtimes": {\n        "kata": {"path": "/k"}\n    }\n}\n'
)
FILES = {
    "none": None,
    "empty": "",
    "no member": "{ }\n",
    "no runtimes": '{\n\t"iptables": false\n}\n',
    "empty runtimes": '{"runtimes": {}, "mtu": 1e3}',
    "null runtimes": '{"runtimes": null}',
    "others": DAEMON,
    "crlf and bom": "\ufeff" + DAEMON.replace("\n", "\r\n"),
}


@pytest.fixture
def configure(session_bed, tmp_path):
    def configure(engine, *args, **options):
        main = tmp_path / {"docker": "daemon.json", "podman": "containers.conf"}[engine]
        where = ["--config", main, "--launcher", session_bed.launcher("old-runc")]
        return ocishim("configure", engine, *where, *args, **options)

    configure.launcher = str(session_bed.launcher("old-runc"))
    return configure


def findings():
    found = json.loads(ocishim("doctor", "--json", check=False).stdout)["findings"]
    kinds = ("containerd", "crio", "docker", "podman")
    return {one["id"] for one in found if one["id"].startswith(kinds)}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_daemon_json_gets_the_runtime_and_loses_it_again(configure, tmp_path, text):
    main = tmp_path / "daemon.json"
    if text is not None:
        main.write_bytes(text.encode())
        main.chmod(0o600)
    before = snapshot(tmp_path)
    for args in ([], ["--write", "--dry-run"]):
        assert configure.launcher in configure("docker", *args).stdout
        assert snapshot(tmp_path) == before
    assert "systemctl reload docker" in configure("docker", "--write").stdout
    old = json.loads((text or "{}").encode())
    runtimes = {**(old.get("runtimes") or {}), "ocishim": {"path": configure.launcher}}
    assert json.loads(main.read_bytes()) == {**old, "runtimes": runtimes}
    assert main.read_bytes().count(b"\r\n") in (0, main.read_bytes().count(b"\n"))
    assert text is None or {mode & 0o777 for mode, _ in snapshot(tmp_path).values()} == {0o600}
    assert "Nothing is changed" in configure("docker", "--write").stdout
    configure("docker", "--undo")
    assert snapshot(tmp_path) == before


def test_a_later_edit_of_daemon_json_outlasts_the_undo(configure, tmp_path):
    (main := tmp_path / "daemon.json").write_text(FILES["no runtimes"])
    for name in ("ocishim", "second"):
        configure("docker", "--write", "--name", name)
    main.write_text(main.read_text().replace("false", "true"))
    for name in ("ocishim", "second"):
        configure("docker", "--undo", "--name", name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{\n\t"iptables": true\n}\n']


@pytest.mark.parametrize(
    ("data", "flag", "cause"),
    [
        (b'{"a": 1,}', "--write", "not valid JSON"),
        ("{}".encode("utf-16"), "--write", "save it as UTF-8"),
        ("\xa0{}".encode(), "--write", "not valid JSON"),
        (b'\f{"mtu": 1}', "--write", "not valid JSON"),
        (b"\f", "--write", "not valid JSON"),
        (b"[]", "--write", "not a config of dockerd"),
        (b'{"runtimes": {}, "runtimes": {}}', "--write", "repeated"),
        (b'{"runtimes": {"ocishim": {"path": "/bin/true"}}}', "--write", "another --name"),
        (b'{"runtimes": {"ocishim": {"path": "/bin/true"}}}', "--undo", "not ocishim's"),
        (
            b'{"default-runtime": "ocishim", "runtimes": {"ocishim": {"path": "/ocishim-runc"}}}',
            "--undo",
            "default-runtime",
        ),
    ],
)
def test_a_daemon_json_that_is_left_alone(configure, tmp_path, data, flag, cause):
    (tmp_path / "daemon.json").write_bytes(data)
    before, result = snapshot(tmp_path), configure("docker", flag, check=False)
    assert (result.returncode, result.stderr.count("\n"), snapshot(tmp_path)) == (2, 1, before)
    assert cause in result.stderr


def test_a_daemon_json_that_is_a_loop_of_links(configure, tmp_path):
    (tmp_path / "daemon.json").symlink_to("daemon.json")
    result = configure("docker", "--write", check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "daemon.json: Too many levels of symbolic links" in result.stderr


def test_the_locale_does_not_matter(configure, tmp_path):
    (tmp_path / "daemon.json").write_text('{"labels": ["owner=Zo\xeb"]}')
    env = {"PATH": "/usr/bin", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Zo\xeb" in configure("docker", "--write", env=env).stdout
    assert json.loads((tmp_path / "daemon.json").read_text())["labels"] == ["owner=Zo\xeb"]


def test_daemon_json_keeps_its_acl_and_its_hard_link(configure, tmp_path):
    (main := tmp_path / "daemon.json").write_text(DAEMON)
    os.setxattr(main, ACL, acl := acl_for_user(65534))
    os.link(main, other := tmp_path / "other")
    configure("docker", "--write")
    assert "ocishim" in other.read_text()
    assert [os.getxattr(path, ACL) for path in tmp_path.iterdir()] == [acl] * 3
    configure("docker", "--undo")
    assert (other.read_text(), other.samefile(main), os.getxattr(main, ACL)) == (DAEMON, True, acl)


def test_dockerd_checks_the_result_if_it_can(configure, tmp_path):
    """Debian's has no --validate."""
    script(tmp_path / "dockerd", 'if grep -q ocishim "$3"; then echo no way >&2; exit 1; fi')
    result = configure("docker", "--write", check=False, env={"PATH": f"{tmp_path}:/usr/bin"})
    assert "dockerd would reject" in result.stderr and "no way" in result.stderr
    assert not (tmp_path / "daemon.json").exists()


def test_a_dockerd_that_has_its_runtimes_from_flags(configure, tmp_path):
    """It refuses to start if its file has that setting too."""
    stand_in = script(tmp_path / "dockerd", "echo; read -r line")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([stand_in, "--add-runtime", "kata=/k"], **pipes) as daemon:
        daemon.stdout.readline()
        assert "--add-runtime ocishim=" in configure("docker", "--write", check=False).stderr


def test_podmans_drop_in_keeps_the_features_of_other_runtimes(configure, tmp_path):
    (tmp_path / "containers.conf").write_text('[engine]\nruntime_supports_json = ["mine"]\n')
    before, printed = snapshot(tmp_path), tomllib.loads(configure("podman").stdout)
    assert snapshot(tmp_path) == before
    configure("podman", "--write")
    written = tomllib.loads((tmp_path / "containers.conf.d/ocishim.conf").read_text())
    engine = {
        "runtime_supports_json": ["mine", "ocishim"],
        "runtimes": {"ocishim": [configure.launcher]},
    }
    assert written == printed == {"engine": engine}
    configure("podman", "--undo")
    assert snapshot(tmp_path) == before


def test_podmans_drop_in_as_an_earlier_release_printed_it(configure, tmp_path):
    text = '[engine]\n  runtime_supports_json = ["runc", "crun", "ocishim"]\n[engine.runtimes]\n'
    write(path := tmp_path / "containers.conf.d/ocishim.conf", text + '  ocishim = ["/x"]\n')
    write(main := tmp_path / "containers.conf", '[engine]\nruntime = "ocishim"\n')
    assert f"{main} makes ocishim" in configure("podman", "--undo", check=False).stderr
    main.unlink()
    configure("podman", "--undo")
    assert not path.exists()
    write(path, "[containers]\n")
    assert "is not ocishim's" in configure("podman", "--write", check=False).stderr


def test_every_command_takes_and_shows_a_name(start):
    podman = start(Podman)
    ocishim("install")
    podman.run("old", LAUNCHER, cpus="0")
    podman.call("rename", "old", "feed")
    podman.run("bypass", cpus="0")
    rows = json.loads(ocishim("list", "--json").stdout)["containers"]
    assert [(row["name"], row["cpus"]) for row in rows] == [("bypass", []), ("feed", [0])]
    for args in (["list"], ["explain", "feed"], ["verify", "--count=1", "feed"]):
        assert " feed" in ocishim(*args, check=False).stdout
    assert "(bypass)" in ocishim("doctor", check=False).stdout
    box = SimpleNamespace(root="/run/runc", launcher=LAUNCHER)
    with watching(box, "--json", "--seconds", "60") as watch:
        assert [one["container"] for one in watch.summary()["owners"]] == ["feed"]


def test_doctor_is_quiet_about_engines_that_are_only_installed(start):
    ocishim("install")
    write("/etc/containerd/config.toml", Containerd.CONFIG)
    write(Crio.FOLDER / "10-crio.conf", "[broken")
    start(Docker)
    podman = start(Podman)
    assert findings() == set()
    podman.run("feed")
    assert findings() == {"podman-no-handler"}
    ocishim("configure", "podman", "--write")
    assert findings() == set()
    Path("/var/lib/kubelet").mkdir()
    assert findings() == {"crio-unreadable"}


def test_doctor_sees_a_runtime_that_has_gone(start):
    docker = start(Docker)
    ocishim("install")
    for engine in ("docker", "podman"):
        ocishim("configure", engine, "--write")
    assert findings() == {"docker-not-reloaded"}
    docker.restart()
    docker.run("feed", "ocishim")
    assert findings() == set()
    write(docker.MAIN, "{}")
    LAUNCHER.unlink()
    assert findings() == {"docker-runtime-broken", "podman-runtime-broken"}
