"""Configs as real nodes have them. tests/layouts holds the files."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomllib

from ocishim.engines.containerd import config, cri, distributions, dump

from ..support.bed import ocishim, run
from ..support.configs import RUNTIMES, SYSTEMD, V3, Node, on
from ..support.parts import CHECKOUT, wait_for
from ..support.stubs import script

CRI = RUNTIMES.removesuffix(".runtimes")


def assert_is_ours(handler, node):
    assert config.spellings(handler, "BinaryName") == ["BinaryName"]
    assert config.binary(handler) == str(node.launcher)
    assert config.option(handler, "SystemdCgroup") is True


@pytest.mark.parametrize(
    ("node", "name"),
    [
        ("2", "lower-case-keys.toml"),
        ("2", "version-2-new-names.toml"),
        ("2", "old-drop-in"),
        ("2", "foreign-drop-in"),
        ("1.6", "default-runtime-table.toml"),
        ("1.7", "default-runtime-table.toml"),
    ],
    indirect=["node"],
)
def test_the_handler_is_added(node, name):
    node.lay_out(name)
    assert_is_ours(node.round_trip()["ocishim"], node)
    node.configure()
    assert node.findings() == {}


@on("2")
def test_doctor_sees_a_key_that_hides_the_launcher(node, first_release):
    node.lay_out("lower-case-keys.toml")
    node.configure_as(first_release)
    assert node.findings()["handler-shadowed"]["severity"] == "error"
    node.configure()
    assert node.findings() == {}


@on("2")
def test_an_old_block_moves_out_of_another_tools_file(node, first_release):
    node.lay_out("foreign-drop-in")
    before = node.files()
    node.configure_as(first_release)
    assert "ocishim" in (node.folder / "conf.d/99-nvidia.toml").read_text()
    node.configure()
    after = node.files()
    assert after.pop(node.folder / "conf.d/99-ocishim.toml") and after == before
    assert_is_ours(node.handlers()["ocishim"], node)


@on("2")
def test_naming_a_drop_in_means_its_main_config(node):
    node.lay_out("old-drop-in")
    node.configure("--config", node.folder / "conf.d/50-old.toml")
    assert_is_ours(node.handlers()["ocishim"], node)


@on("1.6", "2")
def test_a_file_that_another_program_owns_is_left_alone(node):
    node.main.write_text("# Ansible managed\n" + SYSTEMD)
    node.assert_refuses("another program generates or owns")


@on("1.6", "1.7", "2")
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version-1.toml", "config version 1"),
        ("no-version.toml", "no version line"),
        (
            f'version = 2\n[{CRI}]\nruntimes = {{runc = {{runtime_type = "{config.SHIM}"}}}}\n',
            "line 3: runtimes is an inline table",
        ),
        (SYSTEMD + f'[{CRI}]\ndefault_runtime_name = "gone"\n', "'gone', but no handler"),
    ],
    ids=["version 1", "no version", "inline", "lost default"],
)
def test_a_refusal_has_the_true_cause(node, text, cause):
    node.lay_out(text) if text.endswith(".toml") else node.main.write_text(text)
    result = node.configure("--dry-run", check=False)
    if node.version == "2" and cause == "no version line" and not result.returncode:
        assert_is_ours(node.round_trip()["ocishim"], node)  # It heeds such a file as it is.
        return
    node.assert_refuses(cause)


@on("1.6", "2")
def test_doctor_sees_that_the_cgroup_drivers_differ(node):
    node.lay_out("driver-drift.toml")
    problem = node.findings()["cgroup-driver-differs"]["problem"]
    assert "driver cgroupfs, and the default handler systemd" in problem


@on("1.6", "2")
def test_a_block_that_has_lost_its_comments(node):
    node.lay_out("comments-stripped.toml")
    node.configure("--undo")
    assert node.handlers().keys() == {"runc"}
    node.lay_out("comments-stripped.toml")
    node.configure()
    assert_is_ours(node.handlers()["ocishim"], node)


@on("2")
def test_after_a_real_migration(node):
    node.main.write_text(SYSTEMD)
    node.configure()
    node.main.write_bytes(run(node.containerd, "--config", node.main, "config", "migrate").stdout)
    assert "Nothing is changed" in node.configure().stdout
    node.configure("--undo")
    assert node.handlers().keys() == {"runc"}


@on("2")
def test_containerd_2_0_which_migrates_only_on_request(node, tmp_path):
    """No package has 2.0.0 to 2.0.5, whose `dump` leaves the handlers of version 2 out."""
    old = f"""case $* in
        --version) echo containerd github.com/containerd/containerd/v2 v2.0.4 1a43cb6 ;;
        *dump) exec {node.containerd} config default ;;
        *) exec {node.containerd} "$@" ;; esac"""
    node.main.write_text(SYSTEMD)
    real, node.containerd = node.containerd, script(tmp_path / "old", old)
    node.configure()
    assert node.findings() == {}
    node.containerd = real
    assert_is_ours(node.handlers()["ocishim"], node)


@on("2")
def test_the_socket_in_each_config_version(node):
    node.lay_out("other-socket.toml")
    setup = distributions.find(main=node.main)
    # The dump of 2.3 (cmd/containerd/server/config/config.go, serviceMigrate).
    moved = 'version = 4\n[grpc]\naddress = ""\n[plugins."io.containerd.server.v1.grpc"]\n'
    moved = tomllib.loads(moved + 'address = "/run/other/containerd.sock"')
    for reading in (dump.of_path(str(node.containerd), node.main), moved):
        assert setup.socket(reading) == "/run/other/containerd.sock"


@contextmanager
def running(node):
    with subprocess.Popen([node.containerd, "-c", node.main], stderr=subprocess.DEVNULL) as daemon:

        def answers():
            try:
                return cri.handlers(str(node.folder / "sock"))
            except OSError:
                return False

        try:
            wait_for(answers, 60, "containerd's CRI")
            yield
        finally:
            daemon.terminate()


@on("1.6", "1.7", "2")
def test_doctor_asks_the_running_daemon(node):
    here = node.folder
    own = f'version = 2\nroot = "{here}/r"\nstate = "{here}/s"\n'
    own += 'disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]\n'
    tables = f'[grpc]\naddress = "{here}/sock"\n'
    tables += f'[plugins."{config.CRI_V2}".cni]\nconf_dir = "{here}/cni"\n'
    node.main.write_text(SYSTEMD.replace("version = 2\n", own) + tables)
    with running(node):
        node.configure()
        assert node.findings()["containerd-not-restarted"]["severity"] == "error"
    with running(node):
        assert node.findings() == {}


def laid_out(tmp_path, bed, name, version, text):
    """Return a distribution's node under a folder, with its containerd where it keeps that."""
    distribution = distributions.ALL[name]
    node = Node(Path(f"{tmp_path}{distribution.config}"), version, bed.launcher("old-runc"))
    node.main.write_text(text)
    (programs := Path(f"{tmp_path}{distribution.bin_dirs[0]}")).mkdir(parents=True)
    (programs / "containerd").symlink_to(node.containerd)
    (units := tmp_path / "etc/systemd/system").mkdir(parents=True)
    (units / f"{distribution.units[-1]}.service").touch()
    return node


