"""What a check has to say."""

from dataclasses import dataclass

from ..tuning.setting import NOW

ERROR = "error"  # The transition can't work.
WARNING = "warning"  # It works, but something else may hurt.
NOTE = "note"
SEVERITIES = (ERROR, WARNING, NOTE)


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    problem: str
    consequence: str
    fix: str
    stage: str = NOW  # When the fix takes effect.
