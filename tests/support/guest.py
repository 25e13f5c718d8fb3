"""An emulated machine with real isolated CPUs, which runs this checkout's functions.

The guest sees this machine's files read-only over 9p, under an overlay of its own. One with a disk
boots from that, and has them in /host.
"""

import ctypes
import lzma
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ocishim.watch.events import INSIDE_CALLS, OF_CAUSES, OF_CPUS, OF_FREEZES, OF_TASKS

from . import arm64, execs
from .bed import run
from .parts import BUSYBOX, CACHE, CHECKOUT, LONG_PARTS, PYTHON, WORKAROUNDS
from .tracer import EVENTS

MODULES = ("virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay", "veth")
PR_SET_PDEATHSIG = 1

INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
for module in /modules/*; do insmod $module; done
mkdir /host /rw /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=524288 host /host
mount -t tmpfs -o mode=755 tmpfs /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/host{root},upperdir=/rw/upper,workdir=/rw/work overlay /new
{lay_out}mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/pts /new/dev/shm
ln -s /proc/self/fd/0 /new/dev/stdin
mount -t devpts -o ptmxmode=666 devpts /new/dev/pts
mount -t tmpfs -o mode=755 tmpfs /new/run
mount -t tracefs tracefs /new/sys/kernel/tracing
mount -t debugfs debugfs /new/sys/kernel/debug
echo 0 >/new/sys/kernel/tracing/tracing_on
ip link set lo up
cp /agent /new/agent
{boot}
"""
# The disk's systemd loads the policy. See agent.service.
DISK_INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
set -e
for module in /modules/*; do insmod $module; done
mkdir /new
mount -t devtmpfs dev /dev
mount -t ext4 /dev/vda /new
exec switch_root /new /lib/systemd/systemd --unit=agent.service
"""
AGENT = f"""\
#!/bin/sh
if [ -d /host/tmp ]; then
    mkdir -p '{CHECKOUT}' && mount --bind '/host/{CHECKOUT}' '{CHECKOUT}'
    export PYTHONPYCACHEPREFIX=/var/tmp/pycache
fi
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
export OCISHIM_CACHE='{CACHE}' OCISHIM_LONG_PARTS='{LONG_PARTS}'
cd '{CHECKOUT}' && {PYTHON} -m tests.support.agent
"""
# A root of unpacked packages has only their files.
LAY_OUT = f"""\
cd /new && mkdir -p proc sys dev run root tmp var/tmp './{CHECKOUT}' && cd /
mount -o bind '/host/{CHECKOUT}' '/new/{CHECKOUT}'
"""
CGROUP_MOUNTS = {
    1: """\
mount -t tmpfs tmpfs /new/sys/fs/cgroup
for name in cpuset cpu cpuacct memory devices freezer blkio pids; do
    mkdir /new/sys/fs/cgroup/$name
    mount -t cgroup -o $name cgroup /new/sys/fs/cgroup/$name
done
""",
    2: "mount -t cgroup2 cgroup2 /new/sys/fs/cgroup\n",
}
# Only D-Bus, which the systemd cgroup driver talks to, and the agent.
SYSTEMD_BOOT = """\
units=/new/etc/systemd/system
rm -rf $units /new/.dockerenv /new/etc/fstab
mkdir -p $units
unit() { printf '[Unit]\\nDefaultDependencies=no\\n%b\\n' "$2" >$units/$1; }
unit sysinit.target ''
unit basic.target ''
unit dbus.socket '[Socket]\\nListenStream=/run/dbus/system_bus_socket'
unit dbus.service 'Requires=dbus.socket\\n[Service]\\nType=notify\\nExecStart=/usr/bin/dbus-daemon \
--system --address=systemd: --nofork --nopidfile --systemd-activation'
unit agent.service 'Wants=dbus.service\\nAfter=dbus.service\\n[Service]\\nExecStart=/agent\\n\
StandardOutput=tty\\nTasksMax=infinity'
echo 0123456789abcdef0123456789abcdef >/new/etc/machine-id
export SYSTEMD_GENERATOR_PATH=/none
exec switch_root /new /lib/systemd/systemd --unit=agent.service --log-target=console
"""


@dataclass(frozen=True)
class Machine:
    kernel: str
    cgroup: int
    cmdline: str
    cpus: int = 8
    threads: int = 1
    systemd: bool = False
    memory: str = "2G"
    nic: str = "none"
    modules: tuple = ()
    is_watched: bool = False
    is_parallel: bool = False  # For a loop with no `pause`, at which no other CPU gets its turn.
    root: Path | None = None  # For arm64, which can't run this machine's programs.
    disk: Path | None = None  # For SELinux, which needs labels on the files. Writes are lost.

    @property
    def tree(self):
        return (CACHE if self.kernel in ("6.1", "6.12") else LONG_PARTS) / f"linux-{self.kernel}"


class GuestLost(Exception):
    """The guest died or stopped answering."""


class Guest:
    def __init__(self, machine, bed):
        """Install the bed's launchers first: the guest may not see later changes.

        A guest with a root of its own makes its own bed.
        """
        self.machine = machine
        self.bed = bed
        self.dir = Path(tempfile.mkdtemp(prefix="ocishim-guest-"))
        self.qemu = None

    def __enter__(self):
        if not (self.machine.root or self.machine.disk):
            self.bed.launcher("old-runc")
        try:
            self._build_initramfs()
            # The emulator can panic a kernel that patches its own text, as each does at first.
            for attempts_left in (3, 2, 1, 0):
                try:
                    self._boot()
                    if self.machine.disk:
                        return self
                    options = arm64.OFFER if self.machine.root else ()
                    if self.machine.root:
                        self.bed = self.run(arm64.new_bed)
                    self.run(execs.hold_static_keys, self.bed, options, seconds=60)
                    return self
                except GuestLost:
                    self._stop()
                    if not attempts_left:
                        raise
                    WORKAROUNDS["boots of a guest that were repeated"] += 1
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self._stop()
        shutil.rmtree(self.dir)

    def run(self, function, *args, seconds=180, **options):
        """Call a module-level function or a picklable object's method in the guest."""
        if self.qemu is None:
            raise GuestLost("the guest was lost in an earlier test")
        self.socket.sendall(pickle.dumps((function, args, options)))
        succeeded, value = self._receive(seconds)
        if not succeeded:
            raise RuntimeError(f"in the guest:\n{value}")
        return value

    def _receive(self, seconds):
        self.socket.settimeout(seconds)
        try:
            return pickle.load(self.replies)
        except (EOFError, OSError) as error:
            console = self.console_with_stacks()
            self._stop()
            raise GuestLost(f"{error!r}; its console ends:\n{console}") from None

    def console_with_stacks(self):
        """Have the kernel print those of blocked tasks and of busy CPUs, if it still can."""
        with suppress(BrokenPipeError):
            for key in "9wl":
                self.qemu.stdin.write(f"sendkey alt-sysrq-{key}\n".encode())
                time.sleep(3)
        return (self.dir / "console").read_text(errors="replace")[-30000:]

    def _build_initramfs(self):
        machine, stage = self.machine, self.dir / "initramfs"
        for name in ("bin", "modules", "dev"):
            (stage / name).mkdir(parents=True)
        shutil.copy(f"{machine.root or ''}{BUSYBOX}", stage / "bin")
        for number, module in enumerate(_module_files(machine.tree, MODULES + machine.modules)):
            data = module.read_bytes()
            data = lzma.decompress(data) if module.suffix == ".xz" else data
            (stage / f"modules/{number:02}.ko").write_bytes(data)
        plain_boot = CGROUP_MOUNTS[machine.cgroup] + "exec switch_root /new /agent"
        boot = SYSTEMD_BOOT if machine.systemd else plain_boot
        init = INIT.format(
            boot=boot, root=machine.root or "", lay_out=LAY_OUT if machine.root else ""
        )
        for name, text in (("init", DISK_INIT if machine.disk else init), ("agent", AGENT)):
            (stage / name).write_text(text)
            (stage / name).chmod(0o755)
        names = "\n".join(str(path.relative_to(stage)) for path in sorted(stage.rglob("*")))
        archive = run(BUSYBOX, "cpio", "-o", "-H", "newc", input=names.encode(), cwd=stage)
        (self.dir / "initrd").write_bytes(archive.stdout)

    def _boot(self):
        machine = self.machine
        # Tracepoints go on at boot, so that no test makes the kernel patch its text.
        # Without ASLR the emulator translates each program once, which doubles its speed.
        events = {*EVENTS, "sched_process_free", "sched_process_exit", "sched_waking"}
        if machine.is_watched:
            watched = OF_TASKS | OF_CPUS | OF_CAUSES | OF_FREEZES
            watched |= INSIDE_CALLS if machine.kernel == "6.1" else {}
            events |= {name.split("/")[1] for name in watched}
        events = ",".join(sorted(events))
        by_disk = f"AGENT={self.dir}/initramfs/agent" if machine.disk else "apparmor=0"
        cmdline = (
            f"console={'ttyAMA0' if machine.root else 'ttyS0'} "
            "quiet panic=-1 mitigations=off tsc=reliable no_timer_check nosoftlockup "
            f"cryptomgr.notests norandmaps trace_buf_size=64k trace_event={events} "
            f"sysrq_always_enabled {by_disk} "
            f"systemd.unified_cgroup_hierarchy={machine.cgroup - 1} {machine.cmdline}"
        )
        self.socket, theirs = socket.socketpair()
        self.replies = self.socket.makefile("rb")
        arguments = {
            # With a thread for each CPU, guests spin on locks whose holders wait for a core.
            "-accel": f"tcg,thread={'multi' if machine.is_parallel else 'single'}",
            # QEMU gives only Intel models SMT without further flags.
            "-cpu": "qemu64,vendor=GenuineIntel,+ssse3,+sse4.1,+sse4.2,+popcnt",
            "-smp": f"{machine.cpus},sockets=1,threads={machine.threads}",
            "-m": machine.memory,
            "-nic": machine.nic,
            "-display": "none",
            "-monitor": "stdio",
            "-serial": f"file:{self.dir}/console",
            "-kernel": str(next(machine.tree.glob("**/vmlinuz*"))),
            "-initrd": str(self.dir / "initrd"),
            "-append": cmdline,
            "-virtfs": "local,path=/,mount_tag=host,security_model=none,readonly=on,"
            "multidevs=remap",
            "-chardev": f"socket,id=agent,fd={theirs.fileno()}",
        }
        if machine.disk:
            arguments["-drive"] = f"file={machine.disk},format=raw,if=virtio,snapshot=on"
        if machine.root:
            arguments |= {"-machine": "virt,gic-version=3", "-cpu": "neoverse-n1"}
        command = [
            f"qemu-system-{'aarch64' if machine.root else 'x86_64'}",
            "-nodefaults",
            "-no-reboot",
        ]
        command += [word for pair in arguments.items() for word in pair]
        command += ["-device", "virtio-serial", "-device", "virtserialport,chardev=agent"]
        prctl = ctypes.CDLL(None).prctl
        with theirs:
            self.qemu = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self._receive(150 if machine.disk else 75)

    def _stop(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.communicate()
            self.replies.close()
            self.socket.close()
            self.qemu = None


def _module_files(tree, names):
    """Return the modules' files, each after those it needs."""
    folder = next(tree.glob("**/lib/modules/*"))
    base = folder.parents[2]
    if not (folder / "modules.dep").exists():
        run("depmod", "-b", base, folder.name)
    listing = run("modprobe", "-d", base, "-S", folder.name, "-a", "--show-depends", *names)
    lines = [line.split() for line in listing.stdout.decode().splitlines()]
    return list(dict.fromkeys(Path(words[1]) for words in lines if words[0] == "insmod"))
