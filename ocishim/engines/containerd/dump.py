"""What containerd itself makes of a config."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

from ...core.quickjson import dig
from ...errors import Refusal
from ...node import files
from ...system import programs
from .. import toml
from ..toml import Table
from . import config
from .config import File


def of_path(containerd: str, path: Path, fds: Sequence[int] = ()) -> Table:
    """Return the whole config as containerd reads it, less the list of imports."""
    # Only the default path may be missing, and means what an empty file does.
    name = str(path) if path.exists() else os.devnull
    result = programs.run(containerd, "--config", name, "config", _verb(containerd), fds=fds)
    if result.returncode:
        problem = f"containerd rejects the config ({programs.last_complaint(result)})"
        raise Refusal(problem, "fix that")
    root = File(Path(f"{containerd} config dump"), files.decode(result.stdout)).root
    root.pop("imports", None)
    return root


def of_files(containerd: str, staged: list[File]) -> Table:
    """Return what containerd would read if the files had these texts. Touches none of them."""
    with ExitStack() as stack:
        # These have no names, so a kill leaves no copy of a config behind.
        copies = [stack.enter_context(tempfile.TemporaryFile()) for _ in staged]
        paths = {f"/proc/self/fd/{copy.fileno()}": file for copy, file in zip(copies, staged)}
        first, *others = map(Path, paths)
        for copy, file in zip(copies, staged):
            copy.write(files.encode(_with_imports(file, others if copy is copies[0] else [])))
            copy.flush()
        try:
            return of_path(containerd, first, [copy.fileno() for copy in copies])
        except Refusal as error:
            problem = re.sub(r"/proc/self/fd/\d+", lambda m: str(paths[m[0]].path), error.problem)
            raise Refusal(problem, error.hint) from None


def merges_files(reading: Table) -> bool:
    """containerd 2 merges its files key by key. In 1.x a later plugin table replaces an earlier."""
    return dig(reading, "plugins", config.CRI_V3) is not None


def same(first: Table, other: Table) -> bool:
    return bool(_settled(first) == _settled(other))


def _settled(table: Table) -> object:
    # containerd fills these in when it starts, but dumps them for the built-in handler only.
    implied = dict.fromkeys(("sandboxer", "sandbox_mode"), "podsandbox")
    handlers = config.handlers(table)
    runtimes = {name: implied | config.essence(handlers[name]) for name in handlers}
    filled = config.nested((*config.cri_key(table), "runtimes"), runtimes)
    return config.essence(config.merge(table, filled))


@lru_cache
def _verb(containerd: str) -> str:
    """Before 2.0.6, `dump` leaves out the migration of version 2 that the daemon makes."""
    version = programs.output(containerd, "--version")
    return "migrate" if re.search(r"\sv?2\.0\.[0-5](?!\d)", version) else "dump"


def _with_imports(file: File, imports: list[Path]) -> str:
    lines = file.document.settings.get(("imports",))
    if lines is None:
        return file.text
    line = f"imports = {toml.value(list(map(str, imports)))}\n"
    return file.text[: lines.start] + line + file.text[lines.stop :]
