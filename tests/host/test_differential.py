"""Generated calls on this machine's cgroups. OCISHIM_SEEDS asks for more of them."""

import os

import pytest

from ..support import generated_updates
from ..support.generated_execs import differences
from ..support.parts import RUNTIMES


@pytest.mark.parametrize("runtime", RUNTIMES, indirect=True)
def test_generated_execs(bed, runtime):
    placed = 0
    for seed in range(int(os.environ.get("OCISHIM_SEEDS", "6"))):
        found, count = differences(bed, runtime, seed, ["0-1", "0", "1"], rounds=5)
        assert not found, "\n".join([f"seed {seed}", *found])
        placed += count
    assert placed >= 8


@pytest.mark.parametrize("runtime", RUNTIMES, indirect=True)
@pytest.mark.parametrize("choice", ["shared", "auto"])
def test_generated_creates_and_updates(bed, runtime, choice):
    shared, lists = 0, ["0", "0", "0-1", "1"]
    for seed in range(int(os.environ.get("OCISHIM_SEEDS", "10"))):
        found, count = generated_updates.differences(
            bed, runtime, seed, "1", lists, rounds=4, choice=choice
        )
        assert not found, "\n".join([f"seed {seed}", *found])
        shared += count
    assert shared >= 5


@pytest.mark.long
@pytest.mark.parametrize(
    ("runtime", "lists"),
    [("old-runc", ["0"]), ("crun", ["0"]), ("new-runc", ["0-1", "0"]), ("crun", ["0", "0-1"])],
    indirect=["runtime"],
)
def test_a_kill_at_each_step(bed, runtime, lists):
    """Of the `create` for one list, and of the `update` for two."""
    found, kills = generated_updates.harm_by_kills(bed, runtime, "1", lists, steps=range(1, 200))
    assert (found, kills > 8) == ([], True)
