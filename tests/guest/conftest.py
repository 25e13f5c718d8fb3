"""Real isolated CPUs. Each guest boots once, and runs many tests."""

import math
import os
from contextlib import contextmanager

import pytest

from ocishim import cpulist

from ..conftest import require
from ..support import auto, busy, generated_updates, workloads
from ..support.guest import Guest
from ..support.parts import MAIN_RUNTIMES, RUNTIMES, WORKLOADS

PROBES = int(os.environ.get("OCISHIM_PROBES", "12"))


@contextmanager
def booted(machine, bed, *option_sets):
    require(machine.tree)
    for name in filter(lambda name: RUNTIMES[name].exists(), RUNTIMES):
        for options in ((), *option_sets) if name in MAIN_RUNTIMES else [()]:
            bed.launcher(name, *options)
    with Guest(machine, bed) as guest:
        yield guest


@pytest.fixture(scope="session")
def bed(session_bed):
    return session_bed


@pytest.fixture(params=["temporary", "definitive"])
def mode(request):
    return request.param


def assert_shared_probes_answer(guest, bed, runtime, offer, *, own, housekeeping):
    """With a real-time loop on each of its own CPUs. The runtimes share OCISHIM_PROBES."""
    count = math.ceil(PROBES / len(MAIN_RUNTIMES))
    trial = busy.shared_probes_beside_loops
    seen = guest.run(trial, bed, runtime, own, offer, count, seconds=600)
    assert (seen.masks, seen.workload) == ([offer[1]] * count, own)
    assert set() < seen.touched <= housekeeping


def assert_testpmd_polls_as_it_does_bare(guest, bed, runtime, cores, offer):
    """It owns CPUs 4-5. The runtimes share OCISHIM_PROBES."""
    require(WORKLOADS)
    count = math.ceil(PROBES / len(MAIN_RUNTIMES))
    bare, ours, masks, touched = guest.run(
        workloads.testpmd, bed, runtime, "4-5", cores, offer, count, seconds=900
    )
    print(f"testpmd's threads: {ours}; {len(masks)} probes touched CPUs {sorted(touched)}")
    assert ours == bare and ("rte-worker-5", "5", True) in ours
    assert masks == [offer[1]] * count
    assert set() < touched <= {0, 1, 2, 3}


def assert_updates_as_bare(guest, bed, runtime, offer, choice):
    lists, shared = ["4-5", "5-7", "4-5", "4,6", "1,4", "2-5", "0-1,4-5"], 0
    least = int(os.environ.get("OCISHIM_SEEDS", "1"))
    for seed in range(1, least + 4):
        if shared and seed > least:  # With some seeds it never has only isolated CPUs.
            break
        args = (bed, runtime, seed, offer[1], lists)
        found, count = guest.run(
            generated_updates.differences, *args, rounds=4, choice=choice, seconds=400
        )
        assert not found, "\n".join([f"seed {seed}", *found])
        shared += count
    assert shared


def assert_runs_as_bare_under_auto(guest, bed, runtime, image, offer):
    require(WORKLOADS)
    bare, ours = guest.run(auto.run_image, bed, runtime, image, PROBES, seconds=900 + 30 * PROBES)
    print(f"its threads: {ours.masks}; {len(ours.probes)} probes touched {sorted(ours.touched)}")
    assert (ours.pollers, ours.masks) == (bare.pollers, bare.masks)
    assert ours.probes == [offer] * PROBES
    assert set() < ours.touched <= {0, 1, 2, 3}


def assert_nests_as_bare_under_auto(guest, bed, runtime, inner):
    (bare, ours), warning = guest.run(auto.nested_pollers, bed, runtime, inner, seconds=900)
    assert ours == bare == ([("spin", "4-5")] * 2, "4-5")
    assert "auto acts as idle: the container has made cgroups of its own" in warning


def assert_first_probes_move(guest, bed, runtime, own, offer, **options):
    """Each of its own CPUs has a real-time loop."""
    seen = guest.run(auto.first_probes_behind_loops, bed, runtime, own, 4, seconds=600, **options)
    cpus = cpulist.parse(own)
    assert (seen.probes, seen.loops) == ({offer}, [*map(str, sorted(cpus))])
    assert seen.sharing == (cpulist.render(cpus | cpulist.parse(offer)), {own}, own)
    assert seen.touched and not seen.touched & cpus


def in_turn(names, *cases, runtimes=MAIN_RUNTIMES):
    """Give each case one runtime, and each runtime a case. For where a product adds nothing."""
    count = max(len(cases), len(runtimes))
    rows = [(runtimes[n % len(runtimes)], *cases[n % len(cases)]) for n in range(count)]
    return pytest.mark.parametrize(f"runtime,{names}", rows, indirect=["runtime"])


cores_in_turn = in_turn("cores", ["from the cpuset file"], ["by default"])
modes_in_turn = in_turn("mode", ["temporary"], ["definitive"])
