"""One node's objects in the cluster: its Node, its OcishimNode and its Events."""

from __future__ import annotations

import time
from typing import Any

from ..core.quickjson import dig
from .api import Api

READY_LABEL = "ocishim/ready"
GROUP = "ocishim.internal/v1"
_STATUSES = f"/apis/{GROUP}/ocishimnodes"
Object = dict[str, Any]


class Cluster:
    """It writes only what differs from what `read` has found."""

    def __init__(self, api: Api, node: str, namespace: str) -> None:
        self.api, self.node, self.namespace = api, node, namespace
        self._metadata: Object = {}
        self._stored: Object | None = None

    def read(self) -> None:
        # With resourceVersion=0 the API server may answer from its cache.
        self._metadata = self.api.call("GET", f"/api/v1/nodes/{self.node}?resourceVersion=0")[
            "metadata"
        ]
        self._stored = self.api.attempt("GET", f"{_STATUSES}/{self.node}")

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._metadata.get("labels") or {})

    @property
    def status(self) -> Object:
        return dict(dig(self._stored, "status") or {})

    def check_access(self) -> None:
        self.api.call("PATCH", f"/api/v1/nodes/{self.node}?dryRun=All", {"metadata": {}})

    def set_label(self, is_set: bool) -> None:
        value = "true" if is_set else None
        if self.labels.get(READY_LABEL) != value:
            patch = {"metadata": {"labels": {READY_LABEL: value}}}
            self._metadata = self.api.call("PATCH", f"/api/v1/nodes/{self.node}", patch)["metadata"]

    def claim(self, status: Object) -> bool:
        """Replace the whole status, unless another installer has written it since `read`."""
        if self._stored:
            stored = self.api.attempt(
                "PUT", f"{_STATUSES}/{self.node}", {**self._stored, "status": status}
            )
        else:
            # As its owner, the Node takes it along when it is deleted.
            node = {
                "apiVersion": "v1",
                "kind": "Node",
                "name": self.node,
                "uid": self._metadata["uid"],
            }
            metadata = {"name": self.node, "ownerReferences": [node]}
            new = {
                "apiVersion": GROUP,
                "kind": "OcishimNode",
                "metadata": metadata,
                "status": status,
            }
            stored = self.api.attempt("POST", _STATUSES, new)
        self._stored = stored
        return stored is not None

    def set_status(self, fields: Object) -> None:
        """None removes a field."""
        if changed := {
            key: value for key, value in fields.items() if self.status.get(key) != value
        }:
            self._stored = self.api.call("PATCH", f"{_STATUSES}/{self.node}", {"status": changed})

    def is_selected_by(self, daemon_set: str) -> bool:
        path = f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets/{daemon_set}"
        found = self.api.attempt("GET", path)
        selector = dig(found, "spec", "template", "spec", "nodeSelector") or {}
        return found is not None and selector.items() <= self.labels.items()

    def announce(self, reason: str, message: str, is_good: bool) -> None:
        # As the kubelet's own, by which `kubectl describe node` finds it.
        subject = {"kind": "Node", "name": self.node, "uid": self.node}
        self._event("default", subject, reason, message, is_good)

    def warn_pod(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
        self._event(namespace, {**subject, "uid": uid}, reason, message, is_good=False)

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
