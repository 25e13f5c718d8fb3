"""`./dev bench`: what the launcher costs beside each bare runtime. See docs/performance.md."""

import argparse
import os
import re
import shutil
from contextlib import ExitStack

from ocishim.errors import Refusal
from ocishim.node import libc

from .support.bed import Bed, await_busy, enter_private_mounts, polling, run, with_cgroups
from .support.guest import Guest
from .support.machines import NEW_KERNEL
from .support.measure import (
    GUEST_OFFER,
    margin,
    measure_loss,
    measure_noise,
    milliseconds,
    probe,
    shuffled,
    typical,
)
from .support.parts import MAIN_RUNTIMES, RUNTIMES
from .support.stubs import posing
from .support.watchcost import measure_verdict, measure_watch

ELIGIBLE = 1
SHELLS = ("dash", "bash")


def by_flags(box):
    return ["exec", "-d", f"--pid-file={box.bundle}/exec.pid", box.id, "true"]


def state(box):
    return ["state", box.id]


DEADLINE = {"options": ("--deadline", "30")}
SHARED = {"choice": "shared", "options": ("--shared-cpus", "0")}
AUTO = {"options": ("--auto", "--shared-cpus", "0")}
AT_WORK = "probe, `--auto`, once the workload runs"
# With one candidate there would be nothing to measure and choose.
IDLE = {"choice": "idle", "cpus": "0-1", "options": ("--isolated", "0-1")}
ROWS = {
    "`state`": (state, None, {}),
    "probe, no annotation": (probe, None, {}),
    AT_WORK: (probe, None, AUTO),
    "probe, `--auto`, an ordinary pod": (probe, None, {**AUTO, "cpus": "0-1", "qos": "burstable"}),
    "probe, `--auto`, with no workload yet": (probe, None, AUTO),
    "probe, `definitive`": (probe, "definitive", {}),
    "probe, `temporary`": (probe, "temporary", {}),
    "probe, `definitive`, `shared`": (probe, "definitive", SHARED),
    "probe, `definitive`, `idle`": (probe, "definitive", IDLE),
    "probe, `definitive`, `--deadline`": (probe, "definitive", DEADLINE),
    "by flags, `definitive`": (by_flags, "definitive", {}),
}
CREATES = {
    "no annotation": (None, {}),
    "`--auto`": (None, AUTO),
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


def with_shell(bed, launcher, shell):
    """Return a copy of the launcher as a node has it whose /bin/sh is `shell`."""
    (folder := bed.dir / shell).mkdir(exist_ok=True)
    if not (sh := folder / "sh").exists():
        sh.symlink_to(shutil.which(shell))
    copy, flags = folder / launcher.parents[1].name, " -p" if shell == "bash" else ""
    copy.write_text(f"#!{sh}{flags}\n" + launcher.read_text().partition("\n")[2])
    copy.chmod(0o755)
    return copy


def report_time(bed, runs, stack, rows):
    """Rows with the same call share the bare runtime's figure, from a container of its own."""
    cases, rows = {}, {row: how for row, how in ROWS.items() if re.search(rows, row)}
    for runtime in MAIN_RUNTIMES:
        bare = stack.enter_context(bed.container(runtime, str(ELIGIBLE), bare=True))
        for row, (args, mode, changes) in rows.items():
            settings = {"cpus": str(ELIGIBLE), "mode": mode, **changes}
            box = stack.enter_context(bed.container(runtime, **settings))
            if row == AT_WORK:  # The loop then ends, or it would slow the other rows.
                with polling(ELIGIBLE, box.cpuset_dir) as loop:
                    await_busy(loop)
                    assert box.probe() == "0"
            cases.setdefault((args, runtime), bare.argv(*args(bare)))
            for shell in SHELLS:
                via = with_shell(bed, box.launcher, shell)
                cases[(row, shell), runtime] = box.argv(*args(box), via=via)
    times = shuffled(cases, runs, milliseconds, {(probe, name): 4 for name in MAIN_RUNTIMES})
    for shell in SHELLS:
        print_header(f"With {shell} as sh")
        for args in dict.fromkeys(args for args, _, _ in rows.values()):
            cells = (f"{typical(times[args, runtime]):.1f} ms" for runtime in MAIN_RUNTIMES)
            print_row(f"bare {args.__name__.replace('_', ' ')}", cells)
            for row in (row for row, how in rows.items() if how[0] is args):
                print_row(row, ratios(times, args, (row, shell)))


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
    print_header("`create`")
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
    print_header("`idle` probe")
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
    print_figures("`watch`, with 100 containers", figures)


def report_verdict(bed, runs):
    print_figures("`watch --max-gap`", measure_verdict(bed, ELIGIBLE, seconds=runs * 0.6))


def print_figures(title, figures):
    print()
    print_row(title, ["Figure"])
    print_row("---", ["---"])
    for label, figure in figures.items():
        print_row(label, [figure])


def ratios(times, bare, ours):
    for runtime in MAIN_RUNTIMES:
        samples = times[bare, runtime], times[ours, runtime]
        old, new = map(typical, samples)
        yield f"{new / old:.2f}x, {new - old:+.1f} ± {margin(*samples):.1f} ms"


def print_header(title):
    print()
    versions = (run(RUNTIMES[r], "--version", text=True).stdout.split() for r in MAIN_RUNTIMES)
    print_row(title, (f"{words[0]} {words[2]}" for words in versions))
    print_row("---", ["---"] * len(MAIN_RUNTIMES))


def print_row(label, cells):
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main():
    parts = ["loss", "time", "create", "noise", "memory", "watch", "verdict", "scale"]
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", choices=parts, nargs="+")
    parser.add_argument("--rows", default="", help="of `time`, only those that fit this pattern")
    given = parser.parse_args()
    if missing := [str(RUNTIMES[name]) for name in MAIN_RUNTIMES if not RUNTIMES[name].exists()]:
        parser.error(f"missing: {', '.join(missing)}; install micromamba")
    cpus = os.sched_getaffinity(0)
    enter_private_mounts()
    libc.become_subreaper()  # As containerd's shim is.
    with ExitStack() as stack:
        bed = Bed()
        stack.callback(bed.close)

        # One housekeeping CPU for the caller, and one isolated CPU for the containers.
        bed.declare(f"nohz_full={ELIGIBLE}")
        reports = {
            "loss": lambda: report_loss(bed, given.runs),
            "time": lambda: report_time(bed, given.runs, stack, given.rows),
            "create": lambda: report_create(bed, given.runs),
            "noise": lambda: report_noise(bed, given.runs),
            "memory": lambda: report_memory(bed),
            "watch": lambda: report_watch(bed, given.runs),
            "verdict": lambda: report_verdict(bed, given.runs),
            "scale": lambda: report_scale(bed, given.runs, stack),
        }
        for part in given.only or parts:
            # The engine of a tuned node runs on housekeeping CPUs. A guest needs every core.
            os.sched_setaffinity(0, {0} if part in ("time", "create", "scale") else cpus)
            try:
                reports[part]()
            except Refusal as error:
                print(f"\n{part} is left out: {error}")


if __name__ == "__main__":
    main()
