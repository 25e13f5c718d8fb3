import json
import os
import shlex
import shutil
import sys
import threading

import pytest

from ..support.bed import SHOW_MASK, mask_of, ocishim, run
from ..support.containerd import Containerd
from ..support.parts import CHECKOUT, PYTHON, RUNTIMES, wait_for
from ..support.stubs import script

RUNC = RUNTIMES["old-runc"]


def tree(path):
    return {str(p.relative_to(path)) for p in path.rglob("*")}


def test_install_and_uninstall(runtime, tmp_path):
    prefix = tmp_path / "a 'b' $c @KEY@"
    name = "ocishim-crun" if runtime == "crun" else "ocishim-runc"
    args = ["--runtime", RUNTIMES[runtime], "--prefix", prefix]
    assert "BinaryName" in ocishim("install", *args, preexec_fn=lambda: os.umask(0)).stdout
    launcher = prefix / "bin" / name
    assert run(launcher, "--version").stdout == run(RUNTIMES[runtime], "--version").stdout
    assert not [path for path in prefix.rglob("*") if path.stat().st_mode & 0o022]
    assert run(prefix / "lib/ocishim" / name / "ocishim", "version").stdout.startswith(b"ocishim ")
    # SC3013 is about `-nt`, which dash, bash and busybox have, as does POSIX since 2024.
    run("shellcheck", "--shell=sh", "--exclude=SC2016,SC2209,SC2221,SC2222,SC3013", launcher)

    before = tree(prefix), launcher.read_bytes()
    ocishim("install", *args)
    assert (tree(prefix), launcher.read_bytes()) == before
    for expected in ("Removed", "not installed"):
        assert expected in ocishim("uninstall", "--prefix", prefix).stdout
        assert tree(prefix) == {"bin", "lib"}


