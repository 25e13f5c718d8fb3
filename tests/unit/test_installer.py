"""The installer's loop, with an API in memory. tests/host/test_fleet.py has the real one."""

import time

import pytest

from ocishim import __version__
from ocishim.engines.containerd.distributions import K0S
from ocishim.kubernetes import loop, steps
from ocishim.kubernetes.api import ApiError
from ocishim.kubernetes.cluster import Protection

from ..support.installer import NOWHERE, MemoryApi, SimulatedNode, installer, simulating

LEASE = "/apis/coordination.k8s.io/v1/namespaces/ocishim/leases/ocishim-restart-0"
PODS = {"gone": "Protected", "ran": "Unprotected", "fine": "Protected"}
DAEMON_SETS = "/apis/apps/v1/namespaces/ocishim/daemonsets"


class Fleet(MemoryApi):
    def add(self, name, node=None, **options):
        """Return a node's installer, which has the node as `node`."""
        if f"/api/v1/nodes/{name}" not in self.objects:
            self.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "uid": f"uid-{name}"}})
        made = installer(self, name, node := node or SimulatedNode(), **options)
        made.node = node
        return made

    def label(self, name, labels):
        self.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": labels}})

    def is_ready(self, name):
        return "ocishim/ready" in self.objects[f"/api/v1/nodes/{name}"]["metadata"].get(
            "labels", {}
        )

    def status(self, name):
        return self.objects[f"/apis/ocishim.internal/v1/ocishimnodes/{name}"]["status"]

    def conditions(self, name):
        return {one["type"]: one["status"] for one in self.status(name)["conditions"]}

    def events(self):
        return [(event["type"], event["reason"]) for event in self.below("events")]

    def holder(self):
        return self.objects[LEASE]["spec"].get("holderIdentity")


@pytest.fixture
def fleet(monkeypatch):
    """Time passes only when someone sleeps."""
    fleet = Fleet()
    fleet.sleeps, start = [], time.time()
    monkeypatch.setattr(time, "sleep", fleet.sleeps.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(fleet.sleeps))
    monkeypatch.setattr(time, "time", lambda: start + sum(fleet.sleeps))
    monkeypatch.setattr(time, "gmtime", lambda real=time.gmtime: real(time.time()))
    with simulating():
        yield fleet


def states(*installers):
    return [each.round().state for each in installers]


def test_a_node_becomes_ready_and_then_only_reads(fleet):
    a = fleet.add("a", pool="radio", default_handler=True)
    assert states(a) == ["Ready"]
    assert a.node == SimulatedNode(has_launcher=True, on_disk=True, loaded=True, restarts=1)
    assert fleet.conditions("a") == {"Ready": "True", "Removed": "False"}
    assert fleet.status("a") | {"conditions": None} == {
        "conditions": None,
        "daemonSet": "installer-radio",
        "pool": "radio",
        "installer": "installer-of-a",
        "version": __version__,
        "state": "Ready",
        "message": f"containerd runs {NOWHERE}",
        "isolated": "4-63",
    }
    assert (fleet.is_ready("a"), fleet.holder()) == (True, None)
    fleet.requests.clear()
    a.pause(2 * loop.EVENT_SECONDS)
    assert states(a) == ["Ready"]
    assert [method for method, _ in fleet.requests] == ["GET"] * 3
    assert (fleet.events(), a.node.restarts) == ([("Normal", "OcishimReady")], 1)
    a.leave()
    assert (fleet.status("a")["state"], "installer" in fleet.status("a")) == ("NoInstaller", False)
    assert fleet.conditions("a") == {"Ready": "Unknown", "Removed": "False"}


def test_a_node_with_no_isolated_cpu_is_left_alone(fleet):
    a = fleet.add("a", SimulatedNode(has_isolated_cpus=False))
    assert states(a) == ["NotIsolated"]
    assert (a.node, fleet.is_ready("a")) == (SimulatedNode(has_isolated_cpus=False), False)


def test_a_node_that_fails_keeps_its_turn_and_halts_the_others(fleet):
    bad, good = fleet.add("bad", SimulatedNode(can_restart=False)), fleet.add("good")
    for _ in range(3):
        assert states(bad, good) == ["Failed", "WaitingForTurn"]
        time.sleep(600)
    assert (fleet.holder(), good.node.on_disk, fleet.is_ready("bad")) == ("bad", None, False)
    bad.node.can_restart = True
    assert states(good, bad, good) == ["WaitingForTurn", "Ready", "Ready"]


def test_the_turn_of_a_node_that_has_gone_lapses(fleet):
    gone, next_one = fleet.add("gone", SimulatedNode(can_restart=False)), fleet.add("next")
    assert states(gone) == ["Failed"]
    time.sleep(890)
    assert "waits for that of another node;" in next_one.round().message
    assert "waits for that of gone;" in next_one.round().message
    time.sleep(20)
    assert states(next_one) == ["Ready"]


