"""Several nodes for a real control plane, on this machine.

A node is a mount namespace with its own files, a real containerd and real installers. It has no
kubelet, so `sync` starts and ends the installers of the pods that the cluster has given it. Its
`systemctl` is a script that notes each restart.
"""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

from .bed import run
from .cluster import account, api, eventually, kubectl, server_port
from .parts import CHECKOUT, PYTHON
from .stubs import script

PODS = "/api/v1/namespaces/ocishim/pods"
STATUSES = "/apis/ocishim.internal/v1/ocishimnodes"
_BOOT = """
cd "$0" && mkdir upper work
mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
for place in /run /var/lib /usr/local/bin /opt /etc/containerd; do
    mount -t tmpfs -o mode=755 tmpfs $place
done
cp systemctl /usr/local/bin/ && cp config.toml /etc/containerd/
echo ready
while :; do containerd & echo $! >pid; wait; [ ! -e halt ] || exit; done 2>containerd.log
"""
_SYSTEMCTL = """
[ "$1" = restart ] || exec echo process
[ ! -e {dir}/broken ] || exit 1
echo "{name} begins" >>{log}
old=$(cat {dir}/pid) && kill "$old"
while [ "$(cat {dir}/pid)" = "$old" ]; do sleep 0.05; done
sleep 1 && echo "{name} ends" >>{log}"""
_CONFIG = 'version = 2\ndisabled_plugins = ["io.containerd.internal.v1.opt"]\n'
_MAIN = "import sys; from ocishim.kubernetes.main import main; main(*sys.argv[1:])"
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin"


def register(name, labels):
    """Make a Node that the scheduler takes for a ready one."""
    labels = {"kubernetes.io/os": "linux", **labels}
    status = {"allocatable": {"pods": "110", "cpu": "8", "memory": "8Gi"}}
    node = api("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
    api(f"/api/v1/nodes/{name}", {"spec": {"taints": None}}, "PATCH")
    return node


class Node:
    def __init__(self, fleet, name, labels):
        self.name, self.dir, self.installers = name, fleet.folder / name, {}
        self.dir.mkdir()
        script(self.dir / "systemctl", _SYSTEMCTL.format(dir=self.dir, name=name, log=fleet.log))
        (self.dir / "config.toml").write_text(_CONFIG)
        command = ["unshare", "-m", "sh", "-ec", _BOOT, self.dir]
        self.init = subprocess.Popen(command, env={"PATH": _PATH}, stdout=subprocess.PIPE)
        assert self.init.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", "-m", "-t", str(self.init.pid), f"--wd={CHECKOUT}"]
        register(name, labels)

    def path(self, name):
        return Path(f"/proc/{self.init.pid}/root{name}")

    def status(self):
        return api(f"{STATUSES}/{self.name}").get("status", {}) or {}

    def label(self, *words):
        kubectl("label", "--overwrite", "node", self.name, *words)

    def labels(self):
        return api(f"/api/v1/nodes/{self.name}")["metadata"]["labels"]

    def offer(self):
        shown = run(*self.enter, PYTHON, "-m", "ocishim", "install", "--show", text=True).stdout
        return "".join(shown.partition("--shared-cpus ")[2].split()[:1])

    def start(self, pod):
        metadata, (container,) = pod["metadata"], pod["spec"]["containers"]
        folder = self.dir / metadata["name"]
        account(
            folder / "account", {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        )
        fields = {"spec.nodeName": self.name, **{f"metadata.{k}": v for k, v in metadata.items()}}
        env = {"PATH": _PATH, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        env["KUBERNETES_SERVICE_PORT"] = str(server_port())
        for one in container["env"]:
            source = one.get("valueFrom")
            env[one["name"]] = (
                fields[source["fieldRef"]["fieldPath"]] if source else one.get("value", "")
            )
        command = [*self.enter, PYTHON, "-uBc", _MAIN, env["ACTION"], folder, *container["args"]]
        with open(self.dir / "log", "ab") as log:
            self.installers[metadata["name"]] = subprocess.Popen(
                command, env=env, stdout=log, stderr=log
            )

    def stop(self, pod_name):
        if process := self.installers.pop(pod_name, None):
            process.terminate()
            process.wait(60)

    def close(self):
        for name in list(self.installers):
            self.stop(name)
        (self.dir / "halt").touch()
        run("kill", (self.dir / "pid").read_text().strip(), check=False)
        self.init.communicate(timeout=30)
        api(f"/api/v1/nodes/{self.name}", method="DELETE")


class Fleet:
    def __init__(self, folder):
        self.folder, self.log, self.nodes = folder, folder / "restarts", {}
        self.log.touch()

    def add(self, name, **labels):
        self.nodes[name] = Node(self, name, labels)
        return self.nodes[name]

    def restarts(self):
        return self.log.read_text().splitlines()

    def sync(self):
        for pod in api(PODS)["items"]:
            name, node = pod["metadata"]["name"], self.nodes.get(pod["spec"].get("nodeName"))
            if "deletionTimestamp" in pod["metadata"]:
                if node:
                    node.stop(name)
                api(f"{PODS}/{name}?gracePeriodSeconds=0", method="DELETE")
            elif node and name.startswith("installer"):
                if name not in node.installers:
                    node.start(pod)
                assert node.installers[name].poll() is None, (node.dir / "log").read_text()
                ready = {"type": "Ready", "status": str((node.dir / name / "ready").exists())}
                status = {"phase": "Running", "conditions": [ready]}
                api(f"{PODS}/{name}/status", {"status": status}, "PATCH")

    def until(self, condition, seconds=60):
        try:
            return eventually(lambda: self.sync() or condition(), "the fleet", seconds)
        except TimeoutError:
            for node in self.nodes.values():
                with suppress(FileNotFoundError):
                    print(
                        node.name, json.dumps(node.status()), (node.dir / "log").read_text()[-700:]
                    )
            raise

    def await_states(self, **wanted):
        def state(name):
            status = self.nodes[name].status()
            return isinstance(status, dict) and status.get("state")

        self.until(lambda: all(state(name) == value for name, value in wanted.items()))

    def close(self):
        for node in self.nodes.values():
            node.close()
