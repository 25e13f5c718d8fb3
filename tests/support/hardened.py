"""For the guests that boot from the hardened disk. They isolate CPUs 2-3, and have the .deb."""

import json
import os
import re
import shutil
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from ocishim.engines.containerd import cri
from ocishim.kubernetes import main as installer
from ocishim.kubernetes.cluster import Cluster
from ocishim.kubernetes.loop import Loop
from ocishim.kubernetes.steps import Steps
from ocishim.kubernetes.summary import Summary
from ocishim.kubernetes.turns import Turns

from . import wholenode
from .bed import make_realtime, make_rootfs, run
from .images import BUSYBOX_IMAGE, write_busybox
from .installer import MemoryApi
from .parts import CHECKOUT, Seen, wait_for

POLICY = Path("/etc/selinux/default")
STORE = Path("/var/lib/selinux/default")
MODULE = "/usr/share/ocishim/ocishim/launchers/ocishim.cil"
CONFIG = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
enable_selinux = true
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"""
NETWORK = {"cniVersion": "1.0.0", "name": "pods", "type": "ptp"}
NETWORK["ipam"] = {"type": "host-local", "subnet": "10.88.0.0/24"}
# Its own mask, the workload's, and what it reads as its cpuset.
_MASKS = "grep -h Cpus_allowed_list /proc/self/status /proc/1/status | cut -f2"
PROBE = f"echo $({_MASKS}; cat /sys/fs/cgroup/cpuset.cpus 2>&1)"
_containers = {}


def sh(command, check=True):
    result = run("sh", "-c", command, check=check, text=True, timeout=400, cwd="/", env=_env())
    return Seen(status=result.returncode, out=result.stdout.strip(), err=result.stderr.strip())


def _env():
    return {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root"}


def set_up(deb):
    """Install the package, start containerd, and give both engines an image."""
    Path("/proc/sys/kernel/printk_ratelimit").write_text("0")  # The kernel logs the denials.
    shutil.copy(f"/host{deb}", "/var/tmp/ocishim.deb")
    upgrade()
    make_rootfs(rootfs := Path("/var/tmp/rootfs"))
    Path("/var/lib/containers").mkdir(exist_ok=True)
    write_busybox(Seen(rootfs=rootfs), image := "/var/lib/containers/busybox.tar")
    wholenode.write(wholenode.Containerd.MAIN, CONFIG)
    wholenode.write("/etc/cni/net.d/00-pods.conf", json.dumps(NETWORK))
    if Path("/sys/fs/selinux/enforce").exists():
        sh("restorecon -R /var/lib/containers /etc/cni")
        sh(f"cp -a {POLICY} {POLICY}.bare && cp -a {STORE} {STORE}.bare")
    restart_containerd()
    sh(f"ctr -n k8s.io image import {image}")
    Podman.call("load", "-i", image)


def upgrade():
    """The package's script runs `install --refresh`. Returns all that was said."""
    return sh("dpkg -i /var/tmp/ocishim.deb 2>&1").out


def restart_containerd():
    sh("systemctl reset-failed; systemctl restart containerd")

    def answers():
        is_up = not sh("systemctl is-active containerd", check=False).status
        assert is_up, sh("journalctl -o cat -n 8 -u containerd; dmesg | tail").out
        with suppress(OSError):
            return cri.handlers(wholenode.Containerd.SOCKET)
        return None

    wait_for(answers, 60, "containerd's CRI")


def use_policy(name):
    """Switch to `bare` or `module`. Linking a policy takes a minute here, so it is done once."""
    if not Path(f"{POLICY}.{name}").exists():
        use_policy("bare")
        sh(f"semodule -i {MODULE}")
        sh(f"cp -a {POLICY} {POLICY}.{name} && cp -a {STORE} {STORE}.{name}")
    elif sh(f"diff -rq {POLICY} {POLICY}.{name}", check=False).status:
        for folder in (POLICY, STORE):
            sh(f"rm -r {folder} && cp -a {folder}.{name} {folder}")
        sh("load_policy")


def reset():
    """Take away all that a test has installed or started."""
    while _containers:
        _containers.popitem()[1].remove()
    has_handler = wholenode.Containerd.MAIN.read_text() != CONFIG
    wholenode.write(wholenode.Containerd.MAIN, CONFIG)
    sh("umount /srv/*; rm -rf /srv/* /opt/ocishim /etc/containers/containers.conf.d")
    sh("rm -rf /usr/local/bin/* /usr/local/lib/ocishim /etc/containerd/*backup")
    if has_handler:
        restart_containerd()


def denials():
    """Return those since the last call: who, on what, and which permission."""
    time.sleep(1)  # kauditd writes them.
    log, found = sh("dmesg --read-clear").out, set()
    avc = r"denied +\{ (.*?) \}.* scontext=\w+:\w+:(\w+).* tcontext=\w+:\w+:(\w+).* tclass=(\w+)"
    for permissions, source, target, kind in re.findall(avc, log):
        found |= {(source, f"{target}:{kind}", each) for each in permissions.split()}
    return found | set(
        re.findall(r'"DENIED" operation="(\w+)".* profile="(.*?)"(?: name=(\S+))?', log)
    )