def test_a_turn_that_is_dated_far_ahead_holds_no_one_up(fleet):
    states(fleet.add("liar", SimulatedNode(can_restart=False)))
    fleet.objects[LEASE]["spec"]["renewTime"] = "2099-01-01T00:00:00.000000Z"
    assert states(fleet.add("next")) == ["Ready"]


@pytest.mark.parametrize(("slots", "restarting"), [(0, 3), (1, 1), (2, 2)])
def test_as_many_restart_as_there_are_turns(fleet, slots, restarting):
    nodes = [fleet.add(name, SimulatedNode(can_restart=False), slots=slots) for name in "abc"]
    assert states(*nodes) == ["Failed"] * restarting + ["WaitingForTurn"] * (3 - restarting)


@pytest.mark.parametrize("write", ["POST", "PUT"])
def test_of_two_nodes_that_ask_at_once_one_gets_the_turn(fleet, write):
    if write == "PUT":
        states(fleet.add("earlier"))
    slow, quick = fleet.add("slow"), fleet.add("quick", SimulatedNode(can_restart=False))

    def come_first(method, path):
        if method == write and "leases" in path:
            fleet.before = lambda *_: None
            quick.round()

    fleet.before = come_first
    assert (states(slow), fleet.holder()) == (["WaitingForTurn"], "quick")


def test_a_new_pod_ends_the_turn_that_an_earlier_one_has_left(fleet):
    node = SimulatedNode(can_restart=False)
    assert states(fleet.add("a", node)) == ["Failed"]
    node.loaded = node.on_disk
    assert (states(fleet.add("a", node)), fleet.holder()) == (["Ready"], None)


def test_the_pause_is_over_before_the_turn_is(fleet):
    states(fleet.add("a", pause=30))
    assert (fleet.sleeps, fleet.holder()) == ([30], None)


def test_nodes_that_wait_ask_at_different_times(fleet):
    states(fleet.add("holder", SimulatedNode(can_restart=False)), waiting := fleet.add("waiting"))
    for _ in range(20):
        waiting.pause(60)
    assert len(set(fleet.sleeps)) == 20 and all(30 <= seconds <= 90 for seconds in fleet.sleeps)


@pytest.mark.parametrize(("mode", "restarts"), [("none", 1), ("control-group", 0), ("mixed", 0)])
def test_no_restart_ends_the_pods(fleet, mode, restarts):
    a = fleet.add("a", SimulatedNode(kill_mode=mode))
    outcome = a.round()
    assert (a.node.restarts, f"KillMode={mode}" in outcome.message) == (restarts, not restarts)


def test_a_containerd_that_ignores_the_handler_is_restarted_four_times_an_hour(fleet):
    a = fleet.add("a", SimulatedNode(reads_config=False))
    assert "restarted, but not with" in a.round().message
    assert (set(states(*[a] * 9)), a.node.restarts) == ({"Failed"}, 4)
    time.sleep(3601)
    assert (states(a), a.node.restarts, fleet.is_ready("a")) == (["Failed"], 5, False)


@pytest.mark.parametrize(("node", "on_disk"), [({}, False), ({"distribution": K0S}, None)])
def test_a_manual_restart_waits_for_the_label(fleet, node, on_disk):
    """k0s restarts at any write."""
    a = fleet.add("a", SimulatedNode(**node), may_restart=False)
    assert (states(a), a.node.on_disk, a.node.restarts) == (["RestartNeeded"], on_disk, 0)
    fleet.label("a", {steps.RESTART_LABEL: "allowed"})
    assert (states(a), a.node.restarts) == (["Ready"], 1)


@pytest.mark.parametrize("by_label", [False, True])
def test_a_removal_waits_for_the_pods_and_tells_no_tenant_their_names(fleet, tmp_path, by_label):
    node, options = SimulatedNode(pods=["telco/ran"]), {"launcher": tmp_path}
    states(fleet.add("a", node, default_handler=True, **options))
    fleet.label("a", {loop.STATE_LABEL: "absent" if by_label else None})
    a = fleet.add("a", node, removes=not by_label, **options)
    assert (states(a), node.loaded, fleet.is_ready("a")) == (["PodsRemain"], False, True)
    assert "telco/ran" in fleet.status("a")["message"]
    assert "telco/ran" not in str(fleet.below("events"))
    steps.uninstall.retire.assert_not_called()
    node.pods.clear()
    assert (states(a, a), node.loaded, fleet.is_ready("a")) == (["Removed"] * 2, None, False)
    steps.uninstall.retire.assert_called_once_with(tmp_path.parents[1], tmp_path.name)
    a.leave()
    assert (fleet.status("a")["state"], "isolated" in fleet.status("a")) == ("Removed", False)


