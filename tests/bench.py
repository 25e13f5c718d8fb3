"""`./dev bench`: what the launcher costs beside each bare runtime. See docs/performance.md."""

import argparse
from contextlib import ExitStack

from ocishim.errors import Refusal
from ocishim.node import libc

from .support.bed import Bed, enter_private_mounts, run, with_cgroups
from .support.guest import Guest
from .support.machines import NEW_KERNEL
from .support.measure import GUEST_OFFER, measure_loss, measure_noise, milliseconds, probe, shuffled
from .support.parts import MAIN_RUNTIMES, RUNTIMES
from .support.stubs import posing
from .support.watchcost import measure_watch

ELIGIBLE = 1


def by_flags(box):
    return ["exec", "-d", f"--pid-file={box.bundle}/exec.pid", box.id, "true"]


def state(box):
    return ["state", box.id]


DEADLINE = {"options": ("--deadline", "30")}
SHARED = {"choice": "shared", "options": ("--shared-cpus", "0")}
# With one candidate there would be nothing to measure and choose.
IDLE = {"choice": "idle", "cpus": "0-1", "options": ("--isolated", "0-1")}
ROWS = {
    "`state`": (state, None, {}),
    "probe, no annotation": (probe, None, {}),
    "probe, `definitive`": (probe, "definitive", {}),
    "probe, `temporary`": (probe, "temporary", {}),
    "probe, `definitive`, `shared`": (probe, "definitive", SHARED),
    "probe, `definitive`, `idle`": (probe, "definitive", IDLE),
    "probe, `definitive`, `--deadline`": (probe, "definitive", DEADLINE),
    "by flags, `definitive`": (by_flags, "definitive", {}),
}
CREATES = {
    "no annotation": (None, {}),
    "`definitive`": ("definitive", {}),
    "`definitive`, `shared`": ("definitive", SHARED),
}


