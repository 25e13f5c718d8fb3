"""One node's objects in the cluster: its Node, its OcishimNode and its Events."""

import time
from typing import Any

from ..core.quickjson import dig
from .api import Api

READY_LABEL = "ocishim/ready"
_KIND = {"apiVersion": "ocishim.internal/v1", "kind": "OcishimNode"}
_STATUSES = "/apis/ocishim.internal/v1/ocishimnodes"
Object = dict[str, Any]


class Cluster:
    """It writes only what differs from what `read` has found."""

    def __init__(self, api: Api, node: str, namespace: str) -> None:
        self.api, self.node, self.namespace = api, node, namespace
        self._node_path, self._status_path = f"/api/v1/nodes/{node}", f"{_STATUSES}/{node}"
        self._metadata: Object = {}
        self._stored: Object | None = None

    def read(self) -> None:
        # With resourceVersion=0 the API server may answer from its cache.
        self._metadata = self.api.call("GET", f"{self._node_path}?resourceVersion=0")["metadata"]
        self._stored = self.api.attempt("GET", self._status_path)

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._metadata.get("labels") or {})

    @property
    def status(self) -> Object:
        return dict(dig(self._stored, "status") or {})

    def check_access(self) -> None:
        self.api.call("PATCH", f"{self._node_path}?dryRun=All", {"metadata": {}})

    def set_label(self, is_set: bool) -> None:
        value = "true" if is_set else None
        if self.labels.get(READY_LABEL) != value:
            patch = {"metadata": {"labels": {READY_LABEL: value}}}
            self._metadata = self.api.call("PATCH", self._node_path, patch)["metadata"]

    def claim(self, status: Object) -> bool:
        """Replace the whole status, unless another installer has written it since `read`."""
        if self._stored:
            new = self._stored | {"status": status}
            self._stored = self.api.attempt("PUT", self._status_path, new)
        else:
            # As its owner, the Node takes it along when it is deleted.
            node = {"apiVersion": "v1", "kind": "Node", "name": self.node}
            owners = [{**node, "uid": self._metadata["uid"]}]
            new = {"metadata": {"name": self.node, "ownerReferences": owners}, "status": status}
            self._stored = self.api.attempt("POST", _STATUSES, {**_KIND, **new})
        return self._stored is not None

    def set_status(self, fields: Object) -> None:
        """None removes a field."""
        changed = {key: value for key, value in fields.items() if self.status.get(key) != value}
        if changed:
            self._stored = self.api.call("PATCH", self._status_path, {"status": changed})

    def is_selected_by(self, daemon_set: str) -> bool:
        path = f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets/{daemon_set}"
        found = self.api.attempt("GET", path)
        selector = dig(found, "spec", "template", "spec", "nodeSelector") or {}
        return found is not None and selector.items() <= self.labels.items()

    def announce(self, reason: str, message: str, is_good: bool) -> None:
        # As the kubelet's own, by which `kubectl describe node` finds it.
        subject = {"kind": "Node", "name": self.node, "uid": self.node}
        self._event("default", subject, reason, message, is_good)

    def warn_unprotected(self, namespace: str, name: str, uid: str, message: str) -> None:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
        self._event(namespace, subject | {"uid": uid}, "OcishimUnprotected", message, False)

    def _event(
        self, namespace: str, subject: Object, reason: str, message: str, is_good: bool
    ) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        event = {
            "metadata": {"generateName": "ocishim."},
            "involvedObject": subject,
            "type": "Normal" if is_good else "Warning",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "ocishim-installer", "host": self.node},
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self.api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
