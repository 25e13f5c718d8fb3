"""`ocishim watch`."""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ..errors import Refusal, quoted
from ..launchers import launcher
from ..node import procfs
from ..node.host import Host
from ..system import atomic
from ..watch import TURN_SECONDS, Watch, log, metrics, table, timeline, verdict, watching
from ..watch.checkup import Checkup
from ..watch.output import Output
from ..watch.records import Records
from ..watch.scope import Selection
from . import options

TEXTFILE_SECONDS = 5
SPIKE_SECONDS = 0.0001
_STDOUT = Path("-")


def parser() -> options.Parser:
    parser = options.Parser(
        "watch",
        "Measure how late the threads on isolated CPUs are, and name all else that runs there.\n"
        "On a terminal this is a live table; in a pipe, a log with a line for each exec.\n"
        "To start it and to stop it, the kernel interrupts every CPU about 400 times each.",
        "",
        "--seconds 60 --json",
        "--seconds 5m --max-gap 20us --trace worst.json",
        "--listen 9742",
    )
    parser.add_argument(
        "--seconds",
        metavar="TIME",
        type=options.duration(0.1, 10**8),
        help="default: until a signal",
    )
    parser.add_argument(
        "--spike",
        metavar="TIME",
        type=options.duration(0, 3600),
        default=SPIKE_SECONDS,
        help="log each time that a judged thread is later than this (default: 100us)",
    )
    parser.add_argument(
        "--max-gap",
        metavar="TIME",
        type=options.duration(1e-6, 3600),
        help="with --seconds, exit with 1 after a longer gap or a hang, and with 2 if unsure",
    )
    parser.add_argument(
        "--threads",
        metavar="PATTERN",
        action="append",
        default=[],
        help="judge threads with such names, as in 'lcore-*' (default: real-time and busy ones)",
    )
    parser.add_argument(
        "--owner",
        metavar="UNIT-OR-PID",
        action="append",
        default=[],
        type=_owner,
        help="also judge this workload, which is in no container",
    )
    parser.add_argument(
        "--trace",
        metavar="FILE",
        type=lambda text: _STDOUT if text == "-" else options.absolute(text),
        help="at the end, write a timeline around the worst gaps, for Perfetto; with -, that goes "
        "to stdout and all else to stderr",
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
    cpus.add_argument("--housekeeping", metavar="LIST", help="follow all CPUs but these")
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
    if housekeeping := options.cpus_of_this_machine("--housekeeping", given.housekeeping, Host()):
        isolated = Host().possible - housekeeping
    if given.trace and given.trace != _STDOUT:
        _check_writable("--trace", given.trace)
    choice = tuple(given.threads), tuple(given.owner)
    selection = Selection(given.launcher, given.root, isolated, given.isolated_from, *choice)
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
    spike_ns, is_test = round(given.spike * 1e9), bool(given.max_gap)
    with watching(selection, scope, spike_ns, is_test) as watch, ExitStack() as stack:
        watch.explainer.keeps_timelines = bool(given.trace)
        err, records = Output(2), Records(watch)
        out = err if given.trace == _STDOUT else Output(1)
        publish = _publisher(given, selection, watch, (out, err), stack) if has_metrics else None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: stops.append(number))
        view = _view(given, watch, records, out, err)
        # With nothing to give but its lines, it ends with their reader, as in `watch | head`.
        needs_reader = not (has_metrics or given.max_gap or given.trace)
        is_whole = _run(
            given, watch, view, publish, lambda: bool(stops) or (needs_reader and out.is_broken)
        )
        judged = records.verdict(given.max_gap, is_whole) if given.max_gap else None
        view.end(judged)
        trace = timeline.render(watch, records, judged) if given.trace else b""
    for stream in (err, out):
        stream.drain(lambda: bool(stops))
    if given.trace == _STDOUT:
        sys.stdout.buffer.write(trace)
    elif trace:
        _write("--trace", given.trace, trace)
    if judged:
        return verdict.STATUSES[judged["result"]]
    return 128 + signal.SIGPIPE if out.is_broken and needs_reader else 0


def _view(
    given: argparse.Namespace, watch: Watch, records: Records, out: Output, err: Output
) -> log.Log | table.LiveTable:
    seconds = given.seconds or 0.0
    if os.isatty(1) and out is not err and not given.json:
        return table.LiveTable(watch, records, out, seconds)
    return log.Log(watch, records, out, err, given.json, seconds)


def _run(
    given: argparse.Namespace,
    watch: Watch,
    view: log.Log | table.LiveTable,
    publish: Callable[[bool], None] | None,
    is_stopped: Callable[[], bool],
) -> bool:
    """Return whether it has lasted for all of `--seconds`."""
    due, is_last = time.monotonic(), False
    end = due + (given.seconds or float("inf"))
    while not is_last:
        time.sleep(max(0, min(due + TURN_SECONDS, end) - time.monotonic()))
        due = time.monotonic()
        is_whole = time.monotonic() >= end
        is_last = is_whole or is_stopped()
        view.show(watch.turn(is_last))
        if publish:
            publish(is_last)
    return is_whole


def _publisher(
    given: argparse.Namespace,
    selection: Selection,
    watch: Watch,
    streams: tuple[Output, Output],
    stack: ExitStack,
) -> Callable[[bool], None]:
    checkup, (out, err) = Checkup(selection), streams
    stack.callback(checkup.end)
    render = metrics.Metrics(
        watch, Records(watch), lambda: checkup.findings, lambda: out.dropped
    ).text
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
        _write("--textfile", self.path, self.render())


def _check_writable(flag: str, path: Path) -> None:
    if path.exists() and not path.is_file():
        raise Refusal(f"{flag} {path} is no plain file", "name one")
    if not os.access(path.parent, os.W_OK):
        raise Refusal(f"can't write {path}", f"check the folder of {flag}")


def _write(flag: str, path: Path, data: bytes) -> None:
    _check_writable(flag, path)
    try:
        atomic.replace(path, data, atomic.READABLE)
    except OSError as error:
        problem = f"can't write {path}: {error.strerror}"
        raise Refusal(problem, f"check the folder of {flag}") from None


def _owner(text: str) -> str:
    text = text.strip()
    if text.isascii() and text.isdigit():
        if not (pid := procfs.leader(int(text))):
            raise argparse.ArgumentTypeError(f"there is no process {text[:20]}")
        return str(pid)
    if not re.fullmatch(r"[\w@:.\\-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is neither a unit's name nor a pid")
    return text if text.endswith((".service", ".scope", ".slice")) else f"{text}.service"


def _address(text: str) -> tuple[str, int]:
    """As for Prometheus's own programs, `:PORT` means every address."""
    match = re.fullmatch(r"(?:(?:\[([\w:.%-]+)\]|([A-Za-z0-9.-]*))(:))?([0-9]{1,5})", text.strip())
    if not match or not 0 < int(match[4]) < 65536:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not PORT, HOST:PORT or [IPV6]:PORT")
    return match[1] or match[2] or ("0.0.0.0" if match[3] else "127.0.0.1"), int(match[4])
