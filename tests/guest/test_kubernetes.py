"""A node's life on a real cluster with containerd 2. A test is one step of that life.

The pod "definitive" owns CPUs 4-5, and is probed from the first release's install to the removal.
"""

import pytest

from ocishim import __version__
from ocishim.core.request import EXEC_CPUS, MODES

from ..conftest import require
from ..support import cluster, rollout
from ..support.parts import WORKLOADS
from . import life
from .conftest import PROBES

pytestmark = pytest.mark.long
UNTOUCHED = {"config.toml": cluster.CONTAINERD_CONFIG}
STEPS = []


def step(function):
    STEPS.append(function)
    return function


@pytest.fixture(scope="module")
def node(bed, first_release, second_release):
    with life.joined(bed, {"0.1.0": first_release, "0.2.0": second_release}) as call:
        call.first_release, call.second_release = first_release, second_release
        yield call


def first(cpuset):
    return cpuset.split("-")[0]


def assert_is_unharmed(node):
    node(rollout.next_probes, "definitive", 1)
    assert set(node(rollout.probes, "definitive")) == {"4"}
    assert node(rollout.life, "definitive") == ("Running", 0, True)
    assert node(rollout.failed_probes, "definitive") == []


@step
def pods_wait_for_a_node_with_the_handler(node):
    assert rollout.apply_manifests(node.first_release) == "Unschedulable"
    assert node(rollout.node_state)["library"] is False


@step
def the_first_release_prepares_a_selected_node(node):
    assert "# BEGIN ocishim" in node(rollout.select_node)["configs"]["config.toml"]
    cpuset = node(rollout.await_pods, "realtime")["realtime"]
    assert (cpuset, node(rollout.last_probe, "realtime")) == ("2-3", "2")
    node(rollout.create_pod, "definitive", "definitive", period=30)
    assert node(rollout.await_pods, "definitive") == {"definitive": "4-5"}
    node(rollout.delete_pods, "realtime")


@step
def the_second_releases_chart_takes_over(node):
    before = node(rollout.node_state)
    values = ["install.sharedCpus=1", "admission.sharedNamespaces={default}"]
    flags = ["--take-ownership", "--force-conflicts"]
    rollout.chart(
        "install", *values, flags=flags, source=node.second_release / "examples/helm/ocishim"
    )
    after = node(rollout.await_installer)
    assert after["label"] == "true"
    assert all(after[key] != before[key] for key in ("containerd", "library"))
    assert "SystemdCgroup = true" in after["configs"].pop("conf.d/99-ocishim.toml")
    assert after["configs"] == UNTOUCHED
    assert_is_unharmed(node)


@step
def an_upgrade_with_the_old_values_restarts_nothing(node):
    before, count = node(rollout.node_state), len(node(rollout.probes, "definitive"))
    node(rollout.start_loop, "5")
    rollout.chart("upgrade", flags=["--force-conflicts"])
    after = node(rollout.await_installer)
    node(rollout.stop_loop)
    print(len(node(rollout.probes, "definitive")) - count, "probes passed during the upgrade")
    assert after.pop("library") != before.pop("library")
    assert after == before
    assert_is_unharmed(node)
    status = node(rollout.await_status, state="Ready", version=__version__)
    keys = ("isolated", "offered", "protected", "unprotected")
    assert [status[key] for key in keys] == ["2-5", "1", 1, 0], status


@step
def kubectl_alone_says_why_a_pod_is_unprotected(node):
    node(rollout.create_pod, "careless", "definitive", runtime_class=False, period=60)
    assert node(rollout.await_pods, "careless") == {"careless": "2-3"}
    node(rollout.await_status, protected=1, unprotected=1, finding="container-unprotected")
    node(rollout.await_event, "OcishimUnprotected", forget=False)
    said = rollout.troubleshoot("careless")
    print(*dict.fromkeys(said.values()), sep="\n")
    expected = [
        "Successfully assigned",
        "OcishimUnprotected",
        "container-unprotected",
        "<none>",
        "not through ocishim",
        "cpuset     2-3",
        "[container-unprotected]",
        "exec(s) through",
        "FAIL: ran on or was queued for isolated CPU",
    ]
    assert [
        words for words, text in zip(expected, said.values(), strict=True) if words not in text
    ] == []
    node(rollout.delete_pods, "careless")


