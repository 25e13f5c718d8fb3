"""No command takes away what a container or an engine still needs."""

import json
import shutil
from pathlib import Path

import pytest

from ocishim.core.request import EXEC_CPUS, TRANSITION

from ..conftest import require
from ..support.bed import ocishim, run
from ..support.parts import CHECKOUT, CONTAINERDS, PODMAN_5, PYTHON, RUNTIMES, wait_for
from ..support.stubs import script
from ..support.wholenode import (
    CONFIGS,
    LAUNCHER,
    RUNC,
    Containerd,
    Crio,
    Docker,
    Podman,
    snapshot,
    write,
)

COPY = Path("/usr/local/lib/ocishim")
podmans = pytest.mark.parametrize(
    "binary",
    [
        pytest.param(Path("/usr/bin/podman"), id="4"),
        pytest.param(PODMAN_5, marks=pytest.mark.long, id="5"),
    ],
)


def refusal(*args):
    before = snapshot(*CONFIGS, LAUNCHER.parent)
    result = ocishim(*args, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stdout + result.stderr
    assert snapshot(*CONFIGS, LAUNCHER.parent) == before
    return result.stderr


def assert_stays_for(*names):
    output = ocishim("uninstall").stdout
    assert [name for name in names if name not in output] == [], output
    assert run(LAUNCHER, "--version").stdout == run(RUNC, "--version").stdout


def assert_goes():
    """The command has stayed for this. A shim or conmon outlasts its container by a moment."""
    wait_for(lambda: b"Removed" in run("/usr/local/bin/ocishim", "uninstall").stdout)
    assert (LAUNCHER.exists(), COPY.exists()) == (False, False)


@pytest.mark.parametrize("version", ["1.6", "2"])
def test_containerds_handler_stays_for_its_pods(start, version):
    require(CONTAINERDS[version])
    containerd = start(Containerd, version)
    ocishim("install")
    ocishim("configure", "containerd", "--default")
    containerd.restart()
    containerd.run("ran", "ocishim")
    containerd.run("other")
    assert "pod telco/ran;" in refusal("configure", "containerd", "--undo")
    containerd.stop()
    assert "pod telco/ran" in refusal("configure", "containerd", "--undo")
    containerd.restart()
    assert containerd.exec("ran") == "1"
    containerd.finish("ran")
    assert "pod telco/ran;" in refusal("configure", "containerd", "--undo")

    containerd.remove("ran")
    ocishim("configure", "containerd", "--undo")
    containerd.restart()
    assert_stays_for("pod telco/other")
    containerd.cycle("other")
    assert containerd.exec("other") == "0-1"
    containerd.remove("other")
    assert_goes()


def test_the_installer_waits_for_a_finished_pod(start):
    containerd = start(Containerd)
    ocishim("install")
    ocishim("configure", "containerd")
    containerd.restart()
    containerd.run("job", "ocishim")
    containerd.finish("job")
    steps = f"""
import pathlib, unittest.mock as mock
from ocishim.kubernetes.steps import Values, Steps
values = Values(pathlib.Path("{LAUNCHER}"), print, bool, "", None, False, False, 0)
Steps(values, mock.Mock(), mock.Mock()).remove()"""
    assert (
        "1 pod(s): telco/job"
        in run(PYTHON, "-c", steps, cwd=CHECKOUT, check=False, text=True).stderr
    )
    assert "ocishim" in containerd.MAIN.read_text()
    containerd.stop()
    wait_for(lambda: "stopped pods are unknown" in refusal("configure", "containerd", "--undo"))


def test_the_installer_undoes_the_default_handler_and_sets_it_again(start):
    """No file has changed between the second plan and the third, nor the fourth and the fifth."""
    start(Containerd)
    ocishim("install")
    steps = f"""
import pathlib
from ocishim.kubernetes.steps import Values, Steps
steps = Steps(Values(pathlib.Path("{LAUNCHER}"), print, bool, "", None, True, False, 0), None, None)
for default in (True, True, False, False, True):
    print(bool((change := steps._plan(default)).rewrites))
    change.rewrites and change.apply()"""
    said = run(PYTHON, "-c", steps, cwd=CHECKOUT, text=True).stdout
    assert said.split() == ["True", "False", "True", "False", "True"]


def test_the_path_stays_for_a_handler_that_has_no_container(start):
    containerd = start(Containerd)
    ocishim("install")
    ocishim("configure", "containerd", "--default")
    containerd.restart()
    assert_stays_for("/etc/containerd/config.toml", "ocishim configure containerd --undo")
    containerd.run("new")
    containerd.remove("new")
    ocishim("configure", "containerd", "--undo")
    assert_stays_for("the running containerd's handler runc")
    containerd.restart()
    assert_goes()


def test_the_path_stays_for_a_stopped_container_of_containerd(start):
    containerd = start(Containerd)
    ocishim("install")
    containerd.ctr(
        "container", "create", "--runtime=io.containerd.runc.v2", "--rootfs", "/", "bare"
    )
    options = ["--runc-binary", LAUNCHER, "--rootfs", "--null-io", "--cgroup="]
    containerd.ctr("run", *options, containerd.bed.rootfs, "once", "/bin/true")
    assert_stays_for("container once")
    containerd.stop()
    assert_stays_for("its stopped containers are unknown")
    containerd.restart()
    containerd.ctr("container", "rm", "once")
    assert_goes()


@pytest.mark.parametrize("way", ["link", "script", "wrapper", "command"])
def test_the_path_stays_for_a_container_that_reaches_it_in_another_way(start, way):
    podman, program = start(Podman), Path("/opt/runtime")
    ocishim("install")
    if way == "link":
        program.symlink_to(LAUNCHER)
    elif way == "command":
        program = Path("/usr/local/bin/ocishim")
    else:
        script(
            program, f'exec {LAUNCHER} "$@"' if way == "script" else f'R={LAUNCHER}\nexec $R "$@"'
        )
    podman.run("feed", program)
    assert_stays_for("container feed")
    podman.exec("feed")
    if way != "command":  # That finds its runtime by itself.
        switch = ["--runtime", RUNTIMES["crun"], "--name", LAUNCHER.name]
        assert "running runc containers" in refusal("install", *switch)
    podman.remove("feed")
    assert_goes()


@podmans
def test_podmans_stopped_containers(start, binary):
    require(binary)
    podman, before = start(Podman, binary), snapshot("/etc/containers")
    ocishim("install")
    ocishim("configure", "podman", "--write")
    for name, runtime in (("feed", "ocishim"), ("by-path", LAUNCHER)):
        podman.run(name, runtime)
        assert podman.exec(name) == "1"
    ocishim("install", "--runtime", RUNTIMES["crun"], "--prefix", "/opt")
    assert "container feed" in refusal(
        "configure", "podman", "--write", "--launcher", "/opt/bin/ocishim-crun"
    )
    for name in ("feed", "by-path"):
        podman.finish(name)
    assert "needed by container feed;" in refusal("configure", "podman", "--undo")
    assert_stays_for("container feed (stopped)", "container by-path (stopped)")
    podman.start("feed")
    podman.remove("feed")
    ocishim("configure", "podman", "--undo")
    assert snapshot("/etc/containers") == before
    assert_stays_for("container by-path")
    podman.start("by-path")
    podman.remove("by-path")
    assert_goes()


def _append(path, text):
    write(path, Path(path).read_text() + text)


def _transient_store(_):
    _append("/etc/containers/storage.conf", "transient_store = true\n")


def _static_dir(_):
    _append("/etc/containers/containers.conf", 'static_dir = "/var/lib/elsewhere"\n')


def _other_root(podman):
    podman.flags = ["--root=/var/lib/other", "--runroot=/run/other", "--storage-driver=vfs"]


@podmans
@pytest.mark.parametrize("move", [_transient_store, _static_dir, _other_root])
def test_podmans_containers_are_found_in_any_store(start, binary, move):
    require(binary)
    move(podman := start(Podman, binary))
    ocishim("install")
    ocishim("configure", "podman", "--write")
    podman.run("feed", "ocishim")
    assert "needed by container feed;" in refusal("configure", "podman", "--undo")
    assert podman.exec("feed") == "1"
    if move is not _other_root:  # Only its conmon tells of that one.
        podman.finish("feed")
        assert "needed by container feed;" in refusal("configure", "podman", "--undo")
    podman.remove("feed")
    wait_for(lambda: not ocishim("configure", "podman", "--undo", check=False).returncode)


def test_a_podman_that_was_never_used_is_not_asked(start):
    start(Podman)
    ocishim("install")
    assert_goes()
    assert not Path("/var/lib/containers/storage").exists()


def test_a_podman_that_does_not_answer_may_have_containers(start):
    start(Podman).call("ps")
    ocishim("install")
    ocishim("configure", "podman", "--write")
    write("/etc/containers/storage.conf", '[storage]\ndriver = "none-such"\n')
    assert "Podman does not list the containers of root" in refusal("configure", "podman", "--undo")
    assert_stays_for("Podman does not list the containers of root")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("storage.conf", 'rootless_storage_path = "/opt/$USER/store"'),
        ("storage.rootless.conf.d/10-site.conf", 'graphroot = "/opt/${UID}/store"'),
    ],
)
def test_a_user_whose_store_is_not_in_their_home_is_asked(start, file, text):
    """The real one is in tests/guest/test_one_machine.py, and Podman 6 is not packaged yet."""
    start(Podman)
    ocishim("install")
    ocishim("configure", "podman", "--write")
    write("/etc/subuid", "nobody:100000:65536\nbin:200000:65536\n")
    write(f"/etc/containers/{file}", f"[storage]\n{text}\n")
    for owner in ("nobody", "65534"):
        run("install", "-d", "-o", "nobody", f"/opt/{owner}/store/vfs-containers")
    answer = 'case $2 in ps) echo 1 ;; *) echo "1 of-$(id -un) ocishim" ;; esac'
    script(Path("/usr/local/bin/podman"), f'[ "$(id -u)" = 0 ] || {answer}')
    assert "needed by container of-nobody;" in refusal("configure", "podman", "--undo")


