"""`ocishim configure`."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ..cpulist import Cpus
from ..engines import ENGINES, callers
from ..engines.engine import Engine, Wanted
from ..errors import Refusal, quoted
from ..inventory import Inventory, discover
from ..launchers import launcher, permission
from ..launchers.launcher import Launcher
from ..node.host import Host
from ..setup import lock
from ..system import rewrite
from ..system.rewrite import ConfigChange
from ..tuning import configure as tuning
from ..tuning import tuned
from ..tuning.profile import SCRIPT, OurProfile
from ..tuning.setting import NODE_WIDE, POWER
from . import options

_ENGINES = {kind.name: kind for kind in ENGINES}
_TUNED = "tuned"
_DNS_LABEL = re.compile("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_ENGINE_OPTIONS = ("name", "config")
_TUNED_OPTIONS = ("isolated", "housekeeping", "keep_irq", "node_wide", "power", "sysroot")


def parser() -> options.Parser:
    parser = options.Parser(
        "configure",
        "Give containerd a runtime handler for the launcher, with the default handler's\n"
        "other options. For CRI-O, Docker and Podman, print what to add; --write adds it.\n"
        "For tuned, print a profile that keeps the isolated CPUs quiet, and the boot line.",
        "containerd --dry-run",
        "containerd --default",
        "containerd --undo",
        "crio --write --like high-performance",
        "podman --write",
        "tuned --housekeeping 0-1 --write",
    )
    parser.add_argument(
        "engine",
        type=lambda name: name.replace("-", ""),
        choices=[*_ENGINES, _TUNED],
        help="what calls the runtime, or tuned",
    )
    parser.add_launcher()
    parser.add_argument("--name", help="the handler's name (default: ocishim)")
    parser.add_engine_location()
    parser.add_argument(
        "--default", action="store_true", help="also serve pods that have no RuntimeClass"
    )
    parser.add_argument(
        "--write", action="store_true", help="change the config of CRI-O, Docker, Podman or tuned"
    )
    parser.add_argument(
        "--like", metavar="HANDLER", help="the CRI-O handler to copy (default: the default one)"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the change, and make none")
    parser.add_argument(
        "--undo", action="store_true", help="remove the handler; with --default, undo only that"
    )
    cpus = parser.add_mutually_exclusive_group()
    cpus.add_argument("--isolated", metavar="LIST", help="for tuned: the CPUs to keep quiet")
    cpus.add_argument("--housekeeping", metavar="LIST", help="for tuned: all other CPUs")
    parser.add_argument(
        "--keep-irq",
        metavar="PATTERN",
        action="append",
        type=_irq_pattern,
        help="for tuned: leave the workload's own interrupts, such as 'enp3s0*', where they are",
    )
    parser.add_argument(
        f"--{NODE_WIDE}", action="store_true", help="for tuned: also settings for the whole node"
    )
    parser.add_argument(
        f"--{POWER}", action="store_true", help="for tuned: also settings that cost power"
    )
    parser.add_sysroot()
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    kind = _ENGINES.get(given.engine)
    _check_options(given, _ENGINE_OPTIONS + kind.options if kind else _TUNED_OPTIONS)
    given.prints = not (given.write or given.undo or (kind and not kind.needs_write))
    given.writes = not (given.prints or given.dry_run)
    os.umask(0o022)  # A rootless Podman must be able to read a new folder.
    with lock.held() if given.writes else nullcontext():
        if kind:
            _configure_engine(given, kind(Host(), options.location(given)))
        else:
            _configure_tuned(given, Host(given.sysroot or ""))
    return 0


def _check_options(given: argparse.Namespace, allowed: tuple[str, ...]) -> None:
    of_engines = (option for kind in ENGINES for option in kind.options)
    for option in (*_ENGINE_OPTIONS, *of_engines, *_TUNED_OPTIONS):
        if option not in allowed and getattr(given, option) not in (None, False):
            parser().error(f"--{option.replace('_', '-')} is not for {given.engine}")
    # Kubernetes wants a DNS label for a RuntimeClass's handler.
    if given.name is not None and not _DNS_LABEL.fullmatch(given.name):
        parser().error(f"bad --name {quoted(given.name)}: use lower-case letters, digits and -")


def _configure_engine(given: argparse.Namespace, engine: Engine) -> None:
    default = not given.undo if given.default else None
    wanted = Wanted(given.name or "", _launcher(given), default, given.like or "", given.writes)
    with _changing_nothing():
        limits = []
        if wanted.launcher and not given.undo:
            permission.check_runs(wanted.launcher, wanted.launcher.path)
            limits = callers.check(engine, wanted.launcher)
    if given.prints and wanted.launcher:
        print(engine.snippet(wanted, wanted.launcher), end="")
        return
    with _changing_nothing():
        change = engine.plan(wanted)
    change.notes += [f"Note: {limit.problem}; {limit.fix}." for limit in limits]
    if _carry_out(given, change) and change.advice:
        print(change.advice)


@contextmanager
def _changing_nothing() -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise Refusal(f"nothing is changed: {error.problem}", error.hint) from None


def _launcher(given: argparse.Namespace) -> Launcher | None:
    """Return None if the handler is to go."""
    if given.undo and not given.default:
        return None
    found = [given.launcher] if given.launcher else discover.launchers(Host())
    found = [path for path in found if path.name not in discover.STAND_INS] or found
    if not found:
        raise Refusal(
            "no launcher is installed", "run ocishim install, or name one with --launcher"
        )
    if len(found) > 1:
        raise Refusal(f"there are {found[0]} and {found[1]}", "choose one with --launcher")
    return launcher.read(found[0])


def _configure_tuned(given: argparse.Namespace, host: Host) -> None:
    if given.writes:
        rewrite.clear_drafts([tuning.path_of_profile(host)])
    if given.undo:
        _carry_out(given, tuning.removal(host))
        return
    split, proposal = tuning.choose(host, _isolated(given, host))
    split = split._replace(kept_irqs=tuple(dict.fromkeys(given.keep_irq or ())))
    groups = [
        name for name, is_on in {NODE_WIDE: given.node_wide, POWER: given.power}.items() if is_on
    ]
    profile = OurProfile(host, split, groups)
    steps = [
        tuning.remarks(host, split, proposal, profile, groups),
        tuning.other_steps(host, split),
    ]
    if given.prints:
        print(profile.text, end="", flush=True)
        if profile.script:
            steps.append(f"\n# Save this beside the profile as {SCRIPT}, and make it executable:")
            steps.append(profile.script.rstrip())
    else:
        change = tuning.installation(host, profile)
        if _carry_out(given, change) or (given.writes and not profile.stack.is_in_force):
            print(change.advice)
    # Beside the profile this goes to stderr, so that stdout can be saved as it is.
    print("\n".join(steps), file=sys.stderr if given.prints else sys.stdout)


def _isolated(given: argparse.Namespace, host: Host) -> Cpus | None:
    """Return the CPUs that the user names, or else those that the node has; None if neither."""
    if not host.online():
        raise Refusal("no list of online CPUs was found in sys/", "name a whole --sysroot")
    if housekeeping := options.cpus_of_this_machine("--housekeeping", given.housekeeping, host):
        return host.online() - housekeeping
    if named := options.cpus_of_this_machine("--isolated", given.isolated, host):
        return named
    return tuning.found_isolated(host, Inventory(host, named=given.launcher).isolated) or None


def _irq_pattern(text: str) -> str:
    if not tuned.IRQ_PATTERN.fullmatch(text.strip()):
        hint = "give a name from the end of a line of /proc/interrupts, in which * and ? are wild"
        raise argparse.ArgumentTypeError(f"{quoted(text)} is no pattern: {hint}")
    return text.strip()


def _carry_out(given: argparse.Namespace, change: ConfigChange) -> bool:
    """Return whether the config has changed."""
    print(change.diff() + "".join(f"{note}\n" for note in change.notes), end="")
    if given.writes:
        change.apply()
    if not (steps := change.of_configs()) or not given.writes:
        print("Nothing is changed" + (" (--dry-run)." if steps else "; all is as it should be."))
        return False
    for step in steps:
        backup = change.backup_of(step.path)
        kept = f"; the original is in {backup}" if backup.exists() and not given.undo else ""
        print(f"{'Removed' if step.new is None else 'Changed'} {step.path}{kept}.")
    return True
