"""`ocishim uninstall`."""

import argparse
import sys

from ..errors import Refusal, named
from ..setup import guards, install, lock, uninstall
from . import options


def parser() -> options.Parser:
    parser = options.Parser(
        "uninstall",
        "Remove a launcher and its copy of ocishim. While a container or an engine's\n"
        "handler needs it, its path stays as a script that only calls the runtime.",
        "--name ocishim-runc",
    )
    parser.add_prefix()
    parser.add_argument("--name", help="default: the only launcher under the prefix")
    parser.add_argument("--runtime", metavar="PATH", help="the launcher named for this runtime")
    parser.add_argument("--force", action="store_true", help="remove the path even if it is in use")
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    prefix = given.prefix or options.PREFIX
    with lock.held():
        names = install.installed(prefix)
        name = _name(given, names)
        path, _ = install.layout(prefix, name)
        losers = guards.losers(path, None)
        users = uninstall.uninstall(prefix, name, force=given.force)
    labels = named([user.label for user in users])
    if users and not given.force:
        print(f"{path} now only calls the runtime. It stays for {labels}.")
        for engine in dict.fromkeys(user.handler_of for user in users if user.handler_of):
            print(f"To remove {engine}'s handler: ocishim configure {engine} --undo.")
        print("Run this again when none of them is left.")
    else:
        print(f"Removed {path}." if name in names else f"{path} is not installed.")
        if users:
            print(f"ocishim: warning: it was still in use by {labels}", file=sys.stderr)
    if losers:
        print(f"Execs are no longer placed in {named(losers)}.")
    return 0


def _name(given: argparse.Namespace, names: list[str]) -> str:
    if given.name is not None:
        return str(given.name)
    if given.runtime:
        return "ocishim-" + install.settings_for_runtime(given.runtime).kind
    if len(names) > 1:
        prefix = given.prefix or options.PREFIX
        raise Refusal(f"{prefix} has {', '.join(names)}", "choose one with --name")
    return next(iter(names), "ocishim-runc")
