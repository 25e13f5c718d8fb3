"""`ocishim watch`."""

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
from ..launchers import atomic, launcher
from ..node.host import Host
from ..noise import watch
from ..noise.watch import metrics
from ..noise.watch.checkup import Checkup
from ..noise.watch.scope import Selection
from . import options, watchlog, watchtable

TEXTFILE_SECONDS = 5


def parser() -> options.Parser:
    parser = options.Parser(
        "watch",
        "Name all that runs on an isolated CPU, other than the container that owns it.\n"
        "On a terminal this is a live table; in a pipe, a log with a line for each exec.",
        "",
        "--seconds 60 --json",
        "--listen 9742",
    )
    parser.add_argument(
        "--seconds", metavar="N", type=options.between(0.1, 10**8), help="default: until a signal"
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
    try:
        with watch.watching(selection, scope) as one, ExitStack() as stack:
            publish = _publisher(given, selection, one, stack) if has_metrics else lambda _: None
            _run(given, one, publish)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


def _run(given: argparse.Namespace, one: watch.Watch, publish: Callable[[bool], None]) -> None:
    view: watchlog.Log | watchtable.Table
    if sys.stdout.isatty() and not given.json:
        view = watchtable.Table(one)
    else:
        view = watchlog.Log(one, as_json=given.json, has_end=bool(given.seconds))
    end, stops = time.monotonic() + (given.seconds or float("inf")), []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: stops.append(number))
    is_last = False
    while not is_last:
        time.sleep(max(0, min(watch.TURN_SECONDS, end - time.monotonic())))
        is_last = bool(stops) or time.monotonic() >= end
        if is_last:
            time.sleep(watch.LAG_SECONDS)
        view.show(one.turn(is_last), is_last)
        sys.stdout.flush()
        publish(is_last)


def _publisher(
    given: argparse.Namespace, selection: Selection, one: watch.Watch, stack: ExitStack
) -> Callable[[bool], None]:
    checkup = Checkup(selection)
    stack.callback(checkup.end)

    def render() -> bytes:
        return metrics.text(one, checkup.findings)

    if given.listen:
        from ..noise.watch import server  # Only this needs Python's HTTP modules.

        stack.enter_context(server.serving(given.listen, render, given.token_file))
    file = _Textfile(given.textfile, render) if given.textfile else None

    def publish(is_last: bool) -> None:
        checkup.attend()
        if file:
            file.refresh(is_last)

    return publish


class _Textfile:
    def __init__(self, path: Path, render: Callable[[], bytes]) -> None:
        self.path, self.render = path, render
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
                    print(f"ocishim: warning: {error}", file=sys.stderr)
                self.has_failed = True

    def _write(self) -> None:
        self.written = time.monotonic()
        if self.path.exists() and not self.path.is_file():
            raise Refusal(f"--textfile {self.path} is no plain file", "name one, such as x.prom")
        try:
            atomic.replace(self.path, self.render(), 0o644)
        except OSError as error:
            problem = f"can't write {self.path}: {error.strerror}"
            raise Refusal(problem, "check the folder of --textfile") from None


def _address(text: str) -> tuple[str, int]:
    """As for Prometheus's own programs, `:PORT` means every address."""
    match = re.fullmatch(r"(?:(?:\[([\w:.%-]+)\]|([A-Za-z0-9.-]*))(:))?([0-9]{1,5})", text.strip())
    if not match or not 0 < int(match[4]) < 65536:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not PORT, HOST:PORT or [IPV6]:PORT")
    return match[1] or match[2] or ("0.0.0.0" if match[3] else "127.0.0.1"), int(match[4])
