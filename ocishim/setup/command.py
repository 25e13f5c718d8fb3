"""The `ocishim` command of a node that has no package: a link to a launcher's own copy."""

import os
from pathlib import Path

from ..launchers import tools


def path_of(launcher: Path) -> Path:
    return launcher.parents[1] / "lib/ocishim" / launcher.name / "ocishim"


def link(launcher: Path, folder: Path) -> bool:
    """Put the command in `folder`, unless the system has one. Returns whether it is on PATH."""
    place = folder / "ocishim"
    if str(folder) not in [*tools.SYSTEM_PATH, *tools.user_path()]:
        return False
    found = tools.programs("ocishim", [*tools.SYSTEM_PATH, str(folder)])
    has_other = not all(map(_is_ours, found))
    if _is_ours(place) and (has_other or place.readlink() != path_of(launcher)):
        place.unlink()
    if not has_other and not os.path.lexists(place):
        place.symlink_to(path_of(launcher))
    return True


def unlink(folder: Path) -> None:
    """Remove a link whose launcher has gone, or point it at one that is left."""
    place = folder / "ocishim"
    if _is_ours(place) and not place.exists():
        others = sorted(place.readlink().parents[1].glob("*/ocishim"))
        place.unlink()
        if others:
            place.symlink_to(others[0])


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and path.readlink().match("lib/ocishim/*/ocishim")
