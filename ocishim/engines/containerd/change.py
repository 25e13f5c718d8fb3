"""A planned change of containerd's config: its writing, its check in place, and its backups."""

from dataclasses import dataclass
from pathlib import Path

from ...errors import Refusal
from ...system import rewrite
from ...system.rewrite import BACKUP, Rewrite, text_of
from ..toml import Table
from . import config, dump, edit
from .config import File
from .distributions import Setup


@dataclass(frozen=True)
class Change:
    setup: Setup
    before: list[File]
    rewrites: list[Rewrite]
    expected: Table  # What containerd reads after its next start.
    model_binary: str  # The default handler's `BinaryName`, without our change.
    is_final: bool  # False if the distribution has yet to generate the config from what we write.
    is_blind: bool = False  # containerd can't be asked, because its distribution does not start.

    @property
    def socket(self) -> str:
        return self.setup.socket(self.expected)

    def diff(self) -> str:
        return "".join(one.diff() for one in self.rewrites)

    def backup_of(self, path: Path) -> Path:
        # Beside the main file, since a glob could import whatever lies beside the others.
        return self.setup.main.with_name(path.name + BACKUP)

    def apply(self) -> None:
        """The caller holds the lock, which other programs don't heed."""
        if not self.rewrites:
            return
        main = self.setup.main
        is_stale = any(text_of(one.path) != one.old for one in self.rewrites)
        if is_stale or (not self.is_blind and config.load(main) != self.before):
            raise Refusal(f"{main} changed meanwhile", "run this again")
        backups = [
            Rewrite(self.backup_of(one.path), text_of(self.backup_of(one.path)), one.old, one.path)
            for one in self.rewrites
            if one.old is not None and not edit.has_blocks(one.old)
        ]
        with rewrite.tentatively([*backups, *self.rewrites]):
            if self.is_blind:
                return
            reading = dump.of_path(self.setup.containerd, main)
            if self.is_final and not dump.same(reading, self.expected):
                raise Refusal(
                    "containerd reads the written config differently, so it is put back",
                    "make the change by hand",
                )
