"""`ocishim configure`."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from ..engines import crio, docker, podman, rewrite
from ..engines.containerd import config, distributions, plan
from ..engines.containerd.change import Change
from ..errors import Refusal, quoted
from ..inventory import discover
from ..launchers import launcher
from ..node.host import Host
from . import options

_SNIPPETS = {"docker": docker.snippet, "podman": podman.snippet}


def parser() -> options.Parser:
    parser = options.Parser(
        "configure",
        "Give containerd a runtime handler for the launcher, with the default handler's\n"
        "other options. For other engines, print what to add; for CRI-O, --write adds it.",
        "containerd --dry-run",
        "containerd --default",
        "containerd --undo",
        "crio --write --like high-performance",
    )
    engines = ["containerd", "crio", "cri-o", *_SNIPPETS]
    parser.add_argument("engine", choices=engines, help="the program that calls the runtime")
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
    parser.add_argument("--write", action="store_true", help="write CRI-O's drop-in")
    parser.add_argument(
        "--like", metavar="HANDLER", help="the CRI-O handler to copy (default: the default one)"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the change, and make none")
    parser.add_argument(
        "--undo", action="store_true", help="remove the handler; with --default, undo only that"
    )
    return parser


def main(args: list[str]) -> int:
    given = parser().parse_args(args)
    # Kubernetes wants a DNS label for a RuntimeClass's handler.
    if given.name is not None and not re.fullmatch(
        "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", given.name
    ):
        parser().error(f"bad --name {quoted(given.name)}: use lower-case letters, digits and -")
    if given.engine in ("crio", "cri-o"):
        _configure_crio(given)
    elif given.like:
        parser().error("--like is only for crio")
    elif given.engine == "containerd":
        _configure_containerd(given, given.name or "ocishim")
    elif given.undo or given.write or given.default:
        parser().error(f"ocishim changes no file of {given.engine}; it only prints what to add")
    else:
        print(_SNIPPETS[given.engine](given.name or "ocishim", _launcher(given.launcher)))
    return 0


def _launcher(path: Path | None) -> launcher.Launcher:
    found = [path] if path else discover.launchers(Host())
    found = [one for one in found if one.name not in discover.STAND_INS] or found
    if not found:
        raise Refusal(
            "no launcher is installed", "run ocishim install, or name one with --launcher"
        )
    if len(found) > 1:
        raise Refusal(f"there are {found[0]} and {found[1]}", "choose one with --launcher")
    return launcher.read(found[0])


def _configure_containerd(given: argparse.Namespace, name: str) -> None:
    ours = None if given.undo and not given.default else _launcher(given.launcher)
    setup = distributions.find(given.distribution or "", given.config, given.containerd or "")
    try:
        if ours:
            change = plan.add(
                setup, name, str(ours.path), not given.undo if given.default else None
            )
        else:
            change = plan.remove(setup, name)
    except (OSError, Refusal) as error:
        refusal = error if isinstance(error, Refusal) else Refusal(str(error), "fix that and retry")
        raise Refusal(f"nothing is changed: {refusal.problem}", refusal.hint) from None

    if not change.rewrites:
        print(f"{setup.main} is as it should be; nothing is changed.")
        return
    notes = _notes(change, ours)
    print(change.diff(), *notes, sep="\n")
    if given.dry_run:
        print("containerd accepts this. Nothing is changed (--dry-run).")
        return
    change.apply()
    for one in change.rewrites:
        backup = change.backup_of(one.path)
        kept = f"; the original is in {backup}" if ours and backup.exists() else ""
        print(f"{'Removed' if one.new is None else 'Changed'} {one.path}{kept}.")
    if setup.distribution == distributions.K0S and change.rewrites[0].path != setup.main:
        print(f"k0s now restarts containerd by itself; if it does not, run {setup.restart}.")
    else:
        print(f"Next: {setup.restart}. Running containers are not affected.")


def _notes(change: Change, ours: launcher.Launcher | None) -> list[str]:
    binary = change.model_binary or "runc"
    if ours is None:
        if not launcher.is_launcher(Path(binary)):
            return []
        return [f"Note: the default handler still names {binary}; change that by hand."]
    real = ours.settings.runtime_path
    if Path(binary).name in (Path(real).name, ours.path.name):
        return []
    problem = f"the default handler runs {binary}, and the launcher {real}"
    if config.binary(config.default_handler(change.expected)) == str(ours.path):
        raise Refusal(f"nothing is changed: {problem}", f"run ocishim install --runtime {binary}")
    return [f"Note: {problem}."]


def _configure_crio(given: argparse.Namespace) -> None:
    main = Path(str(given.config or crio.DEFAULT_PATH).removesuffix(".d"))
    if given.config and not (main.exists() or Path(f"{main}.d").exists()):
        raise Refusal(f"the config {main} does not exist", "name CRI-O's own with --config")
    loaded = crio.Config.load(main)
    is_tuned = crio.HIGH_PERFORMANCE in (given.like or loaded.default_name)
    name = given.name or (f"ocishim-{crio.HIGH_PERFORMANCE}" if is_tuned else "ocishim")
    text = None if given.undo and not given.default else _crio_text(given, loaded, name)
    if not (given.write or given.undo):
        print(f"# Save this as {loaded.drop_in(name)} (--write does), and restart CRI-O.")
        print(text, end="")
        return
    rewrites = crio.rewrite(loaded, name, text)
    print("".join(one.diff() for one in rewrites), end="")
    if not rewrites or given.dry_run:
        print("Nothing is changed" + (" (--dry-run)." if rewrites else "; all is as it should be."))
        return
    with rewrite.tentatively(rewrites):
        print(f"{'Changed' if text else 'Removed'} {loaded.drop_in(name)}.")
    print("Next: systemctl restart crio. Running containers are not affected.")


def _crio_text(given: argparse.Namespace, loaded: crio.Config, name: str) -> str:
    like = given.like or loaded.model_of(name) or loaded.without(name).default_name
    was_default = loaded.default_name == name != loaded.without(name).default_name
    default = not given.undo if given.default else was_default
    ours = _launcher(given.launcher)
    text = crio.drop_in(loaded, name, ours, like, default)
    runtime = loaded.without(name).handler(like)["runtime_path"]
    if loaded.texts and ours.settings.kind not in Path(runtime).name:
        problem = (
            f"the handler {like} runs {runtime}, and the launcher {ours.settings.runtime_path}"
        )
        if default:
            raise Refusal(problem, f"run ocishim install --runtime {runtime}")
        text += f"# Note: {problem}.\n"
    return text
