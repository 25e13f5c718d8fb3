"""Where containers/storage, which CRI-O and Podman share, keeps its containers."""

from pathlib import Path

from ..core.quickjson import dig
from . import toml

_CONFIGS = ("/etc/containers/storage.conf", "/usr/share/containers/storage.conf")


def of_root(sysroot: str = "") -> Path:
    """Raises Refusal and OSError."""
    configs = (Path(sysroot + name) for name in _CONFIGS)
    named = _setting(next(filter(Path.exists, configs), Path(sysroot + _CONFIGS[0])))
    return Path(sysroot + (named or "/var/lib/containers/storage"))


def of_user(home: Path) -> Path:
    named = _setting(home / ".config/containers/storage.conf").replace("$HOME", str(home))
    return Path(named) if named else home / ".local/share/containers/storage"


def _setting(config: Path) -> str:
    return str(dig(toml.read(config), "storage", "graphroot") or "") if config.is_file() else ""
