"""Isolation on the boot line, and what this kernel and runtime can promise."""

from collections.abc import Iterator

from ..core import bootline
from ..core.facts import Isolation
from ..core.kernels import remembers_affinity, version_of
from ..core.runtimes import Runtime
from ..cpulist import NO_CPUS, Cpus, render
from ..errors import Refusal, quoted
from ..finding import BOOT, ERROR, NOTE, WARNING, Finding, sentence
from ..node.host import CPU_DIR, SOURCES, Host
from ..system.hardening import check_hidepid, check_lockdown
from ..tuning import boot, fixes, topology
from ..tuning.fix import offer
from ..tuning.setting import split_of

# "sched/fair: Fix unfairness caused by missing load decay" is in 5.13.
UNFAIR_FROM, UNFAIR_UNTIL = (4, 8), (5, 13)
_CORRECTIONS = {
    bootline.BAD_LIST: "Write flags, a comma and a list within {possible}, as in "
    "isolcpus=domain,managed_irq,2-7, and reboot.",
    bootline.NO_NOHZ: "This kernel lacks CONFIG_NO_HZ_FULL, so drop the flag nohz, and reboot.",
    bootline.MISMATCH: "An earlier nohz_full= or isolcpus= sets one of its flags for other CPUs. "
    "Give both the same list, and reboot.",
}


def isolation(host: Host, sources: list[Isolation], isolated: Cpus) -> Iterator[Finding]:
    line = host.text("/proc/cmdline")
    meant = bootline.BootIsolation(line, host.possible, host.present())
    names = list(dict.fromkeys(source.name for source in sources if source.name in SOURCES))
    given = [value for name, value, _ in meant.rejected if name == "nohz_full"]
    asked = meant.named.get("nohz_full", NO_CPUS)
    in_force = host.cpus(f"{CPU_DIR}/nohz_full")
    idle = "No CPU counts as isolated, so ocishim leaves every exec alone."
    if given and not asked and not in_force:
        yield Finding(
            "nohz-full-rejected",
            WARNING if isolated else ERROR,
            f"the kernel takes no CPU from nohz_full={quoted(given[0])}",
            "The CPUs that it was meant to name keep their tick." if isolated else idle,
            f"Write a list within {render(host.possible)} on the boot line, and reboot.",
            BOOT,
        )
    elif not isolated:
        yield Finding(
            "nohz-full-missing",
            ERROR,
            f"no CPU is isolated by {' or '.join(names) or 'the list that was given'}",
            idle,
            "Boot with nohz_full=LIST, which ocishim configure tuned proposes; name other sources "
            "with ocishim install --isolated-from; or give it the kubelet's reservedSystemCPUs as "
            "--housekeeping LIST.",
            BOOT,
        )
    is_without_boot_cpu = in_force and in_force == asked - {0}  # The kernel may keep that out.
    if asked and in_force != asked and not is_without_boot_cpu:
        yield Finding(
            "nohz-full-not-in-force",
            WARNING,
            f"nohz_full={render(asked)} is asked for, but {render(in_force) or 'none'} is in force",
            "ocishim follows the boot line, but the tick still disturbs those CPUs.",
            "Use a kernel with CONFIG_NO_HZ_FULL; look for 'Housekeeping' in its log.",
            BOOT,
        )
    for value, reason in _rejected_isolcpus(host)[:1]:
        yield Finding(
            "isolcpus-rejected",
            WARNING,
            f"the kernel rejects isolcpus={quoted(value)}",
            "It ignores the whole parameter, so the scheduler and interrupts still use those CPUs.",
            _CORRECTIONS[reason].format(possible=render(host.possible)),
            BOOT,
        )
    for source in SOURCES:
        cpus = host.isolation(source).cpus
        if source == "partition":  # From Linux 6.12 their list also has the CPUs of isolcpus=.
            cpus -= host.cpus(f"{CPU_DIR}/isolated")
        if source == "nohz_full" and topology.all_are_nohz_full(host):
            continue
        if missed := cpus - isolated:
            yield Finding(
                f"{source.replace('_', '-')}-differs",
                WARNING,
                f"{source} isolates CPU {render(missed)}, which ocishim does not count",
                "ocishim takes them for housekeeping CPUs, and may send execs there.",
                f"Add --isolated-from {','.join([*names, source])} to the options that ocishim "
                "install --show prints, and install again.",
            )
        elif source == "isolcpus" and cpus and (rest := isolated - cpus - boot.unbalanced(host)):
            yield Finding(
                "isolcpus-differs",
                WARNING,
                f"isolcpus leaves out the isolated CPU {render(rest)}",
                "The scheduler may move a temporary exec there.",
                "Give both the same list, or install again with --isolated-from isolcpus.",
                BOOT,
            )