def report_loss(bed, runs):
    bed.launcher("new-runc", *GUEST_OFFER)
    with Guest(NEW_KERNEL, bed) as guest:
        columns = [
            guest.run(measure_loss, bed, "4-7", busy, runs // 10 + 1, seconds=3600)
            for busy in ("4-7", "4-5")
        ]
    print()
    print_row("Lost per probe", ["loops on every CPU", "loops on the first two"])
    print_row("---", ["---"] * len(columns))
    for way in columns[0]:
        cells = ("{:.1f} preemptions, {:.1f} ms".format(*column[way]) for column in columns)
        print_row(way, cells)


def report_time(bed, runs, stack):
    """The bare runtime ignores the annotation, so rows with the same call share its figure."""
    cases = {}
    for runtime in MAIN_RUNTIMES:
        for row, (args, mode, changes) in ROWS.items():
            settings = {"cpus": str(ELIGIBLE), "mode": mode, **changes}
            box = stack.enter_context(bed.container(runtime, **settings))
            cases[row, runtime] = box.argv(*args(box))
            cases.setdefault((args, runtime), box.argv(*args(box), via=box.runtime))
    times = shuffled(cases, runs, milliseconds)
    print_header("Call (bare ms, launcher ms)")
    for row, (args, _, _) in ROWS.items():
        print_row(row, ratios(times, args, row))


def report_create(bed, runs):
    """Each call makes a new container, whose removal is not timed."""

    def create(case):
        runtime, mode, changes, is_bare = case
        box = bed.prepare(runtime, str(ELIGIBLE), mode, edit=with_cgroups(), **changes)
        args = ["create", "--bundle", box.bundle, "--pid-file", box.bundle / "pid", box.id]
        try:
            return milliseconds(box.argv(*args, via=box.runtime if is_bare else None))
        finally:
            box.remove()

    cases = {("bare", runtime): (runtime, None, {}, True) for runtime in MAIN_RUNTIMES}
    for runtime in MAIN_RUNTIMES:
        cases |= {(row, runtime): (runtime, *how, False) for row, how in CREATES.items()}
    times = shuffled(cases, runs // 2, create)
    print_header("`create` (bare ms, launcher ms)")
    for row in CREATES:
        print_row(row, ratios(times, "bare", row))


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


def report_memory(bed):
    """A peak outlasts execve, so put a runtime behind the launcher that adds nothing."""
    cells = []
    for runtime in MAIN_RUNTIMES:
        via = bed.launcher(posing(bed.dir / f"stub-{runtime}", runtime, ""))
        with bed.container(runtime, str(ELIGIBLE), "temporary") as box:
            peak = run("/usr/bin/time", "-f", "%M", *box.argv(*probe(box), via=via)).stderr
        cells.append(f"{int(peak) / 1024:.1f}")
    print_header("Memory")
    print_row("peak resident MiB", cells)


def report_scale(bed, runs, stack):
    """`idle` is the one choice that reads the node's load."""
    cases = {}
    for runtime in MAIN_RUNTIMES:
        box = stack.enter_context(bed.container(runtime, mode="definitive", **IDLE))
        cases["bare", runtime] = box.argv(*probe(box), via=box.runtime)
        cases["idle", runtime] = box.argv(*probe(box))
    print_header("`idle` probe (bare ms, launcher ms)")
    for others in (0, 500):
        for number in range(others):
            runtime = MAIN_RUNTIMES[number % len(MAIN_RUNTIMES)]
            stack.enter_context(bed.container(runtime, str(ELIGIBLE)))
        times = shuffled(cases, runs // 2, milliseconds)
        print_row(f"{others} more containers", ratios(times, "bare", "idle"))


def report_watch(bed, runs):
    with ExitStack() as stack:
        boxes = [
            stack.enter_context(bed.container("new-runc", cpus, "definitive"))
            for cpus in [str(ELIGIBLE), *["0"] * 99]
        ]
        figures = measure_watch(boxes[0], ELIGIBLE, seconds=runs * 0.6)
    print()
    print_row("`watch`, with 100 containers", ["Figure"])
    print_row("---", ["---"])
    for label, figure in figures.items():
        print_row(label, [figure])


def ratios(times, bare, ours):
    pairs = [(times[bare, runtime], times[ours, runtime]) for runtime in MAIN_RUNTIMES]
    return (f"{new / old:.2f}x ({old:.1f}, {new:.1f})" for old, new in pairs)


def print_header(title):
    print()
    versions = (run(RUNTIMES[r], "--version", text=True).stdout.split() for r in MAIN_RUNTIMES)
    print_row(title, (f"{words[0]} {words[2]}" for words in versions))
    print_row("---", ["---"] * len(MAIN_RUNTIMES))


def print_row(label, cells):
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main():
    parts = ["loss", "time", "create", "noise", "memory", "watch", "scale"]
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", choices=parts, nargs="+")
    given = parser.parse_args()
    if missing := [str(RUNTIMES[name]) for name in MAIN_RUNTIMES if not RUNTIMES[name].exists()]:
        parser.error(f"missing: {', '.join(missing)}; install micromamba")
    enter_private_mounts()
    libc.become_subreaper()  # As containerd's shim is.
    with ExitStack() as stack:
        bed = Bed()
        stack.callback(bed.close)

        # One housekeeping CPU for the caller, and one isolated CPU for the containers.
        bed.declare(f"nohz_full={ELIGIBLE}")
        reports = {
            "loss": lambda: report_loss(bed, given.runs),
            "time": lambda: report_time(bed, given.runs, stack),
            "create": lambda: report_create(bed, given.runs),
            "noise": lambda: report_noise(bed, given.runs),
            "memory": lambda: report_memory(bed),
            "watch": lambda: report_watch(bed, given.runs),
            "scale": lambda: report_scale(bed, given.runs, stack),
        }
        for part in given.only or parts:
            try:
                reports[part]()
            except Refusal as error:
                print(f"\n{part} is left out: {error}")


if __name__ == "__main__":
    main()
