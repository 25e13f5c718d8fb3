"""`ocishim install`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator

from .. import heuristic
from ..core.facts import isolated_by
from ..core.request import DEFINITIVE, EXEC_CPUS, MODES
from ..core.runtimes import Runtime
from ..core.settings import DEFAULT_SOURCES, Settings
from ..cpulist import render
from ..errors import Refusal, named
from ..inventory import Inventory, dependents, discover
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node import gather
from ..node.host import SOURCES, Host
from ..setup import command, guards, install, lock
from ..system import programs
from ..tuning import kubelet, topology
from . import options

AUTO = "auto"


def parser() -> options.Parser:
    parser = options.Parser(
        "install",
        "Write the launcher PREFIX/bin/NAME, which stands in for runc or crun.\n"
        "Safe to repeat while containers run; options that are left out are reset.",
        "--auto",
        "--auto --runtime /usr/sbin/runc --shared-cpus 1",
        "--isolated-from nohz_full,isolcpus --deadline 30",
    )
    parser.add_argument(
        "--auto",
        action="store_true",
        help="protect every container; stands for --default-transition definitive "
        "--default-exec-cpus auto --shared-cpus auto, where those are not given",
    )
    parser.add_argument("--runtime", metavar="PATH", help="default: runc, or else crun")
    parser.add_prefix()
    parser.add_argument("--name", help="default: ocishim-runc or ocishim-crun")
    parser.add_argument("--python", metavar="PATH", help="default: /usr/bin/python3, or this one")
    parser.add_isolated_from()
    lists = parser.add_mutually_exclusive_group()
    lists.add_argument("--isolated", metavar="LIST", help="count these as isolated, not nohz_full")
    lists.add_argument(
        "--housekeeping",
        metavar="LIST",
        help="count all others as isolated; the kubelet's reservedSystemCPUs",
    )
    parser.add_argument(
        "--shared-cpus",
        metavar="LIST",
        help=f"offer these housekeeping CPUs to execs with {EXEC_CPUS}: auto or shared; "
        "auto picks them",
    )
    parser.add_argument(
        "--default-exec-cpus",
        type=options.word,
        choices=heuristic.CHOICES,
        help=f"for containers that have a transition but no {EXEC_CPUS} (default: first)",
    )
    parser.add_argument(
        "--default-transition",
        type=options.word,
        choices=MODES,
        help="for containers that have no annotation (default: leave them alone)",
    )
    parser.add_argument(
        "--deadline",
        metavar="SECONDS",
        type=options.duration(0.1, 86400),
        help="fail a create, start or detached exec that takes longer (default: never)",
    )
    parser.add_argument(
        "--force", action="store_true", help="even if running containers lose their protection"
    )
    others = parser.add_mutually_exclusive_group()
    others.add_argument(
        "--show", action="store_true", help="print the installed launchers' options, and stop"
    )
    others.add_argument(
        "--refresh", action="store_true", help="upgrade the installed launchers; keep their options"
    )
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    if given.show:
        return _show_or_refresh(given)
    with lock.held():
        return _show_or_refresh(given) if given.refresh else _install(given)


def _install(given: argparse.Namespace) -> int:
    new, old, losers = run(given)
    settings = new.settings
    print(f"Installed {new.path} in front of {settings.runtime_path} ({settings.runtime}).")
    for flag, (before, after) in _changed(old, new).items():
        print(f"Changed {flag} from {before} to {after}.")
    for line in remarks(settings, given):
        print(line)
    if losers:
        print(f"These are now protected less: {named(losers)}.")
    is_on_path = command.link(new.path, new.path.parent)
    is_on_path |= bool(programs.find_all("ocishim", programs.user_path()))
    ocishim = "ocishim" if is_on_path else shlex.quote(str(command.path_of(new.path)))
    if new.path.name in discover.STAND_INS:
        print(_reach(new))
    else:
        which = f"--launcher {shlex.quote(str(new.path))}"
        print("Next, make it containerd's BinaryName, or give it to crio, docker or podman:")
        print(f"  {ocishim} configure containerd {which}")
        print(f"  {ocishim} configure ENGINE --write {which}")
    return 0


def run(given: argparse.Namespace) -> tuple[Launcher, Launcher | None, list[str]]:
    """Return the new launcher, the one that it has replaced, and whom it protects less."""
    settings = install.settings_for_runtime(given.runtime)
    _choose_isolated(settings, given)
    _choose_offer(settings, AUTO if _picks_offer(given) else given.shared_cpus)
    settings.default_exec_cpus = given.default_exec_cpus or (AUTO if given.auto else "")
    settings.default_transition = given.default_transition or (DEFINITIVE if given.auto else "")
    settings.deadline = given.deadline or 0
    prefix = given.prefix or options.PREFIX
    name = f"ocishim-{settings.kind}" if given.name is None else given.name
    old = launcher.read_if_any(prefix / "bin" / name)
    new = install.prepare(settings, prefix, name, given.python)
    changed = [*_changed(old, new)]
    losers = guards.losers(new.path, new) if changed else []
    if losers and not given.force:
        problem = f"with that {' and '.join(changed)}, these are protected less: {named(losers)}"
        raise Refusal(problem, "keep the options of ocishim install --show, or add --force")
    return install.write(new), old, losers


def _changed(old: Launcher | None, new: Launcher) -> dict[str, list[str]]:
    """Return each option that differs, with its old and new value."""
    was, now = install.options_of((old or new).settings), install.options_of(new.settings)
    flags = (flag for flag in was | now if was.get(flag) != now.get(flag))
    return {flag: [was.get(flag, "its default"), now.get(flag, "its default")] for flag in flags}


def _picks_offer(given: argparse.Namespace) -> bool:
    if given.shared_cpus is None:
        return bool(given.auto)
    return options.word(given.shared_cpus) == AUTO


def remarks(settings: Settings, given: argparse.Namespace) -> Iterator[str]:
    if _picks_offer(given) and settings.shared_cpus:
        yield f"It offers CPU {render(settings.shared_cpus)}."
    elif _picks_offer(given):
        yield (
            "It offers no CPU, because the node has only one for itself, which no tenant may take. "
            "So auto and shared act as idle. Give it a second housekeeping CPU, also in any "
            "kubelet's reservedSystemCPUs, and run this again."
        )
    elif settings.default_exec_cpus in ("shared", AUTO) and not settings.shared_cpus:
        yield f"Without --shared-cpus, {settings.default_exec_cpus} acts as idle."
    if settings.runtime.is_wrapped:
        yield "That is a wrapper, so each placed exec will start Python and ask for its version."
    if settings.default_exec_cpus and not settings.default_transition:
        yield "Without --default-transition, --default-exec-cpus serves only annotated containers."


def _reach(new: Launcher) -> str:
    """Say whether the engines find a launcher that has the runtime's name."""
    name, routes = new.path.name, (entry.route for entry in Inventory(Host()).entries)
    programs = [route.program for route in routes if route.program and route.program.name == name]
    missed = [program for program in programs if program != new.path]
    reached = len(programs) - len(missed)
    line = f"{reached} of the {len(programs)} containers that an engine runs with {name} reach it."
    if missed:
        line += f" The others get {missed[0]}; install it in a folder before that."
    return line


