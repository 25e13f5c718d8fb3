"""What an operator does on the cluster, and what they see.

Those that call kubectl or helm run on this machine, and the others in the guest.
"""

import json
import os
import re
import signal
import time
import zlib
from base64 import b64decode
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from urllib.error import HTTPError

from ocishim import cpulist
from ocishim.core.request import EXEC_CPUS
from ocishim.launchers import launcher
from ocishim.node import procfs

from . import tracer, workloads
from .bed import SHOW_MASK, annotations, mask_of, mask_of_pid, run
from .busy import cpus_used, follow
from .cluster import (
    LOCK_SECONDS,
    NODE,
    NODE_NAME,
    api,
    eventually,
    helm,
    is_ready,
    kubectl,
    kubectl_command,
    restart_kubelet,
    shell,
)
from .execs import spinning
from .parts import CHART, CHECKOUT, WORKAROUNDS, WORKLOADS
from .terminal import on_terminal
from .watching import scrape

EXAMPLES = CHECKOUT / "examples/kubernetes"
LAUNCHER = Path("/opt/ocishim/bin/ocishim-runtime")
CONFIG_DIR = Path("/etc/containerd")
PODS = "/api/v1/namespaces/default/pods"
RUNTIME_CLASS = "/apis/node.k8s.io/v1/runtimeclasses/ocishim"
INSTALLER = "/apis/apps/v1/namespaces/ocishim/daemonsets/installer"
_EXAMPLE_POD = Path("/run/pod.json")
_LOOPS = ExitStack()


def _label():
    return api(NODE)["metadata"]["labels"].get("ocishim/ready")


def node_state():
    configs = CONFIG_DIR.rglob("*.toml")
    return {
        "label": _label(),
        "containerd": run("systemctl", "show", "--value", "-p", "MainPID", "containerd").stdout,
        "configs": {str(path.relative_to(CONFIG_DIR)): path.read_text() for path in configs},
        "library": launcher.is_launcher(LAUNCHER) and launcher.read(LAUNCHER).library,
        "python": launcher.is_launcher(LAUNCHER) and launcher.read(LAUNCHER).settings.python,
    }


def apply_manifests(release):
    """Apply an earlier release's, and return why the scheduler holds the example pod back."""
    kubectl("apply", "-k", release / "examples/kubernetes")
    eventually(
        lambda: api("/api/v1/namespaces/default/serviceaccounts/default")["kind"] != "Status",
        "the account",
    )
    kubectl("apply", "-f", EXAMPLES / "pod.yaml")
    return why_no_node_is_selected("realtime")


def why_no_node_is_selected(name):
    def refusal():
        conditions = api(f"{PODS}/{name}")["status"].get("conditions", [{}])
        return "selector" in conditions[0].get("message", "") and conditions[0]["reason"]

    return eventually(refusal, "the scheduler")


def await_installer(ready=1):
    def is_rolled_out():
        item = api(INSTALLER)
        status = item["status"]
        is_current = status.get("observedGeneration") == item["metadata"]["generation"]
        for pod in api("/api/v1/namespaces/ocishim/pods")["items"]:
            if any(c["restartCount"] for c in pod["status"].get("containerStatuses", [])):
                raise RuntimeError(f"a pod of ours failed: {pod['status']}")
        counts = status.get("updatedNumberScheduled"), status.get("numberReady")
        return is_current and counts == (1, ready)

    eventually(is_rolled_out, "the installer")
    return node_state()


def select_node():
    api(NODE, {"metadata": {"labels": {"ocishim/install": "true"}}}, "PATCH")
    return await_installer()


def chart(verb, *settings, flags=(), source=CHART):
    flags = [*flags, *["--reuse-values"] * (verb == "upgrade")]
    helm(verb, "ocishim", source, *flags, "--set", ",".join(["checkSeconds=25", *settings]))


def uninstall_chart():
    """Return whether the RuntimeClass is left."""
    helm("uninstall", "ocishim")
    eventually(lambda: api("/api/v1/namespaces/ocishim")["kind"] == "Status", "the namespace")
    return api(RUNTIME_CLASS)["kind"] == "RuntimeClass"


def await_event(reason, *, forget=True):
    """Return its message, and forget the installer's Events so far."""
    events = "/api/v1/namespaces/default/events?fieldSelector=source%3Docishim-installer"

    def message():
        return next((e["message"] for e in api(events)["items"] if e["reason"] == reason), None)

    found = eventually(message, f"the Event {reason}")
    if forget:
        api(events, method="DELETE")
    return found


