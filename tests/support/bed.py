"""Real busybox containers, with a runtime root and cgroup names of their own."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ocishim.core.request import EXEC_CPUS, TRANSITION
from ocishim.node import procfs
from ocishim.node.workload import BUSY_TICKS

from . import spinner
from .parts import BUSYBOX, CHECKOUT, PYTHON, RUNTIMES, wait_for

SHOW_MASK = ["grep", "Cpus_allowed_list", "/proc/self/status"]
CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWNS = 0x20000
LAYOUTS = ("namespace", "no namespace", "privileged")
_CAPABILITIES = """
    CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG
    MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP
"""


def run(*command, check=True, **options):
    if "stdin" not in options and "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    options = {"capture_output": True, "timeout": 120, **options}
    result = subprocess.run([os.fspath(word) for word in command], **options)
    if check and result.returncode:
        raise RuntimeError(f"{command} gave {result.returncode}: {result.stderr or result.stdout}")
    return result


def ocishim(*args, check=True, prefix=(), source=CHECKOUT, kill_at=0, **options):
    """Run the `ocishim` command of the checkout, or of another copy of the source."""
    start = (CHECKOUT / "tests/support/killing.py", str(kill_at)) if kill_at else ("-m", "ocishim")
    command = (*prefix, PYTHON, "-B", *start, *args)
    return run(*command, check=check, cwd=source, errors="replace", **options)


def mask_of(output):
    text = output.decode() if isinstance(output, bytes) else output
    return text.partition("Cpus_allowed_list:")[2].split()[0]


def annotations(mode=None, choice=None):
    given = {TRANSITION: mode, EXEC_CPUS: choice}
    return {key: value for key, value in given.items() if value is not None}


def mask_of_pid(pid):
    return mask_of(Path(f"/proc/{pid}/status").read_text())


def in_pod(container, pod="ran", notes=()):
    """Return an `edit` that adds containerd's names; those of a pause container for None."""

    def edit(config):
        names = {"sandbox-namespace": "telco", "sandbox-name": pod, "container-type": "sandbox"}
        if container:
            names.update({"container-type": "container", "container-name": container})
        config["annotations"].update({f"io.kubernetes.cri.{k}": v for k, v in names.items()})
        config["annotations"].update(notes)

    return edit


def with_cgroups(layout="namespace", then=None):
    """Return an `edit` that lets a container see its cgroups, in one of `LAYOUTS`."""

    def edit(config):
        access = "ro" if layout in ("namespace", "no namespace") else "rw"
        config["mounts"] += [
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": [access]},
            {
                "destination": str(CGROUPS),
                "type": "cgroup",
                "source": "cgroup",
                "options": [access],
            },
        ]
        if layout == "namespace":
            config["linux"]["namespaces"].append({"type": "cgroup"})
        if layout == "privileged":  # With the node's /sys as a volume, as DPDK pods often have.
            volume = {"destination": "/tmp", "type": "bind", "source": "/sys"}
            config["mounts"].append({**volume, "options": ["rbind", "rprivate"]})
        if then:
            then(config)

    return edit


def privileged(config):
    """An `edit` that gives a container every capability that this process has."""
    mask = int(procfs.status(os.getpid(), "CapEff")[0], 16)
    names = [f"CAP_{name}" for bit, name in enumerate(_CAPABILITIES.split()) if mask >> bit & 1]
    config["process"]["capabilities"] = dict.fromkeys(("bounding", "effective", "permitted"), names)


def process_spec(args, **fields):
    return {"args": args, "cwd": "/", "env": ["PATH=/bin"], "user": {"uid": 0, "gid": 0}, **fields}


def is_unified():
    return (CGROUPS / "cgroup.controllers").exists()


def cpuset_root():
    return CGROUPS if is_unified() else CGROUPS / "cpuset"


def cgroup_of(pid):
    """Return the path of a process's cgroup in the hierarchy that has cpusets."""
    key = "0:" if is_unified() else r"\d+:cpuset"
    return re.search(rf"(?m)^{key}:/(.*)", Path(f"/proc/{pid}/cgroup").read_text())[1]


def seen_cpus(pid):
    """Return what a container reads in its own cpuset's files, through each of its mounts."""
    hierarchy = "" if is_unified() else "/cpuset"
    names = ("cpuset.cpus", "cpuset.cpus.effective" if is_unified() else "cpuset.effective_cpus")
    seen = set()
    for top in ("sys/fs/cgroup", "tmp/fs/cgroup"):
        folder = Path(f"/proc/{pid}/root/{top}{hierarchy}")
        folder = next(filter(Path.exists, [folder / cgroup_of(pid), folder]), None)
        seen |= {(folder / name).read_text().strip() for name in names if folder}
    return seen


def enter_private_mounts():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "unshare")
    run("mount", "--make-rprivate", "/")
    # crun refuses a hybrid hierarchy, and litters whatever takes its place.
    if os.path.ismount(CGROUPS / "unified"):
        run("umount", "-l", CGROUPS / "unified")
        run("mount", "-t", "tmpfs", "tmpfs", CGROUPS / "unified")


