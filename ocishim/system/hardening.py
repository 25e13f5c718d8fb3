"""Settings of a hardened node that keep even root from something, each named with its fix."""

import os
import re

from ..errors import Refusal, printable
from ..node import files, procfs
from ..node.host import Host
from . import selinux


def check_lockdown(host: Host) -> None:
    """Ask this before tracefs is mounted: such a kernel oopses when its last mount goes."""
    levels = host.text("/sys/kernel/security/lockdown")
    on_boot_line = "lockdown=confidentiality" in host.text("/proc/cmdline").split()
    if "[confidentiality]" in levels or (on_boot_line and not levels):
        problem = "the kernel's lockdown is confidentiality, which forbids tracing"
        raise Refusal(problem, "boot with lockdown=integrity if the node's policy allows that")


def check_hidepid(host: Host) -> None:
    """Without CAP_SYS_PTRACE, root is as blind as any user."""
    if host.sysroot or files.peek("/proc/1/status"):
        return
    mounts = re.findall(r"(?m)^\S+ /proc proc (\S+)", files.peek("/proc/self/mounts"))
    options = dict(word.partition("=")[::2] for word in "".join(mounts[-1:]).split(","))
    if not (level := options.get("hidepid")):
        return
    group = options.get("gid", "0")
    hint = (
        f"run it in group {group}: with SupplementaryGroups={group} in its unit, or "
        f"supplementalGroups: [{group}] in the chart's values"
    )
    if level == "ptraceable":  # No group is spared.
        hint = "run it with CAP_SYS_PTRACE, or mount /proc with hidepid=invisible and a gid="
    elif os.geteuid():
        hint = "run it as root"
    raise Refusal(f"/proc is mounted with hidepid={level}, which hides the node's processes", hint)


def hint_for_denial() -> str:
    if os.geteuid():
        return "run it as root"
    if selinux.is_enforcing():
        domain = printable(selinux.type_of(selinux.context_of(procfs.own_pid())))
        return f"see in the audit log whether SELinux denies that to {domain}"
    return "see whether AppArmor, a file's attributes or a missing capability forbids that"
