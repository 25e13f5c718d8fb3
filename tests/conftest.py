import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from .support import nudge
from .support.bed import Bed, run
from .support.parts import CHECKOUT, LAST_RELEASE, MAIN_RUNTIMES, RELEASES, RUNTIMES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=50_000, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores these, and whether runc passes that on to a command is a race.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)


def require(thing, what=None):
    """Skip without `thing`, a path or a truth; in CI, fail."""
    if not (thing.exists() if isinstance(thing, Path) else thing):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what or thing}")


@pytest.fixture(scope="session")
def session_bed():
    require(os.geteuid() == 0, "root")
    nudge.start()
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


@pytest.fixture(scope="session", params=RELEASES.values(), ids=RELEASES)
def release(request, tmp_path_factory):
    return _source_at(request.param, tmp_path_factory)


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    return _source_at(LAST_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def packages(session_bed):
    """Return the wheel, the .deb and the .rpm, by their suffixes."""
    run(CHECKOUT / "packaging/build.sh", folder := session_bed.dir / "dist", timeout=300)
    return {path.suffix[1:]: path for path in folder.iterdir()}