def written_by_configure(node, unit):
    """Run it with no --containerd. Returns the files that changed, by name."""
    before = node.files()
    where = ["configure", "containerd", "--config", node.main, "--launcher", node.launcher]
    assert f"systemctl restart {unit}." in ocishim(*where).stdout
    changed = {p: data for p, (data, _) in node.files().items() if before.get(p, [0])[0] != data}
    assert "Nothing is changed" in ocishim(*where).stdout
    ocishim(*where, "--undo")
    assert node.files() == before
    return {str(path.relative_to(node.folder)): data.decode() for path, data in changed.items()}


@pytest.mark.long
@pytest.mark.parametrize(("name", "unit"), [("k3s", "k3s-agent"), ("rke2", "rke2-agent")])
def test_k3s_and_rke2_with_a_folder_of_drop_ins(session_bed, tmp_path, name, unit):
    text = (CHECKOUT / "tests/layouts/generated.toml").read_text().replace("k3s", name)
    node = laid_out(tmp_path, session_bed, name, "2", text)
    assert written_by_configure(node, unit).keys() == {"config-v3.toml.d/99-ocishim.toml"}
    node.configure()
    assert_is_ours(node.handlers()["ocishim"], node)


@on("2")
def test_a_generated_config_is_known_by_its_first_line(node):
    node.lay_out("generated.toml")
    assert_is_ours(node.round_trip("k3s (or k3s-agent)")["ocishim"], node)