def _show_or_refresh(given: argparse.Namespace) -> int:
    allowed = ("show", "refresh", "prefix", "name")
    if extra := [key for key, value in vars(given).items() if value and key not in allowed]:
        parser().error(f"--{extra[0].replace('_', '-')} does not go with --show or --refresh")
    if given.prefix:
        paths = [given.prefix / "bin" / name for name in install.installed(given.prefix)]
    else:
        paths = [options.PREFIX / "bin" / name for name in install.installed(options.PREFIX)]
        paths += discover.launchers(Host())
        paths += dependents.programs_of_root()
        # The installer DaemonSet keeps its own at its own release.
        paths = [path for path in paths if given.show or not path.is_relative_to("/opt/ocishim")]
    paths = [path for path in paths if given.name in (None, path.name)]
    paths = sorted({path.resolve() for path in paths if launcher.is_launcher(path)})
    status = 0
    for path in paths:
        try:
            installed = launcher.read(path)
            if given.refresh:
                command.link(install.refresh(installed).path, path.parent)
            flags = {"--prefix": str(path.parents[1]), "--name": path.name}
            flags |= install.options_of(installed.settings)
            words = shlex.join(word for pair in flags.items() for word in pair)
            print(f"Refreshed {path}." if given.refresh else f"ocishim install {words}")
        except (OSError, Refusal) as error:
            print(f"ocishim: {options.worded(error, str(path))}", file=sys.stderr)
            status = 2
    if not paths and given.show:
        raise Refusal("no launcher is installed", "run ocishim install, or give its --prefix")
    return status


def may_isolate(given: argparse.Namespace) -> bool:
    """Whether these options count a CPU of this machine as isolated, or may come to."""
    settings = isolation(given)
    return "partition" in settings.isolated_from or bool(gather.isolated(Host(), settings))


def isolation(given: argparse.Namespace) -> Settings:
    """Return settings that only say which CPUs are isolated."""
    settings = Settings("", Runtime("runc", "0"))
    _choose_isolated(settings, given)
    return settings


def _choose_isolated(settings: Settings, given: argparse.Namespace) -> None:
    host = Host()
    settings.isolated = options.cpus_of_this_machine("--isolated", given.isolated, host)
    settings.housekeeping = options.cpus_of_this_machine("--housekeeping", given.housekeeping, host)
    has_list = settings.isolated or settings.housekeeping
    settings.isolated_from = given.isolated_from or (() if has_list else DEFAULT_SOURCES)


def _choose_offer(settings: Settings, text: str | None) -> None:
    host = Host()
    # Also by a source that this launcher does not count: the node's owner has isolated those.
    others = [
        name for name in SOURCES if name != "nohz_full" or not topology.all_are_nohz_full(host)
    ]
    sources = [*gather.sources(host, settings), *map(host.isolation, others)]
    if text == AUTO:
        housekeeping = host.online() - isolated_by(sources)
        if not housekeeping:
            raise Refusal("every CPU is isolated, so none can be offered", "leave one out")
        cpus = kubelet.reserved_cpus(host) & housekeeping or housekeeping
        # The node keeps its first core or, if it has no other, that core's first thread.
        spare = cpus - {min(cpus)}
        settings.shared_cpus = spare - host.siblings(min(cpus)) or spare
        return
    settings.shared_cpus = options.cpus_of_this_machine("--shared-cpus", text, host)
    for source in sources:
        if wrong := settings.shared_cpus & source.cpus:
            by = source.origin if source.name == "given" else source.name
            problem = f"--shared-cpus: CPU {render(wrong)} is isolated by {by}"
            raise Refusal(problem, "offer only housekeeping CPUs")
