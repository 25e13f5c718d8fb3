"""`ocishim configure`."""

from __future__ import annotations

import argparse
import os
import re
from contextlib import nullcontext, suppress
from pathlib import Path

from ..engines import crio, docker, podman
from ..engines.containerd import config, distributions, k0s, plan
from ..engines.containerd.change import Change
from ..errors import Refusal, quoted
from ..inventory import discover
from ..inventory.dependents import named
from ..launchers import launcher
from ..launchers.launcher import Launcher
from ..node.host import Host
from ..setup import guards, lock
from ..system import rewrite
from ..system.rewrite import BACKUP, Rewrite
from ..tuning import tuned
from . import configure_tuned, options

_ENGINES_FLAGS = ("name", "config", "distribution", "containerd", "default")
_UNAFFECTED = "Running containers are not affected."
# Until then a new pod can still take the handler, and would lose it.
_SOON = "Do that before another pod of the handler starts."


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
    engines = ["containerd", "crio", "cri-o", "docker", "podman", "tuned"]
    parser.add_argument("engine", choices=engines, help="what calls the runtime, or tuned")
    parser.add_launcher()
    parser.add_argument("--name", help="the handler's name (default: ocishim)")
    parser.add_argument(
        "--config", metavar="FILE", type=options.absolute, help="default: the engine's main config"
    )
    parser.add_distribution()
    parser.add_argument("--containerd", metavar="PATH", help="the binary that checks the result")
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
    configure_tuned.add_arguments(parser)
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    engine = given.engine.replace("-", "")
    # Kubernetes wants a DNS label for a RuntimeClass's handler.
    if given.name is not None and not re.fullmatch(
        "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", given.name
    ):
        parser().error(f"bad --name {quoted(given.name)}: use lower-case letters, digits and -")
    if given.like and engine != "crio":
        parser().error("--like is only for crio")
    if given.default and engine in ("docker", "podman"):
        parser().error("--default is only for containerd and crio")
    foreign = _ENGINES_FLAGS if engine == "tuned" else configure_tuned.FLAGS
    for name in (name for name in foreign if getattr(given, name) not in (None, False)):
        parser().error(f"--{name.replace('_', '-')} is not for {given.engine}")
    given.prints = engine != "containerd" and not (given.write or given.undo)
    given.changes = not (given.prints or given.dry_run)
    engines = {"containerd": _containerd, "crio": _crio, "docker": _docker, "podman": _podman}
    engines["tuned"] = _tuned
    os.umask(0o022)  # A rootless Podman must be able to read a new folder.
    with lock.held() if given.changes else nullcontext():
        engines[engine](given)
    return 0


def _launcher(given: argparse.Namespace) -> Launcher | None:
    """Return None if the handler is to go."""
    if given.undo and not given.default:
        return None
    found = [given.launcher] if given.launcher else discover.launchers(Host())
    found = [one for one in found if one.name not in discover.STAND_INS] or found
    if not found:
        raise Refusal(
            "no launcher is installed", "run ocishim install, or name one with --launcher"
        )
    if len(found) > 1:
        raise Refusal(f"there are {found[0]} and {found[1]}", "choose one with --launcher")
    return launcher.read(found[0])


def _containerd(given: argparse.Namespace) -> None:
    name, ours = given.name or "ocishim", _launcher(given)
    setup = distributions.find(given.distribution or "", given.config, given.containerd or "")
    try:
        if given.changes:
            plan.clear_drafts(setup)
        if ours:
            default = not given.undo if given.default else None
            change = plan.add(setup, name, str(ours.path), default)
        else:
            change = plan.remove(setup, name)
        notes = _notes(change, name, ours) if change.rewrites else []
    except (OSError, Refusal) as error:
        refusal = error if isinstance(error, Refusal) else Refusal(str(error), "fix that and retry")
        raise Refusal(f"nothing is changed: {refusal.problem}", refusal.hint) from None

    if not change.rewrites:
        print(f"{setup.main} is as it should be; nothing is changed.")
        return
    print(change.diff(), *notes, sep="\n")
    if given.dry_run:
        print("containerd accepts this. Nothing is changed (--dry-run).")
        return
    change.apply()
    for one in change.rewrites:
        _report(one, change.backup_of(one.path) if ours else None)
    if setup.distribution == distributions.K0S and change.rewrites[0].path != setup.main:
        print(f"k0s now restarts containerd by itself; if it does not, run {setup.restart}.")
    else:
        print(f"Next: {setup.restart}. {_UNAFFECTED if ours else _SOON}")


def _notes(change: Change, name: str, ours: Launcher | None) -> list[str]:
    """Raises Refusal if the change would harm a pod."""
    binary, notes = change.model_binary or "runc", []
    if ours is None:
        if not change.is_blind:
            guards.check_containerd(change, name)
        elif pods := guards.pods_of_containerd(change, name):
            notes.append(f"Note: once k0s has started, configure it again for {named(pods)}.")
        if launcher.is_launcher(Path(binary)):
            notes.append(f"Note: the default handler still names {binary}; change that by hand.")
        return notes
    if any(k0s.blocks_upgrade(change.setup, one.path, one.new) for one in change.rewrites):
        notes.append(f"Note: {k0s.PROBLEM}. {k0s.FIX}")
    real = ours.settings.runtime_path
    if Path(binary).name not in (Path(real).name, ours.path.name):
        problem = f"the default handler runs {binary}, and the launcher {real}"
        if config.binary(config.default_handler(change.expected)) == str(ours.path):
            raise Refusal(problem, f"run ocishim install --runtime {binary}")
        notes.append(f"Note: {problem}.")
    return notes


