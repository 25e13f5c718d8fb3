"""What `ocishim install` fixes for one launcher. There is no config file."""

from __future__ import annotations


class Settings:
    def __init__(
        self,
        runtime: str = "",
        identity: str = "",
        isolated_from: str = "nohz_full",
        default_transition: str = "",
        deadline: str = "",
        key: str = "",
    ) -> None:
        self.runtime = runtime
        self.identity = identity  # See `runtime.identity`.
        self.isolated_from = isolated_from
        self.default_transition = default_transition
        self.deadline = deadline
        self.key = key  # A digest of the code and the settings; empty if nothing is replayed.

    def words(self) -> list[str]:
        """Return the arguments that rebuild these settings."""
        return list(vars(self).values())
