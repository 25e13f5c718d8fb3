"""`./dev bench`: what the launcher costs beside each bare runtime. See docs/performance.md."""

import argparse
from contextlib import ExitStack

from ocishim import replay
from ocishim.errors import Refusal

from .support.bed import Bed, enter_private_mounts, run
from .support.guest import Guest
from .support.machines import NEW_KERNEL
from .support.measure import measure_noise, milliseconds, probe, shuffled
from .support.parts import MAIN_RUNTIMES, RUNTIMES

ELIGIBLE = 1


def report_time(boxes, runs):
    cases = {}
    for runtime in MAIN_RUNTIMES:
        plain, temporary, definitive = boxes[runtime]
        for call, box, args in (
            ("`state`", plain, ["state", plain.id]),
            ("exec, no annotation", plain, probe(plain)),
            ("exec, `temporary`", temporary, probe(temporary)),
            ("exec, `definitive`", definitive, probe(definitive)),
            ("`exec ID true`, no annotation", plain, ["exec", plain.id, "true"]),
            ("`exec ID true`, `definitive`", definitive, ["exec", definitive.id, "true"]),
        ):
            cases[call, runtime, "bare"] = box.argv(*args, via=box.runtime)
            cases[call, runtime, "launcher"] = box.argv(*args)
    times = shuffled(cases, runs, milliseconds)
    print_header("Call (bare ms, launcher ms)")
    for call in dict.fromkeys(key[0] for key in cases):
        pairs = [(times[call, r, "bare"], times[call, r, "launcher"]) for r in MAIN_RUNTIMES]
        print_row(call, (f"{new / old:.2f}x ({old:.1f}, {new:.1f})" for old, new in pairs))


def report_noise(bed, runs):
    """Here the scheduler balances over both CPUs; in the guest, as on a tuned node, it does not."""
    here = measure_noise(bed, str(ELIGIBLE), ELIGIBLE, "0", runs)
    with Guest(NEW_KERNEL, bed) as guest:
        there = guest.run(measure_noise, bed, "4-7", 4, "0-3", runs // 4 + 1, seconds=3600)
    print_header("ms on the eligible CPU")
    for place, times in (("this machine", here), ("guest with `isolcpus`", there)):
        for way in ("`initial`", "ocishim"):
            cells = (f"{times[way, r]:.1f}" if (way, r) in times else "n/a" for r in MAIN_RUNTIMES)
            print_row(f"{place}, {way}", cells)


def report_memory(bed, boxes):
    """A peak outlasts execve, so put a runtime behind the launcher that adds nothing."""
    cells = []
    for runtime in MAIN_RUNTIMES:
        box = boxes[runtime][1]
        (box.state_dir / replay.NOTE).unlink(missing_ok=True)
        stub = bed.dir / f"stub-{runtime}"
        stub.write_text(f'#!/bin/sh\n[ "$1" != --version ] || exec {RUNTIMES[runtime]} "$1"\n')
        stub.chmod(0o755)
        command = box.argv(*probe(box), via=bed.launcher(stub))
        cells.append(f"{int(run('/usr/bin/time', '-f', '%M', *command).stderr) / 1024:.1f}")
    print_header("Memory")
    print_row("peak resident MiB", cells)


def report_scale(bed, boxes, runs, stack):
    """The same exec, under a root with one container and under one with 500."""
    cases = {}
    for runtime in MAIN_RUNTIMES:
        for count in (1, 500):
            for number in range(count):
                box = bed.prepare(runtime, str(ELIGIBLE), "temporary")
                box.root = bed.run_dir / f"{runtime}-{count}"
                stack.callback(box.remove)
                box.start()
                if not number:
                    cases[count, runtime] = box.argv(*probe(box))
    times = shuffled(cases, runs, milliseconds)
    print_header("Containers under the root")
    for count in (1, 500):
        print_row(f"{count}: exec, ms", (f"{times[count, r]:.1f}" for r in MAIN_RUNTIMES))


def print_header(title):
    print()
    versions = (run(RUNTIMES[r], "--version", text=True).stdout.split() for r in MAIN_RUNTIMES)
    print_row(title, (f"{words[0]} {words[2]}" for words in versions))
    print_row("---", ["---"] * len(MAIN_RUNTIMES))


def print_row(label, cells):
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main():
    parts = ["time", "noise", "memory", "scale"]
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("--runs", type=int, default=80)
    parser.add_argument("--only", choices=parts)
    given = parser.parse_args()
    if missing := [str(RUNTIMES[name]) for name in MAIN_RUNTIMES if not RUNTIMES[name].exists()]:
        parser.error(f"missing: {', '.join(missing)}; install micromamba")
    enter_private_mounts()
    with ExitStack() as stack:
        bed = Bed()
        stack.callback(bed.close)

        # One housekeeping CPU for the caller, and one isolated CPU for the containers.
        bed.declare(f"nohz_full={ELIGIBLE}")
        boxes = {
            runtime: [
                stack.enter_context(bed.container(runtime, str(ELIGIBLE), mode))
                for mode in (None, "temporary", "definitive")
            ]
            for runtime in MAIN_RUNTIMES
        }
        reports = {
            "time": lambda: report_time(boxes, given.runs),
            "noise": lambda: report_noise(bed, given.runs),
            "memory": lambda: report_memory(bed, boxes),
            "scale": lambda: report_scale(bed, boxes, given.runs, stack),
        }
        for part in [given.only] if given.only else parts:
            try:
                reports[part]()
            except Refusal as error:
                print(f"\n{part} is left out: {error}")


if __name__ == "__main__":
    main()
