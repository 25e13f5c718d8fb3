"""The installer DaemonSet's program. It runs on the node's Python, chrooted into the node.

examples/kubernetes/entrypoint.sh calls `main`. The pod's folder holds the service account's
files, and gets the file `ready` that the probe looks for.
"""

from __future__ import annotations

import json
import os
import signal
import ssl
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from . import discover
from .commands import install as install_command
from .containerd import change, config, cri
from .doctor import ERROR, launchers
from .errors import Refusal
from .host import Host
from .quickjson import dig
from .setup import install, launcher

LABEL = "ocishim/ready"
HANDLER = "ocishim"
PREFIX = Path("/opt/ocishim")
LAUNCHER = PREFIX / "bin/ocishim-runtime"
RECHECK_SECONDS = 60


class Node:
    def __init__(self, pod_dir: Path) -> None:
        self.pod_dir = pod_dir
        self.config = Path(os.environ.get("CONTAINERD_CONFIG") or config.DEFAULT_PATH)
        containerd = config.find_containerd()
        if not containerd:
            raise Refusal("this node has no containerd on PATH; don't select it for ocishim")
        self.containerd = containerd
        self.reading = config.dump(containerd, self.config)
        self.address = dig(self.reading, "grpc", "address") or cri.DEFAULT_ADDRESS

    def install(self, options: list[str]) -> None:
        # Planned first, so that a config that can't take the handler leaves the node as it was.
        planned = change.add(self.containerd, self.config, HANDLER, str(LAUNCHER))
        binary = dig(config.default_handler(self.reading), "options", "BinaryName") or "runc"
        runtime = discover.resolve(binary)
        if launcher.is_launcher(runtime):
            runtime = Path(launcher.read(runtime).settings.runtime)
        where = ["--prefix", str(PREFIX), "--name", LAUNCHER.name, "--runtime", str(runtime)]
        print(f"installed {install_command.run([*where, *options]).path} in front of {runtime}")
        self._apply(planned, wanted=True)

    def remove(self) -> None:
        self.set_label(False)
        self._apply(change.remove(self.containerd, self.config, HANDLER), wanted=False)
        # From this pod the node's shims can't be seen, so the path always stays.
        install.retire(PREFIX, LAUNCHER.name)
        print(f"removed; {LAUNCHER} only calls the runtime now, for pods that still run")

    def fault(self) -> str:
        """Return why the handler does not work, or nothing."""
        try:
            host, ours = Host(), launcher.read(LAUNCHER)
            findings = launchers.check(host, ours, launchers.runtime_of(host, ours))
            problems = [finding.problem for finding in findings if finding.severity == ERROR]
            if not self._has_handler():
                problems.append(f"the running containerd has no handler {HANDLER} with {LAUNCHER}")
        except Refusal as error:
            return str(error)
        return "; ".join(problems)

    def set_label(self, is_ready: bool) -> None:
        """Give or take the label by which the RuntimeClass selects nodes."""
        account = self.pod_dir / "account"
        server = os.environ["KUBERNETES_SERVICE_HOST"]
        server = f"[{server}]" if ":" in server else server
        port, node = os.environ["KUBERNETES_SERVICE_PORT"], os.environ["NODE_NAME"]
        request = urllib.request.Request(
            f"https://{server}:{port}/api/v1/nodes/{node}",
            json.dumps({"metadata": {"labels": {LABEL: "true" if is_ready else None}}}).encode(),
            {
                "Authorization": "Bearer " + (account / "token").read_text(),
                "Content-Type": "application/merge-patch+json",
            },
            method="PATCH",
        )
        context = ssl.create_default_context(cafile=account / "ca.crt")
        urllib.request.urlopen(request, timeout=60, context=context).close()

    def _apply(self, planned: change.Change, wanted: bool) -> None:
        print(planned.diff() or "containerd's config needs no change\n", end="")
        planned.apply()
        # The second case is an earlier pod that died between its change and its restart.
        if planned.edits or self._has_handler() != wanted:
            print("restarting containerd")
            # systemctl ignores a chroot, and its private socket refuses other pid namespaces.
            env = {**os.environ, "SYSTEMD_IGNORE_CHROOT": "1", "SYSTEMCTL_FORCE_BUS": "1"}
            if subprocess.run(["systemctl", "restart", "containerd"], env=env).returncode:
                raise Refusal("can't restart containerd; see journalctl -u containerd on the node")

    def _has_handler(self) -> bool:
        """Ask the running containerd, waiting for one that is still starting."""
        end = time.monotonic() + 120
        while True:
            try:
                table = cri.handlers(self.address).get(HANDLER)
                return bool(dig(table, "options", "BinaryName") == str(LAUNCHER))
            except OSError as error:
                if time.monotonic() > end:
                    raise Refusal(
                        f"containerd does not answer at {self.address}: {error}"
                    ) from None
                time.sleep(1)


def watch(node: Node) -> NoReturn:
    """Keep the pod's readiness and the node's label true to the handler's state."""
    ready, labelled = node.pod_dir / "ready", None
    while True:
        fault = node.fault()
        if fault:
            ready.unlink(missing_ok=True)
        if labelled != (not fault):
            print(f"not ready: {fault}" if fault else "ready")
            node.set_label(labelled := not fault)
        if not fault:
            ready.touch()
        time.sleep(RECHECK_SECONDS)


def main(action: str, pod_dir: str, *options: str) -> None:
    # As PID 1 this has no default action. The node is left as it is: pods may need the launcher.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        if action not in ("install", "remove"):
            raise Refusal(f"ACTION is {action!r}; use install or remove")
        node = Node(Path(pod_dir))
        if action == "install":
            try:
                node.install(list(options))
            except (OSError, Refusal):
                # A failed upgrade may have left an earlier install working, or not.
                with suppress(OSError):
                    node.set_label(not node.fault())
                raise
            watch(node)
        node.remove()
        (node.pod_dir / "ready").touch()
        signal.pause()
    except (OSError, Refusal) as error:
        sys.exit(f"ocishim: {error}")