@pytest.mark.parametrize(
    "file",
    [
        "/etc/containers/containers.rootful.conf.d/site.conf",
        "/etc/containers/containers.rootless.conf.d/1000/site.conf",
    ],
)
def test_podman_6_keeps_its_default_runtime(start, file):
    start(Podman)
    ocishim("install")
    ocishim("configure", "podman", "--write")
    write(file, '[engine]\nruntime = "ocishim"\n')
    assert f"{file} makes ocishim Podman's runtime" in refusal("configure", "podman", "--undo")


def test_a_drop_in_that_is_a_link_goes_without_its_target(start):
    podman = start(Podman)
    ocishim("install")
    ocishim("configure", "podman", "--write")
    link = Path("/etc/containers/containers.conf.d/ocishim.conf")
    text, target = link.read_text(), Path(shutil.move(link, "/opt"))
    link.symlink_to(target)
    ocishim("configure", "podman", "--undo")
    assert (link.is_symlink(), target.read_text()) == (False, text)
    podman.call("ps")


def test_a_dockerd_that_is_stopped_may_have_containers(start):
    docker = start(Docker)
    ocishim("install")
    ocishim("configure", "docker", "--write")
    docker.stop()
    assert "when docker ps works" in refusal("configure", "docker", "--undo")


def test_dockers_stopped_containers(start):
    docker = start(Docker)
    ocishim("install")
    ocishim("configure", "docker", "--write")
    docker.run("feed", "ocishim")
    assert "needed by container feed;" in refusal("configure", "docker", "--undo")
    assert_stays_for("container feed (stopped)", "Docker's runtime ocishim")
    docker.remove("feed")
    ocishim("configure", "docker", "--undo")
    assert_goes()


