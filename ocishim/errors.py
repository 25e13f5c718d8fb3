"""The one exception that reaches a user."""


class Refusal(Exception):
    """A single line that names the offending value and how to mend it."""


def quoted(value: str, limit: int = 64) -> str:
    """Make a tenant's or user's text safe and short enough for one line of a log."""
    return ascii(value[:limit]) + ("..." if len(value) > limit else "")
