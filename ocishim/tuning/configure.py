"""What `ocishim configure tuned` chooses, writes and advises."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ..cpulist import NO_CPUS, Cpus, render
from ..errors import Refusal
from ..node.host import SOURCES, Host
from ..system import atomic
from ..system.rewrite import ConfigChange, Rewrite, text_of
from . import boot, fixes, interrupts, kubelet, services, table, topology, tuned
from .fix import wrap
from .profile import SCRIPT, OurProfile
from .setting import Value, split_of
from .split import Proposal, Split, propose


def path_of_profile(host: Host) -> Path:
    return Path(host.sysroot + tuned.our_path(host))


def removal(host: Host) -> ConfigChange:
    path, old = _ours(path_of_profile(host))
    if old is None:
        return ConfigChange([])
    # tuned would find no profile at its next start, and apply none.
    if user := _user_of_ours(host):
        raise Refusal(f"{user[0]} needs {path}", f"{user[1]} first")
    if path.parent.is_symlink():  # The folder is the profile.
        return ConfigChange([Rewrite(path.parent, old, None)])
    return ConfigChange([Rewrite(path, old, None), *_script(path, "")], own_folder=path.parent)


def installation(host: Host, profile: OurProfile) -> ConfigChange:
    if not tuned.is_installed(host):
        hint = "install it, or make the changes that ocishim doctor lists"
        raise Refusal("this node has no tuned", hint)
    path, old = _ours(path_of_profile(host))
    rewrites = [] if old == profile.text else [Rewrite(path, old, profile.text)]
    script = _script(path, profile.script)
    # The profile never names a script that is not there.
    rewrites = script + rewrites if profile.script else rewrites + script
    advice = f"Next: {services.activation(profile.stack)}. It moves no container's thread."
    if tuned.is_reset_by_ppd(host):
        advice += (
            f" tuned-ppd sets a profile of its own at each start, so also put {tuned.NAME} in "
            f"place of {' '.join(profile.stack.include) or 'the usual one'} in {tuned.PPD}."
        )
    return ConfigChange(rewrites, advice)


def found_isolated(host: Host, by_launcher: Cpus) -> Cpus:
    """Return those that the launcher counts, or else those that any source isolates."""
    lists = {name: host.isolation(name).cpus for name in SOURCES}
    no_choice = lists.pop("nohz_full") if topology.all_are_nohz_full(host) else None
    return (by_launcher if by_launcher != no_choice else NO_CPUS) or NO_CPUS.union(*lists.values())


def choose(host: Host, isolated: Cpus | None) -> tuple[Split, Proposal | None]:
    """With None, propose which CPUs to isolate."""
    online, hint, proposal = host.online(), "choose among CPU " + render(host.online()), None
    if isolated is None:
        proposal = propose(topology.cores(host), host.numa_nodes())
        isolated, hint = proposal.isolated, "name one with --isolated"
    if not isolated & online:
        raise Refusal("no online CPU is left to isolate", hint)
    if (first := min(online)) in isolated:
        problem = f"CPU {first} keeps the time for the others, so it can't be isolated"
        raise Refusal(problem, "give --isolated a list without it")
    return split_of(host, isolated), proposal


def remarks(
    host: Host,
    split: Split,
    proposal: Proposal | None,
    profile: OurProfile,
    options: Collection[str],
) -> str:
    """Return why the split is so, what the profile does to the site's, and what it can't do."""
    cpus = f"isolated CPU {render(split.isolated)}, housekeeping CPU {render(split.housekeeping)}"
    lines = [f"# For {cpus}."]
    if proposal:
        lines = [f"# No CPU is isolated yet. The proposal is: {cpus}. These keep house:"]
        lines += [f"#   {reason}" for reason in proposal.reasons]
    lines += [
        line for note in _notes(host, split, profile, options) for line in _comment(f"Note: {note}")
    ]
    if profile.changes:
        lines += ["", "# Of the other profiles, it changes only this:"]
        lines += [f"#   {change}" for change in profile.changes]
    return "\n".join(["", *lines])


def other_steps(host: Host, split: Split) -> str:
    """Return what a profile can't set: the boot line, and the kubelet's and systemd's CPUs."""
    heading = "Put this on the kernel's command line, in place of any such words, and reboot:"
    if boot.is_booted(host, split):
        heading = "The kernel has booted with these already:"
    if not (boot_line := boot.line(host, split)):
        heading = "A partition isolates these CPUs, so the node needs no boot."
    lines = ["", f"# {heading}", *filter(None, [boot_line])]
    lines += [line for price in boot.prices(host, split) for line in _comment(price)]
    steps = services.set_kubelet(host, split, "these lines")
    if not kubelet.cpu_policy(host)[0]:
        steps = "No kubelet was found. One would need this in its config:"
    elif not table.KUBELET_POLICY.check(host, split) and not table.KUBELET_RESERVED.check(
        host, split
    ):
        steps = "The kubelet has these already:"
    lines += ["", *_comment(steps), *services.kubelet_lines(host, split)]
    file = services.SYSTEMD_DROP_IN
    drop_in = f"Save this as {file}, before a reboot. {fixes.CONFINE_SYSTEMD.price}"
    if boot.is_partitioned(host, split):  # It keeps every other task off its CPUs.
        return "\n".join(lines)
    if not table.SYSTEMD.check(host, split):
        drop_in = f"No systemd is on an isolated CPU now. {file} would have:"
    return "\n".join([*lines, "", *_comment(drop_in), *table.SYSTEMD.lines(split)])


