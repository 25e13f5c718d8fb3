"""`ocishim watch`."""

from __future__ import annotations

import argparse
import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ..errors import Refusal, quoted
from ..launchers import launcher
from ..node.host import Host
from ..system import atomic
from ..trace.feed import BYTES_A_TURN
from ..watch import LAG_SECONDS, TURN_SECONDS, Watch, log, metrics, table, verdict, watching
from ..watch.checkup import Checkup
from ..watch.output import Output
from ..watch.scope import Selection
from . import options

TEXTFILE_SECONDS = 5
SPIKE_SECONDS = 0.0001
_TEST_ROOM = 4 * BYTES_A_TURN  # A test may cost more than a service, rather than lose events.


def parser() -> options.Parser:
    parser = options.Parser(
        "watch",
        "Name all that runs on an isolated CPU, other than the container that owns it.\n"
        "On a terminal this is a live table; in a pipe, a log with a line for each exec.",
        "",
        "--seconds 60 --json",
        "--seconds 300 --max-gap 0.00002",
        "--listen 9742",
    )
    parser.add_argument(
        "--seconds", metavar="N", type=options.between(0.1, 10**8), help="default: until a signal"
    )
    parser.add_argument(
        "--spike",
        metavar="SECONDS",
        type=options.between(0, 3600),
        default=SPIKE_SECONDS,
        help="log each time that an owner is kept from its CPU for longer (default: %(default)s)",
    )
    parser.add_argument(
        "--max-gap",
        metavar="SECONDS",
        type=options.between(1e-6, 3600),
        help="with --seconds, exit with 1 after a longer gap or a hang, and with 2 if unsure",
    )
    parser.add_argument("--json", action="store_true", help="print JSON objects, one on a line")
    parser.add_argument(
        "--textfile", metavar="FILE", type=options.absolute, help="keep the metrics in this file"
    )
    parser.add_argument(
        "--listen",
        metavar="ADDRESS",
        type=_address,
        help="serve the metrics at HOST:PORT; a bare PORT is on loopback only",
    )
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        type=options.absolute,
        help="with --listen, serve only clients that send this file's text as their bearer token",
    )
    parser.add_launcher()
    parser.add_root()
    cpus = parser.add_mutually_exclusive_group()
    cpus.add_argument("--isolated", metavar="LIST", help="follow these CPUs, not the launcher's")
    parser.add_isolated_from(cpus)
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    if given.max_gap and not given.seconds:
        parser().error("--max-gap needs --seconds")
    if given.token_file and not given.listen:
        parser().error("--token-file needs --listen")
    if given.token_file and not given.token_file.is_file():
        raise Refusal(f"--token-file {given.token_file} is not a file", "put the token in one")
    if os.geteuid():
        raise Refusal("watch needs root, for the kernel's tracer", "run it with sudo")
    isolated = options.cpus_of_this_machine("--isolated", given.isolated, Host())
    selection = Selection(given.launcher, given.root, isolated, given.isolated_from)
    scope, has_metrics = selection.scope(), bool(given.listen or given.textfile)
    if not has_metrics:  # A service waits for these, and meanwhile reports that they are missing.
        if given.launcher:
            launcher.read(given.launcher)
        if not scope.isolated:
            raise Refusal("no CPU of this node is isolated", "name some with --isolated")
    if not scope.housekeeping:
        raise Refusal("every CPU is isolated, so none is left for watch", "leave one out")

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # A client may close its socket early.
    stops: list[int] = []
    with watching(selection, scope, round(given.spike * 1e9)) as watch, ExitStack() as stack:
        out, err = Output(1), Output(2)
        publish = _publisher(given, selection, watch, (out, err), stack) if has_metrics else None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: stops.append(number))
        view = _view(given, watch, out, err)
        # With nothing to give but its lines, it ends with their reader, as in `watch | head`.
        needs_reader = not has_metrics and not given.max_gap
        is_whole = _run(
            given, watch, view, publish, lambda: bool(stops) or (needs_reader and out.is_broken)
        )
        judged = _judge(watch, given.max_gap, is_whole) if given.max_gap else None
        view.end(judged, given.max_gap or 0.0)
    for stream in (out, err):
        stream.drain(lambda: bool(stops))
    if judged:
        return verdict.STATUSES[judged.result]
    return 128 + signal.SIGPIPE if out.is_broken and needs_reader else 0