def make_rootfs(path):
    for name in ("bin", "proc", "dev", "sys", "tmp", "etc"):
        (path / name).mkdir(parents=True)
    shutil.copy(BUSYBOX, path / "bin")
    for applet in run(BUSYBOX, "--list", text=True).stdout.split():
        if applet != "busybox":
            (path / "bin" / applet).symlink_to("busybox")
    (path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n")
    (path / "etc/group").write_text("root:x:0:\nuser:x:1000:\n")


def reap(but=None):
    for task in map(procfs.task, procfs.children(os.getpid())):
        if task and task.state == "Z" and task.pid != but:
            with suppress(ChildProcessError):
                os.waitpid(task.pid, os.WNOHANG)


def remove_cgroups(name):
    for top in [CGROUPS / name, *CGROUPS.glob(f"*/{name}")]:
        for folder, _, names in os.walk(top, topdown=False):
            if "cgroup.procs" in names and len(names) > 1:
                with suppress(FileNotFoundError):
                    os.rmdir(folder)


class Cpus(NamedTuple):
    cpuset: str  # As the kernel has it.
    visible: set  # The lists that the container reads.
    init_mask: str


@dataclass
class Box:
    """One container. `via` is the binary that calls go through; by default the launcher."""

    runtime: Path
    launcher: Path
    root: Path
    id: str
    bundle: Path
    cgroup: str
    flags: tuple = ()
    user: int = 0

    @property
    def log(self):
        return self.bundle / "log.json"

    @property
    def state_dir(self):
        return self.root / self.id

    @property
    def cpuset_dir(self):
        return cpuset_root() / self.cgroup

    def argv(self, *args, via=None):
        logging = ["--log", self.log, "--log-format", "json"]
        words = [via or self.launcher, "--root", self.root, *logging, *self.flags, *args]
        return [os.fspath(word) for word in words]

    def call(self, *args, via=None, prefix=(), **options):
        if self.user:
            options.update(user=self.user, group=self.user, extra_groups=[], cwd="/")
        return run(*prefix, *self.argv(*args, via=via), **options)

    def start(self, via=None):
        # The container keeps the runtime's stdio, so a pipe there would never close.
        with tempfile.TemporaryFile() as output:
            quiet = {"capture_output": False, "stdout": output, "stderr": output, "check": False}
            if self.call("create", "--bundle", self.bundle, self.id, via=via, **quiet).returncode:
                output.seek(0)
                raise RuntimeError(output.read().decode())
        self.call("start", self.id, via=via)

    def remove(self):
        """Fails if the container stays, as the next test would find it on its CPUs."""
        argv = self.argv("delete", "--force", "--", self.id, via=self.runtime)
        with tempfile.TemporaryFile() as output:
            delete = subprocess.Popen(argv, stderr=output, user=self.user)
            # A pid namespace ends only when its execs are reaped, and detached ones are ours.
            wait_for(lambda: reap(but=delete.pid) or delete.poll() is not None, 30, "delete")
            if delete.returncode:
                output.seek(0)
                raise RuntimeError(f"{self.id} was not deleted: {output.read().decode()}")
        shutil.rmtree(self.bundle)

    def process_file(self, args=SHOW_MASK, **fields):
        path = self.bundle / f"process-{uuid.uuid4().hex}.json"
        path.write_text(json.dumps(process_spec(args, **fields), separators=(",", ":")))
        return path

    def mask(self, *flags, **options):
        return mask_of(self.call("exec", *flags, self.id, *SHOW_MASK, **options).stdout)

    def probe(self, *flags, **options):
        """Return the mask of an exec from a process file, as containerd's probes are."""
        args = ["exec", *flags, "--process", self.process_file(), self.id]
        return mask_of(self.call(*args, **options).stdout)

    def engine_args(self, args=SHOW_MASK, **fields):
        """Return the arguments of an exec as containerd sends them."""
        file, pid_file = self.process_file(args, **fields), self.bundle / "exec.pid"
        return ["exec", "--process", file, "--detach", "--pid-file", pid_file, self.id]

    def masks(self, **options):
        """Return the masks of all three routes: by flags, decided from a file, and repeated."""
        return {self.mask(**options), self.probe(**options), self.probe(**options)}

    def pid(self):
        return json.loads(self.call("state", self.id).stdout)["pid"]

    def explain(self, **options):
        where = ["--root", self.root, "--launcher", self.launcher]
        return json.loads(ocishim("explain", "--json", *where, self.id, **options).stdout)

    def findings(self, **options):
        """Return doctor's, by id."""
        where = ["--root", self.root, "--launcher", self.launcher]
        report = json.loads(ocishim("doctor", "--json", *where, check=False, **options).stdout)
        return {finding["id"]: finding for finding in report["findings"]}

    def cpuset(self):
        return (self.cpuset_dir / "cpuset.cpus").read_text().strip()

    def sharing(self):
        pid = self.pid()
        listed = (cpuset_root() / cgroup_of(pid) / "cpuset.cpus").read_text().strip()
        return Cpus(listed, seen_cpus(pid), mask_of_pid(pid))

    def set_cpus(self, cpus):
        self.call("update", "--cpuset-cpus", cpus, self.id)

    def logged(self):
        return list(map(json.loads, self.log.read_text().splitlines())) if self.log.exists() else []


class Bed:
    def __init__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="ocishim-", dir="/var/tmp"))
        self.dir.chmod(0o755)
        self.name = self.dir.name.replace("-", "").replace("_", "")
        self.run_dir = Path("/run", self.name)
        self.rootfs = self.dir / "rootfs"
        make_rootfs(self.rootfs)
        self._launchers = {}

    def close(self):
        remove_cgroups(self.name)
        shutil.rmtree(self.dir)
        shutil.rmtree(self.run_dir, ignore_errors=True)

    def declare(self, cmdline):
        """Stand in for the boot line. Only after `enter_private_mounts`."""
        path = self.dir / "cmdline"
        bound = path.exists()
        path.write_text(cmdline + "\n")
        if not bound:
            run("mount", "--bind", path, "/proc/cmdline")

    def launcher(self, runtime, *options):
        key = (runtime, *options)
        if key not in self._launchers:
            prefix = self.dir / f"prefix{len(self._launchers)}"
            path = RUNTIMES.get(runtime, runtime)
            ocishim("install", "--runtime", path, "--prefix", prefix, *options)
            self._launchers[key] = next((prefix / "bin").iterdir())
        return self._launchers[key]

    def config(self, cgroup, cpus, notes):
        capabilities = ["CAP_KILL", "CAP_SYS_NICE", "CAP_NET_BIND_SERVICE"]
        return {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.rootfs), "readonly": True},
            "process": process_spec(
                ["sleep", "86400"],
                env=["PATH=/bin", "FROM=config"],
                capabilities=dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
                # Not NOFILE, where runc 1.1's own result depends on a race with Go's start-up.
                rlimits=[{"type": "RLIMIT_MSGQUEUE", "hard": 900, "soft": 800}],
            ),
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {
                    "destination": "/dev/pts",
                    "type": "devpts",
                    "source": "devpts",
                    "options": ["newinstance", "ptmxmode=0666"],
                },
            ],
            "annotations": notes,
            "linux": {
                "cgroupsPath": f"/{cgroup}",
                "resources": {"cpu": {"cpus": cpus}} if cpus else {},
                "namespaces": [{"type": t} for t in ("pid", "mount", "ipc", "uts", "network")],
            },
        }

    def prepare(
        self, runtime, cpus, mode=None, choice=None, *, options=(), edit=None, id=None, qos=""
    ):
        """Write a bundle. `edit` may change its config first. `qos` starts its cgroup's name."""
        unique = uuid.uuid4().hex[:12]
        box = Box(
            runtime=RUNTIMES.get(runtime, runtime),
            launcher=self.launcher(runtime, *options),
            root=self.run_dir / Path(runtime).name,
            id=id or unique,
            bundle=self.dir / f"bundle-{unique}",
            cgroup=f"{self.name}/{qos}{unique}",
        )
        config = self.config(box.cgroup, cpus, annotations(mode, choice))
        if edit:
            edit(config)
        box.bundle.mkdir()
        (box.bundle / "config.json").write_text(json.dumps(config))
        return box

    @contextmanager
    def container(self, *args, bare=False, **options):
        box = self.prepare(*args, **options)
        box.launcher = box.runtime if bare else box.launcher
        try:
            box.start()
            yield box
        finally:
            box.remove()


