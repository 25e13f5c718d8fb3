"""What containerd itself makes of a config."""

import os
import re
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from ...core.quickjson import dig
from ...errors import Refusal, printable
from ...node import files
from .. import toml
from ..toml import Table
from . import config
from .config import File


def of_path(containerd: str, path: Path) -> Table:
    """Return the whole config as containerd reads it, less the list of imports."""
    # Only the default path may be missing, and means what an empty file does.
    name = str(path) if path.exists() else os.devnull
    result = _run(containerd, "--config", name, "config", _verb(containerd))
    if result.returncode:
        reason = "".join(files.decode(result.stderr).strip().splitlines()[-1:])
        raise Refusal(f"containerd rejects the config ({printable(reason, 600)})", "fix that")
    root = File(Path(f"{containerd} config dump"), files.decode(result.stdout)).root
    root.pop("imports", None)
    return root


def of_files(containerd: str, staged: list[File]) -> Table:
    """Return what containerd would read if the files had these texts. Touches none of them."""
    with tempfile.TemporaryDirectory(prefix="ocishim-") as folder:
        copies = [Path(folder, f"{number}.toml") for number in range(len(staged))]
        for copy, file in zip(copies, staged):
            imports = copies[1:] if copy == copies[0] else []
            copy.write_bytes(files.encode(_with_imports(file, imports)))
        try:
            return of_path(containerd, copies[0])
        except Refusal as error:
            own_name = re.compile(re.escape(folder) + r"/(\d+)\.toml")
            problem = own_name.sub(lambda m: str(staged[int(m[1])].path), error.problem)
            raise Refusal(problem, error.hint) from None


def merges_files(reading: Table) -> bool:
    """containerd 2 merges its files key by key. In 1.x a later plugin table replaces an earlier."""
    return dig(reading, "plugins", config.CRI_V3) is not None


def same(one: Table, other: Table) -> bool:
    return bool(_settled(one) == _settled(other))


def _settled(table: Table) -> object:
    # containerd fills these in when it starts, but dumps them for the built-in handler only.
    implied = dict.fromkeys(("sandboxer", "sandbox_mode"), "podsandbox")
    runtimes = {name: implied | config.essence(one) for name, one in config.handlers(table).items()}
    filled = config.nested((*config.cri_key(table), "runtimes"), runtimes)
    return config.essence(config.merge(table, filled))


@lru_cache
def _verb(containerd: str) -> str:
    """Before 2.0.6, `dump` leaves out the migration of version 2 that the daemon makes."""
    version = files.decode(_run(containerd, "--version").stdout)
    return "migrate" if re.search(r"\sv?2\.0\.[0-5](?!\d)", version) else "dump"


def _run(*command: str) -> subprocess.CompletedProcess[bytes]:
    try:
        # In /, as under systemd: old versions resolve relative globs in the working directory.
        return subprocess.run(command, input=b"", capture_output=True, cwd="/", timeout=120)
    except subprocess.TimeoutExpired:
        raise Refusal(f"{' '.join(command)} does not finish", "run it to see why") from None


def _with_imports(file: File, imports: list[Path]) -> str:
    lines = file.document.settings.get(("imports",))
    if lines is None:
        return file.text
    line = f"imports = {toml.value(list(map(str, imports)))}\n"
    return file.text[: lines.start] + line + file.text[lines.stop :]