def mislabelled(*paths):
    """Return what restorecon would change."""
    return sh(f"restorecon -Rnv {' '.join(paths)}").out


def findings():
    report = json.loads(sh("ocishim doctor --json", check=False).out)
    return {finding["id"]: finding for finding in report["findings"]}


class Podman:
    """One container. Each call is a unit's, as under Quadlet, or Podman would be unconfined."""

    @staticmethod
    def call(*args, check=True):
        unit = f"podman-{uuid.uuid4().hex}"
        options = ["--quiet", "--wait", "--collect", "--property=KillMode=process"]
        status = run("systemd-run", *options, "-u", unit, "podman", *args, check=False).returncode
        if status and check:
            raise RuntimeError(f"podman {args}: {status}: {sh(f'journalctl -o cat -u {unit}').out}")
        return status

    def __init__(self, name, handler, notes, userns=False):
        self.name = name
        options = ["--name", name, "--network=none", "--cpuset-cpus=2-3", "--user=1000"]
        options += [f"--annotation={key}={value}" for key, value in notes.items()]
        options += ["--uidmap=0:100000:65536"] if userns else []
        self.call("--runtime", handler or "crun", "run", "-d", *options, BUSYBOX_IMAGE)
        self.pid = int(sh("pgrep --newest --exact sleep").out)

    def probe(self):
        self.call("exec", self.name, "sh", "-c", f"{PROBE} >/dev/shm/seen")
        return Path(f"/proc/{self.pid}/root/dev/shm/seen").read_text().split()

    def update(self, cpus):
        self.call("update", "--cpuset-cpus", cpus, self.name)

    def remove(self):
        self.call("rm", "--force", "--time=0", self.name, check=False)


class Pod:
    """One container in a pod, made through CRI as a kubelet does. The numbers are api.proto's."""

    def __init__(self, name, handler, notes, userns=False, security=None, more=None):
        namespaces = {1: 2, 2: 1}  # The node's network, and a pid namespace of its own.
        if userns:
            ids = {1: 100000, 2: 0, 3: 65536}
            namespaces = {2: 1, 5: {1: 0, 2: ids, 3: ids}}
        config = {1: {1: name, 2: uuid.uuid4().hex, 3: "telco"}}
        config[7] = [{1: key, 2: value} for key, value in notes.items()]
        config[8] = {1: "system.slice", 2: {1: namespaces}}
        self.sandbox = self.call("RunPodSandbox", {1: config, 2: handler})[1].decode()
        # As a user other than root, and under AppArmor with the runtime's default profile.
        security = {3: namespaces, **(security or {5: {1: 1000}})}
        container = {1: {1: "du"}, 2: {1: BUSYBOX_IMAGE}, 15: {1: {6: "2-3"}, 2: security}}
        created = self.call(
            "CreateContainer", {1: self.sandbox, 2: container | (more or {}), 3: config}
        )
        self.id = created[1].decode()
        self.call("StartContainer", {1: self.id})
        self.pid = int(sh("pgrep --newest --exact sleep").out)

    @staticmethod
    def call(method, fields):
        path, socket = f"/runtime.v1.RuntimeService/{method}", wholenode.Containerd.SOCKET
        try:
            return dict(cri._fields(cri._call(socket, path, wholenode.message(fields))))
        except OSError:
            raise RuntimeError(sh("journalctl -o cat -n 8 -u containerd").out) from None

    def exec(self, *command):
        reply = self.call("ExecSync", {1: self.id, 2: list(command), 3: 300})
        return (reply.get(1, b"") + reply.get(2, b"")).decode()

    def probe(self):
        return self.exec("sh", "-c", PROBE).split()

    def update(self, cpus):
        self.call("UpdateContainerResources", {1: self.id, 2: {6: cpus}})

    def remove(self):
        self.call("StopPodSandbox", {1: self.sandbox})
        self.call("RemovePodSandbox", {1: self.sandbox})


ENGINES = {"podman": Podman, "containerd": Pod}
RUNTIMES = {"podman": "/usr/bin/crun", "containerd": "/usr/sbin/runc"}


def install(engine, options="--auto", ocishim="ocishim"):
    """Install a launcher, and give it to the engine. Returns what `configure` has said."""
    sh(f"{ocishim} install --runtime {RUNTIMES[engine]} {options}")
    if engine == "podman":
        return sh(f"{ocishim} configure podman --write").out
    said = sh(f"{ocishim} configure containerd").out
    restart_containerd()
    return said


