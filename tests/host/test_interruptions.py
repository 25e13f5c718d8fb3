"""The commands that change a node: at the same time, killed, and on a full disk."""

import itertools
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ..support.bed import ocishim, run
from ..support.parts import CHECKOUT, PYTHON, wait_for
from ..support.stubs import script
from ..support.wholenode import CONFIGS, LAUNCHER, Containerd, Crio, Docker, Podman, snapshot, write

OURS = ("/usr/local/bin", "/usr/local/lib")
ENGINES = {"containerd": Containerd, "crio": Crio, "docker": Docker, "podman": Podman}
INSTALLS = [
    ["install"],
    ["install", "--deadline", "30"],
    ["install", "--default-transition", "definitive"],
    ["install", "--force"],
    ["install", "--refresh"],
]
OTHERS = [
    *[["uninstall"]] * 4,
    *(
        ["configure", engine, flag]
        for engine in ENGINES
        for flag in ("--write", "--write", "--undo")
    ),
    *(
        ["configure", engine, flag, "--default"]
        for engine in ("containerd", "crio")
        for flag in ("--write", "--undo")
    ),
]


@pytest.fixture(scope="module")
def next_release(tmp_path_factory):
    source = tmp_path_factory.mktemp("next")
    shutil.copytree(CHECKOUT / "ocishim", source / "ocishim")
    (source / "ocishim/change.py").write_text("# The next release.\n")
    return source


def drafts():
    return [path for path in snapshot(*CONFIGS, *OURS) if path.suffix == ".tmp"]


@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 12)]
    + [
        pytest.param(seed, 40, marks=pytest.mark.long)
        for seed in range(1, 1 + int(os.environ.get("OCISHIM_SEEDS", "1")))
    ],
)
def test_generated_commands_strand_no_container(start, next_release, seed, steps):
    chance, numbers, outcomes = random.Random(seed), itertools.count(), []
    engines = {name: start(kind) for name, kind in ENGINES.items()}
    ocishim("install")
    for name in engines:
        ocishim("configure", name, "--write")

    def command(args, source, kill_at):
        result = ocishim(*args, check=False, source=source, kill_at=kill_at)
        assert result.returncode in (0, 2, -9) and result.stderr.count("\n") <= 1, result.stderr
        return result.returncode

    def come_and_go(name, engine):
        has_ours = Path("/etc/containers/containers.conf.d/ocishim.conf").exists()
        if name != "podman":
            has_ours = "ocishim" in engine.handlers
        if engine.pods and chance.random() < 0.4:
            engine.remove(chance.choice(sorted(engine.pods)))
        if len(engine.pods) < 2 and chance.random() < 0.5:
            engine.run(
                f"pod{next(numbers)}", "ocishim" if has_ours and chance.random() < 0.7 else ""
            )

    for step in range(steps):
        for name, engine in engines.items():
            engine.restart()  # Which fails if its config does not load.
            come_and_go(name, engine)
        pair = [
            (
                chance.choice(INSTALLS if chance.random() < 0.3 else OTHERS),
                chance.choice([CHECKOUT, next_release]),
                chance.choice([0, chance.randint(2, 7)]),
            )
            for _ in range(2)
        ]
        if not step:  # Whether any other reaches its kill depends on which of a pair is first.
            pair[0] = (["install", "--force"], next_release, 2)
        with ThreadPoolExecutor(2) as pool:
            outcomes += pool.map(command, *zip(*pair))
        print(step, pair, outcomes[-2:])
        for engine in engines.values():
            for pod in sorted(engine.pods):
                engine.exec(pod)
            engine.restart()
            for pod in sorted(engine.pods):
                engine.exec(pod)
                engine.cycle(pod)
    assert set(outcomes) == {0, 2, -9}

    for engine in engines.values():
        engine.run("last")
    ocishim("install", "--force")
    for name in engines:
        ocishim("configure", name, "--write")
    assert drafts() == []


