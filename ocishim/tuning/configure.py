"""What `ocishim configure tuned` chooses, writes and advises."""

from __future__ import annotations

from pathlib import Path

from ..cpulist import Cpus, render
from ..errors import Refusal
from ..node.host import Host
from ..system.rewrite import ConfigChange, Rewrite, text_of
from . import kubelet, profile, services, table, tuned
from .setting import Setting, split_of
from .split import Split, propose


def path_of_profile(host: Host) -> Path:
    return Path(host.sysroot + tuned.our_path(host))


def removal(host: Host) -> ConfigChange:
    path, old = _ours(host)
    if old is None:
        return ConfigChange([])
    # tuned would find no profile at its next start, and apply none.
    if tuned.NAME in tuned.merge(host, active := tuned.active(host)).names:
        hint = f"take {tuned.NAME} out of its include= first"
        if tuned.NAME in active:
            base = " ".join(tuned.base(host))
            hint = f"run tuned-adm {f'profile {base}' if base else 'off'} first"
        raise Refusal(f"tuned's active profile, {' '.join(active)}, needs {path}", hint)
    if path.parent.is_symlink():  # The folder is the profile.
        return ConfigChange([Rewrite(path.parent, old, None)])
    return ConfigChange([Rewrite(path, old, None)], own_folder=path.parent)


def installation(host: Host, text: str) -> ConfigChange:
    if not tuned.is_installed(host):
        hint = "install it, or make the changes that ocishim doctor lists"
        raise Refusal("this node has no tuned", hint)
    path, old = _ours(host)
    is_in_force = tuned.NAME in tuned.merge(host, tuned.active(host)).names
    command = "systemctl restart tuned" if is_in_force else f"tuned-adm profile {tuned.NAME}"
    advice = f"Next: {command}. It moves no container's thread."
    return ConfigChange([] if old == text else [Rewrite(path, old, text)], advice)


def choose(host: Host, isolated: Cpus | None) -> Split:
    """With None, propose which CPUs to isolate."""
    online, hint = host.online(), "choose among CPU " + render(host.online())
    if isolated is None:
        cores = {host.siblings(cpu) & online or frozenset([cpu]) for cpu in online}
        isolated = propose(list(cores), host.numa_nodes()).isolated
        hint = "name one with --isolated"
    if not isolated & online:
        raise Refusal("no online CPU is left to isolate", hint)
    if (first := min(online)) in isolated:
        problem = f"CPU {first} keeps the time for the others, so it can't be isolated"
        raise Refusal(problem, "give --isolated a list without it")
    return split_of(host, isolated)


def other_steps(host: Host, split: Split, is_proposal: bool) -> str:
    """Return what a profile can't set: the boot line, and the kubelet's and systemd's CPUs."""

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
    return "\n".join(lines)


def _ours(host: Host) -> tuple[Path, str | None]:
    path = path_of_profile(host)
    old = text_of(path)
    if old is not None and tuned.HEADER not in old:
        raise Refusal(f"{path} was not written by ocishim", "give that profile another name")
    return path, old