@step
def the_installer_may_change_nothing_else_of_the_node(node):
    for patch in ({"metadata": {"labels": {"x": "y"}}}, {"spec": {"unschedulable": True}}):
        assert "only the label ocishim/ready" in node(rollout.patch_node_as_installer, patch)


@step
def the_charts_watch_names_a_probe(node):
    rollout.chart("upgrade", "watch.enabled=true", flags=["--force-conflicts"])
    pod = 'namespace="default",pod="definitive",container="workload"'
    probe = f'cpu="4",kind="task",source="exec",name="sh",{pod}'
    text = node(rollout.metrics, probe, 'ocishim_doctor_findings{id="promise"')
    assert f'ocishim_cpu_owner{{cpu="5",{pod}}} 1' in text
    assert 'result="unplaced"} 0' in text and 'result="placed"} 0' not in text, text
    assert 'severity="error"' not in text, text
    rollout.chart("upgrade", "watch.enabled=false", flags=["--force-conflicts"])


@step
def a_busy_pod_and_a_kubelet_restart_while_the_installer_fails(node):
    notes = {f"{EXEC_CPUS}/workload": "shared"}
    node(rollout.create_pod, "busy", "definitive", notes=notes, period=1)
    assert node(rollout.await_pods, "busy") == {"busy": "2-3"}
    listed = node(rollout.listed_by_ocishim)
    assert (listed["busy", "workload"], listed["busy", None]) == (("1-3", [1]), ("0-1,6", []))
    before = node(rollout.node_state)
    message, failing = node(rollout.break_config)
    assert "broken.toml is not valid TOML" in message and failing["label"] == "true"

    masks, touched, workload = node(rollout.probes_of_a_busy_pod, "busy", PROBES)
    print(f"{len(masks)} probes touched CPUs {sorted(touched)}")
    assert (set(masks), len(masks) >= PROBES, workload) == ({"1"}, True, "2-3")
    assert 1 in touched and touched <= {0, 1, 6}
    assert node(rollout.failed_probes, "busy") == []
    assert_is_unharmed(node)

    assert node(rollout.fix_config_and_drift) == before
    assert node(rollout.probe_after_containerd_restarts, "busy") == ("1", "2-3")
    node(rollout.delete_pods, "busy")


@step
def dpdk_testpmd_polls_where_it_does_without_ocishim(node):
    require(WORKLOADS)
    node.bare_testpmd, *_ = node(rollout.life_of_testpmd, "bare-dpdk", None, probes=0)
    node(rollout.delete_pods, "bare-dpdk")
    assert_testpmd_is_as_bare(node, "dpdk", "shared")
    node(rollout.delete_pods, "dpdk")


def assert_testpmd_is_as_bare(node, name, choice):
    ours, masks, touched = node(rollout.life_of_testpmd, name, choice, probes=PROBES)
    print(f"testpmd's threads: {ours}; {len(masks)} probes touched CPUs {sorted(touched)}")
    assert ours == node.bare_testpmd and ("rte-worker-3", "3", True) in ours
    assert (set(masks), len(masks) >= PROBES) == ({"1"}, True)
    assert 1 in touched and touched <= {0, 1, 6}


@step
def an_unannotated_pod_is_untouched(node):
    node(rollout.create_pod, "unannotated", None, cpus="300m", period=4)
    node(rollout.await_pods, "unannotated")
    assert node(rollout.next_probes, "unannotated", 2)[-1] == "0-3,6"
    node(rollout.delete_pods, "unannotated")


