"""`ocishim uninstall`."""

import sys

from ..errors import Refusal
from ..inventory import discover
from ..setup import install
from . import options


def parser() -> options.Parser:
    parser = options.Parser(
        "uninstall",
        "Remove a launcher and its copy of ocishim. While containers that it started\n"
        "still run, its path stays as a script that only calls the runtime.",
        "--name ocishim-runc",
    )
    parser.add_prefix()
    parser.add_argument("--name", help="default: the only launcher under the prefix")
    parser.add_argument("--runtime", metavar="PATH", help="the launcher named for this runtime")
    parser.add_argument("--force", action="store_true", help="remove the path even if it is in use")
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    given.prefix = given.prefix or options.PREFIX

    names = install.installed(given.prefix)
    if given.name is None and given.runtime:
        given.name = "ocishim-" + install.settings_for_runtime(given.runtime).kind
    if given.name is None and len(names) > 1:
        raise Refusal(f"{given.prefix} has {', '.join(names)}", "choose one with --name")
    name = next(iter(names), "ocishim-runc") if given.name is None else given.name
    path = given.prefix / "bin" / name
    engine = discover.configured().get(path)
    users = install.uninstall(given.prefix, name, force=given.force)
    if engine:
        fate = "start unprotected" if users else "can't start"
        fix = f"run ocishim configure {engine} --undo"
        print(
            f"ocishim: warning: a handler still names {path}, and its new pods {fate}; {fix}",
            file=sys.stderr,
        )
    if users:
        print(f"{path} now only calls the runtime, for {users} running container(s).")
        print("Run this again when they have stopped.")
    else:
        print(f"Removed {path}." if name in names else f"{path} is not installed.")
    return 0
