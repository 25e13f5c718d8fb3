"""Real runtimes on this machine's kernel.

CPU 0 is declared isolated. For the cpuset 0-1 that makes CPU 1 eligible, which no default
would pick.
"""

import os
import re
from contextlib import ExitStack, closing

import prctl
import pytest

from ocishim.node import procfs

from ..conftest import require
from ..support import wholenode
from ..support.bed import enter_private_mounts, reap, run
from ..support.configs import Node
from ..support.parts import descendants


@pytest.fixture(scope="session")
def private_mounts(session_bed):
    require({0, 1} <= os.sched_getaffinity(0), "CPUs 0 and 1")
    enter_private_mounts()
    prctl.set_child_subreaper(1)  # As containerd's shim and conmon are.


@pytest.fixture
def bed(session_bed, private_mounts):
    session_bed.declare("quiet nohz_full=0")
    yield session_bed
    reap()
    session_bed.declare("quiet")  # Launchers for the guests may be installed next.


@pytest.fixture(params=["1.6", "2"])
def node(request, session_bed, tmp_path):
    return Node(tmp_path / "etc/config.toml", request.param, session_bed.launcher("old-runc"))


@pytest.fixture
def start(bed, tmp_path_factory):
    """Give the test this machine's folders for itself. Returns a way to start an engine there."""
    with wholenode.private_files(tmp_path_factory.mktemp("node")), ExitStack() as stack:
        yield lambda engine, *args: stack.enter_context(closing(engine(bed, *args)))


class Births:
    def __init__(self, instance):
        self.instance = instance

    def cpu_of_birth(self, pid):
        trace = (self.instance / "trace").read_text("latin-1")
        return int(re.findall(rf"(?m) \[(\d+)\] .* child_pid={pid}$", trace)[-1])


@pytest.fixture(scope="session")
def births(session_bed, private_mounts):
    """The kernel's record of every fork below this process."""
    (tracefs := session_bed.dir / "tracefs").mkdir()
    run("mount", "-t", "tracefs", "tracefs", tracefs)
    (instance := tracefs / "instances" / f"births-{session_bed.name}").mkdir()
    (instance / "options/event-fork").write_text("1")
    (instance / "set_event_pid").write_text(str(os.getpid()))
    (instance / "buffer_size_kb").write_text("32")
    (instance / "events/sched/sched_process_fork/enable").write_text("1")
    yield Births(instance)
    instance.rmdir()
    run("umount", tracefs)


def alive():
    """Return every live process that this one started or adopted."""
    tasks = map(procfs.task, descendants(os.getpid()))
    return {task.pid for task in tasks if task and task.state != "Z"}
