"""Every fix that changes a node or a workload, once. table.py has those that only set a value.

After a fix the finding is gone, and all that worked before still does. A command is in this file
only if tests/guest/test_fixes.py runs it, or says why it can't.
"""

from ..core.request import EXEC_CPUS
from ..core.shared import OWN_VARIABLE
from . import needs
from .fix import Fix

# Interrupts and the kernel's work.
MOVE_INTERRUPTS = Fix(
    "move-interrupts",
    command="for n in {numbers}; do echo {housekeeping} > /proc/irq/$n/smp_affinity_list; done",
    price="Leave out a workload's own device; ocishim configure tuned --keep-irq names that.",
    needs=(needs.A_SPLIT, needs.ROOM_FOR_INTERRUPTS),
)
DEFAULT_AFFINITY = Fix(
    "default-affinity",
    "Run {command}; irqaffinity={housekeeping} on the boot line makes that last.",
    "echo {mask} > /proc/irq/default_smp_affinity",
    needs=(needs.A_SPLIT,),
)
MOVE_KERNEL_THREADS = Fix(
    "move-kernel-threads",
    command="for n in {numbers}; do taskset -pc {housekeeping} $n; done",
    needs=(needs.A_SPLIT,),
)
NARROW_WORKQUEUES = Fix("narrow-workqueues", command="{writes}", needs=(needs.A_SPLIT,))
NARROW_WATCHDOG = Fix(
    "narrow-watchdog",
    command="{writes}",
    price="A lockup on an isolated CPU then goes unreported.",
    needs=(needs.A_SPLIT,),
)
NARROW_STEERING = Fix("narrow-steering", command="{writes}", needs=(needs.A_SPLIT,))
BAN_CPUS = Fix(
    "ban-cpus",
    "Set {variable}={value} in {file}, and run {command}.",
    "systemctl restart irqbalance",
    needs=(needs.A_SPLIT,),
)
BAN_INTERRUPTS = Fix(
    "ban-interrupts",
    "Add {flags} to IRQBALANCE_ARGS in {file}, and run {command}.",
    "systemctl restart irqbalance",
    "A change of the hardware may give the device other numbers.",
)

# Trade-offs.
_MIGRATION_PRICE = (
    "With 0, a sleeper wakes with no help from another CPU, but the kernel's timers fire on "
    "its CPU too."
)
KEEP_TIMERS = Fix(
    "keep-timers",
    "To keep each timer on its own CPU, run {command}.",
    "echo 0 > /proc/sys/kernel/timer_migration",
    _MIGRATION_PRICE,
)
MIGRATE_TIMERS = Fix(
    "migrate-timers",
    "For a loop that never sleeps, run {command}.",
    "echo 1 > /proc/sys/kernel/timer_migration",
    "A sleeper then depends on a housekeeping CPU to wake it.",
)
_GIVE_WAY = "Have the loop sleep now and then{or_stalld}"
START_FAIR_SERVER = Fix(
    "start-fair-server",
    _GIVE_WAY + "; or turn the fair server on: {command}.",
    "echo {share} > {server}",
    "The loop then loses up to 5% of its time.",
    (needs.FAIR_SERVER_IS_OFF,),
)
THROTTLE = Fix(
    "throttle",
    _GIVE_WAY + "; or throttle it: {command}.",
    "echo {runtime} > /proc/sys/kernel/sched_rt_runtime_us",
    "Every real-time loop of the node then loses 5% of its time.",
    (needs.IS_UNTHROTTLED, needs.NO_FAIR_SERVER, needs.NO_RT_GROUPS),
)
GIVE_WAY = Fix("give-way", _GIVE_WAY + ".")
END_THROTTLING = Fix(
    "end-throttling",
    command="echo -1 > /proc/sys/kernel/sched_rt_runtime_us",
    price="The kernel's workers can then starve behind a loop, and hang whoever waits for them.",
    needs=(needs.NO_FAIR_SERVER,),
)

