"""What `./dev package` builds. tests/guest/test_watch.py runs the .deb on a real node."""

import json
import re

import pytest

from ocishim import __version__
from ocishim.cli import COMMANDS

from ..support.bed import run
from ..support.parts import CHECKOUT, KUBERNETES, PYTHON

# A scratch root: this machine's files below, and all changes in memory.
IN_SCRATCH_ROOT = """
cd "$0" && mount -t tmpfs tmpfs . && cd "$0" && mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
for name in dev proc sys; do mount --rbind /$name root/$name; done
mount -t tmpfs tmpfs root/run
exec chroot root sh -exc "$1"
"""
WAYS = {
    "deb": ("dpkg --no-triggers -i {}", "dpkg --no-triggers -P ocishim"),
    "rpm": ("rpm -U --force --nodeps {}", "rpm -e ocishim"),
}


def in_scratch_root(folder, steps):
    env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root"}
    return run(
        "unshare", "-m", "sh", "-ec", IN_SCRATCH_ROOT, folder, steps, env=env, text=True
    ).stdout


@pytest.fixture(scope="module")
def files(packages, tmp_path_factory):
    run("dpkg-deb", "-x", packages["deb"], tree := tmp_path_factory.mktemp("deb"))
    return tree / "usr/share"


def test_lintian_finds_no_error(packages):
    run("lintian", "--allow-root", "--fail-on", "error", packages["deb"], timeout=300)


def test_the_checksums_cover_each_file_of_this_version(packages):
    folder = packages["deb"].parent
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=folder, text=True).stdout.splitlines()
    assert set(checked) == {f"{packages[kind].name}: OK" for kind in ("whl", "deb", "rpm", "tgz")}
    assert all(__version__ in line for line in checked)
    assert (
        f"ocishim-installer:{__version__}"
        in run(KUBERNETES / "helm", "template", packages["tgz"], text=True).stdout
    )


def test_the_wheel_runs(packages):
    env = {"PYTHONPATH": str(packages["whl"])}
    result = run(PYTHON, "-m", "ocishim", "version", env=env, cwd="/", text=True)
    assert result.stdout == f"ocishim {__version__}\n"


@pytest.mark.parametrize("kind", WAYS)
def test_it_refreshes_a_launcher_and_leaves_it_working(packages, first_release, tmp_path, kind):
    install, remove = WAYS[kind]
    steps = f"""
        (cd {first_release} && {PYTHON} -B -m ocishim install --deadline 30) >&2
        {install.format(packages[kind])} >&2
        ocishim install --show
        sed -n 2p /usr/local/bin/ocishim-runc | grep -o 'format [0-9]*'
        command -v ocishim
        test -f /usr/share/zsh/*/_ocishim -a -f /lib/systemd/system/ocishim-watch.service
        {remove} >&2
        test ! -e /usr/share/ocishim -a ! -e /usr/bin/ocishim
        /usr/local/lib/ocishim/ocishim-runc/ocishim version"""
    shown, *rest = in_scratch_root(tmp_path, steps).splitlines()
    assert shown.endswith("--deadline 30")
    assert rest == ["format 2", "/usr/bin/ocishim", f"ocishim {__version__}"]


def test_each_command_has_a_man_page(files):
    texts = {}
    for name in ["ocishim", *(f"ocishim-{command}" for command in COMMANDS)]:
        result = run("/usr/bin/man", "--warnings", "-l", files / f"man/man8/{name}.8.gz", text=True)
        assert (result.stderr, name in result.stdout) == ("", True)
        texts[name] = result.stdout
    assert "--shared-cpus LIST" in texts["ocishim-install"]


COMPLETIONS = [
    ("ocishim unins", "uninstall"),
    ("ocishim install --shared", "--shared-cpus"),
    ("ocishim install --default-transition def", "definitive"),
    ("ocishim configure podm", "podman"),
]


@pytest.mark.parametrize(("line", "word"), COMPLETIONS)
def test_bash_completes(files, line, word):
    steps = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _ocishim ocishim "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    script = files / "bash-completion/completions/ocishim"
    assert run("bash", "-c", steps, script, *line.split(), text=True).stdout == f"{word}\n"


@pytest.mark.parametrize(("line", "word"), COMPLETIONS)
def test_zsh_completes(files, line, word):
    setup = f"fpath+={files}/zsh/vendor-completions; autoload compinit; compinit -uD"
    setup += '; ocishim() { print "got:$@[-1]"; exit }'
    steps = """zmodload zsh/zpty; zpty shell zsh -fi; zpty -w shell $1; zpty -w shell $2$'\\t'
        zpty -r shell"""
    assert f"got:{word}" in run("zsh", "-fc", steps, "-", setup, line, text=True).stdout


def test_the_images_python_has_all_that_ocishim_imports(tmp_path):
    sources = [path.read_text() for path in CHECKOUT.glob("ocishim/**/*.py")]
    names = {name for text in sources for name in re.findall(r"(?m)^ *import ([\w.]+)", text)}
    steps = f"""
        sh {CHECKOUT}/examples/kubernetes/bundle-python.sh /opt/ocishim/python
        rm -r /usr/lib/python3* /usr/lib/*/libffi* /usr/lib/*/libssl* /usr/lib/*/libexpat*
        python=$(ls /opt/ocishim/python/*/bin/python3)
        $python -I -S -c 'import {", ".join(names)}'
        cd {CHECKOUT} && $python -B -m ocishim install --python $python >&2
        ocishim doctor --json || true"""
    report = json.loads(in_scratch_root(tmp_path, steps))
    assert [one for one in report["findings"] if one["id"].startswith("launcher")] == []
