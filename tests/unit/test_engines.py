"""What the engines decide without their daemons. tests/host has them with those."""

import json
import posix
from pathlib import Path

import pytest

from ocishim import engines
from ocishim.core.request import PATTERNS
from ocishim.engines.containerd import config, distributions, edit, place
from ocishim.engines.containerd.change import CheckedChange
from ocishim.engines.engine import Location
from ocishim.errors import Refusal
from ocishim.node.container import Container, default_root
from ocishim.node.host import Host
from ocishim.system.rewrite import Rewrite

from ..support.sysroot import Sysroot

TASKS = "/run/containerd/io.containerd.runtime.v2.task"


@pytest.mark.parametrize(
    ("bundle", "manager", "name"),
    [
        (f"{TASKS}/k8s.io/c", "", "containerd"),
        (f"{TASKS}/moby/c", "", "docker"),
        (f"{TASKS}/moby-500000.500000/c", "", "docker"),
        ("/store/c/userdata", "cri-o", "crio"),
        ("/store/c/userdata", "libpod", "podman"),
        ("/home/bundle", "", None),
    ],
)
def test_each_container_has_its_engine(tmp_path, bundle, manager, name):
    node, labels = Sysroot(tmp_path), [f"io.container.manager={manager}", f"bundle={bundle}"]
    state = {"init_process_pid": 9, "config": {"labels": labels}}
    state_dir = node.write("run/runc/c/state.json", json.dumps(state)).parent
    if bundle.startswith(TASKS):
        node.write(f"{bundle}/runtime", "runc")
    engine = engines.of(Container(str(state_dir), Host(str(tmp_path))))
    assert (engine and engine.name) == name


@pytest.mark.parametrize(
    ("file", "name"),
    [("crio.conf.d", "crio"), ("daemon.json", "docker"), ("other.toml", "containerd")],
)
def test_a_config_that_the_user_names_is_one_engines(file, name):
    located = engines.located(Host(), Location(Path("/etc", file)))
    assert [engine.name for engine in located if engine.location.config] == [name]


@pytest.mark.parametrize(
    ("kind", "user", "root"),
    [("runc", 0, "/run/runc"), ("runc", 1000, "/xdg/runc"), ("crun", 0, "/xdg/crun")],
)
def test_only_roots_runc_ignores_xdg_runtime_dir(monkeypatch, kind, user, root):
    monkeypatch.setattr(posix, "geteuid", lambda: user)
    assert default_root(kind, {b"XDG_RUNTIME_DIR": b"/xdg", b"USER": b"root"}) == root


def test_a_handler_is_the_default_one_with_the_launcher_and_our_annotations():
    options = {"SystemdCgroup": True, "binaryname": "/bin/runc", "Root": ""}
    assert edit.handler({"pod_annotations": ["a"], "options": options}, "/launcher") == {
        "runtime_type": config.SHIM,
        "pod_annotations": ["a", *PATTERNS],
        "options": {"SystemdCgroup": True, "BinaryName": "/launcher"},
    }


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("containerd", []),
        ("k3s", ["config-v3.toml.tmpl", "config.toml.tmpl"]),
        ("rke2", ["config-v3.toml.tmpl", "config.toml.tmpl"]),
        ("k0s", ["containerd.d/99-ocishim.toml"]),
        ("microk8s", ["containerd-template.toml"]),
    ],
)
def test_a_distribution_is_known_by_its_config_and_has_its_lasting_place(tmp_path, name, sources):
    main = Sysroot(tmp_path).write(distributions.ALL[name].config, "version = 2")
    setup = distributions.find(main=main)
    assert setup.distribution.name == name
    assert place.sources(setup, "ocishim") == [main.parent / source for source in sources]


def test_a_config_that_another_program_has_changed_meanwhile_is_not_written(tmp_path):
    main = tmp_path / "config.toml"
    setup, steps = (
        distributions.Setup(distributions.CONTAINERD, main),
        [Rewrite(main, "old", "new")],
    )
    change = CheckedChange(setup, [], steps, {}, "", is_final=False, is_blind=True)
    main.write_text("theirs")
    with pytest.raises(Refusal, match="changed meanwhile"):
        change.apply()
    assert main.read_text() == "theirs"
    main.write_text("old")
    change.apply()
    assert (main.read_text(), change.backup_of(main).read_text()) == ("new", "old")


@pytest.mark.parametrize(
    ("name", "lasting"),
    [("containerd", "config.toml"), ("k3s", "config.toml.tmpl"), ("k0s", "99-ocishim.toml")],
)
def test_the_handler_goes_where_it_lasts(tmp_path, name, lasting):
    """k0s merges its drop-ins into a file that the main one imports."""
    node, table = Sysroot(tmp_path), f'version = 2\n[plugins."{config.CRI_V2}"]'
    merged = node.write("run/k0s/containerd-cri.toml", table)
    text = f'imports = ["{merged}"]' if name == "k0s" else table
    setup = distributions.find(main=node.write(distributions.ALL[name].config, text))
    assert place.choose(setup, config.load(setup.main), {}, "ocishim").path.name == lasting
