"""Nodes take turns to restart containerd. A turn is one of the Leases `ocishim-restart-N`."""

from __future__ import annotations

import calendar
import time

from ..core.quickjson import dig
from .api import Api
from .cluster import LEASES, Object

LEASE_SECONDS = 900  # A node that has not renewed its turn for this long is taken to be gone.
_TIME = "%Y-%m-%dT%H:%M:%S"


class Turns:
    def __init__(self, api: Api, node: str, namespace: str, slots: int) -> None:
        """With no slots, every node may restart at any time."""
        self.api, self.node = api, node
        self.held: Object | None = None
        self.holders: list[str] = []  # The other nodes that had a turn at the last look.
        self._leases = LEASES.format(namespace)
        self._slots = [f"ocishim-restart-{slot}" for slot in range(slots)]
        self._may_hold = True  # At first, as an earlier pod may have left a turn.

    def renew(self) -> None:
        if self._may_hold:
            self._hold(if_holder_is=[self.node])

    def take(self) -> bool:
        """Return whether this node may restart."""
        if not self.held:
            self._hold(if_holder_is=[self.node, ""])
        return bool(self.held) or not self._slots

    def end(self) -> None:
        if self.held:
            path = f"{self._leases}/{self.held['metadata']['name']}"
            self.api.attempt("PUT", path, {**self.held, "spec": {}})
        self.held, self._may_hold = None, False

    def _hold(self, if_holder_is: list[str]) -> None:
        """Of two nodes that write at once, the API server refuses the slower one."""
        now = time.strftime(f"{_TIME}.000000Z", time.gmtime())
        spec = {
            "holderIdentity": self.node,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": now,
        }
        self.held, self._may_hold = None, True  # A write may succeed, and its answer be lost.
        self.holders = []
        for name in self._slots:
            lease = self.api.attempt("GET", f"{self._leases}/{name}")
            if (holder := _holder(lease)) not in if_holder_is:
                self.holders.append(holder)
                continue
            if lease:
                lease["spec"] = spec
                self.held = self.api.attempt("PUT", f"{self._leases}/{name}", lease)
            else:
                new = {"metadata": {"name": name}, "spec": spec}
                self.held = self.api.attempt("POST", self._leases, new)
            if self.held:
                return
        self._may_hold = False


def _holder(lease: Object | None) -> str:
    renewed = dig(lease, "spec", "renewTime") or "1970-01-01T00:00:00"
    # One that is dated far ahead would never lapse.
    is_current = (
        abs(time.time() - calendar.timegm(time.strptime(renewed[:19], _TIME))) < LEASE_SECONDS
    )
    return str(dig(lease, "spec", "holderIdentity") or "") if is_current else ""