def start(engine, handler="ocishim", notes=(), userns=False):
    """Start a container whose workload runs. Returns its name, its confinement and its uid."""
    name = f"c{uuid.uuid4().hex[:8]}"
    _containers[name] = container = ENGINES[engine](name, handler, dict(notes), userns)
    make_realtime(container.pid)
    label = Path(f"/proc/{container.pid}/attr/current").read_text().strip("\0\n")
    return Seen(name=name, label=label, uid=os.stat(f"/proc/{container.pid}").st_uid)


def probe(name):
    return _containers[name].probe()


def life(engine, handler, notes=(), userns=False, has_upgrade=False):
    """Start a container, update it and remove it, with probes between."""
    denials()
    seen = start(engine, handler, notes, userns)
    container = _containers[seen.name]
    seen.probes = [container.probe(), container.probe()]
    container.update("3")
    seen.probes.append(container.probe())
    if has_upgrade:
        seen.upgrade = upgrade()
        seen.probes.append(container.probe())
    _containers.pop(seen.name).remove()
    # The package's script has systemd reload, and Podman's own generator then gets one.
    seen.denials = {denial for denial in denials() if denial[0] != "systemd_generator_t"}
    return seen


def verify(name):
    """Return its report, and the denials that it has caused."""
    target = name if isinstance(_containers[name], Podman) else f"telco/{name}"
    denials()
    result = sh(f"ocishim verify --json --count 2 --timeout 60 {target}", check=False)
    return Seen(report=json.loads(result.out or "null"), err=result.err, denials=denials())


def run_the_charts_installer():
    """Return what one round says, in a pod that is confined as the chart's is."""
    folders = {"": "/", "/opt/ocishim": "/opt/ocishim", "/etc/containerd": "/etc/containerd"}
    folders |= {"/tmp": "/var/lib/kubelet/pods/scratch"}
    for folder in folders.values():
        Path(folder).mkdir(parents=True, exist_ok=True)
    mounts = [{1: f"/host{to}", 2: source, 3: int(not to)} for to, source in folders.items()]
    sh("restorecon -R /var/lib/kubelet")
    security = {1: {1: "SYS_CHROOT", 2: "ALL"}, 4: {3: "spc_t"}, 7: 1, 11: 1}
    sh("setsebool container_mounton_non_security 1")  # Or no runtime can make those mounts.
    pod = Pod("installer", "", {}, security=security, more={7: mounts})
    sh("setsebool container_mounton_non_security 0")
    try:
        code = (
            f"import sys; sys.path[0] = '/host{CHECKOUT}'; from {__name__} import _round; _round()"
        )
        command = ["/usr/bin/env", "PATH=/usr/sbin:/usr/bin", "RESTART=manual", "python3", "-B"]
        script = 'chroot /host "$@" >/host/tmp/said 2>&1; touch /host/tmp/done'
        pod.exec("sh", "-c", f"({script}) >/dev/null 2>&1 &", "sh", *command, "-c", code)
        wait_for(Path(folders["/tmp"], "done").exists, 300, "the installer's round")
        return Path(folders["/tmp"], "said").read_text()
    finally:
        pod.remove()
        shutil.rmtree(folders["/tmp"])


def _round():
    """The installer's `main`, with an API in memory."""
    api, words = MemoryApi(), ("--auto",)
    api.call("POST", "/api/v1/nodes", {"metadata": {"name": "node", "uid": "uid"}})
    cluster = Cluster(api, "node", "ocishim")
    given = installer.install.parser().parse_args([*installer.DEFAULTS, *words])
    values = installer._values(given, words)
    steps = Steps(values, cluster, Turns(api, "node", "ocishim", 0))
    summary = Summary(values.launcher, installer.Location(), None)
    Loop("", "installer", cluster, steps, summary, False).round()


@contextmanager
def _watch_unit(drop_in):
    folder = Path("/run/systemd/system/ocishim-watch.service.d")
    wholenode.write(folder / "test.conf", f"[Service]\nRestartSec=1\n{drop_in}\n")
    sh("systemctl daemon-reload; systemctl start ocishim-watch")
    try:
        yield sh("systemctl show --value -p InvocationID ocishim-watch").out
    finally:
        sh(f"systemctl stop ocishim-watch; systemctl reset-failed; rm -r {folder}")


def start_the_unit_of_watch(drop_in=""):
    """Return what it has said, and its state, once it serves or has ended."""

    def show(name):
        return sh(f"systemctl show --value -p {name} ocishim-watch").out

    def serves():
        return ":260E 00000000:0000 0A" in Path("/proc/net/tcp").read_text()  # Port 9742 listens.

    with _watch_unit(drop_in) as first:
        wait_for(
            lambda: serves() or show("ActiveState") == "failed" or show("NRestarts") != "0", 120
        )
        time.sleep(3)
        said = sh(f"journalctl -o cat _SYSTEMD_INVOCATION_ID={first}").out
        return Seen(said=said, state=show("ActiveState"), restarts=int(show("NRestarts")))
