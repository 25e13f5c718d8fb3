"""A planned change of containerd's config: its writing, its check in place, and its backups."""

from dataclasses import dataclass
from pathlib import Path

from ...errors import Refusal
from ...launchers import atomic
from .. import rewrite
from ..rewrite import Rewrite
from ..toml import Table
from . import config, dump, edit
from .config import File
from .distributions import Setup

BACKUP = ".ocishim-backup"


@dataclass(frozen=True)
class Change:
    setup: Setup
    before: list[File]
    rewrites: list[Rewrite]
    expected: Table  # What containerd reads after its next start.
    model_binary: str  # The default handler's `BinaryName`, without our change.
    is_final: bool  # False if the distribution has yet to generate the config from what we write.

    def diff(self) -> str:
        return "".join(one.diff() for one in self.rewrites)

    def backup_of(self, path: Path) -> Path:
        # Beside the main file, since a glob could import whatever lies beside the others.
        return self.setup.main.with_name(path.name + BACKUP)

    def apply(self) -> None:
        if not self.rewrites:
            return
        main = self.setup.main
        main.parent.mkdir(parents=True, exist_ok=True)
        with atomic.locked(main.parent):
            is_stale = any(config.text_of(one.path) != one.old for one in self.rewrites)
            if is_stale or config.load(main) != self.before:
                raise Refusal(f"{main} changed meanwhile", "run this again")
            for one in self.rewrites:
                if one.old is not None and not edit.has_blocks(one.old):
                    rewrite.write(self.backup_of(one.path), one.old, like=one.path)
            with rewrite.tentatively(self.rewrites):
                reading = dump.of_path(self.setup.containerd, main)
                if self.is_final and not dump.same(reading, self.expected):
                    raise Refusal(
                        "containerd reads the written config differently, so it is put back",
                        "make the change by hand",
                    )