def _notes(
    host: Host, split: Split, profile: OurProfile, options: Collection[str]
) -> Iterator[str]:
    for advised in (table.HOUSEKEEPING, table.WHOLE_CORES, table.KEPT_FROM_IRQBALANCE):
        if difference := advised.check(host, split):
            yield f"{difference.problem}. {difference.fix}"
    for setting in table.SETTINGS:
        if isinstance(setting, Value) and setting.option in options:
            if setting.profile(host, split):
                yield f"it sets {setting.id}. {setting.price}"
            else:
                yield f"this node has no {setting.id}, so --{setting.option} does not set it."
    for pattern in split.kept_irqs:
        own = interrupts.kept(host, split._replace(kept_irqs=(pattern,)))
        if not own:
            yield f"no interrupt fits --keep-irq {pattern} now; see /proc/interrupts."
        elif not any(irq.allowed <= split.isolated for irq in own):
            yield f"--keep-irq {pattern} is not on isolated CPUs alone. It stays where you pin it."
    if any("irq_process: false" in change for change in profile.changes):
        yield "before 2.23, tuned has no irq_process, and moves the kept interrupts all the same."
    for name in tuned.unread_includes(profile.stack.before):
        yield f"tuned works out what {name} includes, so that part is not looked at."


def _comment(text: str) -> list[str]:
    return wrap(text, 100, "# ", "# ")


def _user_of_ours(host: Host) -> tuple[str, str] | None:
    """Return what names our profile, and how to end that."""
    active, stack = tuned.active(host), tuned.stack(host)
    if tuned.NAME in active:
        others = " ".join([*stack.include, *active[active.index(tuned.NAME) + 1 :]])
        command = f"tuned-adm profile {others}" if others else "tuned-adm off"
        return f"tuned's active profile, {' '.join(active)},", f"run {command}"
    if tuned.NAME in host.text(tuned.POST_LOADED).split():
        return tuned.POST_LOADED, f"take {tuned.NAME} out of that"
    if stack.is_in_force:
        names = " ".join(profile.name for profile in stack.after)
        return f"tuned's profile {names}", f"take {tuned.NAME} out of its include="
    if any(tuned.NAME in unit.values() for unit in tuned.read(host, tuned.PPD).values()):
        return tuned.PPD, f"take {tuned.NAME} out of that"
    return None


def _script(profile: Path, text: str) -> list[Rewrite]:
    path, old = _ours(profile.with_name(SCRIPT))
    return [] if (old or "") == text else [Rewrite(path, old, text or None, access=atomic.RUNNABLE)]


def _ours(path: Path) -> tuple[Path, str | None]:
    old = text_of(path)
    if old is not None and tuned.HEADER not in old:
        raise Refusal(f"{path} was not written by ocishim", "give that profile another name")
    return path, old