@pytest.mark.parametrize("engine", ENGINES)
def test_a_kill_at_any_point_of_configure(start, engine):
    """Both CRI-O and this containerd read every file of a folder."""
    crio = start(Crio)
    start(Docker), start(Podman)
    write("/etc/containerd/config.toml", 'version = 2\nimports = ["/etc/containerd/conf.d/*"]\n')
    write("/etc/containerd/conf.d/cri", Containerd.CONFIG)
    Path("/etc/containers/containers.conf.d").mkdir()
    ocishim("install")

    def configs():
        found = snapshot(*CONFIGS).items()
        return {
            path: data for path, data in found if path.suffix not in (".tmp", ".ocishim-backup")
        }

    for flag, back in (("--write", "--undo"), ("--undo", "--write")):
        old = configs()
        ocishim("configure", engine, flag)
        new = configs()
        for point in itertools.count(2):
            ocishim("configure", engine, back)
            assert (configs(), drafts()) == (old, [])
            if not ocishim("configure", engine, flag, kill_at=point, check=False).returncode:
                break
            assert configs() in (old, new)
            assert [
                path for path in drafts() if path.parent.name in ("conf.d", crio.FOLDER.name)
            ] == []
        assert (configs(), point > 2) == (new, True)


@pytest.mark.parametrize("flag", ["--write", "--undo"])
def test_a_draft_of_the_second_release_blocks_nothing(start, flag):
    crio = start(Crio)
    ocishim("install")
    text = ocishim("configure", "crio").stdout
    write(crio.FOLDER / ".ocishim-x1y2z3.tmp", text)
    ocishim("configure", "crio", flag)
    assert drafts() == []


def test_a_kill_at_any_point_of_an_upgrade_or_an_uninstall(start, next_release):
    def state():
        if not LAUNCHER.exists():
            return "gone"
        assert (
            "launcher-broken"
            not in run("/usr/local/bin/ocishim", "doctor", check=False, text=True).stdout
        )
        return LAUNCHER.read_text()

    ocishim("install", source=next_release)
    new = state()
    for args, end in ((["install", "--refresh"], new), (["uninstall"], "gone")):
        for point in itertools.count(2, 2):
            ocishim("uninstall")
            assert snapshot(*OURS) == {}
            ocishim("install")
            old = LAUNCHER.read_text()
            status = ocishim(*args, kill_at=point, check=False, source=next_release).returncode
            assert state() in (old, end)
            if not status:
                break
        assert point > 2


@pytest.mark.parametrize("free", [0, 4, 16, 1000])
def test_a_refresh_on_a_full_disk_leaves_the_old_copy_whole(bed, tmp_path, next_release, free):
    run("mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "tmpfs", tmp_path)
    try:
        ocishim("install", "--prefix", tmp_path)
        (tmp_path / "filler").write_bytes(bytes(shutil.disk_usage(tmp_path).free - 1024 * free))
        before, refresh = snapshot(tmp_path), ["install", "--refresh", "--prefix", tmp_path]
        result = ocishim(*refresh, check=False, source=next_release)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "No space left" in result.stderr
        assert snapshot(tmp_path) == before
        # The same code needs room for the launcher alone.
        own = tmp_path / "lib/ocishim/ocishim-runc/ocishim"
        assert run(own, *refresh, check=False).returncode == (0 if free >= 16 else 2)
        assert snapshot(tmp_path) == before
    finally:
        run("umount", tmp_path)


@pytest.mark.parametrize(
    "second", [["install", "--refresh"], ["uninstall"]], ids=["refresh", "uninstall"]
)
def test_a_second_command_waits_for_the_first(start, tmp_path, second):
    ocishim("install")
    gate = f"touch {tmp_path}/waits; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    slow = script(tmp_path / "python", f'case $* in *compile*) {gate} ;; esac; exec {PYTHON} "$@"')
    command = [PYTHON, "-B", "-m", "ocishim"]
    with subprocess.Popen(
        [*command, "install", "--python", slow, "--deadline=30"], cwd=CHECKOUT
    ) as first:
        wait_for((tmp_path / "waits").exists)
        with subprocess.Popen([*command, *second], cwd=CHECKOUT) as other:
            time.sleep(1.5)  # Enough for it to read the old launcher, if it does not wait.
            (tmp_path / "go").touch()
    assert (first.returncode, other.returncode) == (0, 0)
    if second == ["uninstall"]:
        assert snapshot(*OURS) == {}
    else:
        assert "--deadline 30" in ocishim("install", "--show").stdout
