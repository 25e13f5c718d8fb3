"""`ocishim configure`, checked by real containerd."""

import json
import resource
import signal
import subprocess

import pytest
import tomllib

from ocishim import cli
from ocishim.engines.containerd import config

from ..conftest import require
from ..support.bed import ocishim, run
from ..support.configs import KEYS, RUNTIMES, SYSTEMD, V3, on
from ..support.parts import CHECKOUT, CONTAINERDS, OLDEST_PYTHON, PYTHON, wait_for
from ..support.stubs import script


@pytest.mark.parametrize(
    "text",
    [
        SYSTEMD,
        SYSTEMD.rstrip(),
        SYSTEMD.replace("\n", "\r\n"),
        SYSTEMD.replace('"', "'"),
        "\ufeff" + SYSTEMD,
    ],
    ids=["plain", "no last newline", "crlf", "single quotes", "bom"],
)
def test_files_as_people_save_them(node, text):
    node.main.write_bytes(text.encode())
    node.main.chmod(0o600)
    if run(node.containerd, "--config", node.main, "config", "dump", check=False).returncode:
        assert text.startswith("\ufeff")  # containerd 2 takes no byte-order mark.
        node.assert_refuses("containerd rejects")
        return
    handlers = node.round_trip()
    assert handlers["ocishim"]["options"]["SystemdCgroup"] is True
    assert handlers["ocishim"]["pod_annotations"][0] == "mine/*"
    node.configure()
    written = node.main.read_bytes()
    assert written.startswith(text.encode())
    assert written.count(b"\r\n") in (0, written.count(b"\n"))
    backup = node.folder / "config.toml.ocishim-backup"
    assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (text.encode(), 0o600)


@pytest.mark.parametrize("text", ["", "# nothing\n", "oom_score = -999\n", "version = 2\n"])
def test_the_built_in_handler_survives(node, text):
    node.main.write_text(text)
    assert node.round_trip()["runc"]["runtime_type"] == "io.containerd.runc.v2"


@on(*CONTAINERDS)
def test_containerds_default_config_behind_a_link(node):
    (node.folder / "real").write_bytes(run(node.containerd, "config", "default").stdout)
    node.main.symlink_to("real")
    node.round_trip()
    assert node.main.is_symlink()


def test_another_default_handler(node):
    default = f'[{RUNTIMES.removesuffix(".runtimes")}]\ndefault_runtime_name = "fast"\n'
    node.main.write_text(SYSTEMD.replace("runtimes.runc", "runtimes.fast") + default)
    assert node.round_trip()["ocishim"]["options"]["SystemdCgroup"] is True


@on("1.6", "1.7")
def test_the_import_that_replaces_the_cri_table_gets_the_handler(node):
    (node.folder / "conf.d").mkdir()
    node.main.write_text(
        f'version = 2\nimports = ["{node.folder}/conf.d/*", "last.toml"]\n'
        f'[plugins."{config.CRI_V2}"]\nenable_selinux = false\n'
    )
    (node.folder / "conf.d/cri.toml").write_text(SYSTEMD)
    (node.folder / "last.toml").write_text("version = 2\noom_score = 5\n")
    assert node.round_trip()["ocishim"]["options"]["SystemdCgroup"] is True
    node.configure()
    assert "ocishim" in (node.folder / "conf.d/cri.toml").read_text()
    assert [path.name for path in (node.folder / "conf.d").iterdir()] == ["cri.toml"]


def test_a_later_change_to_the_default_handler_is_copied(node):
    node.main.write_text(SYSTEMD)
    node.configure()
    node.main.write_text(node.main.read_text().replace("= true", "= false", 1) + "[debug]\n")
    node.configure()
    assert not node.handlers()["ocishim"]["options"].get("SystemdCgroup")
    node.configure("--undo")
    assert node.main.read_text() == SYSTEMD.replace("= true", "= false") + "[debug]\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("version = 2\n[plugins\n", "not valid TOML (line 2"),
        ('version = 2\nimports = ["nonexistent.toml"]\n', "nonexistent.toml"),
        (f'version = 2\ndisabled_plugins = ["{config.CRI_V2}"]\n', "disabled_plugins"),
        ("[plugins.cri]\nenable_selinux = true\n", "nothing is changed"),
        (SYSTEMD.replace("runc.v2", "kata.v2"), "runtime_type"),
    ],
    ids=["broken", "lost import", "no cri", "version 1", "kata"],
)
def test_where_it_cannot_be_sure_it_changes_nothing(node, text, reason):
    node.main.write_text(text)
    node.assert_refuses(reason)


def test_a_result_that_containerd_rejects_in_place_is_put_back(node, tmp_path):
    node.main.write_text(SYSTEMD)
    body = f'[ "$2" = {node.main} ] && grep -q ocishim "$2" && exit 1'
    node.containerd = script(tmp_path / "picky", f'{body}\nexec {node.containerd} "$@"')
    assert node.configure(check=False).returncode == 2
    assert node.main.read_text() == SYSTEMD


@on("2")
def test_version_3(node):
    node.main.write_text(V3)
    assert node.round_trip()["ocishim"]["options"]["SystemdCgroup"] is True
    assert config.CRI_V2 not in node.configure().stdout


def test_a_name_that_is_taken(node):
    node.main.write_text(SYSTEMD + f"[{RUNTIMES}.ocishim]\nruntime_type = 'x'\n")
    assert node.assert_refuses("--name") == ""  # A second table of that name would break the file.


@on("1.6")
def test_a_mistyped_config_is_not_created(node):
    node.main = node.folder / "nope/config.toml"
    node.assert_refuses("does not exist")
    assert not node.main.parent.exists()
    assert "does not exist" in ocishim("doctor", "--config", node.main, check=False).stderr


