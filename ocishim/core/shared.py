"""Shared CPUs: housekeeping CPUs that are added to a container's cpuset for its execs alone.

An exec must stay in the container's cgroup, for its limits and its device filter. So the cpuset
is made wider than the workload, whose masks and view of the cpuset leave the added CPUs out.
"""

from __future__ import annotations

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from ..lean import dataclass
from . import jsontext, quickjson

NOTE = "ocishim.shared"
CHANGE_NOTE = "ocishim.change"  # See shared_masks.py.
HOOK_VARIABLE = b"OCISHIM_HOOK"  # In the runtime's environment; see shim/shared/hook.py.
OWN_VARIABLE = "OCISHIM_CPUS"
SHARED_VARIABLE = "OCISHIM_SHARED_CPUS"


@dataclass
class Sharing:
    offer: Cpus = NO_CPUS  # As it was when the container first took it.
    added: Cpus = NO_CPUS  # Not the workload's, even while the cpuset lacks them.
    why: str = ""  # A key of `CAUSES`, if the offer could not be taken up.
    own: Cpus = NO_CPUS  # As ocishim last saw them. Format 2 does not say.

    def to_line(self) -> str:
        """This is a stored format: only add words to it."""
        line = f"offer={render(self.offer)} added={render(self.added)} own={render(self.own)}"
        return f"{line} why={self.why}" if self.why else line

    @classmethod
    def from_line(cls, line: str) -> Sharing:
        words = {name: value for name, _, value in (word.partition("=") for word in line.split())}
        try:
            offer, added = cpulist.parse(words["offer"]), cpulist.parse(words["added"])
            return cls(offer, added, words.get("why", ""), cpulist.parse(words.get("own", "")))
        except (KeyError, ValueError):
            return cls()


def can_share(own: Cpus, isolated: Cpus) -> bool:
    """Whether a container with these CPUs has no housekeeping CPU for its execs."""
    return bool(own) and own <= isolated


def cpus_to_add(own: Cpus, isolated: Cpus, offer: Cpus, allowed: Cpus) -> Cpus:
    """Return what an offer adds to a cpuset. `allowed` is what its parent lets it have."""
    return offer & allowed - isolated if can_share(own, isolated) else NO_CPUS


def variables(cpuset: Cpus, added: Cpus) -> list[str]:
    own, shared = render(cpuset - added), render(cpuset & added)
    return [f"{OWN_VARIABLE}={own}", f"{SHARED_VARIABLE}={shared}"]


def with_variables(process: str, ours: list[str]) -> str:
    """Return a process spec that has `ours` in place of any such variables. Raises Ambiguous."""
    names = (OWN_VARIABLE, SHARED_VARIABLE)
    entries = jsontext.items(jsontext.get(process, "env"))
    others = [e for e in entries if str(quickjson.value_at(e, 0)[0]).partition("=")[0] not in names]
    return jsontext.put(process, ("env",), jsontext.array([*map(quickjson.dumps, ours), *others]))


_USE_IDLE = "or leave one of its CPUs free and use ocishim.exec-cpus: idle"
# Why a container has no shared CPU, and what an operator can do.
# The keys from "unavailable" on are stored in `ocishim.shared`.
CAUSES = {
    "no-offer": (
        "the launcher offers no CPU",
        "give the node two housekeeping CPUs or more, and install with --shared-cpus auto",
    ),
    "nested": (
        "the container has made cgroups of its own, whose tasks would get the offered CPUs",
        "leave one of its CPUs free and use ocishim.exec-cpus: idle",
    ),
    "held-up": (
        "another call has held the container for too long, or the runtime's root is full",
        "let that call end, or make room there; the next exec tries again",
    ),
    "changed": (
        "something other than the runtime, such as its systemd unit, has set the container's CPUs",
        "if a systemd unit has AllowedCPUs=, give the container --cpuset-cpus in its place; else "
        f"have whatever sets the list keep the offered CPUs in it, {_USE_IDLE}",
    ),
    "crio-partition": (
        "CRI-O has made the cpuset a partition, for cpu-load-balancing.crio.io",
        "set CRI-O's shared_cpuset, and give the pod cpu-shared.crio.io/CONTAINER: enable",
    ),
    "unavailable": (
        "the offered CPUs are offline, isolated, or not allowed by the parent cpuset",
        f"make one of them available and recreate the container, {_USE_IDLE}",
    ),
    "partition": (
        "the cpuset is exclusive, so it would take the offered CPUs from the node",
        f"isolate its CPUs with isolcpus in place of a partition, {_USE_IDLE}",
    ),
    "rootless": ("the runtime does not run as root", f"run the container as root, {_USE_IDLE}"),
    "propagation": (
        "the container shares a mount of its cgroup with the node, which would see its view",
        f"do not mount /sys or /sys/fs/cgroup with shared (Bidirectional) propagation, {_USE_IDLE}",
    ),
    "view": (
        "the view of its own CPUs could not be mounted in the container",
        "that takes Linux 5.2, a mount namespace of its own and room in the runtime's root; "
        f"recreate it with those, {_USE_IDLE}",
    ),
    "selinux": (
        "SELinux does not let its runtime mount the view or set the workload's masks",
        "load ocishim's policy module with semodule -i, and recreate the container; the boolean "
        "container_mounton_non_security allows only the mount, and on far more files",
    ),
    "no-mount-label": (
        "it has an SELinux label but no mountLabel, so it could not read the view",
        f"recreate it with a mountLabel, {_USE_IDLE}",
    ),
    "apparmor": (
        "a security module, such as AppArmor, does not let its runtime mount the view",
        f"allow what the kernel's log shows as denied and recreate the container, {_USE_IDLE}",
    ),
    "systemd": (
        "systemctl could not set AllowedCPUs= of the container's unit",
        "check that systemctl works on the node, and recreate the container",
    ),
    "refused": (
        "the kernel refused the wider cpuset, or a mask of the workload's",
        f"offer CPUs that no exclusive cpuset has and recreate the container, {_USE_IDLE}",
    ),
    "uninstalled": ("its launcher was uninstalled", "recreate the container"),
}


class Obstacle(Exception):
    def __init__(self, key: str) -> None:
        self.key = key
        self.cause, self.fix = CAUSES.get(key, CAUSES["changed"])
