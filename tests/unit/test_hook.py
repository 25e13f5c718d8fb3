"""The hook that adds shared CPUs, on a model of a kernel. tests/host has it on a real one."""

import json
import os
import posix

import pytest

from ocishim.core.shared import HOOK_VARIABLE
from ocishim.node import procfs
from ocishim.node.host import Host
from ocishim.node.shared import mount
from ocishim.node.shared.cpuset import Cpuset
from ocishim.shim.shared import hook

from ..support.sysroot import Sysroot


class Kernel:
    """It has one container, with one thread."""

    def __init__(self, sysroot, remembers):
        self.sysroot, self.remembers = sysroot, remembers
        self.asked, self.ever = None, set()
        self.write({4, 5})

    def write(self, cpus):
        for name in ("cpuset.cpus", "cpuset.cpus.effective"):
            self.sysroot.write(f"sys/fs/cgroup/c/{name}", ",".join(map(str, cpus)))
        self.cpuset = frozenset(cpus)
        self.pin(0, self.asked if self.remembers and self.asked else self.cpuset)

    def pin(self, tid, cpus):
        self.asked, self.mask = cpus if tid else self.asked, self.cpuset & cpus
        self.ever |= self.mask


@pytest.mark.parametrize("remembers", [False, True])
def test_the_workload_does_not_get_the_shared_cpus(tmp_path, monkeypatch, remembers):
    sysroot, pid = Sysroot(tmp_path), os.getpid()
    sysroot.write(f"proc/{pid}/cgroup", "0::/c")
    sysroot.write("sys/fs/cgroup/c/cgroup.threads", str(pid))
    sysroot.write("sys/fs/cgroup/cpuset.cpus.effective", "0-7")
    kernel = Kernel(sysroot, remembers)
    orders = {"state_dir": str(tmp_path), "offer": "1", "cpus": "4-5", "isolated": "4-7"}
    orders |= {"cgroups_path": "", "rootfs": "", "labels": ["", ""]}
    monkeypatch.setitem(posix.environ, HOOK_VARIABLE, json.dumps(orders).encode())
    monkeypatch.setattr("sys.argv", ["hook", str(pid)])
    monkeypatch.setattr(hook, "Host", lambda: Host(str(tmp_path)))
    monkeypatch.setattr(Host, "is_root", lambda _: True)
    monkeypatch.setattr(mount, "cover", lambda *_: None)
    monkeypatch.setattr(Cpuset, "write", lambda _, cpus: kernel.write(cpus))
    monkeypatch.setattr(procfs, "mask", lambda _: kernel.mask)
    monkeypatch.setattr(posix, "sched_getaffinity", lambda _: kernel.mask)
    monkeypatch.setattr(posix, "sched_setaffinity", kernel.pin)
    monkeypatch.setattr(posix, "chmod", lambda *_: None)  # Only root can then rewrite the view.
    hook.main()
    assert (kernel.cpuset, kernel.mask) == ({1, 4, 5}, {4, 5})
    assert (1 in kernel.ever) != remembers
