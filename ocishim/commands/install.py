"""`ocishim install`."""

from __future__ import annotations

import shlex
import sys

from .. import policy
from ..settings import Settings
from ..setup import install
from ..setup.launcher import Launcher
from . import options


def main(args: list[str]) -> int:
    launcher = run(args)
    _, kind, version = launcher.settings.identity.split()
    print(f"Installed {launcher.path} in front of {launcher.settings.runtime} ({kind} {version}).")
    print("Next, make it containerd's BinaryName (or say docker, podman or crio):")
    command = "python3 -m ocishim" if sys.argv[0].endswith("__main__.py") else "ocishim"
    print(f"  {command} configure containerd --launcher {shlex.quote(str(launcher.path))}")
    return 0


def run(args: list[str]) -> Launcher:
    parser = options.Parser(
        "install",
        "Write the launcher PREFIX/bin/NAME, which stands in for runc or crun.\n"
        "Safe to repeat while containers run; options that are left out are reset.",
        "--runtime /usr/sbin/runc",
        "--isolated-from nohz_full,isolcpus --deadline 30",
    )
    parser.add_argument("--runtime", metavar="PATH", help="default: runc, or else crun")
    parser.add_prefix()
    parser.add_argument("--name", help="default: ocishim-runc or ocishim-crun")
    parser.add_argument("--python", metavar="PATH", help="default: /usr/bin/python3, or this one")
    parser.add_isolated_from()
    parser.add_argument(
        "--default-transition",
        type=options.word,
        choices=policy.MODES,
        help="for containers that have no annotation (default: leave them alone)",
    )
    parser.add_argument(
        "--deadline",
        metavar="SECONDS",
        type=options.between(0.1, 86400),
        help="fail a create, start or detached exec that takes longer (default: never)",
    )
    given = parser.parse_args(args)

    path, identity = install.check_runtime(given.runtime)
    settings = Settings(
        path,
        identity,
        given.isolated_from or "nohz_full",
        given.default_transition or "",
        f"{given.deadline:g}" if given.deadline else "",
    )
    name = f"ocishim-{identity.split()[1]}" if given.name is None else given.name
    return install.install(settings, given.prefix, name, given.python)