def test_refusals_change_nothing(tmp_path):
    ocishim("install", "--runtime", RUNC, "--prefix", tmp_path / "first")
    ours = tmp_path / "first/bin/ocishim-runc"
    (prefix := tmp_path / "prefix/bin").mkdir(parents=True)
    script(prefix / "taken", "")
    for args, named in [
        (["--runtime", ours], "ocishim itself"),
        (["--runtime", script(tmp_path / "wrap", f'exec {ours} "$@"')], "ocishim itself"),
        (["--runtime", script(tmp_path / "early", f"{prefix}/ocishim-runc")], "ocishim itself"),
        (["--runtime", script(tmp_path / "a", "echo runc version 1.0.3")], "1.0.3"),
        (["--runtime", script(tmp_path / "b", "echo crun version 1.8.1")], "1.19"),
        (["--runtime", "/bin/true"], "no runc or crun"),
        (["--runtime", "/nonexistent"], "/nonexistent"),
        (["--name", "taken"], "--name"),
        (["--name", "../x"], "../x"),
        (["--python", "/bin/false"], "--python"),
        (["--deadline", "nan"], "nan"),
        (["--default-transition", "always"], "definitive"),
        (["--prefix", "/proc/nonexistent"], "/proc/nonexistent"),
    ]:
        result = ocishim("install", "--prefix", prefix.parent, *args, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        assert named in result.stderr
    assert ocishim("uninstall", "--prefix", prefix.parent, "--name=taken", check=False).returncode
    assert tree(prefix.parent) == {"bin", "bin/taken"}


def test_a_full_disk_leaves_nothing(bed, tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", tmp_path)
    try:
        result = ocishim("install", "--prefix", tmp_path, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert tree(tmp_path) == {"bin", "lib"}
    finally:
        run("umount", tmp_path)


def test_a_launcher_named_runc_first_on_the_path_is_passed_over(tmp_path):
    env = {"PATH": f"{tmp_path}/bin:{RUNC.parent}"}
    for _ in range(2):
        assert str(RUNC) in ocishim("install", "--prefix", tmp_path, "--name=runc", env=env).stdout


def test_upgrades_under_running_execs(bed, runtime, tmp_path):
    def upgrade(number):
        (source / "ocishim/change.py").write_text(f"# {number}\n")
        args = ["install", "--runtime", RUNTIMES[runtime], "--prefix", tmp_path, "--name=x"]
        run(PYTHON, "-B", "-m", "ocishim", *args, cwd=source)

    source = tmp_path / "source"
    shutil.copytree(CHECKOUT / "ocishim", source / "ocishim")
    upgrade(0)
    masks = []
    with bed.container(runtime, "0-1", "definitive") as box:
        upgrades = threading.Thread(target=lambda: list(map(upgrade, (1, 1, 2, 3))))
        upgrades.start()
        while upgrades.is_alive():
            masks += box.masks(via=tmp_path / "bin/x")
        assert box.logged() == []
    assert set(masks) == {"1"}
    assert len(list(tmp_path.glob("lib/ocishim/x/*/stamp"))) == 2


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_from_a_package_under_containerd(bed, tmp_path, origin):
    source, venv, prefix = tmp_path / "source", tmp_path / "venv", tmp_path / "prefix"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build"))
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", source)
        (package,) = (source / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for args in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *args, cwd=source)
        package = f"git+file://{source}"
    run(PYTHON, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", package, timeout=300)
    run(venv / "bin/ocishim", "install", "--runtime", RUNC, "--prefix", prefix, cwd="/")
    launcher = prefix / "bin/ocishim-runc"

    with Containerd(bed) as containerd:
        with containerd.container(venv / "bin/ocishim", "0-1", "definitive") as name:
            assert mask_of(containerd.exec(name, *SHOW_MASK).stdout) == "1"
        shutil.rmtree(source)
        shutil.rmtree(venv)
        for mode, expected in (("temporary", "0-1"), ("definitive", "1")):
            with containerd.container(launcher, "0-1", mode) as name:
                assert {mask_of(containerd.exec(name, *SHOW_MASK).stdout) for _ in "12"} == {
                    expected
                }
                assert containerd.exec(name, "sh", "-c", "exit 3", check=False).returncode == 3
        with containerd.container(launcher, "0-1", "forever") as name:
            result = containerd.exec(name, "true", check=False)
            assert result.returncode
            assert "'forever'" in result.stderr
            assert "temporary or definitive" in result.stderr


@pytest.mark.parametrize("runtime", ["crun"], indirect=True)
def test_running_containers_outlive_an_uninstall(bed, runtime, tmp_path):
    ocishim("install", "--runtime", RUNC, "--prefix", tmp_path)
    launcher = tmp_path / "bin/ocishim-runc"
    with Containerd(bed) as containerd, containerd.container(launcher, "0-1", "definitive") as name:
        switch = ["--runtime", RUNTIMES[runtime], "--prefix", tmp_path, "--name", launcher.name]
        assert "running runc containers" in ocishim("install", *switch, check=False).stderr
        assert f"stays for container {name}." in ocishim("uninstall", "--prefix", tmp_path).stdout
        assert mask_of(containerd.exec(name, *SHOW_MASK).stdout) == "0-1"
    wait_for(lambda: "Removed" in ocishim("uninstall", "--prefix", tmp_path).stdout)
    assert tree(tmp_path) == {"bin", "lib"}


def test_the_demo(bed):
    result = run(PYTHON, "-B", "-m", "tests.demo", cwd=CHECKOUT, text=True)
    rows = [line.split() for line in result.stdout.splitlines() if "Cpus_allowed_list" in line]
    assert [(row[0], row[-1]) for row in rows] == [
        ("bare", "0-1"),
        ("temporary", "0-1"),
        ("definitive", "1"),
    ]


def test_the_options_are_shown_reported_and_kept(tmp_path):
    def install(*args):
        return ocishim("install", "--prefix", tmp_path, *args).stdout

    install("--runtime", RUNC, "--deadline", "30", "--housekeeping", "0", "--shared-cpus", "0")
    shown = install("--show")
    assert "--housekeeping 0 --shared-cpus 0 --deadline 30" in shown
    assert "Refreshed" in install("--refresh")
    assert "Changed" not in ocishim(*shlex.split(shown)[1:]).stdout
    assert install("--show") == shown
    assert "Changed --deadline from 30 to its default." in install("--runtime", RUNC)


def test_the_command_is_on_the_path_for_as_long_as_a_launcher_is(tmp_path):
    env = {"PATH": f"{tmp_path}/bin:{RUNC.parent}:/usr/bin"}
    for name in ("first", "second"):
        ocishim("install", "--prefix", tmp_path, "--name", name, env=env)
    for name in ("second", "first"):
        assert b"cpu  " in run("ocishim", "explain", "--cpuset=4-9", "--isolated=4", env=env).stdout
        run("ocishim", "uninstall", "--prefix", tmp_path, "--name", name, env=env)
    assert tree(tmp_path) == {"bin", "lib"}


def test_a_launcher_named_runc_protects_containers_that_already_run(bed, tmp_path):
    """containerd puts its `opt` folder first on the PATH of its shims."""
    containerd, where = Containerd(bed, opt=tmp_path), ["--prefix", tmp_path, "--name", "runc"]
    with containerd, containerd.container("runc", "0-1", None) as name:

        def mask():
            return mask_of(containerd.exec(name, *SHOW_MASK).stdout)

        assert mask() == "0-1"
        ocishim("install", *where, "--default-transition", "definitive")
        assert mask() == "1"
        root = ["--root", containerd.runtime_root]
        assert json.loads(ocishim("explain", "--json", *root, name).stdout)["cpu"] == 1
        ocishim("uninstall", *where, "--force")
        assert mask() == "0-1"
