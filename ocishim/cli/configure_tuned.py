"""`ocishim configure tuned`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..cpulist import NO_CPUS, render
from ..errors import Refusal
from ..inventory import Inventory
from ..node.host import SOURCES, Host
from ..system import rewrite
from ..system.rewrite import Rewrite
from ..tuning import kubelet, profile, services, table, tuned
from ..tuning.setting import NODE_WIDE, POWER, Setting, split_of
from ..tuning.split import Split, propose
from . import options

FLAGS = ("isolated", "housekeeping", "node_wide", "power", "sysroot")


def add_arguments(parser: options.Parser) -> None:
    cpus = parser.add_mutually_exclusive_group()
    cpus.add_argument("--isolated", metavar="LIST", help="for tuned: the CPUs to keep quiet")
    cpus.add_argument("--housekeeping", metavar="LIST", help="for tuned: all other CPUs")
    parser.add_argument(
        f"--{NODE_WIDE}", action="store_true", help="for tuned: also settings for the whole node"
    )
    parser.add_argument(
        f"--{POWER}", action="store_true", help="for tuned: also settings that cost power"
    )
    parser.add_sysroot()


def removal(host: Host) -> list[Rewrite]:
    path, old = _ours(host)
    if old is None:
        return []
    # tuned would find no profile at its next start, and apply none.
    if tuned.NAME in tuned.merge(host, active := tuned.active(host)).names:
        hint = f"take {tuned.NAME} out of its include= first"
        if tuned.NAME in active:
            base = " ".join(tuned.base(host))
            hint = f"run tuned-adm {f'profile {base}' if base else 'off'} first"
        raise Refusal(f"tuned's active profile, {' '.join(active)}, needs {path}", hint)
    return [Rewrite(path, old, None)]


def installation(host: Host, text: str) -> list[Rewrite]:
    if not tuned.is_installed(host):
        hint = "install it, or make the changes that ocishim doctor lists"
        raise Refusal("this node has no tuned", hint)
    path, old = _ours(host)
    return [] if old == text else [Rewrite(path, old, text)]


def choose(given: argparse.Namespace, host: Host) -> tuple[Split, bool]:
    """Return the split, and whether it is only a proposal."""
    if not (online := host.online()):
        raise Refusal("no list of online CPUs was found in sys/", "name a whole --sysroot")
    isolated = options.cpus_of_this_machine("--isolated", given.isolated, host)
    if housekeeping := options.cpus_of_this_machine("--housekeeping", given.housekeeping, host):
        isolated = online - housekeeping
    elif not isolated:
        isolated = Inventory(host, None, given.launcher, None).isolated
        isolated = isolated or NO_CPUS.union(*(host.isolation(name).cpus for name in SOURCES))
    is_proposal = not isolated and not housekeeping
    if is_proposal:
        cores = {host.siblings(cpu) & online or frozenset([cpu]) for cpu in online}
        isolated = propose(list(cores), host.numa_nodes()).isolated
    if not isolated & online:
        hint = "name one with --isolated" if is_proposal else "choose among CPU " + render(online)
        raise Refusal("no online CPU is left to isolate", hint)
    if (first := min(online)) in isolated:
        problem = f"CPU {first} keeps the time for the others, so it can't be isolated"
        raise Refusal(problem, "give --isolated a list without it")
    return split_of(host, isolated), is_proposal


def text(given: argparse.Namespace, host: Host, split: Split) -> str:
    wanted = {NODE_WIDE: given.node_wide, POWER: given.power}
    return profile.text(host, split, [option for option in wanted if wanted[option]])


def print_the_rest(host: Host, split: Split, is_proposal: bool, *, beside_profile: bool) -> None:
    """Beside the profile this goes to stderr, so that stdout can be saved as it is."""

    def agrees(*settings: Setting) -> bool:
        return not any(setting.check(host, split) for setting in settings)

    cpus = f"isolated CPU {render(split.isolated)}, housekeeping CPU {render(split.housekeeping)}"
    lines = [
        "",
        f"# No CPU is isolated yet. The proposal is: {cpus}." if is_proposal else f"# For {cpus}.",
    ]
    if mixed := table.WHOLE_CORES.check(host, split):
        lines.append(f"# Note: {mixed.problem}. {mixed.fix}")
    boot = "Put this on the kernel's command line, in place of any such words, and reboot:"
    if profile.is_booted(host, split):
        boot = "The kernel has booted with these already:"
    lines += ["", f"# {boot}", profile.boot_line(split)]
    policy, checkpoint = kubelet.cpu_policy(host)
    steps = (
        f"Drain the node, put this in the kubelet's config, remove {checkpoint}, and restart it:"
    )
    if not policy:
        steps = "No kubelet was found. One would need this in its config:"
    elif agrees(table.KUBELET_POLICY, table.KUBELET_RESERVED):
        steps = "The kubelet has these already:"
    lines += ["", f"# {steps}", *services.kubelet_lines(split)]
    drop_in = f"Save this as {services.SYSTEMD_DROP_IN}, before the reboot:"
    if agrees(table.SYSTEMD):
        drop_in = f"No systemd is on an isolated CPU now. {services.SYSTEMD_DROP_IN} would have:"
    lines += ["", f"# {drop_in}", *table.SYSTEMD.lines(split)]
    sys.stdout.flush()
    print("\n".join(lines), file=sys.stderr if beside_profile else sys.stdout)


def activation(host: Host) -> str:
    if tuned.NAME in tuned.merge(host, tuned.active(host)).names:
        return "systemctl restart tuned"
    return f"tuned-adm profile {tuned.NAME}"


def _ours(host: Host) -> tuple[Path, str | None]:
    path = Path(host.sysroot + tuned.our_path(host))
    old = rewrite.text_of(path)
    if old is not None and tuned.HEADER not in old:
        raise Refusal(f"{path} was not written by ocishim", "give that profile another name")
    return path, old
