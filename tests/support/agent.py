"""Runs in the guest, and calls what `guest.Guest.run` sends."""

import os
import pickle
import traceback
from pathlib import Path

from ocishim.node.host import Host

from . import runc_sigchld
from .parts import wait_for


def main():
    # As on a tuned node, ordinary processes keep to the housekeeping CPUs.
    host = Host()
    housekeeping = host.online() - host.isolation("nohz_full").cpus
    for pid in (1, 0):
        os.sched_setaffinity(pid, housekeeping & os.sched_getaffinity(pid))
    runc_sigchld.start()
    fd = os.open(wait_for(lambda: next(Path("/dev").glob("vport*"), None)), os.O_RDWR)
    with open(fd, "rb") as requests, open(fd, "wb", closefd=False) as replies:
        reply = (True, "ready")
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            try:
                function, args, options = pickle.load(requests)
                # Before Linux 6.2, an earlier test's partition or hotplug resets every mask.
                os.sched_setaffinity(0, housekeeping)
                reply = (True, function(*args, **options))
            except Exception:
                reply = (False, traceback.format_exc())


main()
