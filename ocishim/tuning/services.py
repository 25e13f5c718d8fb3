"""What systemd, the kubelet, irqbalance and tuned do with the CPUs."""

from __future__ import annotations

import re
from contextlib import suppress

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..errors import named
from ..finding import BOOT, RESTART
from ..node import procfs
from ..node.host import CPU_DIR, Host
from . import fixes, interrupts, kubelet, tuned
from .fix import offer
from .setting import Difference, ProfileLine, Setting, from_hex, to_hex
from .split import Split

SYSTEMD_DROP_IN = "/etc/systemd/system.conf.d/ocishim.conf"
_IRQBALANCE_FILES = ("/etc/default/irqbalance", "/etc/sysconfig/irqbalance")


class SystemdAffinity(Setting):
    id = "systemd-affinity"
    why = "Every service inherits that mask, and may run there."
    stage = BOOT  # Only then has every service been started again.

    def check(self, host: Host, split: Split) -> Difference | None:
        mask = host.cpus("/proc/1/status", "Cpus_allowed_list:")
        if host.text("/proc/1/comm") != "systemd" or not mask & split.isolated:
            return None
        lines = ", ".join(self.lines(split))
        return Difference(
            f"systemd may use the isolated CPU {render(mask & split.isolated)}",
            offer(host, split, fixes.CONFINE_SYSTEMD, lines=lines, file=SYSTEMD_DROP_IN),
        )

    def lines(self, split: Split) -> list[str]:
        """Each list adds to the earlier ones, unless an empty one has come between."""
        return ["[Manager]", "CPUAffinity=", f"CPUAffinity={render(split.housekeeping)}"]


class KubeletPolicy(Setting):
    id = "kubelet-policy"
    why = "No pod gets CPUs of its own, and every pod may run on every isolated CPU."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        policy = kubelet.cpu_policy(host)[0]
        if policy in ("", "static"):
            return None
        problem = f"the kubelet's CPU manager has the policy {policy}"
        return Difference(
            problem, set_kubelet(host, split, " and ".join(kubelet_lines(host, split)))
        )


class KubeletReserved(Setting):
    id = "kubelet-reserved"
    why = "The kubelet hands out the CPUs that are not reserved, whether they are isolated or not."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        if kubelet.cpu_policy(host)[0] != "static":
            return None
        if not (reserved := kubelet.reserved_cpus(host)):
            problem = "no reservedSystemCPUs of the kubelet was found"
        elif reserved & split.isolated:
            problem = f"the kubelet reserves the isolated CPU {render(reserved & split.isolated)}"
        elif spare := kubelet.to_reserve(host, split) - reserved:
            problem = f"the kubelet may give a pod the housekeeping CPU {render(spare)} as its own"
        else:
            return None  # It may also reserve CPUs that are offline.
        return Difference(problem, set_kubelet(host, split, kubelet_lines(host, split)[1]))


class Irqbalance(Setting):
    id = "irqbalance"
    why = "It moves interrupts back to those CPUs within seconds."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        if not _irqbalance(host):
            return None
        variable, banned = _ban_list(host)
        if not variable:  # A list of its own replaces these.
            banned = host.cpus(f"{CPU_DIR}/isolated") | host.cpus(f"{CPU_DIR}/nohz_full")
        if not (used := split.isolated - banned):
            return None
        variable, wanted = variable or "IRQBALANCE_BANNED_CPULIST", banned | split.isolated
        value = render(wanted) if variable.endswith("LIST") else to_hex(wanted)
        return Difference(
            f"irqbalance runs, and does not spare the isolated CPU {render(used)}",
            offer(host, split, fixes.BAN_CPUS, variable=variable, value=value, file=_file(host)),
        )

    def profile(self, host: Host, split: Split) -> list[ProfileLine]:
        """tuned would delete the operator's own list, and not put it back."""
        variable, banned = _ban_list(host)
        ours = tuned.of_plugin(tuned.ours(host), "irqbalance").values()
        is_ours = any(unit.get("banned_cpus") == render(banned) for unit in ours)
        if not is_ours and (variable or not self.check(host, split)):
            return []
        return [ProfileLine("irqbalance", "banned_cpus", render(split.isolated & host.online()))]


