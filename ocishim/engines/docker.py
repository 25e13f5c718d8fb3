"""dockerd's daemon.json."""

import json

from ..launchers.launcher import Launcher


def snippet(name: str, launcher: Launcher) -> str:
    entry = json.dumps({"runtimes": {name: {"path": str(launcher.path)}}}, indent=2)
    return f"# Merge this into /etc/docker/daemon.json; then: docker run --runtime {name}\n{entry}"
