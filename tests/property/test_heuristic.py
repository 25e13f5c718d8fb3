"""The five rules and the choices, each built from its own premise."""

import doctest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocishim import cpulist, heuristic
from ocishim.heuristic import CHOICES, eligible_cpu, eligible_cpus, rule

cpus = st.frozensets(st.integers(0, 24) | st.integers(0, 8191))
some_cpus = cpus.filter(bool)


def model(cpuset, isolated):
    """The rules once more, as a walk over the CPUs."""
    first_isolated = first_housekeeping = None
    for cpu in sorted(cpuset, reverse=True):
        if cpu in isolated:
            first_isolated = cpu
        else:
            first_housekeeping = cpu
    if first_isolated is None:
        return None
    return first_isolated if first_housekeeping is None else first_housekeeping


@given(st.sampled_from([None, frozenset()]), cpus)
def test_no_cpuset(cpuset, isolated):
    assert (rule(cpuset, isolated), eligible_cpu(cpuset, isolated)) == ("no-cpuset", None)


@given(some_cpus)
def test_no_isolated_cpu(cpuset):
    assert (rule(cpuset, set()), eligible_cpu(cpuset, set())) == ("no-isolated", None)


@given(some_cpus, cpus)
def test_no_isolated_cpu_in_the_cpuset(cpuset, others):
    isolated = others - cpuset | {max(cpuset) + 1}
    assert (rule(cpuset, isolated), eligible_cpu(cpuset, isolated)) == ("none-in-cpuset", None)


@given(some_cpus, cpus)
def test_all_isolated_gives_the_first_cpu(cpuset, others):
    assert rule(cpuset, cpuset | others) == "all-isolated"
    assert eligible_cpu(cpuset, cpuset | others) == sorted(cpuset)[0]


@given(some_cpus, cpus, cpus)
def test_mixed_gives_the_first_housekeeping_cpu(housekeeping, inside, outside):
    inside = inside - housekeeping | {max(housekeeping) + 1}
    cpuset, isolated = housekeeping | inside, inside | outside - housekeeping
    assert rule(cpuset, isolated) == "mixed"
    assert eligible_cpu(cpuset, isolated) == sorted(housekeeping)[0]


@given(cpus, cpus)
def test_agrees_with_the_model(cpuset, isolated):
    assert eligible_cpu(cpuset, isolated) == model(cpuset, isolated)


@pytest.mark.parametrize(
    ("cpuset", "isolated", "cpu"), [("4-9", "4-7", 8), ("4-7", "4-7", 4), ("0,2-7", "1-7", 0)]
)
def test_known_cases(cpuset, isolated, cpu):
    assert eligible_cpu(cpulist.parse(cpuset), cpulist.parse(isolated)) == cpu


class TestChoices:
    @given(cpus, cpus, st.sampled_from(CHOICES), cpus)
    def test_stay_in_the_cpuset_and_prefer_housekeeping(self, cpuset, isolated, choice, siblings):
        chosen = eligible_cpus(cpuset, isolated, choice, siblings)
        assert chosen <= cpuset
        assert bool(chosen) == (model(cpuset, isolated) is not None)
        assert cpuset <= isolated or chosen.isdisjoint(isolated)

    @given(cpus, cpus, cpus)
    def test_first_is_the_rules(self, cpuset, isolated, siblings):
        expected = {model(cpuset, isolated)} - {None}
        assert eligible_cpus(cpuset, isolated, "first", siblings) == expected

    @given(cpus, cpus)
    def test_last_is_first_in_a_mirror(self, cpuset, isolated):
        mirrored = model({-cpu for cpu in cpuset}, {-cpu for cpu in isolated})
        assert {-cpu for cpu in eligible_cpus(cpuset, isolated, "last")} == {mirrored} - {None}

    @given(some_cpus, cpus, cpus)
    def test_first_core_adds_siblings_of_the_same_kind(self, cpuset, isolated, siblings):
        isolated |= {max(cpuset)}
        first = model(cpuset, isolated)
        alike = {cpu for cpu in siblings & cpuset if (cpu in isolated) == (first in isolated)}
        assert eligible_cpus(cpuset, isolated, "first-core", siblings) == {first} | alike

    @given(some_cpus, cpus)
    def test_housekeeping_is_all_of_them_or_first(self, cpuset, isolated):
        isolated |= {max(cpuset)}
        expected = {cpu for cpu in cpuset if cpu not in isolated} or {min(cpuset)}
        assert eligible_cpus(cpuset, isolated, "housekeeping") == expected

    def test_an_unknown_choice_is_refused(self):
        with pytest.raises(ValueError, match="middle"):
            eligible_cpus({1}, {1}, "middle")


@pytest.mark.parametrize("module", [cpulist, heuristic])
def test_public_examples(module):
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed
