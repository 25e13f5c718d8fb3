"""The `ocishim` command of a node that has no package: a link to a launcher's own copy."""

import os
from pathlib import Path

from ..inventory import dependents
from ..system import atomic, programs


def path_of(launcher: Path) -> Path:
    return launcher.parents[1] / "lib/ocishim" / launcher.name / "ocishim"


def link(launcher: Path, folder: Path) -> bool:
    """Put the command in `folder`, unless the system has one. Returns whether it is on PATH."""
    place = folder / "ocishim"
    if str(folder) not in [*programs.SYSTEM_PATH, *programs.user_path()]:
        return False
    found = programs.find_all("ocishim", [*programs.SYSTEM_PATH, str(folder)])
    has_other = not all(map(_is_ours, found))
    if _is_ours(place) and has_other:
        # An engine may have been given this very path.
        if all(dependent.program != place for dependent in dependents.everyone()):
            place.unlink()
    elif not has_other and (_is_ours(place) or not os.path.lexists(place)):
        _point(place, path_of(launcher))
    return True


def unlink(folder: Path) -> None:
    """Remove a link whose launcher has gone, or point it at one that is left."""
    place = folder / "ocishim"
    if _is_ours(place) and not place.exists():
        others = sorted(place.readlink().parents[1].glob("*/ocishim"))
        if others:
            _point(place, others[0])
        else:
            place.unlink()


def _point(place: Path, target: Path) -> None:
    if not place.is_symlink() or place.readlink() != target:
        draft = atomic.draft_in(place.parent, place.name)
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)
        draft.replace(place)


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and path.readlink().match("lib/ocishim/*/ocishim")