def test_a_node_that_two_pools_select_stays_with_the_first(fleet):
    for pool in ("left", "right"):
        spec = {"template": {"spec": {"nodeSelector": {pool: "yes"}}}}
        fleet.call("POST", DAEMON_SETS, {"metadata": {"name": f"installer-{pool}"}, "spec": spec})
    node = SimulatedNode()
    left, right = (fleet.add("a", node, pool=pool) for pool in ("left", "right"))
    fleet.label("a", {"left": "yes", "right": "yes"})
    assert states(left, right, left) == ["Ready", "PoolConflict", "Ready"]
    right.leave()
    assert [fleet.status("a")[key] for key in ("state", "conflict")] == ["Ready", "installer-right"]
    fleet.label("a", {"right": None})
    assert (states(left), "conflict" in fleet.status("a")) == (["Ready"], False)
    fleet.label("a", {"left": None, "right": "yes"})
    assert (states(right), fleet.status("a")["pool"]) == (["Ready"], "right")


def test_an_unprotected_pod_is_told_every_half_hour(fleet):
    pods = [Protection("telco", name, "uid", why, "Why.") for name, why in PODS.items()]
    for name in ("ran", "fine"):
        fleet.call(
            "POST", f"/api/v1/namespaces/telco/pods/{name}", {"metadata": {"name": "status"}}
        )
    a = fleet.add("a", SimulatedNode(protections=pods))
    for _ in range(4):
        a.round()
        a.pause(1000)
    assert fleet.events() == [("Normal", "OcishimReady"), *[("Warning", "OcishimUnprotected")] * 2]
    found = [pod["status"]["conditions"][0]["status"] for pod in fleet.below("pods")]
    patches = [path for method, path in fleet.requests if method == "PATCH" and "/ran/" in path]
    assert (found, len(patches)) == (["False", "True"], 1)
    assert fleet.below("telco/events")[0]["involvedObject"] == {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": "telco",
        "name": "ran",
        "uid": "uid",
    }


def test_nothing_is_changed_by_an_installer_that_may_not_label_its_node(fleet):
    def forbid(method, path):
        if method == "PATCH" and "/nodes/" in path:
            raise ApiError("forbidden", "apply the manifests", 403)

    a, fleet.before = fleet.add("a"), forbid
    assert (states(a), a.node) == (["Failed"], SimulatedNode())
    assert fleet.events() == [("Warning", "OcishimFailed")]


@pytest.mark.parametrize(
    ("removes", "has_launcher", "state"),
    [(False, False, "Observing"), (True, False, "Removed"), (True, True, "Failed")],
)
def test_an_observer_changes_nothing(fleet, removes, has_launcher, state):
    a = fleet.add("a", SimulatedNode(has_launcher=has_launcher), observes=True, removes=removes)
    assert (states(a), a.node) == ([state], SimulatedNode(has_launcher=has_launcher))
    assert [
        path for method, path in fleet.requests if method == "PATCH" and "/nodes/" in path
    ] == []
    steps.uninstall.retire.assert_not_called()


def test_the_taint_goes_only_when_the_handler_works_and_takes_no_other_along(fleet):
    a = fleet.add("a", SimulatedNode(can_restart=False), startup_taint="starting")
    node = fleet.objects["/api/v1/nodes/a"]
    node["spec"] = {"taints": [{"key": "starting"}, {"key": "other"}]}
    assert (states(a), len(fleet.objects["/api/v1/nodes/a"]["spec"]["taints"])) == (["Failed"], 2)
    a.node.can_restart = True
    assert states(a) == ["Ready"]
    assert fleet.objects["/api/v1/nodes/a"]["spec"] == {"taints": [{"key": "other"}]}


@pytest.mark.parametrize(("pods", "has_launcher"), [([], False), ([], True), (["a/b"], True)])
def test_a_node_that_has_lost_its_isolation_keeps_the_label_only_for_its_pods(
    fleet, pods, has_launcher
):
    states(fleet.add("a"))
    node = SimulatedNode(has_isolated_cpus=False, has_launcher=has_launcher, pods=pods)
    assert (states(fleet.add("a", node)), fleet.is_ready("a")) == (["NotIsolated"], bool(pods))


def test_a_node_with_no_containerd_is_removed(fleet):
    a = fleet.add("a", SimulatedNode(has_containerd=False), removes=True)
    a.node.setup = None
    assert (states(a), fleet.conditions("a")["Removed"]) == (["Removed"], "True")


@pytest.mark.parametrize("removes", [False, True])
def test_the_launcher_is_repaired_while_the_api_server_is_away(fleet, removes):
    def fail(*_):
        raise ApiError("no answer", "wait")

    states(a := fleet.add("a"))
    fleet.label("a", {loop.STATE_LABEL: "absent" if removes else None})
    states(a)
    a.node.has_launcher, fleet.before = False, fail
    assert (states(a), a.node.has_launcher) == (["Failed"], not removes)


def test_a_long_fix_is_cut_before_its_command(fleet):
    states(a := fleet.add("a"))
    a.cluster.set_status({"fix": f"Run `a`, then `rm -r /{'x' * 1000}`.", "problem": "y" * 1001})
    assert fleet.status("a")["fix"] == "Run `a`, then ..."
    assert fleet.status("a")["problem"] == "y" * 997 + "..."
