"""A node with all four engines, whose files are in their usual places but private to one test.

containerd and Podman are real. dockerd may run only in a guest, and no distribution packages
CRI-O, so those two are models of how each finds a container's runtime.
"""

import json
import os
import shutil
import socketserver
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import tomllib

from ocishim.core.request import TRANSITION
from ocishim.engines import toml
from ocishim.engines.containerd import cri

from .bed import SHOW_MASK, Box, annotations, mask_of, reap, run
from .images import BUSYBOX_IMAGE, write_busybox
from .parts import CONTAINERDS, RUNTIMES, wait_for
from .stubs import script

LAUNCHER = Path("/usr/local/bin/ocishim-runc")
CONFIGS = ("/etc/containerd", "/etc/crio", "/etc/docker", "/etc/containers")
RUNC = RUNTIMES["old-runc"]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def snapshot(*folders):
    """Return every name below these folders, with each file's mode and bytes."""
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return {p: p.is_file() and (p.stat().st_mode, p.read_bytes()) for p in paths}


@contextmanager
def private_files(scratch):
    """Only after `enter_private_mounts`."""
    with ExitStack() as stack:

        def mount(kind, place, *options):
            run("mount", "-t", kind, *options, kind, place)
            stack.callback(run, "umount", "--lazy", place)

        for place in (scratch, "/run", "/var/lib", "/usr/local/bin", "/usr/local/lib", "/opt"):
            mount("tmpfs", place, "-o", "mode=755")
        for name in ("upper", "work"):
            (scratch / name).mkdir(mode=0o755)
        mount(
            "overlay",
            "/etc",
            "-o",
            f"lowerdir=/etc,upperdir={scratch}/upper,workdir={scratch}/work",
        )
        shutil.rmtree("/etc/containerd")
        yield


def message(fields):
    """Encode protobuf. A list stands for a repeated field."""

    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    data = b""
    for field, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                data += number(field << 3) + number(value)
            else:
                body = message(value) if isinstance(value, dict) else value.encode()
                data += number(field << 3 | 2) + number(len(body)) + body
    return data


class Containerd:
    """With pods, made through CRI as a kubelet does."""

    MAIN, SOCKET = Path("/etc/containerd/config.toml"), "/run/containerd/containerd.sock"
    CONFIG = f"""\
version = 2
disabled_plugins = ["io.containerd.nri.v1.nri"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{BUSYBOX_IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  containerd.snapshotter = "native"
"""

    def __init__(self, bed, version="1.6"):
        self.bed, self.binary, self.daemon, self.pods = bed, CONTAINERDS[version], None, {}
        write(self.MAIN, self.CONFIG)
        self.restart()
        write_busybox(bed, "/run/busybox.tar")
        options = ["--snapshotter=native", *(["--local"] if version == "2" else [])]
        self.ctr("-n", "k8s.io", "image", "import", *options, "/run/busybox.tar")
        wait_for(
            lambda: b"busybox" in cri._call(self.SOCKET, "/runtime.v1.ImageService/ListImages", b"")
        )

    def ctr(self, *args, **options):
        return run(self.binary.with_name("ctr"), *args, text=True, **options)

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait()

    def restart(self):
        self.stop()
        env = {"PATH": f"{self.binary.parent}:/usr/local/bin:/usr/sbin:/usr/bin"}
        with open("/run/containerd.log", "ab") as log:
            self.daemon = subprocess.Popen([self.binary], env=env, stdout=log, stderr=log)

        def answers():
            assert self.daemon.poll() is None, Path("/run/containerd.log").read_text()[-2000:]
            with suppress(OSError):
                return cri.handlers(self.SOCKET)
            return None

        self.handlers = wait_for(answers, 60, "containerd's CRI")

    def call(self, method, fields):
        try:
            reply = cri._call(self.SOCKET, f"/runtime.v1.RuntimeService/{method}", message(fields))
        except OSError:
            raise AssertionError(Path("/run/containerd.log").read_text()[-2000:]) from None
        return dict(cri._fields(reply)).get(1, b"").decode()

    def run(self, name, handler="", notes=((TRANSITION, "definitive"),), cpus="0-1"):
        config = {
            1: {1: name, 2: uuid.uuid4().hex, 3: "telco"},
            7: [{1: k, 2: v} for k, v in notes],
        }
        config[8] = {1: f"/{self.bed.name}", 2: {1: {1: 2}}}  # In the node's network.
        sandbox = self.call("RunPodSandbox", {1: config, 2: handler})
        self.pods[name] = [sandbox, config, cpus, None]
        self.start(name)

    def start(self, name):
        """Start another container in the pod."""
        sandbox, config, cpus, _ = self.pods[name]
        container = {1: {1: uuid.uuid4().hex}, 2: {1: BUSYBOX_IMAGE}}
        container[15] = {1: {6: cpus}, 2: {3: {1: 2}}}
        self.pods[name][3] = id = self.call(
            "CreateContainer", {1: sandbox, 2: container, 3: config}
        )
        self.call("StartContainer", {1: id})

    def exec(self, name):
        return mask_of(self.call("ExecSync", {1: self.pods[name][3], 2: SHOW_MASK, 3: 30}))

    def cycle(self, name):
        self.call("StopContainer", {1: self.pods[name][3]})
        self.call("RemoveContainer", {1: self.pods[name][3]})
        self.start(name)

    def finish(self, name):
        self.call("StopPodSandbox", {1: self.pods[name][0]})

    def remove(self, name):
        self.finish(name)
        self.call("RemovePodSandbox", {1: self.pods.pop(name)[0]})

    def close(self):
        try:
            script(LAUNCHER.with_name("rescue"), f'exec {RUNC} "$@"').replace(LAUNCHER)
            write(self.MAIN, self.CONFIG)
            self.restart()
            for name in list(self.pods):
                self.remove(name)
        finally:
            self.stop()


