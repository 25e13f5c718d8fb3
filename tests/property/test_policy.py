"""The operator's choices: sources of isolation, a default transition, a caller's own masks."""

import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocishim.core import masks, request
from ocishim.core.request import read_request
from ocishim.cpulist import render
from ocishim.node import gather
from ocishim.node.host import SOURCES, Host

from ..support.facts import VERSIONS, make_facts
from ..support.sysroot import Sysroot

cpus = st.frozensets(st.integers(1, 7))
modes = st.sampled_from(request.MODES)


@given(
    st.fixed_dictionaries(dict.fromkeys(SOURCES, cpus)),
    st.lists(st.sampled_from(SOURCES), min_size=1),
)
def test_isolated_is_the_union_of_the_chosen_sources(by_source, chosen):
    lists = {name: render(value) for name, value in by_source.items()}
    with tempfile.TemporaryDirectory() as folder:
        root = Sysroot(folder, cmdline="nohz_full={nohz_full} isolcpus={isolcpus}".format(**lists))
        root.write("sys/fs/cgroup/cpuset.cpus.isolated", lists["partition"])
        host = Host(folder)
        machine = gather.machine(host, list(map(host.isolation, chosen)), frozenset(range(8)))
    assert machine.isolated == {cpu for name in chosen for cpu in by_source[name]}


@given(modes, st.sampled_from([None, "", *request.MODES]), st.text(" \t"), st.booleans())
def test_the_default_applies_only_without_an_annotation(default, value, spaces, shouted):
    notes = {}
    if value is not None:
        notes[request.TRANSITION] = spaces + (value.upper() if shouted else value) + spaces
    found = read_request(notes, default)
    expected = (default, "housekeeping") if value is None else (value, "first")
    assert (found.mode, found.choice) == expected


@given(st.sampled_from([request.TRANSITION, request.EXEC_CPUS]), st.text())
def test_any_other_value_is_refused_in_one_short_line(key, text):
    with pytest.raises(request.BadAnnotation) as refusal:
        read_request({request.TRANSITION: "temporary", key: text + "?"})
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) < 900


@given(st.sampled_from(VERSIONS), cpus, cpus, cpus, cpus)
def test_a_callers_masks_are_used_or_reported_and_never_fail(version, initial, final, cpuset, near):
    facts = make_facts(version, cpuset=cpuset, isolated=(), caller={0}, reach=near)
    steps = masks.for_own_affinity(initial, final, facts)
    assert steps.initial == (initial if initial & near else set())
    assert steps.final == (final if final & cpuset else set())
    is_kept = (steps.initial, steps.final) == (initial, final)
    assert bool(steps.shortfall) == (not is_kept or bool(version == "runc 1.2.8" and final))
