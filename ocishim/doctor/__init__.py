"""The checks of `ocishim doctor`. Each module yields findings about one part of a node."""

from __future__ import annotations

from dataclasses import dataclass

ERROR = "error"  # The transition can't work.
WARNING = "warning"  # It works, but something else may hurt.
NOTE = "note"


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    problem: str
    consequence: str
    mend: str
