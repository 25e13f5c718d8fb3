"""What systemd, the kubelet and tuned do with the CPUs."""

from __future__ import annotations

from ..cpulist import render
from ..finding import BOOT, RESTART
from ..node import procfs
from ..node.host import Host
from . import kubelet, tuned
from .setting import Difference, Setting
from .split import Split

SYSTEMD_DROP_IN = "/etc/systemd/system.conf.d/ocishim.conf"


class SystemdAffinity(Setting):
    id = "systemd-affinity"
    why = "Every service inherits that mask, and may run there."
    stage = BOOT  # Only then has every service been started again.

    def check(self, host: Host, split: Split) -> Difference | None:
        mask = host.cpus("/proc/1/status", "Cpus_allowed_list:")
        if host.text("/proc/1/comm") != "systemd" or not mask & split.isolated:
            return None
        return Difference(
            f"systemd may use the isolated CPU {render(mask & split.isolated)}",
            f"Put {' and '.join(self.lines(split))} in {SYSTEMD_DROP_IN}, and reboot.",
        )

    def lines(self, split: Split) -> list[str]:
        return ["[Manager]", f"CPUAffinity={render(split.housekeeping)}"]


class KubeletPolicy(Setting):
    id = "kubelet-policy"
    why = "No pod gets CPUs of its own, and every pod may run on every isolated CPU."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        policy, checkpoint = kubelet.cpu_policy(host)
        if policy in ("", "static"):
            return None
        return Difference(
            f"the kubelet's CPU manager has the policy {policy}",
            f"Drain the node, set {' and '.join(kubelet_lines(split))} in the kubelet's config, "
            f"remove {checkpoint}, and restart the kubelet.",
        )


class KubeletReserved(Setting):
    id = "kubelet-reserved"
    why = "The kubelet hands out the CPUs that are not reserved, whether they are isolated or not."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        policy, checkpoint = kubelet.cpu_policy(host)
        reserved = kubelet.reserved_cpus(host)
        if policy != "static" or reserved == split.housekeeping:
            return None
        if not reserved:
            problem = "no reservedSystemCPUs of the kubelet was found"
        elif reserved & split.isolated:
            problem = f"the kubelet reserves the isolated CPU {render(reserved & split.isolated)}"
        elif spare := split.housekeeping - reserved:
            problem = f"the kubelet may give a pod the housekeeping CPU {render(spare)} as its own"
        else:
            return None  # It also reserves CPUs that are offline.
        return Difference(
            problem,
            f"Drain the node, set {kubelet_lines(split)[1]} in the kubelet's config, "
            f"remove {checkpoint}, and restart the kubelet.",
        )


class StockProfile(Setting):
    id = "tuned-moves-threads"
    why = (
        "Whenever tuned starts, and as threads are born, it takes those of containers off the "
        "CPUs that they have pinned themselves to, if their cpuset has a housekeeping CPU."
    )

    def check(self, host: Host, split: Split) -> Difference | None:
        active = tuned.active(host)
        if not any(map(tuned.moves_threads, tuned.merge(host, active).schedulers().values())):
            return None
        if not host.sysroot and not procfs.called("tuned"):  # A sosreport may have no processes.
            return None
        return Difference(
            f"tuned's profile {' '.join(active)} moves threads off its isolated_cores",
            f"Run `ocishim configure tuned --write && tuned-adm profile {tuned.NAME}`; "
            "that profile builds on this one, and moves no thread.",
        )


def kubelet_lines(split: Split) -> list[str]:
    return ["cpuManagerPolicy: static", f'reservedSystemCPUs: "{render(split.housekeeping)}"']
