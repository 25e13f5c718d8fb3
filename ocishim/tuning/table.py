"""Every setting, once. `doctor`, the profile for tuned and `watch`'s advice come from here."""

from ..node.host import CPU_DIR
from . import boot, interrupts, services, tradeoffs
from .setting import POWER, Mask, Setting, Value

SETTINGS: tuple[Setting, ...] = (
    IRQ_AFFINITIES := interrupts.Affinities(),
    interrupts.DefaultAffinity(),
    WORKQUEUES := Mask(
        "workqueue-on-isolated",
        "the work of unbound workqueues",
        "Writeback and drivers' work then wait behind the workload, or take its CPU.",
        "/sys/devices/virtual/workqueue/cpumask",
    ),
    WATCHDOG := Mask(
        "watchdog-on-isolated",
        "the lockup watchdog",
        "Its timer fires there every few seconds.",
        "/proc/sys/kernel/watchdog_cpumask",
        is_list=True,
    ),
    PACKET_STEERING := interrupts.PacketSteering(
        "rps-on-isolated",
        "the work on received packets, by RPS,",
        "Other containers' traffic is then handled on the workload's time.",
        "/sys/class/net/*/queues/rx-*/rps_cpus",
    ),
    services.StockProfile(),
    IRQBALANCE := interrupts.Irqbalance(),
    KUBELET_POLICY := services.KubeletPolicy(),
    KUBELET_RESERVED := services.KubeletReserved(),
    WHOLE_CORES := boot.WholeCores(),
    TICK := boot.NohzFull(),
    DOMAINS := boot.Domains(),
    MANAGED_IRQS := boot.ManagedInterrupts(),
    SYSTEMD := services.SystemdAffinity(),
    CLOCK := boot.StableClock(),
    RT_THROTTLING := tradeoffs.RtThrottling(),
    TIMER_MIGRATION := tradeoffs.TimerMigration(),
    STAT_INTERVAL := Value(
        "vm.stat_interval",
        "A longer vm.stat_interval means fewer runs of a worker, and older memory statistics.",
        "/proc/sys/vm/stat_interval",
        "60",
        fine=r"[6-9]\d|\d{3,}",
    ),
    Value(
        "kernel.numa_balancing",
        "NUMA balancing makes a task fault on its own pages, and moves them closer to it.",
        "/proc/sys/kernel/numa_balancing",
        "0",
        fine="0",
    ),
    HUGE_PAGES := Value(
        "transparent_hugepage",
        "khugepaged interrupts every CPU as it makes huge pages, which speed other programs up.",
        "/sys/kernel/mm/transparent_hugepage/enabled",
        "never",
        fine="never",
    ),
    PAGE_MERGING := Value(
        "ksm",
        "KSM flushes TLBs as it merges pages, which saves memory.",
        "/sys/kernel/mm/ksm/run",
        "0",
        fine="[02]",
    ),
    CORRECTED_ERRORS := Value(
        "ignore_ce",
        "The kernel polls each CPU for corrected hardware errors, which it can't log otherwise.",
        "/sys/devices/system/machinecheck/machinecheck0/ignore_ce",  # One value for all CPUs.
        "1",
        fine="1",
    ),
    Value(
        "scaling_governor",
        "A CPU that changes its frequency answers less evenly, and uses less power.",
        CPU_DIR + "/cpu{cpu}/cpufreq/scaling_governor",
        "performance",
        fine="performance",
        option=POWER,
    ),
    RESUME_LATENCY := Value(
        "pm_qos_resume_latency_us",
        "A CPU in a deep idle state wakes late, and uses less power.",
        CPU_DIR + "/cpu{cpu}/power/pm_qos_resume_latency_us",
        "n/a",  # It allows no latency at all, while 0 allows any.
        fine=r"n/a|[1-9]",
        only_with=CPU_DIR + "/cpu{cpu}/cpuidle/state1/latency",
        option=POWER,
    ),
)
