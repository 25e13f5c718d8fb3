"""A node's life on a real cluster, in which a test is one step."""

from contextlib import contextmanager
from dataclasses import replace
from subprocess import TimeoutExpired

import pytest

from ..conftest import require
from ..support import cluster, images, machines, rollout
from ..support.guest import Guest
from ..support.parts import CONTAINERDS, KUBERNETES, LONG_PARTS, WORKAROUNDS
from .conftest import PROBES


@contextmanager
def joined(bed, releases):
    """Yield a way to call a function in the guest. `releases` are checkouts, by tag."""
    require(KUBERNETES)
    require(CONTAINERDS["2"])
    require(LONG_PARTS / "debian-base.tar")
    archives, errors = images.build_all(bed, releases), []
    with (
        cluster.control_plane(bed.dir / "cluster") as (nic, access),
        Guest(replace(machines.KUBERNETES, nic=nic), bed) as guest,
    ):

        def call(function, *args, **options):
            if errors:  # Each later step would wait in vain.
                pytest.fail(f"the node is in no known state since {errors[0]}", pytrace=False)
            try:
                seconds = 2 * cluster.LOCK_SECONDS + 20 * PROBES
                return guest.run(function, *args, seconds=seconds, **options)
            except RuntimeError:
                errors.append(function.__name__)
                print(guest.run(cluster.diagnosis))
                raise

        call(cluster.join, *access, archives)
        call(rollout.keep_example_pod, rollout.example_pod())
        call.guest = guest
        call.failures = {}  # What each step that has been taken raised, or None.
        yield call
        if guest.qemu:
            WORKAROUNDS.update(guest.run(rollout.workarounds))


def take(node, steps, wanted):
    """First take the steps before it, so that any selection and order gives the same."""
    failures = node.failures
    for one in steps[len(failures) : steps.index(wanted) + 1]:
        try:
            one(node)
            failures[one] = None
        except (Exception, pytest.fail.Exception) as error:
            failures[one] = error
            if isinstance(error, TimeoutExpired):  # Of kubectl or Helm, on this machine.
                print(node.guest.console_with_stacks())
    if failures[wanted]:
        raise failures[wanted]