@step
def a_cpuset_that_the_cpu_manager_changes_is_followed(node):
    """The shared pool has isolated CPUs until Guaranteed pods have taken the last of them."""
    node(rollout.create_pod, "shared", "definitive", cpus="300m")
    assert node(rollout.await_pods, "shared") == {"shared": "0-3,6"}
    assert node(rollout.probes, "shared")[-1] == "0"
    node(rollout.create_pod, "temporary", "temporary")
    assert node(rollout.probe_once_the_cpuset_is, "shared", "0-1,6") == "0-1,6"
    node(rollout.delete_pods, "shared")


def right_mask(node, mode):
    cpuset = node(rollout.await_pods, mode)[mode]
    return cpuset if mode == "temporary" else first(cpuset)


@step
def kubectl_exec_and_probes(node):
    for mode in MODES:
        mask = right_mask(node, mode)
        assert rollout.kubectl_execs(mode) == [(mask, 3), (mask, 4)]
        assert set(node(rollout.probes, mode)) == {mask}


@step
def probes_pass_beside_real_time_loops(node):
    for mode in MODES:
        assert set(node(rollout.probes_beside_loops, mode, 3)) == {right_mask(node, mode)}
        assert node(rollout.failed_probes, mode) == []


@step
def removal_waits_for_running_pods(node):
    node(rollout.delete_pods, "temporary")
    rollout.chart("upgrade", "state=absent", flags=["--force-conflicts"])
    assert "definitive" not in node(
        rollout.await_event, "OcishimPodsRemain"
    )  # Tenants may read it.
    assert "default/definitive" in node(rollout.await_status, state="PodsRemain")["message"]
    assert_is_unharmed(node)
    assert node(rollout.node_state)["label"] == "true"
    assert node(rollout.probe_after_a_crash, "definitive") == "4"
    node(rollout.create_pod, "late", "definitive")
    assert rollout.why_no_node_is_selected("late") == "Unschedulable"
    assert node(rollout.delete_pods, "late", "definitive") == set()
    after = node(rollout.await_installer)
    assert (after["label"], after["library"], after["configs"]) == (None, False, UNTOUCHED)
    assert rollout.uninstall_chart() is False


@step
def probes_stall_without_ocishim(node):
    node(rollout.go_back_to_debians_runc)
    node(rollout.create_pod, "bare", "definitive", runtime_class=False, period=4)
    assert node(rollout.probe_stalls_beside_loops, "bare")


@step
def one_install_protects_a_node_that_has_no_python(node):
    node(rollout.hide_python)
    before = node(rollout.node_state)
    values = ["defaultHandler=true", "install.auto=true"]
    rollout.chart("install", *values, "restart.policy=manual")
    assert "systemctl restart containerd" in node(rollout.await_event, "OcishimRestartNeeded")
    waiting = node(rollout.node_state)
    assert (waiting["label"], waiting["containerd"]) == (None, before["containerd"])
    node(rollout.restart_containerd)
    node(rollout.create_pod, "plain", None, runtime_class=False, period=4)
    after = node(rollout.await_installer)
    assert after["label"] == "true" and after["python"].startswith("/opt/ocishim/python/")
    cpuset = node(rollout.await_pods, "plain")["plain"]
    assert set(node(rollout.next_probes, "plain", 1)) == {cpuset}  # It only sleeps.
    node(rollout.await_status, offered="1")
    node(rollout.delete_pods, "plain", "bare")


@step
def dpdk_and_an_ordinary_pod_under_auto(node):
    node(rollout.create_pod, "ordinary", None, cpus="300m", runtime_class=False, edit=rollout.burst)
    node(rollout.await_pods, "ordinary")
    assert_testpmd_is_as_bare(node, "plain-dpdk", None)
    assert set(node(rollout.probes, "ordinary")) == {"0-1,6"}
    assert node(rollout.failed_probes, "plain-dpdk", "ordinary") == []
    node(rollout.await_status, protected=1, unprotected=0)


@step
def an_uninstall_alone_leaves_what_running_pods_need(node):
    before = node(rollout.node_state)
    assert rollout.uninstall_chart() is True
    assert node(rollout.node_state) == before


@pytest.mark.parametrize("wanted", STEPS)
def test_step(node, wanted):
    life.take(node, STEPS, wanted)
