"""Which CPUs the kubelet keeps from its pods."""

import re
from contextlib import suppress

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus
from ..node import files
from ..node.host import Host
from ..system import daemons

# Of kubeadm and most others, OpenShift, and k0s. k3s and RKE2 have only drop-ins.
_CONFIGS = (
    "/var/lib/kubelet/config.yaml",
    "/etc/kubernetes/kubelet.conf",
    "/run/k0s/kubelet/config.yaml",
)
_DROP_INS = tuple(f"/var/lib/rancher/{name}/agent/etc/kubelet.conf.d" for name in ("k3s", "rke2"))
# These run the kubelet inside another program, and keep its flags in a file.
_FLAG_FILES = (
    "/etc/rancher/k3s/config.yaml",
    "/etc/rancher/rke2/config.yaml",
    "/var/snap/microk8s/current/args/kubelet",
)
_ROOTS = ("/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
_KEY = re.compile(r"""(?m)^[^#\n]*?\breservedSystemCPUs["']?[ \t]*:[ \t]*["']?(\d[\d, -]*)""")
_POLICY = re.compile(r'"policyName":"(\w+)"')
_FLAG = re.compile(r"""(?m)^[^#\n]*?\breserved-cpus[= ]["']?(\d[\d,-]*)""")


def reserved_cpus(host: Host) -> Cpus:
    """Return its `reservedSystemCPUs`; none if that is unset or can't be found."""
    words = _words(host)
    configs = [named] if (named := daemons.flag(words, "--config")) else list(_CONFIGS)
    folders = [named] if (named := daemons.flag(words, "--config-dir")) else _DROP_INS
    for folder in folders:
        names = sorted(files.entries(host.sysroot + folder))
        configs += [f"{folder}/{name}" for name in names if name.endswith(".conf")]
    # A drop-in wins over the config, and a flag over both.
    found = [text for path in configs for text in _KEY.findall(host.text(path))]
    found += [text for path in _FLAG_FILES for text in _FLAG.findall(host.text(path))]
    found += filter(None, [daemons.flag(words, "--reserved-cpus")])
    with suppress(IndexError, cpulist.CpuListError):
        return cpulist.parse(found[-1].strip(", "))
    return NO_CPUS


def cpu_policy(host: Host) -> tuple[str, str]:
    """Return its CPU manager's policy, and the checkpoint that says so; nothing with no kubelet."""
    roots = [named] if (named := daemons.flag(_words(host), "--root-dir")) else _ROOTS
    checkpoints = (f"{root}/cpu_manager_state" for root in roots)
    found = [(name, path) for path in checkpoints for name in _POLICY.findall(host.text(path))]
    return max(found, key=lambda pair: pair[0] == "static", default=("", ""))


def _words(host: Host) -> list[str]:
    return [] if host.sysroot else next(iter(daemons.command_lines("kubelet")), [])
