"""`install`, and the deadline of a launcher that it has written, before a stub runtime."""

import signal

import pytest

from ..support.bed import ocishim, run
from ..support.stubs import NOT_A_WRAPPER, script

HANGS = """\
case " $* " in
*" --version "*) echo runc version 1.4.1 ;;
*" delete "*) echo "$@" >"$0.deleted" ;;
*) exec sleep 60 ;;
esac
"""


@pytest.fixture
def runtime(tmp_path):
    return script(tmp_path / "stub", HANGS + NOT_A_WRAPPER)


@pytest.mark.parametrize(
    ("name", "words"), [("shim", "configure containerd --launcher"), ("runc", "with runc reach it")]
)
def test_install_says_what_comes_next(tmp_path, runtime, name, words):
    installed = ocishim("install", "--runtime", runtime, "--prefix", tmp_path, "--name", name)
    assert words in installed.stdout


@pytest.mark.parametrize(("verb", "is_deleted"), [("create", True), ("start", False)])
def test_the_deadline_deletes_only_what_the_call_has_made(tmp_path, runtime, verb, is_deleted):
    ocishim("install", "--runtime", runtime, "--prefix", tmp_path, "--deadline", "0.2")
    ended = run(tmp_path / "bin/ocishim-runc", "--root", tmp_path, verb, "c", check=False)
    assert (ended.returncode, b"passed its deadline" in ended.stderr) == (-signal.SIGKILL, True)
    assert (tmp_path / "stub.deleted").exists() == is_deleted