def _rejected_isolcpus(host: Host) -> list[tuple[str, str]]:
    rejected = host.boot_isolation().rejected
    return [(value, reason) for name, value, reason in rejected if name == "isolcpus"]


def fairness(host: Host) -> Iterator[Finding]:
    if UNFAIR_FROM <= version_of(host.release())[:2] < UNFAIR_UNTIL:
        yield Finding(
            "cfs-unfairness",
            WARNING,
            f"Linux {host.release()} may keep a task's old load after a cpuset move",
            "Containers of equal weight whose execs share a CPU can get very unequal parts of it.",
            "Use 5.13 or later, or check that your kernel has the backport of "
            "'sched/fair: Fix unfairness caused by missing load decay'.",
            BOOT,
        )


def promise(host: Host, runtime: Runtime, isolated: Cpus) -> Iterator[Finding]:
    if not runtime.reads_affinity and runtime.resets_affinity:
        yield Finding(
            "runtime-limited",
            WARNING,
            f"{runtime} resets an exec's mask, and ignores execCPUAffinity",
            "definitive acts as temporary.",
            "Use runc 1.3 or later.",
        )
    elif runtime.reads_affinity and max(isolated, default=0) > runtime.highest_cpu:
        yield Finding(
            "runtime-limited",
            WARNING,
            f"{runtime} can't be given CPUs above {runtime.highest_cpu}",
            "Execs on higher CPUs enter safely, but may get the other transition.",
            "Keep annotated containers below that, or use runc 1.3 or later up to CPU 1023.",
        )
    if runtime.may_miss_exit:
        yield Finding(
            "runtime-may-hang",
            NOTE,
            f"{runtime} can miss the end of a short command, with or without ocishim",
            "On a busy node an exec without --detach, as CRI-O makes for kubectl exec, may never "
            "return. Probes and containerd's execs are detached.",
            "Use runc 1.3.6, or 1.4.2 or later.",
        )
    if not isolated:
        return
    fix = offer(host, split_of(host, isolated), fixes.LEAVE_DOMAINS)
    if _rejected_isolcpus(host):
        fix = "Correct the isolcpus= that the kernel rejects."
    roams = "with temporary the scheduler may use the whole cpuset once the command runs."
    if isolated <= boot.unbalanced(host):
        consequence, fix = "In both modes no isolated CPU but the eligible one is touched.", ""
    elif remembers_affinity(host.release()):
        consequence = f"definitive touches no isolated CPU but the eligible one; {roams}"
    elif host.is_unified and runtime.clones_into_cgroup:
        consequence = (
            "This runc starts each exec inside the cpuset, so in both modes all of its start-up "
            f"may run on any isolated CPU of the container; {roams}"
        )
    else:
        consequence = f"definitive has a short window as the exec joins the cpuset; {roams}"
    yield Finding("promise", NOTE, f"{runtime} on Linux {host.release()}", consequence, fix)


def hardening(host: Host) -> Iterator[Finding]:
    try:
        check_lockdown(host)
    except Refusal as error:
        consequence = "Execs are placed, but watch and verify can't run."
        yield Finding(
            "kernel-locked-down", NOTE, error.problem, consequence, sentence(error.hint), BOOT
        )
    try:
        check_hidepid(host)
    except Refusal as error:
        consequence = "What ocishim says of containers and threads here is incomplete."
        yield Finding("proc-hidden", WARNING, error.problem, consequence, sentence(error.hint))