def test_a_config_that_cannot_be_read_may_name_the_path(start):
    ocishim("install")
    write("/etc/docker/daemon.json", "{")
    assert_stays_for("/etc/docker/daemon.json is not valid JSON")
    assert "still in use" in ocishim("uninstall", "--force").stderr
    assert not LAUNCHER.exists()


def test_a_users_config_is_only_data(start):
    write("/etc/subuid", "nobody:100000:65536\n")
    run("usermod", "--home", "/opt", "nobody")
    odd = f'a = ["/\\u0000"]\nb = 1\n"\\u001b[2J" = ["{LAUNCHER}"]\n'
    write("/opt/.config/containers/containers.conf", f"[engine.runtimes]\n{odd}")
    ocishim("install")
    assert_stays_for("Podman's runtime \\x1b[2J")


def test_the_plain_command_protects_as_the_launcher_does(start):
    """Podman takes it for the runtime `ocishim` when that one's path has gone."""
    podman = start(Podman)
    ocishim("install", "--default-transition", "definitive")
    write("/etc/containers/containers.conf.d/x.conf", '[engine.runtimes]\nocishim = ["/gone"]\n')
    podman.run("feed", "ocishim", notes=())
    assert podman.exec("feed") == "1"
    assert json.loads(ocishim("explain", "--json", "feed").stdout)["cpus"] == [1]
    ocishim("install", "--name", "ocishim-other")
    assert "container-lacks-options" in ocishim("doctor", check=False).stdout


