"""The drop-in that stands in the way of k0s 1.36.

Up to 1.35, k0s merges only drop-ins with the CRI table of config version 2. From 1.36 its worker
does not start while one has that (`RequireContainerdV2ConfigSnippets` in its
internal/pkg/sysinfo/probes/containerd.go). No file suits both.
"""

from __future__ import annotations

from pathlib import Path

from ...system.rewrite import text_of
from . import config, edit
from .distributions import K0S, Setup

PROBLEM = "k0s 1.36 and later do not start with a drop-in of config version 2, as this k0s needs"
FIX = "Before that upgrade, drain the node and undo the handler; add it again afterwards."


def blocks_upgrade(setup: Setup, path: Path, text: str | None) -> bool:
    is_drop_in = setup.distribution == K0S and path.parent == setup.main.parent / "containerd.d"
    return is_drop_in and edit.has_blocks(text or "") and config.CRI_V2 in (text or "")


def blocking(setup: Setup) -> list[Path]:
    if setup.distribution != K0S:
        return []
    paths = sorted(setup.main.parent.glob("containerd.d/*.toml"))
    return [path for path in paths if blocks_upgrade(setup, path, text_of(path))]