class Podman:
    def __init__(self, bed, binary="/usr/bin/podman"):
        self.bed, self.pods, self.flags = bed, set(), []
        folders = 'graphroot = "/var/lib/containers/storage"\nrunroot = "/run/containers/storage"'
        write("/etc/containers/storage.conf", f'[storage]\ndriver = "vfs"\n{folders}\n')
        engine = 'cgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"'
        write("/etc/containers/containers.conf", f'[engine]\n{engine}\nruntime = "runc"\n')
        # conda-forge's build has an /etc of its own, but reads its user's files even for root.
        Path("/run/.config").mkdir()
        Path("/run/.config/containers").symlink_to("/etc/containers")
        env = "HOME=/run CONTAINERS_STORAGE_CONF=/etc/containers/storage.conf"
        script(Path("/usr/local/bin/podman"), f'{env} exec {binary} "$@"')

    def call(self, *args, **options):
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
        return run("podman", *self.flags, *args, env=env, text=True, **options)

    def restart(self):
        self.call("ps", "--all")

    def run(self, name, handler="", notes=((TRANSITION, "definitive"),), cpus="0-1"):
        options = ["--name", name, "--network", "none", "--cpuset-cpus", cpus, "--stop-timeout=0"]
        options += ["--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]
        options += [
            f"--cgroup-parent=/{self.bed.name}",
            *(f"--annotation={k}={v}" for k, v in notes),
        ]
        command = ["--rootfs", self.bed.rootfs, "sleep", "86400"]
        self.call("--runtime", handler or RUNC, "run", "-d", *options, *command)
        self.pods.add(name)

    def exec(self, name):
        return mask_of(self.call("exec", name, *SHOW_MASK).stdout)

    def finish(self, name):
        self.call("stop", name)
        reap()

    def start(self, name):
        self.call("start", name)

    def cycle(self, name):
        self.finish(name)
        self.start(name)

    def remove(self, name):
        self.call("rm", "--force", name)
        self.pods.remove(name)

    def close(self):
        for state in Path("/run/runc").glob("*"):
            run(RUNC, "delete", "--force", state.name, check=False)
        self.call("rm", "--force", "--all", check=False)


class _Server(socketserver.UnixStreamServer):
    """A daemon's socket. `answer` is given the path of each HTTP request."""

    def __init__(self, address, answer):
        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                method, path, _ = self.rfile.readline().decode().split()
                assert method == "GET"
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{answer(path)}\n".encode())

        super().__init__(address, Handler)
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Crio:
    """CRI-O 1.37's rules for a handler, with real containers.

    `restart` follows `UpdateFromPath`, `ValidateDefaultRuntime` and `ValidateRuntimes` in its
    pkg/config/config.go. `box` follows `getRuntimeHandler` in internal/oci/oci.go, and
    `newRuntimeOCI` in internal/oci/runtime_oci.go.
    """

    FOLDER = Path("/etc/crio/crio.conf.d")
    STORAGE = Path("/var/lib/containers/storage/overlay-containers")
    CONFIG = f"""\
[crio.runtime]
default_runtime = "runc"
[crio.runtime.runtimes.runc]
runtime_path = "{RUNC}"
"""

    def __init__(self, bed):
        self.bed, self.pods = bed, {}
        write(self.FOLDER / "10-crio.conf", self.CONFIG)
        script(Path("/usr/local/bin/crio"), "echo crio version 1.37.0")
        self.restart()
        Path("/run/crio").mkdir()
        self.server = _Server("/run/crio/crio.sock", self._loaded)

    def _loaded(self, path):
        assert path == "/config"
        table = {"default_runtime": self.default, "runtimes": self.handlers}
        return "\n".join(toml.lines(["crio", "runtime"], table))

    def restart(self):
        default, handlers = "crun", {"crun": {}}
        for path in sorted(filter(Path.is_file, self.FOLDER.rglob("*"))):
            assert path.suffix == ".conf", f"CRI-O reads {path}"
            table = tomllib.loads(path.read_text()).get("crio", {}).get("runtime", {})
            default = table.get("default_runtime", default)
            handlers |= table.get("runtimes", {})
        self.default = default
        self.handlers = {
            n: t for n, t in handlers.items() if os.path.exists(t.get("runtime_path", ""))
        }
        assert default in self.handlers, "CRI-O does not start"

    def box(self, name):
        id, handler = self.pods[name]
        table = self.handlers[handler or self.default]
        root = Path(table.get("runtime_root") or "/run/crun")
        return Box(RUNC, table["runtime_path"], root, id, self.STORAGE / id / "userdata", "")

    def run(self, name, handler=""):
        """Its sandbox has no process, as with `drop_infra_ctr`."""
        sandbox, id = uuid.uuid4().hex, uuid.uuid4().hex
        notes = {"io.kubernetes.pod.namespace": "telco", "io.kubernetes.pod.name": name}
        notes |= {"io.kubernetes.cri-o.SandboxID": sandbox, **annotations("definitive")}
        config = self.bed.config(f"{self.bed.name}/{id}", "0-1", notes)
        write(self.STORAGE / id / "userdata/config.json", json.dumps(config))
        config = {"annotations": {**notes, "io.kubernetes.cri-o.RuntimeHandler": handler}}
        write(self.STORAGE / sandbox / "userdata/config.json", json.dumps(config))
        self.pods[name] = id, handler
        self.box(name).start()

    def exec(self, name):
        return self.box(name).probe()

    def finish(self, name):
        box = self.box(name)
        box.call("kill", box.id, "KILL")
        wait_for(lambda: reap() or not box.call("delete", box.id, check=False).returncode)

    def cycle(self, name):
        self.finish(name)
        self.box(name).start()

    def remove(self, name):
        if self.box(name).state_dir.exists():
            self.finish(name)
        del self.pods[name]
        for path in self.STORAGE.glob("*/userdata/config.json"):
            if json.loads(path.read_text())["annotations"]["io.kubernetes.pod.name"] == name:
                shutil.rmtree(path.parents[1])

    def close(self):
        self.server.close()
        for id, _ in self.pods.values():
            for state in Path("/run").glob(f"*/{id}"):
                Box(RUNC, RUNC, state.parent, id, self.STORAGE / id / "userdata", "").remove()


class Docker:
    """Stopped containers, whose start looks the runtime up as daemon/start_unix.go in moby does."""

    MAIN = Path("/etc/docker/daemon.json")

    def __init__(self, _):
        self.pods = {}  # Each one's runtime, by its name, which is also its id.
        write(self.MAIN, '{\n\t"iptables": false\n}\n')
        self.restart()
        self.server = _Server("/run/docker.sock", self._answer)
        stand_in = script(Path("/usr/local/bin/dockerd"), '[ "$1" ] || { echo; read -r line; }')
        self.process = subprocess.Popen(stand_in, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()

    def _answer(self, path):
        answers = {
            "/info": {"Runtimes": {n: {"path": str(p)} for n, p in self.handlers.items()}},
            "/containers/json?all=1": [{"Id": name} for name in self.pods],
        }
        for name, runtime in self.pods.items():
            details = {"Name": f"/{name}", "HostConfig": {"Runtime": runtime}}
            answers[f"/containers/{name}/json"] = details
        return json.dumps(answers[path])

    def restart(self):
        listed = json.loads(self.MAIN.read_text()).get("runtimes", {})
        self.handlers = {"runc": RUNC, **{name: one["path"] for name, one in listed.items()}}

    def stop(self):
        if self.process.returncode is None:
            self.process.communicate()

    def run(self, name, handler=""):
        self.pods[name] = handler or "runc"

    def exec(self, name):
        return run(self.handlers[self.pods[name]], "--version").stdout

    cycle = exec

    def remove(self, name):
        del self.pods[name]

    def close(self):
        self.stop()
        self.server.close()