@pytest.mark.parametrize(
    ("options", "notes", "less"),
    [
        (["--default-transition", "definitive"], {}, ["--deadline", "30"]),
        (["--shared-cpus", "1"], {TRANSITION: "definitive", EXEC_CPUS: "shared"}, []),
        (["--default-exec-cpus", "idle"], {TRANSITION: "definitive"}, []),
    ],
    ids=["default", "offer", "choice"],
)
def test_an_install_that_protects_less_needs_force(start, options, notes, less):
    podman = start(Podman)
    ocishim("install", *options)
    podman.run("feed", LAUNCHER, notes.items(), cpus="0")
    ocishim("install", *options, "--deadline", "30")
    assert "(feed)" in (said := refusal("install", *less))
    assert options[0] in said and "--force" in said
    assert "(feed)" in ocishim("install", *less, "--force").stdout


def test_crios_handler_stays_for_its_pods(start):
    crio = start(Crio)
    ocishim("install")
    ocishim("configure", "crio", "--write")
    crio.restart()
    crio.run("ran", "ocishim")
    crio.run("other")
    assert "pod telco/ran;" in refusal("configure", "crio", "--undo")
    crio.finish("ran")
    assert "pod telco/ran;" in refusal("configure", "crio", "--undo")
    crio.remove("ran")
    ocishim("configure", "crio", "--undo")
    assert_stays_for("the running CRI-O's handler ocishim")
    crio.restart()
    assert_goes()


def test_crios_pods_outlive_a_change_of_the_default(start):
    crio = start(Crio)
    crio.run("old")
    ocishim("install")
    for args, mask in ((["--write"], "1"), (["--undo"], "0-1")):
        ocishim("configure", "crio", *args, "--default")
        crio.restart()
        assert crio.exec("old") == mask


def test_crios_default_keeps_its_runtime_and_its_root(start):
    crio = start(Crio)
    ocishim("install")
    text = crio.CONFIG.replace('default_runtime = "runc"', "")
    write(crio.FOLDER / "10-crio.conf", text)
    assert "lose every pod" in refusal("configure", "crio", "--write", "--like=runc", "--default")
    own = f'[crio.runtime.runtimes.own]\nruntime_path = "{RUNC}"\nruntime_root = "/run/own"\n'
    write(crio.FOLDER / "10-crio.conf", crio.CONFIG + own)
    assert "under /run/own" in refusal("configure", "crio", "--write", "--like=own", "--default")


def test_a_root_that_the_second_release_gave_crio_stays_for_its_pods(start, second_release):
    crio = start(Crio)
    ocishim("install", source=second_release)
    ocishim("configure", "crio", "--write", "--default", source=second_release)
    crio.restart()
    crio.run("ran")
    assert crio.box("ran").root == Path("/run/runc")
    ocishim("install", "--refresh")
    ocishim("configure", "crio", "--write")
    crio.restart()
    assert crio.exec("ran") == "1"
    assert "pod telco/ran" in refusal("configure", "crio", "--undo", "--default")
    assert "pod telco/ran" in refusal("configure", "crio", "--undo")
    crio.remove("ran")
    ocishim("configure", "crio", "--write")
    assert "runtime_root" not in (crio.FOLDER / "99-ocishim.conf").read_text()


@pytest.mark.parametrize("release", ["first_release", "second_release", "third_release"])
def test_a_whole_node_of_an_earlier_release_is_upgraded(request, start, release):
    """Each engine that the release could configure has a running container."""
    source = request.getfixturevalue(release)
    kinds = {"first_release": 1, "second_release": 2, "third_release": 4}[release]
    engines = {k.__name__.lower(): start(k) for k in (Containerd, Crio, Podman, Docker)[:kinds]}
    commands = [["configure", name, *["--write"] * (name != "containerd")] for name in engines]
    ocishim("install", source=source)
    for command, engine in zip(commands, engines.values()):
        ocishim(*command, source=source)
        engine.restart()
        engine.run("ran", "ocishim")
    before = [engine.exec("ran") for engine in engines.values()]
    assert before[:3] == ["1"] * min(kinds, 3)

    ocishim("install", "--refresh")
    assert [engine.exec("ran") for engine in engines.values()] == before
    for command, engine, seen in zip(commands, engines.values(), before):
        ocishim(*command)
        engine.restart()
        engine.cycle("ran")
        assert engine.exec("ran") == seen
    found = json.loads(ocishim("doctor", "--json").stdout)["findings"]
    assert not [each for each in found if each["id"].startswith(("launcher", *engines))]
    for name, engine in engines.items():
        engine.remove("ran")
        ocishim("configure", name, "--undo")
        engine.restart()
    assert_goes()