@contextmanager
def confinement(name, cpus):
    """Make a cpuset for a caller, as systemd's AllowedCPUs= does. Yields a command prefix."""
    path = cpuset_root() / name
    if is_unified():
        (CGROUPS / "cgroup.subtree_control").write_text("+cpuset")
    path.mkdir()
    try:
        (path / "cpuset.cpus").write_text(cpus)
        (path / "cpuset.mems").write_text("0")
        yield ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(path / "cgroup.procs")]
    finally:
        _remove_when_empty(path)


@contextmanager
def polling(cpu, cgroup_dir=None):
    """Run an ordinary loop, as many DPDK threads are. Yields its pid."""
    with subprocess.Popen(spinner.command()) as loop:
        try:
            if cgroup_dir:
                (cgroup_dir / "cgroup.procs").write_text(str(loop.pid))
            os.sched_setaffinity(loop.pid, {cpu})
            yield loop.pid
        finally:
            loop.kill()


def await_busy(pid):
    """Wait until a loop has run for as long as `auto` asks of a workload."""
    wait_for(lambda: procfs.task(pid).cpu_ticks > BUSY_TICKS, 120, "the loop to have run")


def make_realtime(pid):
    """Make a task that sleeps a workload for `auto`, which is quicker than a loop."""
    if (CGROUPS / "cpu/cpu.rt_runtime_us").exists():  # Only the root group has any such time.
        (CGROUPS / "cpu/cgroup.procs").write_text(str(pid))
    os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(1))


def _remove_when_empty(path):
    wait_for(lambda: not (path / "cgroup.procs").read_text(), what=f"{path} to empty")
    path.rmdir()
