"""The name that Podman, Docker or nerdctl has given a container. No runtime is told of it."""

from __future__ import annotations

from ..core import quickjson
from ..core.quickjson import dig
from ..errors import Refusal
from . import files
from .host import Host

_lists: dict[str, tuple[str, dict[str, str]]] = {}  # By path: its stamp, and the names by id.


def of(host: Host, id: str, bundle: str, config: quickjson.Object) -> str:
    """Return nothing if it has none, or that can't be read."""
    try:
        if bundle.endswith(f"-containers/{id}/userdata"):
            return _of_podman(host.sysroot + bundle.removesuffix(f"/{id}/userdata"), id)
        if bundle.endswith(f"/moby/{id}"):
            return _of_docker(host, id, config)
        return str(dig(config, "annotations", "nerdctl/name") or "")
    except (KeyError, OSError, TypeError, ValueError, Refusal):
        return ""


def _of_podman(folder: str, id: str) -> str:
    """containers/storage lists all in one file, and those of `--rm` in another."""
    for path in filter(files.exists, [f"{folder}/{n}containers.json" for n in ("", "volatile-")]):
        if path not in _lists or _lists[path][0] != files.stamp(path):
            stamp, listed = files.stamp(path), quickjson.value_at(files.read(path), 0)[0]
            names = {one["id"]: "".join(one.get("names", [])[:1]) for one in listed or []}
            _lists[path] = stamp, names
        if id in _lists[path][1]:
            return _lists[path][1][id]
    return ""


def _of_docker(host: Host, id: str, config: quickjson.Object) -> str:
    """dockerd's data root holds both the container's root and its hostname's file."""
    sources = [mount.get("source", "") for mount in config.get("mounts") or []]
    for path in [*(one for one in sources if id in one), str(dig(config, "root", "path"))]:
        while path := path.rpartition("/")[0]:
            if text := host.text(f"{path}/containers/{id}/config.v2.json"):
                return str(quickjson.loads(text)["Name"]).lstrip("/")
    return ""