class KeptFromIrqbalance(Setting):
    id = "irqbalance-moves-kept"
    why = "It takes the workload's own device off its CPU within seconds."
    stage = RESTART

    def check(self, host: Host, split: Split) -> Difference | None:
        if not split.kept_irqs or not (pid := _irqbalance(host)):
            return None
        words = host.text(f"/proc/{pid}/cmdline").replace("\0", " ")
        if re.search(r" (--banmod|--policyscript|-m|-l)", words):  # Those may spare it.
            return None
        banned = re.findall(r"(?:--banirq[= ]|-i ?)(\d+)", words)
        if not (moved := [irq for irq in interrupts.kept(host, split) if irq.number not in banned]):
            return None
        flags = " ".join(f"--banirq={irq.number}" for irq in moved)
        return Difference(
            f"irqbalance runs, and does not spare the interrupt {named([*map(str, moved)])}",
            offer(host, split, fixes.BAN_INTERRUPTS, flags=flags, file=_file(host)),
        )


class StockProfile(Setting):
    id = "tuned-moves-threads"
    why = (
        "Whenever tuned starts, and as threads are born, it takes those of containers off the "
        "CPUs that they have pinned themselves to, if their cpuset has a housekeeping CPU."
    )

    def check(self, host: Host, split: Split) -> Difference | None:
        if not host.sysroot and not procfs.called("tuned"):  # A sosreport may have no processes.
            return None
        profiles = tuned.in_force(host)
        units = tuned.of_plugin(tuned.merge(profiles), "scheduler")
        titles = [
            t
            for t, unit in units.items()
            if tuned.moves_threads(unit) or tuned.unpinned_rules(unit)
        ]
        if not titles:
            return None
        stack = tuned.stack(host)
        last = [profile for profile in profiles if titles[0] in profile.units][-1]
        if last in stack.after:  # It wins over ours.
            fix = offer(host, split, fixes.EDIT_PROFILE, title=titles[0], file=last.path)
        else:
            fix = offer(host, split, fixes.OUR_PROFILE, activate=activation(stack))
        name = last.name if last in stack.after else " ".join(tuned.active(host))
        return Difference(f"tuned's profile {name} moves threads off their CPUs", fix)


def activation(stack: tuned.Stack) -> str:
    return "systemctl restart tuned" if stack.is_in_force else f"tuned-adm profile {tuned.NAME}"


def kubelet_lines(host: Host, split: Split) -> list[str]:
    reserved = render(kubelet.to_reserve(host, split))
    return ["cpuManagerPolicy: static", f'reservedSystemCPUs: "{reserved}"']


def set_kubelet(host: Host, split: Split, lines: str) -> str:
    keys = kubelet.clashing_keys(host)
    words = " and ".join(key.replace("ReservedCgroup", "-reserved") for key in keys)
    removals = f", remove {' and '.join(keys)} from it and any {words} from enforceNodeAllocatable"
    loss = (
        "The kubelet rejects those beside reservedSystemCPUs, and then limits no daemon's cgroup."
    )
    values = {"removals": removals, "loss": loss} if keys else {"removals": "", "loss": ""}
    checkpoint = kubelet.cpu_policy(host)[1]
    return offer(host, split, fixes.SET_KUBELET, lines=lines, checkpoint=checkpoint, **values)


def _irqbalance(host: Host) -> int:
    return next(iter(procfs.called("irqbalance", f"{host.sysroot}/proc")), 0)


def _file(host: Host) -> str:
    return next(filter(host.has, _IRQBALANCE_FILES), _IRQBALANCE_FILES[0])


def _ban_list(host: Host) -> tuple[str, Cpus]:
    """Return the variable that the daemon goes by, if any. Its file may have changed since."""
    text = host.text(f"/proc/{_irqbalance(host)}/environ").replace("\0", "\n")
    text = text or "\n".join(map(host.text, _IRQBALANCE_FILES))
    pattern = r"""(?m)^[ \t]*(IRQBALANCE_BANNED_CPU(?:S|LIST))=["']?([\w,-]*)"""
    given = dict(re.findall(pattern, text))
    if mask := given.get("IRQBALANCE_BANNED_CPUS"):
        return "IRQBALANCE_BANNED_CPUS", from_hex(mask)
    if "IRQBALANCE_BANNED_CPULIST" not in given:
        return "", NO_CPUS
    # A list that it can't read bans nothing, and after irqbalance 1.9.4 neither does an empty one.
    with suppress(cpulist.CpuListError):
        return "IRQBALANCE_BANNED_CPULIST", cpulist.parse(given["IRQBALANCE_BANNED_CPULIST"])
    return "IRQBALANCE_BANNED_CPULIST", NO_CPUS
