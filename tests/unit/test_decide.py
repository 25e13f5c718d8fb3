"""Single cases of the one decision, which real runtimes otherwise show only to root."""

import json
from itertools import combinations

import pytest

from ocishim.core.decide import HOPELESS, NO_WORKLOAD, OWN_AFFINITY, decide
from ocishim.core.load import Load
from ocishim.core.request import EXEC_CPUS, TRANSITION, read_request

from ..support.facts import make_facts

OWNER = {"cpuset": {4, 5}, "isolated": {4, 5}}


def test_only_runc_finds_an_affinity_in_config_json_by_itself():
    process = {"execCPUAffinity": {"initial": "5"}}
    runc, crun = (
        decide(make_facts(version, **OWNER, config_process=process))
        for version in ("runc 1.4.1", "crun 1.27")
    )
    assert (runc.outcome.cause, crun.outcome.initial) == (OWN_AFFINITY, {5})


@pytest.mark.parametrize("is_hopeless", [False, True])
def test_idle_refuses_only_an_exec_that_would_hang(is_hopeless):
    facts = make_facts("runc 1.4.1", **OWNER, choice="idle")
    facts.load = Load({4: frozenset(), 5: frozenset()})
    facts.load.is_hopeless = is_hopeless
    assert decide(facts).is_skipped_for(HOPELESS) == is_hopeless


@pytest.mark.parametrize("version", ["runc 1.4.1", "crun 1.27"])
def test_an_exec_by_flags_keeps_its_user(version):
    args, process = ["exec", "--user", "7:8", "c", "true"], {"user": {"uid": 0, "gid": 0}}
    facts = make_facts(version, **OWNER, args=args, config_process=process)
    assert json.loads(decide(facts).outcome.process_text)["user"] == {"uid": 7, "gid": 8}


@pytest.mark.parametrize(
    ("cpuset", "has_workload", "offer", "choice", "eligible", "adds"),
    [
        ({2, 3, 4}, True, (), "housekeeping", {2, 3}, set()),
        ({4, 5}, False, {1}, "waiting", {4, 5}, set()),
        ({4, 5}, True, {1}, "shared", {1}, {1}),
        ({4, 5}, True, (), "idle", {4}, set()),
    ],
)
def test_the_cases_of_auto(cpuset, has_workload, offer, choice, eligible, adds):
    facts = make_facts("runc 1.4.1", cpuset=cpuset, isolated={4, 5}, choice="auto")
    facts.has_workload, facts.offer = has_workload, frozenset(offer)
    decision = decide(facts)
    assert (facts.choice, decision.eligible, decision.adds) == (choice, eligible, adds)
    assert decision.is_skipped_for(NO_WORKLOAD) != has_workload


@pytest.mark.parametrize(
    "process",
    [{"execCPUAffinity": {"initial": "5"}}, {"scheduler": {"policy": "SCHED_DEADLINE"}}],
)
def test_auto_adds_no_cpu_that_the_exec_would_not_use(process):
    facts = make_facts("runc 1.4.1", **OWNER, choice="auto", config_process=process)
    facts.offer = frozenset({1})
    assert not decide(facts).adds


# The gravest first. CPU 4 has the sibling 6.
HARMS = [
    lambda load: setattr(load, "realtime", {4}),
    lambda load: setattr(load, "own", {4}),
    lambda load: setattr(load, "running", load.running | {4}),
    lambda load: load.shares.update({4: 0.25}),
    lambda load: setattr(load, "running", load.running | {6}),
    lambda load: load.shares.update({6: 0.25}),
]


@pytest.mark.parametrize("rank", range(len(HARMS)))
def test_each_harm_outweighs_all_lesser_ones(rank):
    def cost(changes):
        load = Load({4: frozenset({6})})
        for change in changes:
            change(load)
        return load._cost(4)

    lesser = HARMS[rank + 1 :]
    sets = (some for count in range(len(lesser) + 1) for some in combinations(lesser, count))
    assert cost([HARMS[rank]]) > max(map(cost, sets))


def test_of_equally_busy_cpus_the_lowest_is_best():
    load = Load(dict.fromkeys([7, 6, 5, 4], frozenset()))
    load.shares = {4: 0.9, 5: 0.52, 6: 0.48, 7: 0.2}
    assert load.harm() == {7: 0, 5: 1, 6: 2, 4: 3}


def test_an_inherited_mask_that_lasts_lets_the_runtime_start_on_housekeeping_cpus():
    cpus = {4, 5, 6, 7}
    facts = make_facts("runc 1.1.5", cpuset=cpus, isolated=cpus, choice="last", is_root=False)
    plan = decide(facts).outcome
    assert (plan.handoff, plan.runtime_mask, plan.result) == ("inherit", {0, 7}, {7})


@pytest.mark.parametrize(("container", "choice"), [("du", "idle"), ("log", "last")])
def test_a_containers_own_annotation_wins_over_the_pods(container, choice):
    notes = {TRANSITION: "definitive", EXEC_CPUS: "last", f"{EXEC_CPUS}/du": "idle"}
    assert read_request(notes | {"io.kubernetes.cri.container-name": container}).choice == choice
