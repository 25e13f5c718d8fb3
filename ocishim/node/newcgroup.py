"""A cgroup that a runtime is about to make or to change, and the CPUs that it can be given."""

from ..core.argv import Call
from ..core.creation import NewCgroup
from ..core.kernels import version_of
from ..cpulist import NO_CPUS, Cpus
from . import cgroup
from .host import CGROUP_DIR, Host


def foresee(host: Host, call: Call, path: str) -> NewCgroup:
    """`path` is the config's `cgroupsPath`."""
    manager = call.value("cgroup-manager")
    uses_systemd = call.switch("systemd-cgroup") or manager == "systemd"
    systemd = systemd_version(host) if uses_systemd else None
    top = cgroup.mount(host, "cpuset")
    if systemd is None:
        directory = cgroup.below(top, f"/{path or call.id}")
    else:
        directory = cgroup.below(top, _slice_path(path.partition(":")[0]) + "/unit")
    allowed = allowed_cpus(host, directory)
    is_certain = systemd is None and path.startswith("/")
    if systemd is None and not is_certain:  # runc puts it below or beside its own.
        allowed &= cgroup.effective_cpus(host, cgroup.own_cpuset(host))
    controllers = host.text(f"{CGROUP_DIR}/cgroup.controllers").split()
    lacks_controller = host.is_unified and "cpuset" not in controllers
    if manager == "disabled" or not host.is_root() or lacks_controller:
        allowed = NO_CPUS
    is_new = is_certain and not host.has(directory)
    return NewCgroup(directory if is_new else "", allowed, host.is_unified, systemd)


def allowed_cpus(host: Host, directory: str) -> Cpus:
    """Return the CPUs that the cpuset in `directory` can be given, whether or not it exists."""
    if cgroup.is_exclusive(host, directory):
        return NO_CPUS
    parent = directory.rpartition("/")[0]
    while parent.startswith(CGROUP_DIR) and not (cpus := cgroup.effective_cpus(host, parent)):
        parent = parent.rpartition("/")[0]
    if not parent.startswith(CGROUP_DIR):
        return NO_CPUS
    if host.is_unified:
        return cpus
    # cgroup v1 refuses a list that overlaps an exclusive sibling's.
    for name in host.entries(parent):
        is_ancestor = f"{directory}/".startswith(f"{parent}/{name}/")
        if not is_ancestor and host.line(f"{parent}/{name}/cpuset.cpu_exclusive") == "1":
            cpus -= host.cpus(f"{parent}/{name}/cpuset.cpus")
    return cpus


def _slice_path(name: str) -> str:
    """`a-b.slice` is /a.slice/a-b.slice; see systemd.slice(5)."""
    words = (name or "system.slice").removesuffix(".slice").strip("-").split("-")
    return "".join(f"/{'-'.join(words[: n + 1])}.slice" for n, word in enumerate(words) if word)


def systemd_version(host: Host) -> int:
    """Return 0 if that is unknown."""
    # Asking systemd would take a D-Bus client or another program. Its library has it in its name.
    return (*version_of(host.text("/proc/1/maps").partition("/libsystemd-shared-")[2][:9]), 0)[0]
