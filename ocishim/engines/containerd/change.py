"""A planned change of containerd's config: its writing, its check in place, and its backups."""

from ...errors import Refusal
from ...system import rewrite
from ...system.rewrite import ConfigChange, Rewrite, text_of
from ..toml import Table
from . import config, dump, edit
from .config import File
from .distributions import Setup


class CheckedChange(ConfigChange):
    def __init__(
        self,
        setup: Setup,
        before: list[File],
        rewrites: list[Rewrite],
        expected: Table,
        model_binary: str,
        *,
        is_final: bool,
        is_blind: bool = False,
    ) -> None:
        # Backups lie beside the main file, since a glob could import what lies beside the others.
        super().__init__(rewrites, backup_folder=setup.main.parent)
        self.setup, self.before = setup, before
        self.expected = expected  # What containerd reads after its next start.
        self.socket = setup.socket(expected)
        self.model_binary = model_binary  # The default handler's, without our change.
        self.is_final = is_final  # False if the distribution has yet to generate the config.
        self.is_blind = is_blind  # containerd can't be asked, as its distribution does not start.

    def apply(self) -> None:
        """The caller holds the lock, which other programs don't heed."""
        if not self.rewrites:
            return
        main = self.setup.main
        is_stale = any(text_of(step.path) != step.old for step in self.rewrites)
        if is_stale or (not self.is_blind and config.load(main) != self.before):
            raise Refusal(f"{main} changed meanwhile", "run this again")
        backups = []
        for step in self.rewrites:
            if step.old is not None and not edit.has_blocks(step.old):
                backup = self.backup_of(step.path)
                backups.append(Rewrite(backup, text_of(backup), step.old, like=step.path))
        with rewrite.tentatively([*backups, *self.rewrites]):
            if self.is_blind:
                return
            reading = dump.of_path(self.setup.containerd, main)
            if self.is_final and not dump.same(reading, self.expected):
                raise Refusal(
                    "containerd reads the written config differently, so it is put back",
                    "make the change by hand",
                )
