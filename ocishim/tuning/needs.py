"""What must hold on a node for a fix to harm nothing."""

from __future__ import annotations

import re

from ..core import kernels
from ..node import cgroup, load, procfs
from ..node.host import CGROUP_DIR, CPU_DIR
from . import kubelet, topology, units
from .fix import Case, Need

_VECTORS_A_CPU = 200  # What x86 leaves for devices.
# Their children are containers or logins, which would inherit a mount namespace.
_STARTS_OTHERS = re.compile(
    r"(containerd|docker|cri-?o|podman|kubelet|k3s|rke2|k0s|snap\.|libvirt|virt|lx[cd]|incus|ssh|"
    r"cron|anacron|atd|getty|serial-getty|systemd-|user@).*"
)


def _has_room_for_interrupts(case: Case) -> bool:
    is_x86 = case.host.has("/sys/devices/system/machinecheck")
    return not is_x86 or case.values["total"] <= _VECTORS_A_CPU * len(case.split.housekeeping)


def _has_governor(case: Case) -> bool:
    names = case.host.text(f"{CPU_DIR}/cpu{case.values['cpu']}/cpufreq/scaling_available_governors")
    return not names or "performance" in names.split()


def _is_ordinary(case: Case) -> bool:
    tasks = map(procfs.thread, procfs.threads(case.values["pid"]))
    return not any(task and task.is_realtime for task in tasks)


def _is_no_workload(case: Case) -> bool:
    return not units.is_workload(procfs.threads(case.values["pid"]), case.values["unowned"])


def _may_have_housekeeping(case: Case) -> bool:
    directory = cgroup.cpuset_of(case.host, case.values["pid"])
    return bool(cgroup.effective_cpus(case.host, directory) & case.split.housekeeping)


def _is_lone_service(case: Case) -> bool:
    """Whether the task is its service's main process, and the service runs nothing for others."""
    unit, pid = case.values["unit"], case.values["pid"]
    is_service = units.is_plain(unit) and unit.endswith(".service") and procfs.parent(pid) == 1
    return (
        is_service and not _STARTS_OTHERS.match(unit) and not units.has_containers(case.host, unit)
    )


A_SPLIT = Need(
    "nohz_full names every CPU, so none has been chosen for housekeeping",
    lambda case: not topology.is_unsplit(case.host, case.split),
)
BOOT_CPU_KEEPS_HOUSE = Need(
    "the first CPU is isolated",
    lambda case: topology.first_cpu(case.split) in case.split.housekeeping,
)
NO_HZ_FULL = Need("this kernel lacks CONFIG_NO_HZ_FULL", lambda case: case.host.can_stop_the_tick())
POOL_HAS_HOUSEKEEPING = Need(
    "ordinary pods run on the isolated CPUs, and need the scheduler to spread them",
    lambda case: not kubelet.pool_is_isolated(case.host, case.split),
)
ROOM_FOR_INTERRUPTS = Need(
    "the housekeeping CPUs have too few vectors for all interrupts", _has_room_for_interrupts
)
SOUND_TSC = Need(
    "this CPU's TSC may stop or change its rate, which only that watchdog would notice",
    lambda case: {"constant_tsc", "nonstop_tsc"} <= topology.flags(case.host),
)
NO_FAIR_SERVER = Need(
    "this kernel has a fair server in its place",
    lambda case: not kernels.may_have_fair_server(case.host.release()),
)
IS_UNTHROTTLED = Need(
    "throttling is on already", lambda case: not load.rt_limit(case.host, case.values["cpu"])
)
NO_RT_GROUPS = Need(
    "containers would have no real-time budget on this kernel",
    lambda case: not case.host.has(f"{CGROUP_DIR}/cpu/cpu.rt_runtime_us"),
)
FAIR_SERVER_IS_OFF = Need(
    "the fair server is not off", lambda case: case.host.text(case.values["server"]) == "0"
)
HAS_GOVERNOR = Need("its driver lacks that governor", _has_governor)
IS_ALIVE = Need("it has gone", lambda case: procfs.is_alive(case.values["pid"]))
IS_ORDINARY = Need("it is real-time, and could starve the housekeeping CPUs", _is_ordinary)
IS_NO_WORKLOAD = Need("it may be a workload", _is_no_workload)
MAY_HAVE_HOUSEKEEPING = Need("its cpuset has no housekeeping CPU", _may_have_housekeeping)
UNIT_HOLDS_NO_WORKLOAD = Need(
    "its unit may hold a workload",
    lambda case: units.is_safe_to_move(
        case.host, case.values["unit"], case.split.isolated, case.values["unowned"]
    ),
)
UNIT_HAS_CONTAINERS = Need(
    "its unit holds no container", lambda case: units.has_containers(case.host, case.values["unit"])
)
IS_LONE_SERVICE = Need("it is no service of its own", _is_lone_service)
