"""containers/storage, in which CRI-O and Podman keep their bundles."""

from pathlib import Path

from ..core.quickjson import dig
from . import toml

DEFAULT_ROOT = "/var/lib/containers/storage"


def settings(key: str, sysroot: str = "") -> list[str]:
    """Return each value that any of the system's files gives. Which wins depends on the version."""
    folders = (Path(f"{sysroot}{place}/containers") for place in ("/usr/share", "/etc"))
    patterns = ("storage.conf", "storage*.conf.d/**/*.conf")
    paths = (path for folder in folders for pattern in patterns for path in folder.glob(pattern))
    values = (dig(toml.read(path), "storage", key) for path in paths if path.is_file())
    return [str(value) for value in values if value]
