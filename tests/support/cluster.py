"""A one-node Kubernetes cluster. The node is a guest with systemd.

The control plane runs on this machine's loopback, as under emulation it would take all the time.
The guest can reach the API server and nothing else.
"""

import http.client
import json
import secrets
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bed import run
from .images import BUSYBOX_IMAGE
from .parts import BUSYBOX, CONTAINERDS, IS_GUEST, KUBERNETES, RUNTIMES, free_port, wait_for

DIR = Path("/run/cluster")  # In the guest.
# Also the address of the `kubernetes` service, so that pods need no kube-proxy to reach it.
ADDRESS, NODE_ADDRESS = "10.96.0.1", "10.96.0.15"
NODE_NAME = "localhost"  # By which the API server finds the kubelet's forwarded port.
NODE = f"/api/v1/nodes/{NODE_NAME}"
# Seconds. Probes and the kubelet come at a fixed rate and take most of the emulator's time, so a
# machine that is a third slower takes three times as long over a step.
LOCK_SECONDS = 1200

CONTAINERD_CONFIG = f"""\
# The operator's own comment.
version = 3
imports = ["/etc/containerd/conf.d/*.toml"]
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "{BUSYBOX_IMAGE}"
[plugins."io.containerd.cri.v1.runtime".cni]
  bin_dirs = ["/usr/lib/cni"]
  conf_dir = "{DIR}/cni"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = true
"""
CONTAINERD_UNIT = """\
[Unit]
DefaultDependencies=no
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Environment=GOGC=400
Delegate=yes
KillMode=process
TasksMax=infinity
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": "0-1",
    "resolvConf": "",
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
}
_RARE_STATISTICS = "--housekeeping-interval=1m"
CNI_CONFIG = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.96.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
CONTROLLERS = (
    *("daemonset", "namespace", "serviceaccount", "serviceaccount-token"),
    *("root-ca-cert-publisher", "garbagecollector"),
)


@dataclass
class _Access:
    """How this process reaches the API server."""

    connection: http.client.HTTPSConnection | None = None  # Emulated handshakes are slow.
    token: str = ""
    folder: Path = DIR


_ACCESS = _Access()
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname = False
_UNVERIFIED.verify_mode = ssl.CERT_NONE
_DAEMONS = {}


def api(path, body=None, method=None, token=None):
    """Return the API server's answer, which is a Status on failure; nothing if it is down."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {token or _ACCESS.token}", "Content-Type": kind}
    method, data = method or ("POST" if body else "GET"), body and json.dumps(body).encode()
    for _ in range(2):  # The server closes a connection that is idle.
        try:
            _ACCESS.connection.request(method, path, data, headers)
            return json.load(_ACCESS.connection.getresponse())
        except OSError:
            _ACCESS.connection.close()
    return {}


def eventually(condition, what, seconds=LOCK_SECONDS):
    """As `wait_for`, at a pace that leaves the emulator time for the node."""
    return wait_for(lambda: condition() or time.sleep(3), seconds, what)


def _client(name, *args):
    home = ["env", "-i", f"HOME={_ACCESS.folder}"]
    return [*home, KUBERNETES / name, "--kubeconfig", _ACCESS.folder / "kubeconfig", *args]


def kubectl_command(*args):
    return _client("kubectl", *args)


def shell(text, **variables):
    """Run commands from the docs, with this cluster's kubectl on PATH."""
    env = {"PATH": f"{KUBERNETES}:/usr/bin", "HOME": str(_ACCESS.folder), **variables}
    env["KUBECONFIG"] = str(_ACCESS.folder / "kubeconfig")
    return run("sh", "-ec", text, env=env, text=True, check=False, timeout=LOCK_SECONDS)


def kubectl(*args, **options):
    return run(*kubectl_command(*args), text=True, **options)


def helm(*args):
    return run(*_client("helm", "-n", "kube-system", *args), text=True).stdout


def server_port():
    return _ACCESS.connection.port


def account(folder, bound_to=None):
    """Fill a folder as the kubelet does for the installer, with a token for that pod or node."""
    spec = {"boundObjectRef": {"apiVersion": "v1", **bound_to}} if bound_to else {}
    path = "/api/v1/namespaces/ocishim/serviceaccounts/installer/token"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "token").write_text(api(path, {"spec": spec})["status"]["token"])
    shutil.copy(_ACCESS.folder / "apiserver.crt", folder / "ca.crt")
    return folder


def count_requests(verb, *resources):
    """By the API server's own metrics."""
    lines = kubectl("get", "--raw", "/metrics").stdout.splitlines()
    counts = (line for line in lines if line.startswith("apiserver_request_total"))
    wanted = [line for line in counts if any(f'resource="{name}"' in line for name in resources)]
    return sum(float(line.split()[-1]) for line in wanted if f'verb="{verb}"' in line)


