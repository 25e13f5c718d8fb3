"""Chooses the file for a handler: one that containerd heeds and no other program rewrites."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...core.quickjson import dig
from ...errors import Refusal
from ...system.rewrite import text_of
from ..toml import Table
from . import config, dump, edit
from .config import File
from .distributions import K0S, MICROK8S, Setup

K0S_PROBLEM = (
    "k0s 1.36 and later do not start with a drop-in of config version 2, as this k0s needs"
)
K0S_FIX = "Before that upgrade, drain the node and undo the handler; add it again afterwards."
_K0S_MERGED = "containerd-cri.toml"  # Up to 1.34, k0s patches this with its drop-ins.


@dataclass(frozen=True)
class Place:
    path: Path  # The file to write.
    output: Path  # The file in which containerd finds that: the same, or one made from it.
    start: str = ""  # How `path` starts if it is new.

    @property
    def is_go_template(self) -> bool:
        return self.path.suffix == ".tmpl"


def choose(setup: Setup, loaded: list[File], reading: Table, name: str) -> Place:
    main = loaded[0]
    if dump.merges_files(reading):
        for pattern in reversed(main.imports()):
            path = pattern.with_name(_drop_in_name(name))
            if "*" not in str(path) and "*" in pattern.name and config.fits(path, pattern):
                return Place(path, path, _drop_in_start(setup, main, reading))
    target = _holder(loaded)
    if dump.merges_files(reading) and target.path.name != _K0S_MERGED:
        target = main
    if is_generated(setup, target):
        return _source_of(setup, target, name)
    if target.is_foreign:
        problem = f"another program generates or owns {target.path}, which needs the handler"
        raise Refusal(problem, "give that program the handler of examples/containerd.toml")
    return Place(target.path, target.path)


def _holder(loaded: list[File]) -> File:
    """Return the last file with a CRI table. In containerd 1.x that one replaces the others."""
    for file in reversed(loaded):
        if any(dig(file.root, "plugins", name) is not None for name in config.CRI_NAMES):
            return file
    return loaded[0]


def is_generated(setup: Setup, file: File) -> bool:
    """Whether the distribution writes the file anew at each start."""
    is_main = file.path == setup.main
    if setup.distribution == K0S:
        return file.is_foreign if is_main else file.path.name == _K0S_MERGED
    return is_main and bool(setup.templates)


def sources(setup: Setup, name: str) -> list[Path]:
    """Return the files that a generated config may be made from."""
    if setup.distribution == K0S:
        return [setup.main.parent / "containerd.d" / _drop_in_name(name)]
    return setup.templates


def _source_of(setup: Setup, output: File, name: str) -> Place:
    paths = sources(setup, name)
    existing = [path for path in paths if path.exists()]
    if setup.distribution == K0S and output.path != setup.main:
        return Place(paths[0], output.path, edit.new_file("version = 2"))
    if setup.distribution == K0S or (setup.distribution == MICROK8S and not existing):
        problem = f"{setup.distribution.name} generates {output.path}, and not from {paths[0]}"
        raise Refusal(problem, f"let {setup.distribution.name} start once, and run this again")
    fresh = paths[0] if output.root.get("version") == 3 else paths[-1]
    return Place([*existing, fresh][0], output.path, edit.new_file('{{ template "base" . }}'))


def _drop_in_name(name: str) -> str:
    return "99-ocishim.toml" if name == "ocishim" else f"99-ocishim-{name}.toml"


def _drop_in_start(setup: Setup, main: File, reading: Table) -> str:
    # Up to containerd 2.2 the last file's version decides whether any file is migrated, so ours
    # has none. From 2.3, whose dump has version 4, each is migrated alone. k0s asks for a version.
    if reading.get("version") == 3 and setup.distribution != K0S:
        return edit.new_file()
    return edit.new_file(f"version = {main.root.get('version', 2)}")


def blocks_k0s(setup: Setup, path: Path, text: str | None) -> bool:
    """Up to 1.35, k0s merges only drop-ins with the CRI table of config version 2. From 1.36 its
    worker does not start while one has that (`RequireContainerdV2ConfigSnippets` in its probes).
    """
    is_drop_in = setup.distribution == K0S and path.parent == setup.main.parent / "containerd.d"
    return is_drop_in and edit.has_blocks(text or "") and config.CRI_V2 in (text or "")


def blocking_k0s(setup: Setup) -> list[Path]:
    paths = sorted(setup.main.parent.glob("containerd.d/*.toml"))
    return [path for path in paths if blocks_k0s(setup, path, text_of(path))]
