"""`install --shared-cpus auto`, on machines that this one is not."""

import pytest

from ocishim.cli import install
from ocishim.core.runtimes import Runtime
from ocishim.core.settings import Settings
from ocishim.cpulist import render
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