def _crio(given: argparse.Namespace) -> None:
    main = Path(str(given.config or crio.DEFAULT_PATH).removesuffix(".d"))
    if given.config and not (main.exists() or Path(f"{main}.d").exists()):
        raise Refusal(f"the config {main} does not exist", "name CRI-O's own with --config")
    loaded = crio.Config.load(main, crio.installed_version()).without_drafts()
    is_tuned = crio.HIGH_PERFORMANCE in (given.like or loaded.default_name)
    name = given.name or (f"ocishim-{crio.HIGH_PERFORMANCE}" if is_tuned else "ocishim")
    if given.changes:
        rewrite.clear_drafts([loaded.drop_in(name)])
    ours = _launcher(given)
    text = _crio_text(given, loaded, name, ours) if ours else None
    guards.check_crio(loaded, loaded.with_drop_in(name, text), name)
    if given.prints:
        print(f"# Save this as {loaded.drop_in(name)} (--write does), and restart CRI-O.")
        print(text, end="")
    elif _carry_out(given, crio.rewrites(loaded, name, text)):
        print(f"Next: systemctl restart crio. {_UNAFFECTED if ours else _SOON}")


def _crio_text(given: argparse.Namespace, loaded: crio.Config, name: str, ours: Launcher) -> str:
    rest = loaded.without(name)
    like = given.like or loaded.model_of(name) or rest.default_name
    default = not given.undo if given.default else loaded.default_name == name != rest.default_name
    root = guards.root_in_use(loaded, name)
    text = crio.drop_in(loaded, name, ours, like, default=default, root=root)
    runtime = rest.handler(like)["runtime_path"]
    if launcher.kind_behind(Path(runtime)) != ours.settings.kind:
        problem = (
            f"the handler {like} runs {runtime}, and the launcher {ours.settings.runtime_path}"
        )
        if default and loaded.default_name != name:
            raise Refusal(problem, f"run ocishim install --runtime {runtime}")
        text += f"# Note: {problem}.\n"
    return text


def _docker(given: argparse.Namespace) -> None:
    name, ours = given.name or "ocishim", _launcher(given)
    if ours and given.prints:
        where = given.config or docker.DEFAULT_PATH
        print(f"# Merge this into {where} (--write does); then: docker run --runtime {name}")
        print(docker.snippet(name, str(ours.path)), end="")
        return
    if given.config and not given.config.parent.is_dir():
        raise Refusal(f"{given.config.parent} does not exist", "name daemon.json with --config")
    loaded = docker.Config.load(given.config)
    if given.changes:
        rewrite.clear_drafts([loaded.main])
    rewrites = docker.rewrites(loaded, name, ours)
    if name in loaded.runtimes:
        guards.check_docker(loaded, name, ours)
    if _carry_out(given, rewrites, Path(f"{loaded.main}{BACKUP}")):
        use = f" Then: docker run --runtime {name}" if ours else ""
        print(f"Next: systemctl reload docker, which stops no container.{use}")


def _podman(given: argparse.Namespace) -> None:
    name, ours = given.name or "ocishim", _launcher(given)
    loaded = podman.Config.load(Path(str(given.config or podman.DEFAULT_PATH).removesuffix(".d")))
    path, use = loaded.drop_in(name), f"podman --runtime {name} run"
    if ours and given.prints:
        print(f"# Save this as {path} (--write does); then: {use}")
        print(podman.drop_in(loaded, name, ours), end="")
        return
    if given.changes:
        rewrite.clear_drafts([path])
    if rewrites := podman.rewrites(loaded, name, ours):
        guards.check_podman(loaded, name, ours)
    if not _carry_out(given, rewrites):
        return
    if ours:
        print(f"Next: {use}")
    elif podman.has_made_folder(rewrites[0].old):
        with suppress(OSError):  # It may have other files by now.
            path.parent.rmdir()


def _tuned(given: argparse.Namespace) -> None:
    host = Host(given.sysroot or "")
    path = Path(host.sysroot + tuned.our_path(host))
    if given.changes:
        rewrite.clear_drafts([path])
    if given.undo:
        if _carry_out(given, configure_tuned.removal(host)):
            with suppress(OSError):  # It may have other files by now.
                path.parent.rmdir()
        return
    split, is_proposal = configure_tuned.choose(given, host)
    text = configure_tuned.text(given, host, split)
    if given.prints:
        print(text, end="")
    else:
        is_changed = _carry_out(given, configure_tuned.installation(host, text))
        if is_changed or (given.changes and tuned.NAME not in tuned.active(host)):
            print(f"Next: {configure_tuned.activation(host)}. It moves no container's thread.")
    configure_tuned.print_the_rest(host, split, is_proposal, beside_profile=given.prints)


def _carry_out(
    given: argparse.Namespace, rewrites: list[Rewrite], backup: Path | None = None
) -> bool:
    """Return whether the config has changed."""
    shown = [one for one in rewrites if one.path != backup]
    print("".join(one.diff() for one in shown), end="")
    if given.changes:
        rewrite.apply(rewrites)
    if not shown or not given.changes:
        print("Nothing is changed" + (" (--dry-run)." if shown else "; all is as it should be."))
        return False
    for one in shown:
        _report(one, backup)
    return True


def _report(one: Rewrite, backup: Path | None) -> None:
    kept = f"; the original is in {backup}" if backup and backup.exists() else ""
    print(f"{'Removed' if one.new is None else 'Changed'} {one.path}{kept}.")