# The boot line.
STOP_TICK = Fix(
    "stop-tick",
    "Boot with nohz_full={isolated}.",
    price="Each system call and interrupt there then costs a little more.",
    needs=(needs.BOOT_CPU_KEEPS_HOUSE, needs.NO_HZ_FULL),
)
BOOT_OTHER_KERNEL = Fix(
    "boot-other-kernel",
    "Boot a kernel that has CONFIG_NO_HZ_FULL, with nohz_full={isolated}.",
    needs=(needs.BOOT_CPU_KEEPS_HOUSE,),
)
SPARE_BOOT_CPU = Fix(
    "spare-boot-cpu",
    "Leave CPU {first} to housekeeping: it keeps the time, so its tick never stops.",
)
READ_BOOT_LOG = Fix(
    "read-boot-log", "The boot line asks for it; look for Housekeeping and NO_HZ in dmesg."
)
LEAVE_DOMAINS = Fix(
    "leave-domains",
    "Boot with isolcpus=domain,managed_irq,{isolated}, or make those CPUs an isolated partition.",
    price="A workload must then pin each of its threads, as none is moved for it.",
    needs=(needs.A_SPLIT, needs.POOL_HAS_HOUSEKEEPING),
)
KEEP_DOMAINS = Fix(
    "keep-domains",
    "Boot with isolcpus=managed_irq,{isolated}, without domain.",
    price="The scheduler may then move any task to an isolated CPU that its cpuset has. To have "
    "both, turn strict-cpu-reservation off, or keep more CPUs out of nohz_full than are reserved.",
)
SPARE_MANAGED = Fix("spare-managed", "Boot with {word}.", needs=(needs.A_SPLIT,))
ISOLATE_CORES = Fix("isolate-cores", "Isolate whole cores, such as {whole}.")
CHOOSE_SPLIT = Fix(
    "choose-split",
    "Isolate fewer CPUs; ocishim configure tuned --housekeeping {enough} prints the steps.",
)
CHOOSE_PARTITION = Fix(
    "choose-partition",
    "Boot with the list that ocishim configure tuned proposes; or make an isolated partition, and "
    "add --isolated-from partition to the options of ocishim install.",
)
TRUST_TSC = Fix(
    "trust-tsc",
    "Look for the reason under tsc in dmesg. If it was a false alarm, boot with tsc=reliable.",
    price="If it was not, the time of day will drift or jump.",
    needs=(needs.SOUND_TSC,),
)
END_CLOCK_WATCHDOG = Fix(
    "end-clock-watchdog",
    "Boot with tsc=nowatchdog.",
    price="A TSC that goes wrong later, as by faulty firmware, then goes unnoticed.",
    needs=(needs.SOUND_TSC,),
)

# Services.
CONFINE_SYSTEMD = Fix(
    "confine-systemd",
    "Put the lines {lines} in {file}, and reboot.",
    price="A service that is a workload then needs a CPUAffinity= of its own.",
    needs=(needs.A_SPLIT,),
)
SET_KUBELET = Fix(
    "set-kubelet",
    "Drain the node, set {lines} in the kubelet's config{removals}, remove {checkpoint}, and "
    "restart the kubelet.",
    price="{loss}",
    needs=(needs.A_SPLIT,),
)
OUR_PROFILE = Fix(
    "our-profile",
    "Run {command}; that profile builds on this one, and moves no thread.",
    "ocishim configure tuned --write && {activate}",
    "The node's own processes then need systemd's CPUAffinity= to keep them off those CPUs.",
    (needs.A_SPLIT,),
)
EDIT_PROFILE = Fix(
    "edit-profile",
    "In [{title}] of {file}, set ps_blacklist=.* and make * the mask of any rule for all commands; "
    "then restart tuned.",
)

# A task that is not the workload's.
CONFINE_UNIT = Fix(
    "confine-unit",
    command="systemctl set-property {unit} AllowedCPUs={housekeeping}",
    needs=(needs.A_SPLIT, needs.UNIT_HOLDS_NO_WORKLOAD),
)
CPUS_TO_CONTAINER = Fix(
    "cpus-to-container",
    "Its unit, {unit}, may hold a container. If that or a unit below it has AllowedCPUs= or "
    "CPUAffinity=, give the container --cpuset-cpus in its place, as PodmanArgs= in a Quadlet, and "
    "restart it.",
    needs=(needs.UNIT_HAS_CONTAINERS,),
)
MOVE_PROCESS = Fix(
    "move-process",
    "Start it in a cpuset of CPU {housekeeping}. For now, {command} moves it until it sets its own "
    "mask.",
    "taskset -apc {housekeeping} {pid}",
    needs=(
        needs.A_SPLIT,
        needs.IS_ALIVE,
        needs.IS_ORDINARY,
        needs.IS_NO_WORKLOAD,
        needs.MAY_HAVE_HOUSEKEEPING,
    ),
)
START_ELSEWHERE = Fix(
    "start-elsewhere",
    "If it is a workload, give it an isolated CPU of its own, and name it with --owner. If not, "
    "start it on CPU {housekeeping}, and with no real-time priority if it spins.",
)
CONTAINER_ELSEWHERE = Fix("container-elsewhere", "Give that container a cpuset without CPU {cpu}.")
PLACE_EXECS = Fix(
    "place-execs",
    f"Give the pod a transition and {EXEC_CPUS}: auto, unless ocishim list shows that; then see "
    "ocishim doctor.",
)
PLACE_RUNTIME = Fix(
    "place-runtime", "Give the pod a transition, and keep the engine on housekeeping CPUs."
)

