"""The installer's calls of the Kubernetes API: a label, Events, and a turn to restart."""

import calendar
import http.client
import json
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.quickjson import dig
from ..errors import Refusal, printable

LABEL = "ocishim/ready"
LEASE_SECONDS = 900  # A node that has not renewed its turn for this long is taken to be gone.
_TIME = "%Y-%m-%dT%H:%M:%S"
_MANIFESTS = "apply this release's manifests"
_HINTS = {
    401: "check the node's clock, and that the pod's service account still exists",
    404: "see that the node and the installer's namespace still exist",
    409: "another writer came first, and the installer tries again",
    429: "it is overloaded or limits this client, and the installer tries again",
    500: "check its health and its admission webhooks; the installer tries again",
}


class ApiError(Refusal):
    def __init__(self, problem: str, hint: str, status: int = 0) -> None:
        super().__init__(problem, hint)
        self.status = status


class Cluster:
    def __init__(self, account: Path, environ: Mapping[str, str]) -> None:
        host, port = environ["KUBERNETES_SERVICE_HOST"], environ["KUBERNETES_SERVICE_PORT"]
        self.server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        self.account = account
        self.node = environ["NODE_NAME"]
        namespace = environ.get("POD_NAMESPACE", "")
        self.leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"

    def check_access(self) -> None:
        self._call("PATCH", f"/api/v1/nodes/{self.node}?dryRun=All", {"metadata": {}})

    def set_label(self, is_set: bool) -> None:
        labels = {LABEL: "true" if is_set else None}
        self._call("PATCH", f"/api/v1/nodes/{self.node}", {"metadata": {"labels": labels}})

    def announce(self, reason: str, message: str, is_good: bool) -> None:
        now = time.strftime(f"{_TIME}Z", time.gmtime())
        event = {
            "metadata": {"generateName": "ocishim."},
            # As the kubelet's own, by which `kubectl describe node` finds it.
            "involvedObject": {"kind": "Node", "name": self.node, "uid": self.node},
            "type": "Normal" if is_good else "Warning",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "ocishim-installer", "host": self.node},
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self._call("POST", "/api/v1/namespaces/default/events", event)

    def take_turn(self, slots: int) -> list[str]:
        """Take or renew a lease. Returns nothing if so, or else the nodes that have them."""
        held = self._leases()
        names = [f"ocishim-restart-{slot}" for slot in range(slots)]
        holders = {name: _holder(held.get(name, {})) for name in names}
        free = [n for n in names if holders[n] == self.node] + [n for n in names if not holders[n]]
        spec = self._claim()
        for name in free:
            try:
                if name in held:  # Its resourceVersion makes the slower of two nodes fail.
                    self._call("PUT", f"{self.leases}/{name}", {**held[name], "spec": spec})
                else:
                    self._call("POST", self.leases, {"metadata": {"name": name}, "spec": spec})
                return []
            except ApiError as error:
                if error.status != http.client.CONFLICT:
                    raise
        return [holder or "another node" for holder in holders.values()]

    def renew_turn(self) -> None:
        self._set_own_lease(self._claim())

    def end_turn(self) -> None:
        self._set_own_lease({})

    def _claim(self) -> dict[str, object]:
        return {
            "holderIdentity": self.node,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": time.strftime(f"{_TIME}.000000Z", time.gmtime()),
        }

    def _set_own_lease(self, spec: dict[str, object]) -> None:
        for name, lease in self._leases().items():
            if _holder(lease) == self.node:
                self._call("PUT", f"{self.leases}/{name}", {**lease, "spec": spec})

    def _leases(self) -> dict[str, Any]:
        items = self._call("GET", self.leases).get("items") or []
        return {item["metadata"]["name"]: item for item in items}

    def _call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        token = (self.account / "token").read_text().strip()
        request = urllib.request.Request(
            self.server + path,
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {token}", "Content-Type": kind},
            method=method,
        )
        # No proxy can reach a Service's address, and urllib does not understand a CIDR in NO_PROXY.
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(
            direct, urllib.request.HTTPSHandler(context=self._tls())
        )
        try:
            with opener.open(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            text = error.read(4096).decode(errors="replace")
            with suppress(KeyError, TypeError, ValueError):
                text = str(json.loads(text)["message"])
            problem = f"the API server answers {error.code} to {method} {path}"
            hint = _HINTS.get(error.code, _HINTS[500] if error.code > 500 else _MANIFESTS)
            raise ApiError(f"{problem}: {printable(text, 600)}", hint, error.code) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"no answer from {self.server}: {getattr(error, 'reason', error)}"
            raise ApiError(problem, "check the pod's network") from None

    def _tls(self) -> ssl.SSLContext:
        """Check the chain and the name, and no more than client-go does."""
        context = ssl.create_default_context(cafile=self.account / "ca.crt")
        # Python 3.13 made this the default. It rejects a CA without keyUsage, as old clusters have.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # The CA may be an intermediate one. Python 3.9 has no name for X509_V_FLAG_PARTIAL_CHAIN.
        context.verify_flags |= 0x80000
        return context


def _holder(lease: dict[str, Any]) -> str:
    renewed = dig(lease, "spec", "renewTime") or "1970-01-01T00:00:00"
    is_current = time.time() < calendar.timegm(time.strptime(renewed[:19], _TIME)) + LEASE_SECONDS
    return str(dig(lease, "spec", "holderIdentity") or "") if is_current else ""