def _view(
    given: argparse.Namespace, watch: Watch, out: Output, err: Output
) -> log.Log | table.LiveTable:
    seconds = given.seconds or 0.0
    if os.isatty(1) and not given.json:
        return table.LiveTable(watch, out, seconds)
    terminal = err if os.isatty(2) else None
    return log.Log(watch, out, terminal, as_json=given.json, seconds=seconds)


def _run(
    given: argparse.Namespace,
    watch: Watch,
    view: log.Log | table.LiveTable,
    publish: Callable[[bool], None] | None,
    is_stopped: Callable[[], bool],
) -> bool:
    """Return whether it has lasted for all of `--seconds`."""
    end, is_last = time.monotonic() + (given.seconds or float("inf")), False
    while not is_last:
        time.sleep(max(0, min(TURN_SECONDS, end - time.monotonic())))
        is_whole = time.monotonic() >= end
        is_last = is_whole or is_stopped()
        if is_last:
            time.sleep(LAG_SECONDS)
        view.show(watch.turn(is_last, _TEST_ROOM if given.max_gap else BYTES_A_TURN))
        if publish:
            publish(is_last)
    return is_whole


def _judge(watch: Watch, max_gap: float, is_whole: bool) -> verdict.Verdict:
    longest = max((gap.ns for gap in watch.gaps.worst), default=0)
    run = verdict.Observed(longest, watch.hangs, watch.lost, bool(watch.ledger.in_use), is_whole)
    return verdict.judge(run, round(max_gap * 1e9))


def _publisher(
    given: argparse.Namespace,
    selection: Selection,
    watch: Watch,
    streams: tuple[Output, Output],
    stack: ExitStack,
) -> Callable[[bool], None]:
    checkup, (out, err) = Checkup(selection), streams
    stack.callback(checkup.end)
    render = metrics.Page(watch, lambda: checkup.findings, lambda: out.dropped).text
    if given.listen:
        from ..watch import server  # Only this needs Python's HTTP modules.

        stack.enter_context(server.serving(given.listen, render, given.token_file))
    file = _Textfile(given.textfile, render, err) if given.textfile else None

    def publish(is_last: bool) -> None:
        checkup.attend()
        if file:
            file.refresh(is_last)

    return publish


class _Textfile:
    def __init__(self, path: Path, render: Callable[[], bytes], err: Output) -> None:
        self.path, self.render, self.err = path, render, err
        self.written, self.has_failed = 0.0, False
        self._write()

    def refresh(self, at_once: bool) -> None:
        """A full disk does not end the watch."""
        if at_once or time.monotonic() > self.written + TEXTFILE_SECONDS:
            try:
                self._write()
                self.has_failed = False
            except Refusal as error:
                if not self.has_failed:
                    self.err.write(f"ocishim: warning: {error}\n")
                self.has_failed = True

    def _write(self) -> None:
        self.written = time.monotonic()
        if self.path.exists() and not self.path.is_file():
            raise Refusal(f"--textfile {self.path} is no plain file", "name one, such as x.prom")
        try:
            atomic.replace(self.path, self.render(), atomic.READABLE)
        except OSError as error:
            problem = f"can't write {self.path}: {error.strerror}"
            raise Refusal(problem, "check the folder of --textfile") from None


def _address(text: str) -> tuple[str, int]:
    """As for Prometheus's own programs, `:PORT` means every address."""
    match = re.fullmatch(r"(?:(?:\[([\w:.%-]+)\]|([A-Za-z0-9.-]*))(:))?([0-9]{1,5})", text.strip())
    if not match or not 0 < int(match[4]) < 65536:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not PORT, HOST:PORT or [IPV6]:PORT")
    return match[1] or match[2] or ("0.0.0.0" if match[3] else "127.0.0.1"), int(match[4])
