"""Plans for machines and runtimes that the test bed lacks, against a model of the kernel."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ocishim import plan, policy
from ocishim.heuristic import CHOICES
from ocishim.host import Host, Isolation, remembers_affinity
from ocishim.runtime import Runtime, parse_version

VERSIONS = ["runc 1.1.5", "runc 1.2.6", "runc 1.2.8", "runc 1.3.0", "runc 1.5.1"]
VERSIONS += ["crun 1.19", "crun 1.27"]
POSSIBLE = frozenset([*range(8), 190, 191, 192, 1023, 1024])
cpus = st.frozensets(st.sampled_from(sorted(POSSIBLE)), min_size=1)
NOWHERE = Host("/nonexistent")


def situation(version, caller, reachable, remembers=True, nodes=(POSSIBLE,)):
    runtime = Runtime(*version.split())
    return plan.Situation(
        runtime,
        remembers=remembers,
        possible=POSSIBLE,
        nodes=list(nodes),
        caller=frozenset(caller),
        reachable=frozenset(reachable),
    )


def decision(cpuset, isolated, choice="first"):
    source = Isolation("nohz_full", frozenset(isolated), "")
    return policy.Decision(NOWHERE, frozenset(cpuset), [source], choice)


@st.composite
def cases(draw):
    verdict = decision(draw(cpus), draw(cpus), draw(st.sampled_from(CHOICES)))
    assume(verdict.cpus)
    caller = draw(cpus)
    version, remembers = draw(st.sampled_from(VERSIONS)), draw(st.booleans())
    facts = situation(version, caller, caller | draw(cpus), remembers)
    mode = draw(st.sampled_from(policy.MODES))
    return mode, verdict, facts, plan.transition(mode, verdict, facts)


@given(cases())
def test_no_mask_can_fail_the_exec(case):
    _, verdict, facts, steps = case
    assert not steps.runtime or steps.runtime & facts.reachable
    assert not steps.initial or steps.initial & facts.reachable
    assert steps.final & verdict.cpuset
    if steps.handoff == plan.SPEC:
        assert max(steps.initial | steps.final) <= (1023 if facts.runtime.kind == "runc" else 191)


@given(cases())
def test_the_command_gets_its_mask_or_the_plan_says_why_not(case):
    mode, verdict, facts, steps = case
    if steps.handoff != plan.INHERIT:
        got = steps.final & verdict.cpuset
    elif facts.runtime.resets or not facts.remembers:
        got = verdict.cpuset
    else:
        assume(verdict.cpus <= facts.reachable)
        got = steps.runtime & verdict.cpuset
    assert steps.shortfall or got == (verdict.cpus if mode == "definitive" else verdict.cpuset)


@given(cases())
def test_no_mask_before_the_join_adds_another_isolated_cpu(case):
    _, verdict, facts, steps = case
    assume(facts.caller - verdict.isolated)
    assert (steps.runtime | steps.initial) & verdict.isolated <= verdict.cpus


def test_temporary_is_born_on_its_cpu_where_it_would_wake_on_another():
    def initial(choice, nodes):
        facts = situation("crun 1.27", range(4), range(8), nodes=map(frozenset, nodes))
        return plan.transition(
            "temporary", decision(range(4, 8), range(4, 8), choice), facts
        ).initial

    assert initial("first", [range(8)]) == {0, 1, 2, 3, 4}
    assert initial("last", [range(8)]) == {7}
    assert initial("first", [range(0, 8, 2), range(1, 8, 2)]) == {4}


@pytest.mark.parametrize("version", ["1.2.7", "1.2.8", "1.2.9"])
def test_runc_that_resets_and_has_no_field(version):
    facts = situation(f"runc {version}", {0}, range(8))
    steps = plan.transition("definitive", decision({4, 5}, {4, 5}), facts)
    assert steps.runtime == {4}
    assert "temporary, not definitive" in steps.shortfall
    assert not plan.transition("temporary", decision({4, 5}, {4, 5}), facts).shortfall


@pytest.mark.parametrize(
    ("output", "has_spec"),
    [
        ("runc version 1.1.5+ds1\ncommit: x", False),
        ("runc version 1.3.0-rc.1", True),
        ("NVIDIA Container Runtime version 1.17\ncommit: x\n\ncrun version 1.19.1", True),
    ],
)
def test_versions(output, has_spec):
    assert parse_version(output).has_spec is has_spec


def test_a_missing_version_is_unknown():
    assert parse_version("runc version \nspec: 1.0.2") is None


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("6.1.0-59-amd64", False),
        ("6.12.1+deb12", True),
        ("5.14.0-427.el9.x86_64", True),
        ("", False),
    ],
)
def test_kernels(release, expected):
    assert remembers_affinity(release) is expected
