"""What a check of `ocishim doctor` has to say."""

from dataclasses import dataclass

ERROR = "error"  # Execs can't be placed, or will fail.
WARNING = "warning"  # It works, but something else may hurt.
NOTE = "note"
SEVERITIES = (ERROR, WARNING, NOTE)
# When a fix takes effect, in the order in which an operator makes them.
NOW, RESTART, BOOT = STAGES = ("now", "restart", "boot")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: str
    problem: str
    consequence: str
    fix: str
    stage: str = NOW


def sentence(hint: str) -> str:
    """Return a refusal's hint as a finding's fix."""
    return f"{hint[0].upper()}{hint[1:]}."