def await_status(**wanted):
    def status():
        found = api(f"/apis/ocishim.internal/v1/ocishimnodes/{NODE_NAME}").get("status")
        return isinstance(found, dict) and wanted.items() <= found.items() and found

    return eventually(status, f"the status {wanted}")


def troubleshoot(pod):
    """Return the output of the command in each row of the docs' table, by the row's check."""
    page = (CHECKOUT / "docs/kubernetes.md").read_text()
    section = page.partition("## When a pod's execs are not placed")[2].partition("\n## ")[0]
    start = re.search(r"(?ms)^```sh$(.*?)^```", section)[1]
    rows = re.findall(r"(?m)^\| (.+?) \| `(kubectl .+?)`", section)
    assert len(rows) == section.count("\n| ") - 1
    commands = dict.fromkeys(command for _, command in rows)
    results = {one: shell(f"{start}{one} 2>&1", NS="default", POD=pod) for one in commands}
    return {check: results[command].stdout for check, command in rows}


def follow_the_guide(title, folder=CHECKOUT, **variables):
    """Run the last commands of a section."""
    page = (CHECKOUT / "docs/kubernetes.md").read_text()
    section = page.partition(f"## {title}\n")[2].partition("\n## ")[0]
    commands = re.findall(r"(?ms)^```sh$(.*?)^```", section)[-1]
    return shell(f'cd "$FOLDER"{commands}', FOLDER=str(folder), **variables)


def await_protection(pod):
    """Return its condition, as the guide's command shows it."""

    def ask():
        return follow_the_guide("See that it works", NS="default", POD=pod).stdout

    return json.loads(eventually(ask, f"the condition of {pod}"))


def own_files():
    """Return all that an installer might change."""
    paths = (path for top in ("/etc", "/opt", "/usr/local/bin") for path in Path(top).rglob("*"))
    return {
        str(path): path.is_file() and not path.is_symlink() and zlib.crc32(path.read_bytes())
        for path in paths
    }


def start_loop(cpus):
    _LOOPS.enter_context(spinning(cpus, starve=False))


def stop_loop():
    _LOOPS.close()


def break_config():
    (CONFIG_DIR / "conf.d/broken.toml").write_text("[plugins\n")
    return await_event("OcishimFailed"), await_installer(ready=0)


def fix_config_and_drift():
    """Another tool takes the handler away, and a person the label."""
    for name in ("99-ocishim.toml", "broken.toml"):
        api(NODE, {"metadata": {"labels": {"ocishim/ready": None}}}, "PATCH")
        (CONFIG_DIR / "conf.d" / name).unlink()
    await_event("OcishimReady")
    eventually(_label, "the label")
    return await_installer()


def go_back_to_debians_runc():
    """It lands on a loop's CPU most often, and needs Python at each placed exec on this kernel."""
    Path("/usr/local/bin/runc").unlink()


def hide_python():
    for folder in ("/usr/bin", "/usr/local/bin"):
        for path in Path(folder).glob("python3*"):
            path.unlink()


def restart_containerd():
    run("systemctl", "restart", "containerd")