# What another task asks of the kernel.
_LEAVE_FILE = "Set {name} to leave {file} alone"
HIDE_FILE = Fix(
    "hide-file",
    _LEAVE_FILE + ", or hide that from it: {command}.",
    "mkdir -p /etc/systemd/system/{unit}.d && printf '[Service]\\nInaccessiblePaths=-{file}\\n' > "
    "/etc/systemd/system/{unit}.d/ocishim-{stem}.conf && systemctl daemon-reload && "
    "systemctl restart {unit}",
    "That restarts it, and what it mounts is then its own alone.",
    (needs.IS_LONE_SERVICE,),
)
LEAVE_FILE = Fix("leave-file", _LEAVE_FILE + ", or run it as a user other than root.")
PERF_ELSEWHERE = Fix("perf-elsewhere", "Keep perf's events to CPU {housekeeping}, as with perf -C.")
KEEP_CACHES = Fix(
    "keep-caches", "Have it stop writing to vm.drop_caches; the kernel frees caches when it must."
)
SPARE_LOCKED_PAGES = Fix(
    "spare-locked-pages",
    "Have the workload lock its memory, and set vm.compact_unevictable_allowed=0. Compact memory, "
    "and reserve huge pages, before it starts.",
    price="Large allocations then fail more often.",
)
RELIEVE_MEMORY = Fix(
    "relieve-memory",
    "Have the workload lock its memory, and leave the node more that is free.",
)
LOAD_EARLY = Fix(
    "load-early", "List the module in /etc/modules-load.d, so that it is loaded at the boot."
)
PATCH_EARLY = Fix(
    "patch-early",
    "Do that before the workload starts, and leave it on: only the change interrupts the CPUs.",
)

# The workload itself.
LOCK_MEMORY = Fix(
    "lock-memory",
    "Have it lock its memory with mlockall, which takes CAP_IPC_LOCK or a higher RLIMIT_MEMLOCK, "
    "and touch all that it needs before its loop starts.",
    price="All that it has mapped then stays in memory, and counts against its limit.",
)
SPREAD = Fix(
    "spread",
    "Have the workload pin each of them to a CPU of its own. CPU {free} is free; for now, run on "
    "the node: {command}.",
    "taskset -pc {cpu} {tid}",
)
MORE_CPUS = Fix(
    "more-cpus",
    "Give the workload another CPU, or the thread that must not wait the higher priority.",
)
_TO_OWN_CPUS = "To move it now, run on the node: {command}."
_OFF_SHARED = "taskset -pc {own} {tid}"
_SHARES_THEN = "It then shares a CPU with any thread of the workload's that is there."
START_ON_OWN_CPUS = Fix(
    "start-on-own-cpus",
    f'Start it as: taskset -c "${OWN_VARIABLE}" COMMAND. {_TO_OWN_CPUS}',
    _OFF_SHARED,
    _SHARES_THEN,
)
TELL_OWN_CPUS = Fix(
    "tell-own-cpus",
    "Give it the list in the container's cpuset.cpus as an option, as with oslat's --cpu-list; or "
    f"recreate the container with {EXEC_CPUS}: idle, which adds no CPU. {_TO_OWN_CPUS}",
    _OFF_SHARED,
    _SHARES_THEN,
)
RESTORE_MASK = Fix(
    "restore-mask",
    "Restart the container, or run on the node: {command}. If it sets its own masks, have it take "
    "them from the container's cpuset.cpus.",
    _OFF_SHARED,
)
DROP_QUOTA = Fix(
    "drop-quota",
    "Drop the CPU quota of {workload}; its cpuset is limit enough. From Kubernetes 1.33 the "
    "kubelet does so for a Guaranteed pod with whole CPUs.",
)
END_SLACK = Fix(
    "end-slack", "Give it a real-time priority, or have it call prctl(PR_SET_TIMERSLACK, 1)."
)
DO_NOT_FREEZE = Fix(
    "do-not-freeze", "Do not pause or checkpoint it while it works; on cgroup v1, nor update it."
)
DO_NOT_STOP = Fix("do-not-stop", "Find who sends it SIGSTOP, or has attached strace or a debugger.")
DO_NOT_BLOCK = Fix(
    "do-not-block", "Leave its I/O, and changes to its mappings, to a thread that can wait."
)
LESS_WORK = Fix("less-work", "Give it less work in each cycle, or a longer period.")
