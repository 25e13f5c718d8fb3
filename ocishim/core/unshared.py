"""Why `shared` or `auto` gives a container no shared CPU, and what an operator can do."""

_USE_IDLE = "or leave one of its CPUs free and use ocishim.exec-cpus: idle"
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
        "something other than the runtime has set the container's cpuset.cpus",
        f"have that agent keep the offered CPUs in the list, {_USE_IDLE}",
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


class Unshared:
    def __init__(self, key: str) -> None:
        self.cause, self.fix = CAUSES.get(key, CAUSES["changed"])


class Obstacle(Exception):
    """Its argument is a key of CAUSES."""