def metrics(*wanted):
    """Return those of the chart's watch, once they have all these texts."""
    pods = "/api/v1/namespaces/ocishim/pods?labelSelector=app.kubernetes.io/name%3Docishim-watch"
    (pod,) = eventually(lambda: list(filter(is_ready, api(pods)["items"])), "the watch")
    address = f"{pod['status']['podIP']}:9742"
    with suppress(HTTPError):
        raise RuntimeError(f"a client with no token gets {scrape(address)}")
    token = b64decode(api("/api/v1/namespaces/ocishim/secrets/ocishim-watch")["data"]["token"])
    for _ in range(LOCK_SECONDS // 2):
        if all(map((text := scrape(address, token.decode())).__contains__, wanted)):
            return text
        time.sleep(2)
    raise TimeoutError(text)


def patch_node_as_installer(patch):
    token = next(Path("/var/lib/kubelet/pods").glob("*/volumes/*/account/token")).read_text()
    return api(NODE, patch, "PATCH", token).get("message")


def example_pod():
    return kubectl("create", "--dry-run=client", "-ojson", "-f", EXAMPLES / "pod.yaml").stdout


def keep_example_pod(text):
    _EXAMPLE_POD.write_text(text)


def create_pod(name, mode, *, cpus="2", runtime_class=True, notes=(), period=8, edit=None):
    """Create the example pod once more, with a probe that keeps a list of its masks."""
    spec = json.loads(_EXAMPLE_POD.read_text())
    spec["metadata"] = {"name": name, "annotations": {**annotations(mode), **dict(notes)}}
    (container,) = spec["spec"]["containers"]
    container["resources"]["limits"]["cpu"] = cpus
    probe = container["readinessProbe"]
    probe["exec"]["command"][-1] = " ".join(SHOW_MASK) + " >>/tmp/probes"
    probe.update(periodSeconds=period, timeoutSeconds=60, failureThreshold=1)
    if not runtime_class:
        del spec["spec"]["runtimeClassName"]
    if edit:
        edit(spec["spec"])
    _create(spec)


def _create(pod):
    if (answer := api(PODS, pod))["kind"] != "Pod":
        raise RuntimeError(answer)


def _has_started(name):
    """A kubelet fails a pod that it sees before its node's new label (Kubernetes' issue 133997)."""
    pod = api(f"{PODS}/{name}")
    if pod.get("kind") != "Pod" or pod["status"]["phase"] != "Failed":
        return is_ready(pod)
    if pod["status"].get("reason") != "NodeAffinity":
        raise RuntimeError(f"the pod {name} failed: {pod['status']}")
    delete_pods(name)
    metadata = {"name": name, "annotations": pod["metadata"].get("annotations")}
    _create({"metadata": metadata, "spec": {**pod["spec"], "nodeName": None}})
    WORKAROUNDS["pods made again, as their kubelet had yet to see its node's label"] += 1
    return False


def workarounds():
    return WORKAROUNDS


def await_pods(*names):
    """Return each pod's cpuset."""
    for name in names:
        eventually(partial(_has_started, name), f"the pod {name}")
    return {name: mask_of(Path(f"/proc/{_pid(name)}/status").read_text()) for name in names}


def delete_pods(*names):
    """Return the pods that are left."""
    for name in names:
        api(f"{PODS}/{name}", method="DELETE")

    def left():
        return {pod["metadata"]["name"] for pod in api(PODS)["items"]}

    eventually(lambda: left().isdisjoint(names), f"{names} to go")
    return left()


@cache
def _state_file(name):
    id = api(f"{PODS}/{name}")["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
    return Path(f"/run/containerd/runc/k8s.io/{id}/state.json")


@cache
def _pid(name):
    return json.loads(_state_file(name).read_text())["init_process_pid"]


def probes(name, file="probes"):
    text = Path(f"/proc/{_pid(name)}/root/tmp/{file}").read_text()
    return [mask_of(line) for line in text.splitlines()]


def last_probe(name):
    return eventually(lambda: probes(name, "last-probe"), "a probe")[0]


def next_probes(name, count):
    start, seconds = len(probes(name)), LOCK_SECONDS + 20 * count
    eventually(lambda: len(probes(name)) >= start + count, f"probes of {name}", seconds)
    return probes(name)[start:]


def failed_probes(*names):
    events = api("/api/v1/namespaces/default/events")["items"]
    ours = (event for event in events if event["involvedObject"]["name"] in names)
    bad = (event["message"] for event in ours if event["reason"] in ("Unhealthy", "Killing"))
    # The kubelet does not count a probe that it could not send to a containerd that restarts.
    return [message for message in bad if "probe errored" not in message]


def life(name):
    status = api(f"{PODS}/{name}")["status"]
    return (
        status["phase"],
        status["containerStatuses"][0]["restartCount"],
        procfs.is_alive(_pid(name)),
    )


def kubectl_execs(name):
    """Return the mask and the exit status, without a terminal and with one."""
    command = ["--", "sh", "-c", " ".join(SHOW_MASK) + "; [ -t 0 ] && exit 4; exit 3"]
    plain = kubectl("exec", name, *command, check=False)
    status, output = on_terminal(kubectl_command("exec", "-it", name, *command))
    return [(mask_of(plain.stdout), plain.returncode), (mask_of(output), status)]


def _other_cpus(name):
    return sorted(cpulist.parse(await_pods(name)[name]))[1:]


def probes_beside_loops(name, count):
    with spinning(",".join(map(str, _other_cpus(name)))):
        return next_probes(name, count)


def probe_once_the_cpuset_is(name, cpuset):
    eventually(lambda: mask_of_pid(_pid(name)) == cpuset, f"the cpuset {cpuset}")
    return next_probes(name, 2)[-1]  # The first may have begun before.


def listed_by_ocishim():
    rows = json.loads(run("/usr/local/bin/ocishim", "list", "--json").stdout)["containers"]
    return {(row["pod"], row["container"]): (row["cpuset"], row["cpus"]) for row in rows}


def probes_of_a_busy_pod(name, count):
    """Spin on all of its CPUs, and restart the kubelet halfway.

    Returns the probes' masks, the CPUs that its shim and they touched, and the workload's mask.
    """
    state, init = _state_file(name), _pid(name)
    cgroup = Path(json.loads(state.read_text())["cgroup_paths"][""])
    with tracer.tracing() as trace:
        follow(trace, procfs.threads(procfs.parent(init)))
        start = len(probes(name))
        with spinning(mask_of_pid(init), cgroup):
            next_probes(name, count // 2)
            before = state.stat().st_mtime_ns
            restart_kubelet()
            eventually(lambda: state.stat().st_mtime_ns != before, "the kubelet's update")
            next_probes(name, count - count // 2)
        touched = cpus_used(trace)
    return probes(name)[start:], touched, mask_of_pid(init)


def burst(spec):
    """An `edit` that makes a pod Burstable."""
    spec["containers"][0]["resources"]["requests"] = {"cpu": "100m"}


def wakes(spec):
    """An `edit` that makes a pod sleep and wake."""
    loop = "mkfifo /tmp/never; while :; do read -t 0.5 <>/tmp/never; done"
    spec["containers"][0]["command"] = ["sh", "-c", loop]


def runtime_of(id):
    return Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", id, "runtime").read_text()


def life_of_testpmd(name, choice, *, probes):
    """Return its threads, the masks of its probes, and the CPUs that its shim and they touched.

    With no `choice` the pod knows nothing of ocishim.
    """

    def edit(spec):
        (container,) = spec["containers"]
        container["command"] = workloads.testpmd_command("from the cpuset file")
        container["resources"]["limits"]["memory"] = "512Mi"
        folders = workloads.FOLDERS
        spec["volumes"] = [{"name": n, "hostPath": {"path": str(WORKLOADS / n)}} for n in folders]
        container["volumeMounts"] = [{"name": n, "mountPath": f"/{n}"} for n in folders]

    asks = {"notes": {EXEC_CPUS: choice}} if choice else {"runtime_class": False}
    create_pod(name, choice and "definitive", period=1 if probes else 30, edit=edit, **asks)
    await_pods(name)
    threads = workloads.threads_once_it_polls(init := _pid(name), LOCK_SECONDS)
    next_probes(name, 1 if probes else 0)  # That one may have begun before testpmd did.
    with tracer.tracing() as trace:
        follow(trace, procfs.threads(procfs.parent(init)))
        masks = next_probes(name, probes)
        touched = cpus_used(trace)
    assert workloads.threads_once_it_polls(init) == threads
    return threads, masks, touched


def probe_after_containerd_restarts(name):
    restart_containerd()
    return next_probes(name, 2)[-1], mask_of_pid(_pid(name))


def probe_after_a_crash(name):
    def is_back():
        (container,) = api(f"{PODS}/{name}")["status"]["containerStatuses"]
        return container["restartCount"] and container["ready"]

    os.kill(_pid(name), signal.SIGKILL)
    eventually(is_back, f"a new container of {name}")
    _state_file.cache_clear()
    _pid.cache_clear()
    return probes(name)[-1]


def probe_stalls_beside_loops(name):
    """Whether a probe's init waits for a loop's CPU for 10 s, during which no probe passes."""
    cpus = _other_cpus(name)

    def starved():
        inits = [t for t in map(procfs.task, procfs.pids()) if t and t.name.startswith("runc:")]
        threads = (procfs.task(tid) for init in inits for tid in procfs.threads(init.pid))
        return {t.pid for t in threads if t and t.state == "R" and t.cpu in cpus}

    with spinning(",".join(map(str, cpus))):
        stuck = eventually(starved, "a probe to land behind a loop")
        before = probes(name)
        time.sleep(10)
        return bool(stuck & starved()) and probes(name) == before
