"""`./dev demo`: the transition under a private containerd, or the hang in a guest."""

import argparse
import os
from contextlib import ExitStack

from ocishim.cpulist import render
from ocishim.node.host import Host

from .support import auto
from .support.bed import SHOW_MASK, Bed, enter_private_mounts, mask_of, ocishim
from .support.containerd import Containerd
from .support.guest import Guest
from .support.machines import DEMO
from .support.parts import RUNTIMES


def show_masks(bed):
    cpuset = Host().isolation("nohz_full").cpus & Host().online()
    if len(cpuset) < 2:
        cpuset = frozenset(sorted(os.sched_getaffinity(0))[:2])
        bed.declare(f"nohz_full={min(cpuset)}")
        print(f"This host has too few isolated CPUs, so CPU {min(cpuset)} is declared isolated")
        print("(nohz_full) in a private mount namespace.")
    print(f"An exec in a busybox container with cpuset {render(cpuset)}, under containerd:\n")
    launcher = bed.launcher("old-runc")
    with Containerd(bed) as containerd:
        for mode in (None, "temporary", "definitive"):
            binary = launcher if mode else RUNTIMES["old-runc"]
            with containerd.container(binary, render(cpuset), mode) as name:
                mask = mask_of(containerd.exec(name, *SHOW_MASK).stdout)
                print(f"  {mode or 'bare runc':<12}Cpus_allowed_list: {mask}")
                if mode == "definitive":
                    why = ocishim("explain", "--root", containerd.runtime_root, name).stdout
                    print(f"\n$ ocishim explain {name}\n{why}", end="")


def show_hang(bed):
    print("Booting Linux 6.1 with nohz_full=2-3 under emulation; this takes a minute or two.")
    print("A container owns CPUs 2-3, and spins on both with SCHED_FIFO.\n")
    with Guest(DEMO, bed) as guest:
        for label, is_bare in (("bare runc", True), ("ocishim --auto", False)):
            seen = guest.run(auto.demo, bed, bare=is_bare)
            masks, hung = seen.masks, seen.has_hung
            verdict = f"{len(masks)} execs answered, all from CPU {', '.join(sorted(set(masks)))}"
            print(
                f"  {label:<16}{f'exec {len(masks) + 1} hung behind a loop' if hung else verdict}"
            )


def main():
    parser = argparse.ArgumentParser(prog="./dev demo")
    parser.add_argument("--hang", action="store_true", help="show the real hang and its cure")
    show = show_hang if parser.parse_args().hang else show_masks
    enter_private_mounts()
    with ExitStack() as stack:
        bed = Bed()
        stack.callback(bed.close)
        show(bed)


if __name__ == "__main__":
    main()
