"""Where an exec will land in the cpuset hierarchy, on cgroup v1 and v2."""

from __future__ import annotations

from ..cpulist import NO_CPUS, Cpus
from . import files, procfs
from .host import CGROUP_DIR, Host

_EFFECTIVE = "cpuset.cpus.effective"
_THREADED_CONTROLLERS = {"cpu", "cpuset", "perf_event", "pids"}

# What the kernel says when a process is moved into a v2 cgroup.
_ACCEPTED, _ENOENT, _EBUSY, _EOPNOTSUPP = range(4)


def mount(host: Host, controller: str) -> str:
    """Return a controller's mount point, where both runtimes expect it."""
    return CGROUP_DIR if host.is_unified else f"{CGROUP_DIR}/{controller}"


def of_process(host: Host, pid: int) -> dict[str, str]:
    """Return a process's cgroup directories by controller. The key on v2 is empty."""
    found = {}
    for line in host.text(f"/proc/{pid}/cgroup").split("\n"):
        names, _, path = line.partition(":")[2].partition(":")
        if not path:
            continue
        for name in names.split(","):
            folder = name.removeprefix("name=") or "unified"
            if not host.is_unified:
                found[name or folder] = f"{CGROUP_DIR}/{folder}{path}".rstrip("/")
            elif not name:
                found[""] = f"{CGROUP_DIR}{path}".rstrip("/")
    return found


def own_cpuset(host: Host) -> str:
    """Return the cpuset that limits this process, which on cgroup v2 may be an ancestor's."""
    if host.has("/proc/self/cpuset"):
        return below(mount(host, "cpuset"), host.line("/proc/self/cpuset"))
    return cpuset_of(host, "self")  # Kernels without cgroup v1 may lack the shorter file.


def cpuset_of(host: Host, pid: int | str) -> str:
    """Return the directory of a process's own cgroup in the hierarchy that has cpusets."""
    if host.is_unified:
        return below(CGROUP_DIR, host.line(f"/proc/{pid}/cgroup", "0::"))
    return below(mount(host, "cpuset"), host.line(f"/proc/{pid}/cpuset"))


def is_exclusive(host: Host, directory: str) -> bool:
    """Whether a cpuset takes its CPUs from everyone else."""
    is_partition = host.line(f"{directory}/cpuset.cpus.partition") not in ("", "member")
    return is_partition or host.line(f"{directory}/cpuset.cpu_exclusive") == "1"


def effective_cpus(host: Host, directory: str) -> Cpus:
    """Return the CPUs that tasks in `directory` get; none if that is unknown."""
    paths = effective_files(host, directory)
    return host.cpus(paths[-1]) if paths else NO_CPUS


def effective_files(host: Host, directory: str) -> list[str]:
    """Return the files that say so. All but the last are missing or empty."""
    if directory and not host.is_unified:
        return [f"{directory}/cpuset.effective_cpus"]
    paths = []
    while directory.startswith(CGROUP_DIR):
        paths.append(f"{directory}/{_EFFECTIVE}")
        if host.text(paths[-1]):
            break
        # A cgroup without the controller follows its nearest ancestor that has it.
        directory = directory.rpartition("/")[0]
    return paths


def with_quota(host: Host, directory: str) -> str:
    """Return the nearest cgroup, from this one up, that has a CFS quota; or nothing."""
    while (directory + "/").startswith(CGROUP_DIR + "/"):
        for name in ("cpu.max", "cpu.cfs_quota_us"):
            if host.line(f"{directory}/{name}")[:1].isdigit():
                return directory
        directory = directory.rpartition("/")[0]
    return ""


def threads(host: Host, directory: str) -> list[int]:
    """Return the threads in a cgroup and in all below it."""
    name = "cgroup.threads" if host.is_unified else "tasks"
    found: list[int] = []
    folders = [host.sysroot + directory] if directory else []
    for folder in folders:
        found += map(int, files.peek(f"{folder}/{name}").split())
        folders += files.subfolders(folder)
    return found


def threads_of(host: Host, directory: str, init_pid: int) -> list[int]:
    """As `threads`, for a container. A cgroup lists only those in the reader's pid namespace."""
    if host.sysroot or not procfs.is_of_other_namespace():
        return threads(host, directory)
    # An engine's monitor is the parent of init, and of the execs that it starts.
    family = procfs.with_descendants([procfs.parent(init_pid) or init_pid])
    members = (pid for pid in family if _is_member(host, pid, directory))
    return [tid for pid in members for tid in procfs.threads(pid)]


def _is_member(host: Host, pid: int, directory: str) -> bool:
    """In a cgroup namespace, a path starts with `..` in place of its first names."""
    file, start = ("cgroup", "0::") if host.is_unified else ("cpuset", "")
    path = host.line(f"/proc/{pid}/{file}", start)
    names = [name for name in path.split("/") if name not in ("", "..")]
    return any(directory.endswith("/".join(["", *names[: n + 1]])) for n in range(len(names)))


def destination(host: Host, kind: str, configured: str, sub: str, init_pid: int) -> str:
    """Return the cpuset directory that the runtime will put an exec in; empty if there is none.

    `configured` is the container's cgroup, and `sub` what `exec --cgroup` adds to it.
    """
    directory = below(configured, f"/{sub}")
    if not host.is_unified:
        return directory if effective_cpus(host, directory) else ""
    answer = _answer_to_join(host, directory)
    if answer == _ACCEPTED:
        return directory
    if kind == "runc":
        # On any error it tries the cgroup of the container's init: issues 2356 and 5089.
        return "" if sub else cpuset_of(host, init_pid)
    # crun's `enter_cgroup_v2`.
    if answer == _EOPNOTSUPP:
        return directory  # It makes the cgroup threaded, and tries again.
    if answer == _ENOENT:
        return ""
    of_init = cpuset_of(host, init_pid)
    return of_init if of_init.startswith(directory) else f"{directory}/crun-exec"


def _answer_to_join(host: Host, directory: str) -> int:
    """The kernel's `cgroup_migrate_vet_dst`, from what it shows of a cgroup."""
    if directory == CGROUP_DIR:
        return _ACCEPTED
    kind = host.line(f"{directory}/cgroup.type") if directory else ""
    if not kind:  # A sosreport may have only some of a cgroup's files.
        return _ACCEPTED if directory and host.line(f"{directory}/{_EFFECTIVE}") else _ENOENT
    if kind != "domain":
        return _EOPNOTSUPP if kind == "domain invalid" else _ACCEPTED
    handed_down = set(host.line(f"{directory}/cgroup.subtree_control").split())
    if handed_down - _THREADED_CONTROLLERS:
        return _EBUSY
    # With threaded controllers and a process of its own it would be "domain threaded". So any
    # process is in a child, and that rules out more here.
    if handed_down and host.line(f"{directory}/cgroup.events", "populated ") == "1":
        return _EBUSY
    return _ACCEPTED


def below(top: str, path: str) -> str:
    """Join a cgroup's path to `top`, as Go's `path.Join` does; empty if it leads elsewhere."""
    parts: list[str] = []
    for part in path.split("/"):
        if part == ".." and not parts:
            return ""
        if part == "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join([top, *parts]) if path else ""