@pytest.mark.parametrize(
    ("version", "base", "template"),
    [("1.7", SYSTEMD, "config.toml.tmpl"), ("2", V3, "config-v3.toml.tmpl")],
    ids=["1.7", "2"],
)
def test_an_older_k3s_gets_a_template(session_bed, tmp_path, version, base, template):
    base = "# File generated by k3s. DO NOT EDIT.\n" + base
    node = laid_out(tmp_path, session_bed, "k3s", version, base)
    ((name, text),) = written_by_configure(node, "k3s-agent").items()
    assert name == template
    node.configure()
    node.main.write_text(text.replace('{{ template "base" . }}', base))  # As k3s does at its start.
    assert_is_ours(node.handlers()["ocishim"], node)
    assert "Nothing is changed" in node.configure().stdout
    node.configure("--undo")
    assert not (node.folder / template).exists()


def test_microk8s_gets_it_in_its_template(session_bed, tmp_path):
    node = laid_out(tmp_path, session_bed, "microk8s", "1.6", SYSTEMD)
    (node.folder / "containerd-template.toml").write_text(SYSTEMD.replace("mine", "${WHOSE}"))
    unit = "snap.microk8s.daemon-containerd"
    ((name, text),) = written_by_configure(node, unit).items()
    assert name == "containerd-template.toml"
    node.main.write_text(text.replace("${WHOSE}", "mine"))
    assert_is_ours(node.handlers()["ocishim"], node)


def test_a_strictly_confined_microk8s_is_refused(session_bed, tmp_path):
    node = laid_out(tmp_path, session_bed, "microk8s", "1.6", SYSTEMD)
    (node.folder / "containerd-template.toml").write_text(SYSTEMD)
    (snap := tmp_path / "snap/microk8s/current/meta/snap.yaml").parent.mkdir()
    snap.write_text("name: microk8s\nconfinement: classic\n")
    node.configure()
    snap.write_text("name: microk8s\nconfinement: strict\n")
    node.configure("--undo")
    node.assert_refuses("strict confinement")


def old_k0s(session_bed, tmp_path):
    merged = tmp_path / "containerd-cri.toml"
    merged.write_text(SYSTEMD)
    text = f'# k0s_managed=true\nversion = 2\nimports = ["{merged}"]\n'
    return laid_out(tmp_path, session_bed, "k0s", "1.7", text), merged


def test_the_drop_in_that_k0s_1_36_rejects_is_warned_of_and_can_be_undone(session_bed, tmp_path):
    node, merged = old_k0s(session_bed, tmp_path)
    assert "k0s 1.36" in node.configure().stdout
    assert "k0s-upgrade-blocked" in ocishim("doctor", "--config", node.main, check=False).stdout
    merged.unlink()  # It is in /run, and the new k0s stops before it has written anything.
    node.configure("--undo")
    assert list((node.folder / "containerd.d").iterdir()) == []


def test_k0s_gets_a_drop_in_that_it_merges(session_bed, tmp_path):
    node, merged = old_k0s(session_bed, tmp_path)
    ((name, text),) = written_by_configure(node, "k0scontroller").items()
    assert (name, merged.read_text()) == ("containerd.d/99-ocishim.toml", SYSTEMD)
    assert_is_ours(config.handlers(tomllib.loads(text))["ocishim"], node)


@pytest.mark.parametrize("name", ["k3s", "k0s", "microk8s"])
def test_containers_are_found_under_a_distributions_own_root(bed, tmp_path, name):
    (tmp_path / "proc").symlink_to("/proc")
    (tmp_path / "sys").symlink_to("/sys")
    with bed.container("old-runc", "0-1", "definitive") as box:
        shutil.copytree(box.state_dir, tmp_path / "run/own/k8s.io" / box.id)
        tasks = f"{tmp_path}{distributions.ALL[name].state}/io.containerd.runtime.v2.task"
        (bundle := Path(tasks, "k8s.io", box.id)).mkdir(parents=True)
        (bundle / "options.json").write_text('{"root": "/run/own"}')
        where = ["--json", "--sysroot", tmp_path, "--launcher", box.launcher]
        rows = json.loads(ocishim("list", *where).stdout)["containers"]
        assert [(row["id"], row["cpus"]) for row in rows] == [(box.id, [1])]
        assert json.loads(ocishim("explain", *where, box.id).stdout)["cpu"] == 1