@on("1.6")
def test_a_node_with_no_config_gets_one_and_loses_it_again(node):
    hide = 'mount -t tmpfs tmpfs /etc/containerd; "$@" && cat $F && "$@" --undo && ls ${F%/*}'
    prefix = ["unshare", "-m", "env", "F=/etc/containerd/config.toml", "sh", "-ec", hide, "sh"]
    output = ocishim("configure", "containerd", "--launcher", node.launcher, prefix=prefix).stdout
    assert f'\n  BinaryName = "{node.launcher}"' in output
    assert output.endswith("another pod of the handler starts.\n")  # `ls` found nothing.


@on(*CONTAINERDS)
@pytest.mark.parametrize("text", [SYSTEMD, SYSTEMD + '    BinaryName = "runc" # Mine.\n', ""])
def test_the_default_handler_gets_the_launcher_and_gives_it_back(node, text):
    node.main.write_text(text)
    before = node.handlers()
    for args in (["--default"], []):  # A refresh keeps it.
        node.configure(*args)
        default = node.handlers()["runc"]
        assert default["options"]["BinaryName"] == str(node.launcher)
        assert {*KEYS, *before["runc"]["pod_annotations"]} <= set(default["pod_annotations"])
        assert bool(config.option(default, "SystemdCgroup")) == bool(text)
    node.configure("--undo", "--default")
    assert config.binary(node.handlers()["runc"]) == config.binary(before["runc"])
    assert "ocishim" in node.handlers()
    node.configure("--default")
    node.configure("--undo")
    assert node.main.read_text() == text


@on("2")
def test_the_default_handler_from_a_drop_in(node):
    node.lay_out("foreign-drop-in")
    before = node.files()
    node.configure("--default")
    default = node.handlers()["runc"]["options"]
    assert (default["BinaryName"], default["SystemdCgroup"]) == (str(node.launcher), True)
    assert node.files().items() >= before.items()
    node.configure("--undo")
    assert node.files() == before


@on("1.6")
def test_the_default_handler_keeps_its_runtime(node):
    node.main.write_text(SYSTEMD + '    BinaryName = "/usr/bin/nvidia-container-runtime"\n')
    node.assert_refuses("install --runtime /usr/bin/nvidia-container-runtime", "--default")


@on("1.6")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("stage", ["copies", "in place"])
def test_a_signal_leaves_nothing_behind(node, tmp_path, number, stage):
    node.main.write_text(SYSTEMD)
    (scratch := tmp_path / "scratch").mkdir()
    is_stage = f'[ "$2" {"=" if stage == "in place" else "!="} {node.main} ]'
    stall = f'{is_stage} && grep -qs ocishim "$2" && touch {tmp_path}/stalled && exec sleep 60'
    slow = script(tmp_path / "slow", f'{stall}\nexec {node.containerd} "$@"')
    where = ["--config", node.main, "--launcher", node.launcher, "--containerd", slow]
    command = [PYTHON, "-B", "-m", "ocishim", "configure", "containerd", *where]
    env = {"TMPDIR": str(scratch), "PATH": "/usr/bin"}
    with subprocess.Popen(command, cwd=CHECKOUT, env=env, stderr=subprocess.PIPE) as process:
        wait_for((tmp_path / "stalled").exists)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert (node.main.read_text(), list(scratch.iterdir())) == (SYSTEMD, [])


@on("2")
def test_a_huge_file_under_a_memory_cap(node, tmp_path):
    node.main.write_text(SYSTEMD + "\n" * 8_000_000)
    # Go reserves far more address space than it uses.
    real = f'ulimit -v unlimited; exec {node.containerd} "$@"'
    node.containerd = script(tmp_path / "uncapped", real)
    cap = (512 << 20, resource.RLIM_INFINITY)
    node.configure(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap))
    assert "ocishim" in node.handlers()


@on("1.6")
def test_on_the_oldest_python(node):
    require(OLDEST_PYTHON)
    node.main.write_text(SYSTEMD)
    args = ["--config", node.main, "--launcher", node.launcher]
    run(OLDEST_PYTHON, "-B", "-m", "ocishim", "configure", "containerd", *args, cwd=CHECKOUT)
    assert "ocishim" in node.handlers()
    for command in cli.COMMANDS:
        run(OLDEST_PYTHON, "-B", "-m", "ocishim", command, "--help", cwd=CHECKOUT)
    run(
        OLDEST_PYTHON,
        "-B",
        "-c",
        "import ocishim.kubernetes.main, ocishim.shim.rescue",
        cwd=CHECKOUT,
    )


def test_the_example_is_what_configure_would_write(node):
    text = (CHECKOUT / "examples/containerd.toml").read_text()
    node.main.write_text(text.replace("/usr/local/bin/ocishim-runc", str(node.launcher)))
    assert "Nothing is changed" in node.configure().stdout


def test_snippets_for_other_engines(session_bed):
    launcher = str(session_bed.launcher("old-runc"))

    def snippet(engine):
        return ocishim("configure", engine, "--launcher", launcher).stdout

    assert (
        json.loads(snippet("docker").partition("\n")[2])["runtimes"]["ocishim"]["path"] == launcher
    )
    assert tomllib.loads(snippet("podman"))["engine"]["runtimes"]["ocishim"] == [launcher]
    handler = tomllib.loads(snippet("crio"))["crio"]["runtime"]["runtimes"]["ocishim"]
    assert (handler["runtime_path"], handler["runtime_root"]) == (launcher, "/run/runc")
