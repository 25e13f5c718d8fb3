"""The `ocishim` command: one of its own subcommands, or else a call for the runtime."""

import os
import signal
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn, cast

from .. import __version__
from ..core import argv
from ..errors import Refusal, quoted

COMMANDS = {
    "install": "write a launcher that stands in for runc or crun",
    "uninstall": "remove a launcher",
    "configure": "make containerd, CRI-O, Docker or Podman use the launcher",
    "list": "show every container, and where its execs go",
    "explain": "say which CPU an exec gets, and why",
    "doctor": "check this node, and say how to fix it",
    "verify": "trace real execs in a running container",
    "watch": "name all that disturbs an isolated CPU, and serve metrics",
}
_EPILOG = """\
Any other command line is runc's, and goes to the first runc or crun on this
machine; that includes --version. `ocishim version` prints ocishim's own.

example:
  ocishim explain --cpuset 4-9 --isolated 4-7"""


def main() -> NoReturn:
    args = sys.argv[1:]
    if not args or args[0] in ("-h", "--help", "help"):
        rows = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        print(f"usage: ocishim COMMAND [--help]\n\n{rows}\n\n{_EPILOG}")
        sys.exit(0)
    if args[0] == "version":
        print(f"ocishim {__version__}")
        sys.exit(0)
    try:
        if args[0] not in COMMANDS or _is_runtimes_list(args):
            _check_verb(args)
            _serve_as_runtime(args)
        # Files are read as UTF-8 whatever the locale, and shown with the bytes that they have.
        cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, _interrupt)
        sys.exit(import_module(f"ocishim.cli.{args[0]}").main(args[1:]))
    except (OSError, Refusal) as error:
        from .options import worded  # A call for the runtime does not need argparse.

        message = worded(error, args[0])
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + next(iter(interrupt.args), signal.SIGINT))
    print(f"ocishim: {message}", file=sys.stderr)
    sys.exit(2)


def _interrupt(number: int, _: object) -> NoReturn:
    """Unwind as on SIGINT, so that nothing is left half written."""
    raise KeyboardInterrupt(number)


def _is_runtimes_list(args: list[str]) -> bool:
    """runc has a `list` too. Its callers give `--root` first, or one of these flags."""
    flags = {word.partition("=")[0].lstrip("-") for word in args[1:] if word.startswith("-")}
    return args[0] == "list" and bool(flags & {"f", "format", "q", "quiet"})


def _check_verb(args: list[str]) -> None:
    call = argv.parse("runc", args)
    if call.verb and call.verb not in argv.VERBS and not call.unknown:
        from difflib import get_close_matches

        if call.verb in COMMANDS:
            raise Refusal(f"{call.verb} comes after an option", "put the command first")
        close = get_close_matches(call.verb, [*COMMANDS, "version", *argv.VERBS], 1)
        hint = f"did you mean {close[0]}?" if close else "see ocishim --help"
        raise Refusal(f"no command {quoted(call.verb)}", hint)


def _serve_as_runtime(args: list[str]) -> NoReturn:
    from ..core.runtimes import Runtime
    from ..core.settings import Settings
    from ..inventory import discover
    from ..node.host import Host
    from ..shim import invocation, log, main
    from ..system import programs

    if sys.getfilesystemencoding() != "utf-8":
        # Arguments end up in JSON, which is UTF-8 whatever the locale.
        start = ["-m", "ocishim"] if sys.argv[0].endswith("__main__.py") else sys.argv[:1]
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *start, *args])
    try:
        # PATH comes last: callers vary it from call to call, and all must reach one runtime.
        path = discover.find_runtime(programs.SYSTEM_PATH, programs.user_path())
    except Refusal as error:
        log.error(argv.parse("runc", args), str(error))
        sys.exit(255)
    kind = os.path.basename(path)
    behind, lack = discover.behind_command(Host(), kind)
    call = argv.parse(kind, args)
    if behind:
        environ = invocation.original_environment()
        invocation.Invocation(str(behind.path), call, environ, invocation.Signals()).execve()
    if lack and call.verb in ("create", "run"):
        log.warn(call, lack)
    # No binary has this stamp, so the version is asked for when it is needed.
    main.serve(Settings(path, Runtime(kind, "0")), args, invocation.Signals())
