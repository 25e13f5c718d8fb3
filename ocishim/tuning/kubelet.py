"""Which CPUs the kubelet keeps from its pods, and what its config may have beside that."""

import os
import re
from contextlib import suppress
from functools import lru_cache

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus
from ..node import files
from ..node.host import Host
from ..system import daemons
from .split import Split

# Of kubeadm and most others, OpenShift, EKS, and k0s. k3s and RKE2 have only drop-ins.
_CONFIGS = (
    "/var/lib/kubelet/config.yaml",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/kubelet/kubelet-config.json",
    "/etc/kubernetes/kubelet/config.json",
    "/run/k0s/kubelet/config.yaml",
)
_RANCHERS = ("k3s", "rke2")
_DROP_INS = (
    "/etc/kubernetes/kubelet/config.json.d",
    *(f"/var/lib/rancher/{name}/agent/etc/kubelet.conf.d" for name in _RANCHERS),
)
# These run the kubelet inside another program, and keep its flags in a file.
_FLAG_FILES = (
    "/etc/systemd/system/k3s.service",
    "/etc/systemd/system/k3s-agent.service",
    "/var/snap/microk8s/current/args/kubelet",
)
_ROOTS = ("/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
_POLICY = re.compile(r'"policyName":"(\w+)"')
# With `reservedSystemCPUs`, the kubelet refuses to start with either of these keys, or its flag.
_CLASHES = {
    "kubeReservedCgroup": "kube-reserved-cgroup",
    "systemReservedCgroup": "system-reserved-cgroup",
}
_LIST, _PATH = r"\d[\d, -]*", r"/[^\s\"',\]}]*"


class Config:
    """All that it is told, in the order in which the later wins: config, drop-ins and flags."""

    def __init__(self, host: Host) -> None:
        words = [] if host.sysroot else next(iter(daemons.command_lines("kubelet")), [])
        texts = [*_rancher_flags(host), *map(host.text, _FLAG_FILES), *words]
        self._flags = _without_comments(texts)
        paths = self.flags("config", _PATH) or list(_CONFIGS)
        # k3s, which has no process of that name, keeps its own folder and copies another into it.
        for folder in [*(() if words else _DROP_INS), *self.flags("config-dir", _PATH)]:
            paths += _drop_ins(host, folder)
        self._text = _without_comments([*map(host.text, paths)])

    def flags(self, name: str, value: str) -> list[str]:
        return re.findall(rf"(?<![\w-])(?:--)?{name}[=\s][\"']?({value})", self._flags)

    def last(self, key: str, flag: str, value: str) -> str:
        keys: list[str] = re.findall(
            rf"\b{key}[\"']?[ \t]*:[ \t]*[\"']?({value}|(?=[\"']))", self._text
        )
        return ["", *keys, *self.flags(flag, value)][-1]

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self._text}\n{self._flags}"))


@lru_cache(maxsize=1)
def _config(host: Host) -> Config:
    """To find its process takes a look at every one."""
    return Config(host)


def reserved_cpus(host: Host) -> Cpus:
    """Return its `reservedSystemCPUs`; none if that is unset or can't be found."""
    with suppress(cpulist.CpuListError):
        text = _config(host).last("reservedSystemCPUs", "reserved-cpus", _LIST)
        return cpulist.parse(text.strip(", -"))
    return NO_CPUS


def cpu_policy(host: Host) -> tuple[str, str]:
    """Return its CPU manager's policy, and the checkpoint that says so; nothing with no kubelet."""
    roots = _config(host).flags("root-dir", _PATH)[-1:] or _ROOTS
    checkpoints = (f"{root}/cpu_manager_state" for root in roots)
    found = [(name, path) for path in checkpoints for name in _POLICY.findall(host.text(path))]
    return max(found, key=lambda pair: pair[0] == "static", default=("", ""))


def clashing_keys(host: Host) -> list[str]:
    config = _config(host)
    return [key for key, flag in _CLASHES.items() if config.last(key, flag, _PATH)]


def to_reserve(host: Host, split: Split) -> Cpus:
    """With `strict-cpu-reservation`, its pods need the housekeeping CPUs that it has left them."""
    reserved = reserved_cpus(host)
    is_kept = _is_strict(host) and NO_CPUS < reserved <= split.housekeeping
    return reserved if is_kept else split.housekeeping


def pool_is_isolated(host: Host, split: Split) -> bool:
    """Whether ordinary pods have no CPU but isolated ones, once it reserves `to_reserve`."""
    return _is_strict(host) and to_reserve(host, split) == split.housekeeping


def _is_strict(host: Host) -> bool:
    return _config(host).has(r"strict-cpu-reservation[\"']?[ \t]*[:=][ \t]*[\"']?(?i:t|1)")


def _rancher_flags(host: Host) -> list[str]:
    """A later file's list replaces the earlier ones, unless its key ends with +."""
    found: list[str] = []
    for main in (f"/etc/rancher/{name}/config.yaml" for name in _RANCHERS):
        names = sorted(
            name for name in host.entries(f"{main}.d") if name.endswith((".yaml", ".yml"))
        )
        for text in map(host.text, [main, *(f"{main}.d/{name}" for name in names)]):
            found = [text] if re.search(r"(?m)^\W{0,2}kubelet-arg[\"']?:", text) else [*found, text]
    return found


def _drop_ins(host: Host, folder: str) -> list[str]:
    """It walks the subfolders too, in the order of their names."""
    found = []
    folders = {os.path.basename(path) for path in files.subfolders(host.sysroot + folder)}
    for name in sorted(host.entries(folder)):
        if name in folders:
            found += _drop_ins(host, f"{folder}/{name}")
        elif name.endswith(".conf"):
            found.append(f"{folder}/{name}")
    return found


def _without_comments(texts: list[str]) -> str:
    return re.sub(r"#.*", "", "\n".join(texts))
