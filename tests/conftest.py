import os
import pkgutil
import signal
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

import ocishim

from .support import runc_sigchld
from .support.bed import Bed, run
from .support.parts import (
    CHECKOUT,
    FIRST_RELEASE,
    KUBERNETES,
    MAIN_RUNTIMES,
    RUNTIMES,
    SECOND_RELEASE,
    THIRD_RELEASE,
    UNSTABLE,
    WORKAROUNDS,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=50_000, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis draws on the constants of the modules that are loaded. With all of them loaded, a
# test gets the same examples whichever others are selected.
for module in pkgutil.walk_packages(ocishim.__path__, "ocishim."):
    if module.name != "ocishim.__main__":
        import_module(module.name)

# A background job ignores these, and whether runc passes that on to a command is a race.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        has_containerd_2 = "2" in (given.get("node"), given.get("version"))
        if has_containerd_2 or given.get("runtime") in UNSTABLE:
            item.add_marker("long")
    if os.environ.get("OCISHIM_REVERSED"):
        items.reverse()


def pytest_terminal_summary(terminalreporter):
    for what, count in WORKAROUNDS.items():
        terminalreporter.write_line(f"workaround: {count} x {what}")


def require(thing, what=None):
    """Skip without `thing`, a path or a truth; in CI, fail."""
    if not (thing.exists() if isinstance(thing, Path) else thing):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what or thing}")


@pytest.fixture(scope="session")
def session_bed():
    require(os.geteuid() == 0, "root")
    runc_sigchld.start()
    bed = Bed()
    yield bed
    bed.close()


@pytest.fixture(params=MAIN_RUNTIMES)
def runtime(request):
    require(RUNTIMES[request.param])
    return request.param


def _source_at(commit, tmp_path_factory):
    archive = run("git", "-C", CHECKOUT, "archive", commit, "ocishim", "examples", check=False)
    require(archive.returncode == 0, f"a clone that has commit {commit}")
    source = tmp_path_factory.mktemp("release")
    run("tar", "-x", "-C", source, input=archive.stdout)
    return source


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return _source_at(FIRST_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return _source_at(SECOND_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def third_release(tmp_path_factory):
    return _source_at(THIRD_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def packages(session_bed):
    """Return the wheel, the .deb, the .rpm and the chart, by their suffixes."""
    require(KUBERNETES / "helm")
    env = {**os.environ, "PATH": f"{os.environ['PATH']}:{KUBERNETES}"}
    run(CHECKOUT / "packaging/build.sh", folder := session_bed.dir / "dist", timeout=300, env=env)
    return {path.suffix[1:]: path for path in folder.iterdir()}
