"""Nodes take turns to restart containerd.

A turn is one of the Leases `ocishim-restart-N`. A node that finds none free leaves a ticket, which
is a Lease of its own, and watches that. One that ends its turn deletes a ticket, and so wakes one
node. If all asked again and again, a roll-out's requests would grow with the square of the nodes.
"""

from __future__ import annotations

import calendar
import hashlib
import random
import time
from typing import Any

from ..core.quickjson import dig
from .api import Api

LEASE_SECONDS = 900  # A node that has not renewed its turn for this long is taken to be gone.
_TICKET_LABEL = "ocishim/waiting"
_TIME = "%Y-%m-%dT%H:%M:%S"


class Turns:
    def __init__(self, api: Api, node: str, namespace: str, slots: int) -> None:
        """With no slots, every node may restart at any time."""
        self.api, self.node = api, node
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._slots = [f"ocishim-restart-{slot}" for slot in range(slots)]
        self._ticket = "ocishim-waits-" + hashlib.sha256(node.encode()).hexdigest()[:20]
        self._ticket_version = ""  # Empty if it has no ticket.
        self._is_woken = False
        self._held: dict[str, Any] | None = None
        self._is_new = bool(slots)  # An earlier pod may have left a turn or a ticket.

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def renew(self) -> None:
        names = [self._held["metadata"]["name"]] if self._held else []
        if self._is_new:
            self.api.attempt("DELETE", f"{self._leases}/{self._ticket}")
            names = self._slots
        for name in names:
            lease = self.api.attempt("GET", f"{self._leases}/{name}")
            self._held = self._write(name, lease) if _holder(lease) == self.node else None
            if self._held:
                break
        self._is_new = False

    def take(self) -> bool:
        """Return whether this node may restart. If not, it has a ticket."""
        if self._slots and not self._held and not self._take_free():
            metadata = {"name": self._ticket, "labels": {_TICKET_LABEL: "true"}}
            new = {"metadata": metadata, "spec": self._spec()}
            ticket = self.api.attempt("POST", self._leases, new)
            ticket = ticket or self.api.call("PATCH", f"{self._leases}/{self._ticket}", new)
            self._ticket_version = ticket["metadata"]["resourceVersion"]
            self._is_woken = False
            # The last holder may have looked for tickets just before.
            if not self._take_free():
                return False
        self._is_woken = False
        self._drop_ticket()
        return True

    def wait(self, seconds: float) -> None:
        """Return when this node is woken; or after about that time, as its waker may be gone."""
        seconds = round(seconds * random.uniform(0.75, 1.25)) + 1
        query = f"watch=1&fieldSelector=metadata.name%3D{self._ticket}&timeoutSeconds={seconds}"
        path = f"{self._leases}?{query}&resourceVersion={self._ticket_version}"
        event = self.api.call("GET", path, seconds=seconds + 60)
        if dig(event, "type") == "DELETED":
            self._ticket_version, self._is_woken = "", True
        elif event:
            time.sleep(1)  # A server that only answers with errors must not be flooded.

    def end(self) -> None:
        if self._held:
            self.api.attempt(
                "PUT",
                f"{self._leases}/{self._held['metadata']['name']}",
                {**self._held, "spec": {}},
            )
            self._held = None
            self._wake_one()

    def stop_waiting(self) -> None:
        """A node that was woken and needs no turn any more wakes another."""
        self._drop_ticket()
        if self._is_woken:
            self._wake_one()
            self._is_woken = False

    def _take_free(self) -> bool:
        for name in random.sample(self._slots, len(self._slots)):
            lease = self.api.attempt("GET", f"{self._leases}/{name}")
            if _holder(lease) in ("", self.node) and (held := self._write(name, lease)):
                self._held = held
                return True
        return False

    def _write(self, name: str, lease: dict[str, Any] | None) -> Any:
        """Of two nodes that write at once, the slower one fails, and gets None."""
        if lease:
            return self.api.attempt(
                "PUT", f"{self._leases}/{name}", {**lease, "spec": self._spec()}
            )
        return self.api.attempt(
            "POST", self._leases, {"metadata": {"name": name}, "spec": self._spec()}
        )

    def _spec(self) -> dict[str, object]:
        return {
            "holderIdentity": self.node,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": time.strftime(f"{_TIME}.000000Z", time.gmtime()),
        }

    def _drop_ticket(self) -> None:
        if self._ticket_version:
            self._is_woken |= not self.api.attempt("DELETE", f"{self._leases}/{self._ticket}")
            self._ticket_version = ""

    def _wake_one(self) -> None:
        query = f"labelSelector={_TICKET_LABEL}&limit=1"
        while tickets := self.api.call("GET", f"{self._leases}?{query}")["items"]:
            if self.api.attempt("DELETE", f"{self._leases}/{tickets[0]['metadata']['name']}"):
                break


def _holder(lease: dict[str, Any] | None) -> str:
    renewed = dig(lease, "spec", "renewTime") or "1970-01-01T00:00:00"
    is_current = time.time() < calendar.timegm(time.strptime(renewed[:19], _TIME)) + LEASE_SECONDS
    return str(dig(lease, "spec", "holderIdentity") or "") if is_current else ""
