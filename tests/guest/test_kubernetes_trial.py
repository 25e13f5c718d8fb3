"""A team tries the chart on a real node, installs it, leaves, and upgrades the last release."""

import json

import pytest

from ocishim import __version__

from ..support import rollout
from ..support.cluster import NODE, NODE_NAME, api, eventually, is_ready, kubectl
from ..support.images import BUSYBOX_IMAGE
from . import life

pytestmark = pytest.mark.long
TAINT = "ocishim/starting"


@pytest.fixture(scope="module")
def node(bed, third_release):
    with life.joined(bed, {"third": third_release}) as call:
        call.third_release, call.folder = third_release, bed.dir
        yield call


def observing_changes_nothing_and_finds_the_unprotected_pod(node):
    node(rollout.create_pod, "plain", None, runtime_class=False, period=60, edit=rollout.wakes)
    node(rollout.await_pods, "plain")
    before = node(rollout.own_files), node(rollout.node_state)
    rollout.chart("install", "observeOnly=true", "watch.enabled=true")
    status = node(rollout.await_status, state="Observing", unprotected=1)
    assert (status["isolated"], status["finding"]) == ("2-5", "container-unprotected")
    condition = rollout.await_protection("plain")
    assert (condition["status"], "observeOnly" in condition["message"]) == ("False", True)
    labels = 'namespace="default",pod="plain",container="workload"'
    node(rollout.metrics, f"ocishim_owner_protected{{{labels}}} 0")
    assert api(rollout.RUNTIME_CLASS)["kind"] == "Status"
    assert (node(rollout.own_files), node(rollout.node_state)) == before


def the_verdict_comes_by_kubectl(node):
    """An emulator is always later than 20 us."""
    result = rollout.follow_the_guide("A node's verdict", node.folder, NODE=NODE_NAME)
    assert (result.returncode, "result=fail" in result.stderr) == (1, True), result.stderr
    trace = json.loads((node.folder / "trace.json").read_text())
    assert trace["traceEvents"] and trace["metadata"]["host"] == NODE_NAME


def a_tainted_node_takes_its_first_pod_protected(node):
    kubectl("taint", "node", NODE_NAME, f"{TAINT}:NoSchedule", "other:PreferNoSchedule")
    node(rollout.delete_pods, "plain")
    node(rollout.create_pod, "first", "definitive", runtime_class=False, period=30)
    values = ["observeOnly=false", "watch.enabled=false", "defaultHandler=true"]
    pool = r"pools[0].name=radio,pools[0].nodeSelector.kubernetes\.io/os=linux"
    rollout.chart("upgrade", *values, pool, f"startupTaint={TAINT}")
    cpuset = node(rollout.await_pods, "first")["first"]
    assert set(node(rollout.probes, "first")) == {cpuset[0]} != {cpuset}
    assert [taint["key"] for taint in api(NODE)["spec"]["taints"]] == ["other"]
    assert rollout.await_protection("first")["status"] == "True"


def a_daemon_sets_pod_outlives_the_removal_of_a_pool(node):
    container = {"name": "agent", "image": BUSYBOX_IMAGE}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    template["spec"]["terminationGracePeriodSeconds"] = 1
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    api("/apis/apps/v1/namespaces/default/daemonsets", {"metadata": {"name": "a"}, "spec": spec})
    kubectl("delete", "pod", "first", "--wait=false")
    pods = f"{rollout.PODS}?labelSelector=a"
    (pod,) = eventually(lambda: [*filter(is_ready, api(pods)["items"])], "the DaemonSet's pod")
    id = pod["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
    assert node(rollout.runtime_of, id) == str(rollout.LAUNCHER)
    result = rollout.follow_the_guide("Removal")
    assert (result.returncode, "uninstalled" in result.stdout) == (0, True), result.stderr
    assert node(rollout.node_state)["library"] is False
    assert kubectl("exec", pod["metadata"]["name"], "--", "echo", "here").stdout == "here\n"
    kubectl("delete", "daemonset", "a")
    eventually(lambda: not api(rollout.PODS)["items"], "the pods to stop")


def the_last_releases_chart_is_upgraded_beside_a_probed_pod(node):
    eventually(lambda: api("/api/v1/namespaces/ocishim")["kind"] == "Status", "the namespace")
    rollout.chart("install", "image.tag=third", source=node.third_release / "examples/helm/ocishim")
    node(rollout.create_pod, "ran", "definitive")
    first, last = node(rollout.await_pods, "ran")["ran"].split("-")
    before, count = node(rollout.await_installer), len(node(rollout.probes, "ran"))
    node(rollout.start_loop, last)
    rollout.chart("upgrade", f"image.tag={__version__}")
    after = node(rollout.await_installer)
    node(rollout.stop_loop)
    masks = node(rollout.probes, "ran")
    print(len(masks) - count, "probes passed during the upgrade")
    assert (after.pop("library") != before.pop("library"), after) == (True, before)
    assert (set(masks), len(masks) > count) == ({first}, True)
    assert (node(rollout.life, "ran"), node(rollout.failed_probes, "ran")) == (
        ("Running", 0, True),
        [],
    )
    assert rollout.await_protection("ran")["status"] == "True"


STEPS = [
    observing_changes_nothing_and_finds_the_unprotected_pod,
    the_verdict_comes_by_kubectl,
    a_tainted_node_takes_its_first_pod_protected,
    a_daemon_sets_pod_outlives_the_removal_of_a_pool,
    the_last_releases_chart_is_upgraded_beside_a_probed_pod,
]


@pytest.mark.parametrize("wanted", STEPS)
def test_step(node, wanted):
    life.take(node, STEPS, wanted)
