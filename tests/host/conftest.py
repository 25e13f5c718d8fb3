"""Real runtimes on this machine's kernel.

CPU 0 is declared isolated. For the cpuset 0-1 that makes CPU 1 eligible, which no default
would pick.
"""

import os

import prctl
import pytest

from ocishim import procfs

from ..conftest import require
from ..support.bed import enter_private_mounts, reap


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


def alive():
    """Return every live process that this one started or adopted."""
    tasks = map(procfs.task, procfs.descendants(os.getpid()))
    return {task.pid for task in tasks if task and task.state != "Z"}
