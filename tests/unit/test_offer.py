"""`install --shared-cpus auto`, on machines that this one is not."""

import pytest

from ocishim.cli import install
from ocishim.core import argv
from ocishim.core.runtimes import Runtime
from ocishim.core.settings import Settings
from ocishim.cpulist import render
from ocishim.node import newcgroup
from ocishim.node.host import Host

from ..support.sysroot import Sysroot

KUBEADM = "var/lib/kubelet/config.yaml"
K3S = "var/lib/rancher/k3s/agent/etc/kubelet.conf.d"


@pytest.mark.parametrize(
    ("threads", "isolated", "files", "offer"),
    [
        (1, "4-7", {}, "1-3"),
        (1, "1-7", {}, ""),
        (2, "2-3,6-7", {}, "1,5"),
        (2, "1-3,5-7", {}, "4"),
        (1, "4-7", {KUBEADM: "reservedSystemCPUs: 0-1"}, "1"),
        (1, "4-7", {KUBEADM: "reservedSystemCPUs: '2'"}, ""),
        (1, "4-7", {KUBEADM: "reservedSystemCPUs: 1-5"}, "2-3"),
        (1, "4-7", {f"{K3S}/{n}.conf": f"reservedSystemCPUs: 0-{n}" for n in (1, 2)}, "1-2"),
        (1, "4-7", {"etc/rancher/rke2/config.yaml": 'kubelet-arg:\n- "reserved-cpus=0,3"'}, "3"),
    ],
)
def test_auto(tmp_path, monkeypatch, threads, isolated, files, offer):
    machine = Sysroot(tmp_path, threads=threads, cmdline=f"nohz_full={isolated}")
    for name, text in files.items():
        machine.write(name, text)
    monkeypatch.setattr(install, "Host", lambda: Host(str(tmp_path)))
    settings = Settings("", Runtime("runc", "1.4"))
    install._choose_offer(settings, "auto")
    assert render(settings.shared_cpus) == offer


def test_nohz_full_for_all_keeps_no_cpu_from_the_offer_beside_a_partition(tmp_path, monkeypatch):
    Sysroot(tmp_path, cmdline="nohz_full=all").write("sys/fs/cgroup/cpuset.cpus.isolated", "4-7")
    monkeypatch.setattr(install, "Host", lambda: Host(str(tmp_path)))
    settings = Settings("", Runtime("runc", "1.4"))
    settings.isolated_from = ("partition",)
    for given, offer in (("1", "1"), ("auto", "1-3")):
        install._choose_offer(settings, given)
        assert render(settings.shared_cpus) == offer


@pytest.mark.parametrize(
    ("path", "early"), [("/pod/new", True), ("/pod", False), ("pod/new", False)]
)
def test_only_a_cgroup_that_is_certain_and_new_may_be_made_early(tmp_path, path, early):
    Sysroot(tmp_path).write("sys/fs/cgroup/pod/cpuset.cpus.effective", "0-7")
    cgroup = newcgroup.foresee(Host(str(tmp_path)), argv.parse("runc", ["create", "c"]), path)
    assert cgroup.path == (f"/sys/fs/cgroup{path}" if early else "")
