"""Where an exec will land in the cpuset hierarchy, on cgroup v1 and v2."""

from __future__ import annotations

from . import files
from .host import CGROUP_DIR, Host

_THREADED = {"cpu", "cpuset", "perf_event", "pids"}


def is_unified(host: Host) -> bool:
    return files.exists(f"{host.sysroot}{CGROUP_DIR}/cgroup.controllers")


def mount(host: Host, controller: str) -> str:
    """Return a controller's mount point, where both runtimes expect it."""
    return CGROUP_DIR if is_unified(host) else f"{CGROUP_DIR}/{controller}"


def of_process(host: Host, pid: int) -> dict[str, str]:
    """Return a process's cgroup directories by controller. The key on v2 is empty."""
    unified = is_unified(host)
    found = {}
    for line in host.text(f"/proc/{pid}/cgroup").splitlines():
        names, _, path = line.partition(":")[2].partition(":")
        for name in names.split(","):
            folder = name.removeprefix("name=") or "unified"
            if not unified:
                found[name or folder] = f"{CGROUP_DIR}/{folder}{path}".rstrip("/")
            elif not name:
                found[""] = f"{CGROUP_DIR}{path}".rstrip("/")
    return found


def sub_cgroup(kind: str, flags: list[str]) -> str:
    """Return the path below the container's cpuset that `--cgroup` flags ask for."""
    if kind == "crun":
        return "".join(flags[-1:])
    path = ""
    for flag in flags:
        controllers, has_controllers, rest = flag.partition(":")
        if not has_controllers:
            path = flag
        elif "cpuset" in controllers.split(","):
            path = rest
    return path


def destination(host: Host, configured: str, init_pid: int, sub: str = "") -> str:
    """Return the cpuset directory that the runtime will put an exec in; empty if unknown."""
    if not configured or ".." in sub.split("/"):
        return ""
    directory = f"{configured}/{sub.strip('/')}".rstrip("/")
    if not files.exists(host.sysroot + directory):
        return ""
    # A v2 cgroup that hands domain controllers down takes no process (systemd in a
    # container). Both runtimes then fall back to the cgroup of the container's init.
    if not sub and set(host.text(f"{directory}/cgroup.subtree_control").split()) - _THREADED:
        return of_process(host, init_pid).get("", "")
    return directory


def effective_file(host: Host, directory: str) -> str:
    """Return the file with the CPUs that tasks in `directory` get; empty if there is none."""
    while directory:
        for name in ("cpuset.cpus.effective", "cpuset.effective_cpus"):
            if files.exists(f"{host.sysroot}{directory}/{name}"):
                return f"{directory}/{name}"
        # On v2 a cgroup without the controller follows its nearest ancestor that has it.
        directory = directory.rpartition("/")[0]
    return ""


def effective_cpus(host: Host, directory: str) -> frozenset[int]:
    return host.cpus(effective_file(host, directory))
