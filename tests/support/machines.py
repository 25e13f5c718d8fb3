"""The guests that tests boot."""

from dataclasses import replace

from .guest import Machine
from .parts import LONG_PARTS

ISOLATED = "nohz_full=4-7 isolcpus=4-7"
# QEMU numbers SMT siblings next to each other: 4 and 5 share a core.
NEW_KERNEL = Machine("6.12", cgroup=2, cmdline=ISOLATED, threads=2)
NEWEST_KERNEL = Machine("newest", cgroup=2, cmdline=ISOLATED)
OLD_KERNEL_V1 = Machine("6.1", cgroup=1, cmdline=ISOLATED)
OLD_KERNEL_V2 = Machine("6.1", cgroup=2, cmdline=ISOLATED)
_DIAGNOSTICS = (f"{kind}_diag" for kind in ("unix", "tcp", "udp", "af_packet", "netlink"))
CHECKPOINTS = replace(OLD_KERNEL_V2, modules=("crc32c_generic", "nf_tables", "tun", *_DIAGNOSTICS))
NOHZ_ONLY = Machine("6.12", cgroup=2, cmdline="nohz_full=4-7")
SPINNING = Machine(
    "6.1",
    cgroup=1,
    cpus=4,
    cmdline="nohz_full=1-3 isolcpus=managed_irq,domain,1-3 rcu_nocbs=1-3 irqaffinity=0",
)
SMALL = "nohz_full=2-3 isolcpus=2-3 irqaffinity=0-1"  # As in docs/one-machine.md.
DEMO = Machine("6.1", cgroup=1, cpus=4, cmdline=SMALL)
SYSTEMD = Machine("6.12", cgroup=2, cpus=4, cmdline="nohz_full=2-3 isolcpus=2-3", systemd=True)
ONE_MACHINE = Machine(
    "6.12", cgroup=2, cpus=4, cmdline=SMALL, systemd=True, is_watched=True, is_parallel=True
)
ARM64 = Machine(
    "arm64-16k", cgroup=2, cpus=4, cmdline=SMALL, is_watched=True, root=LONG_PARTS / "arm64"
)
SYSTEMD_V1 = Machine("6.1", cgroup=1, cpus=4, cmdline="nohz_full=2-3 isolcpus=2-3", systemd=True)
REALTIME = Machine("rt", cgroup=2, cpus=4, cmdline="nohz_full=2-3 isolcpus=2-3 irqaffinity=0-1")
KUBERNETES = Machine(
    "6.1",
    cgroup=2,
    cpus=7,  # The kubelet hands out only those that are not reserved, and our pods need some.
    cmdline="nohz_full=2-5 isolcpus=2-5 irqaffinity=0-1",
    systemd=True,
    memory="4G",
    is_watched=True,
)
WATCHED = Machine(
    "6.12",
    cgroup=2,
    cpus=6,
    # khugepaged would interrupt every CPU for the other processes' sake, and the poll for machine
    # checks every five minutes.
    cmdline="nohz_full=2-5 isolcpus=2-5 irqaffinity=0-1 transparent_hugepage=never mce=ignore_ce",
    systemd=True,
    is_watched=True,
)
_OF_CAUSES = "transparent_hugepage=never trace_buf_size=1408k"  # The kernel's own size.
CAUSES = replace(ONE_MACHINE, cmdline=f"{SMALL} {_OF_CAUSES}", modules=("msr",))
WATCHED_CLOCK = replace(CAUSES, cmdline=f"{CAUSES.cmdline} tsc=watchdog")
OLD_CAUSES = replace(CAUSES, kernel="6.1", cgroup=1)
UNTUNED = replace(ONE_MACHINE, cmdline="nohz_full=2-3")
APPARMOR = replace(
    DEMO,
    kernel="6.12",
    cgroup=2,
    is_watched=True,
    disk=LONG_PARTS / "hardened/disk",
    modules=("virtio_blk", "crc32c_generic", "ext4"),
)
SELINUX = replace(APPARMOR, cmdline=f"{SMALL} security=selinux enforcing=1")
LOCKED_DOWN = replace(
    APPARMOR, cmdline=f"{SMALL} lockdown=confidentiality systemd.mask=sys-kernel-tracing.mount"
)
