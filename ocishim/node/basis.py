"""The files that a cached plan rests on. The launcher repeats the plan while they read the same."""

from ..core.facts import Facts
from . import cgroup
from .container import Container
from .host import CPU_DIR, ISOLATED_PARTITIONS


def lines(container: Container, facts: Facts) -> dict[str, str]:
    """Return a line that each file must still have; none if the facts rest on more than files.

    An empty line stands for a file that is empty or missing. All else that `gather` reads changes
    only with a boot or with one of these, or can't change a plan that may be cached.
    `container.host` must be the snapshot from which the facts were read.
    """
    host, configured, joined = container.host, container.cpuset_dir, facts.destination.cgroup
    if facts.load or not facts.has_workload:
        return {}
    # How the line of each file starts.
    starts = {"/proc/self/status": "Cpus_allowed_list:"}
    starts |= dict.fromkeys(cgroup.effective_files(host, joined), "")
    if not container.names_cpus:  # It has no cpuset while it has every CPU.
        starts[f"{CPU_DIR}/online"] = ""

    if host.has("/proc/self/cpuset"):
        starts["/proc/self/cpuset"] = ""
    else:
        starts["/proc/self/cgroup"] = "0::"
    starts |= dict.fromkeys(cgroup.effective_files(host, cgroup.own_cpuset(host)), "")

    if host.is_unified and configured:  # See `cgroup.destination`.
        handed_down = f"{configured}/cgroup.subtree_control"
        starts |= {f"{configured}/cgroup.type": "", handed_down: ""}
        if joined != configured or host.text(handed_down):
            starts[f"{configured}/cgroup.events"] = "populated "
            starts[f"/proc/{container.pid}/cgroup"] = "0::"

    for source in facts.machine.sources:
        if source.name == "partition" and source.origin != ISOLATED_PARTITIONS:
            return {}  # That was a search, and a new cgroup could change its result.
        if source.name == "partition":
            starts[ISOLATED_PARTITIONS] = ""

    found = {path: start + host.line(path, start) for path, start in starts.items()}
    if container.has_offer:
        from ..core.shared import CHANGE_NOTE, NOTE
        from .shared import view

        if view.is_stale(container):  # Or no exec would try to put that right.
            return {}
        note = container.note_path(NOTE)
        found |= {note: host.text(note), container.note_path(CHANGE_NOTE): ""}
    return {} if "\n" in "".join([*found, *found.values()]) else found
