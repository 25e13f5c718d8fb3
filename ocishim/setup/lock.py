"""The one lock of all commands that change a launcher or an engine's config."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Refusal
from ..node import files

LOCK_SECONDS = 300


@contextmanager
def held() -> Iterator[None]:
    """Take it before reading what the change rests on. The kernel frees it after a kill."""
    # A file that no one else can open, or any user could hold up root's commands.
    user = os.geteuid()
    path = f"{tempfile.gettempdir()}/ocishim-{user}.lock" if user else "/run/ocishim.lock"
    fd = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        if not files.lock(fd, LOCK_SECONDS):
            problem = f"another ocishim command has held {path} for {LOCK_SECONDS} seconds"
            raise Refusal(problem, "let it finish or end it, and run this again")
        yield
    finally:
        os.close(fd)
