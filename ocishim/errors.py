"""The one exception that reaches a user."""


class Refusal(Exception):
    """What is wrong, naming the offending value, and a hint on how to fix it."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem, hint)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem}; {self.hint}"


def quoted(value: str, limit: int = 64) -> str:
    """Make a tenant's or user's text safe and short enough for one line of a log."""
    return ascii(value[:limit]) + ("..." if len(value) > limit else "")


def printable(value: str, limit: int = 253) -> str:
    """The same without the quotes, for a name."""
    return ascii(value[:limit])[1:-1]


def named(labels: list[str], most: int = 10) -> str:
    """Return a list for a message."""
    labels = list(dict.fromkeys(labels))
    more = f", and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(labels[:most]) + more