def is_ready(item):
    conditions = item.get("status", {})
    conditions = conditions.get("conditions", []) if isinstance(conditions, dict) else []
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def _connect(address, token, folder):
    """Return the option that names the kubeconfig."""
    _ACCESS.connection = http.client.HTTPSConnection(address, timeout=60, context=_UNVERIFIED)
    _ACCESS.token, _ACCESS.folder, server = token, folder, f"https://{address}"
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    folder.mkdir(mode=0o700)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return f"--kubeconfig={folder}/kubeconfig"


def _daemon(name, *args):
    with open(_ACCESS.folder / f"{name}.log", "ab") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "GOGC": "400"}  # Less work, more memory.
        _DAEMONS[name] = subprocess.Popen([KUBERNETES / name, *args], env=env, **streams)
    return _DAEMONS[name]


@contextmanager
def control_plane(folder, *, has_kubelets=True):
    """Yield QEMU's `-nic` for the node, and the arguments of `join`."""
    port, kubelet, token = free_port(), free_port(), secrets.token_hex()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    common = [_connect(f"127.0.0.1:{port}", token, folder), "--leader-elect=false"]
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "key", "2048")
    with ExitStack() as stack:

        def start(*command):
            stack.callback(stack.enter_context(_daemon(*command)).kill)

        urls = [f"--{kind}-client-urls={etcd}" for kind in ("listen", "advertise")]
        start("etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls={peer}", *urls)
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={folder}",
            f"--advertise-address={ADDRESS}",
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            "--service-cluster-ip-range=10.96.0.0/28",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--watch-cache=false",  # It needs a newer etcd.
            "--service-account-issuer=test",
            f"--service-account-key-file={folder}/key",
            f"--service-account-signing-key-file={folder}/key",
            "--kubelet-preferred-address-types=Hostname",
        )
        service = "/api/v1/namespaces/default/services/kubernetes"
        eventually(lambda: api(service).get("kind") == "Service", "the API server")
        start("kube-scheduler", *common, "--secure-port=0")
        controllers = ",".join([*CONTROLLERS, *(["nodelifecycle"] if has_kubelets else [])])
        own = [f"--controllers={controllers}", f"--root-ca-file={folder}/apiserver.crt"]
        own += [f"--service-account-private-key-file={folder}/key"]
        start("kube-controller-manager", *common, "--secure-port=0", *own)
        nic = [
            "user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.96.0.0/16,host=10.96.0.2",
            f"guestfwd=tcp:{ADDRESS}:443-cmd:{BUSYBOX} nc 127.0.0.1 {port}",
            f"hostfwd=tcp:127.0.0.1:{kubelet}-{NODE_ADDRESS}:{kubelet}",
        ]
        yield ",".join(nic), (token, kubelet)


def join(token, port, images):
    if not IS_GUEST:
        raise RuntimeError("a kubelet belongs in the guest")
    kubeconfig = _connect(ADDRESS, token, DIR)
    (DIR / "cni").mkdir()
    for path, text in {
        DIR / "kubelet.json": json.dumps({**KUBELET_CONFIG, "port": port}),
        DIR / "cni/10-pods.conf": json.dumps(CNI_CONFIG),
        Path("/etc/containerd/config.toml"): CONTAINERD_CONFIG,
        Path("/etc/systemd/system/containerd.service"): CONTAINERD_UNIT,
        Path("/proc/sys/net/ipv4/conf/eth0/proxy_arp"): "1",  # For the pods' addresses.
    }.items():
        path.write_text(text)
    for program in [*CONTAINERDS["2"].parent.iterdir(), RUNTIMES["new-runc"]]:
        Path("/usr/local/bin", program.name).symlink_to(program)
    run("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", "eth0")
    run("ip", "link", "set", "eth0", "up")
    run("ip", "route", "add", "default", "via", "10.96.0.2")
    for folder in ("/var/lib/containerd", "/var/lib/kubelet"):  # Neither works on an overlay.
        run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", folder)
    run("systemctl", "start", "containerd")
    names = [f"--hostname-override={NODE_NAME}", f"--node-ip={NODE_ADDRESS}"]
    _daemon("kubelet", kubeconfig, f"--config={DIR}/kubelet.json", *names, _RARE_STATISTICS)
    for image in images:
        run("/usr/local/bin/ctr", "-n", "k8s.io", "images", "import", "--local", image, timeout=300)
    eventually(lambda: is_ready(api(NODE)), "the node")


def restart_kubelet():
    kubelet = _DAEMONS["kubelet"]
    kubelet.terminate()
    kubelet.wait(LOCK_SECONDS)
    _daemon("kubelet", *kubelet.args[1:])


def diagnosis():
    items = api("/api/v1/events").get("items", [])
    events = sorted(
        f"{e['lastTimestamp'] or e['eventTime']} {e['involvedObject']['name']}: {e.get('message')}"
        for e in items
    )
    logs = [DIR / "kubelet.log", *Path("/var/log/pods").glob("*/*/*.log")]
    tails = [f"{log}:\n{log.read_text(errors='replace')[-1500:]}" for log in logs]
    return "\n".join([*events[-25:], *tails])
