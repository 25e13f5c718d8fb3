"""The installer's round: claim the node, bring it to the state that is asked for, and report.

With pools, each has a DaemonSet. A node that two of them select belongs to the one that its status
names, for as long as that selects it.
"""

import errno
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .. import __version__
from ..errors import Refusal
from .cluster import Cluster
from .steps import Steps, Waiting
from .summary import FIELDS, Summary, Unprotected

STATE_LABEL = "ocishim/state"
EVENT_SECONDS = 1800  # The API server forgets an Event after an hour.
READY, REMOVED, NOT_ISOLATED = "Ready", "Removed", "NotIsolated"
_CONFLICT, _FAILED, _WAITING = "PoolConflict", "Failed", "WaitingForTurn"


class Outcome(NamedTuple):
    state: str  # With `Ocishim` before it, also the reason of an Event.
    message: str
    public: str = ""  # For the Event, if the message names pods: tenants may read that.

    @property
    def is_done(self) -> bool:
        return self.state in (READY, REMOVED, NOT_ISOLATED)


@dataclass
class Loop:
    pool: str  # Empty if the chart has none.
    pod: str
    cluster: Cluster
    steps: Steps
    summary: Summary
    removes_all: bool  # As the pool's values say. A node's label can ask for that too.

    def __post_init__(self) -> None:
        self.daemon_set = f"installer-{self.pool}" if self.pool else "installer"
        self.outcome = Outcome("", "")
        self._owns = False
        self._announced: dict[object, float] = {}  # When each Event that still holds was made.

    @property
    def removes(self) -> bool:
        return self.removes_all or self.cluster.labels.get(STATE_LABEL) == "absent"

    def round(self) -> Outcome:
        last, self.outcome = self.outcome, self._attempt()
        if self.outcome != last:
            print(f"Ocishim{self.outcome.state}: {self.outcome.message}")
        try:
            self._report()
        except (OSError, Refusal) as error:
            print(f"the cluster was not told: {error}")
        return self.outcome

    def pause(self, seconds: float) -> None:
        """Nodes that wait for a turn ask at random times, so that a free one is soon taken."""
        jitter = random.uniform(0.5, 1.5) if self.outcome.state == _WAITING else 1
        time.sleep(jitter * seconds)

    def leave(self) -> None:
        """The node stays as it is, but no one keeps it so, or keeps its status true."""
        with suppress(OSError, Refusal):
            if self._owns and self.outcome.state != REMOVED:
                message = "its installer has stopped, so this status is no longer kept"
                status = {"state": "NoInstaller", "message": message, "installer": None}
                self.cluster.set_status(status)

    def _attempt(self) -> Outcome:
        path = self.steps.values.launcher
        try:
            self.cluster.read()
            if owner := self._claim():
                both = f"the DaemonSets {owner} and {self.daemon_set} both select this node"
                return Outcome(_CONFLICT, f"{both}, and the first keeps it; change a nodeSelector")
            if self.removes:
                if self.outcome.state != REMOVED:
                    self.steps.remove()
                return Outcome(REMOVED, f"{path} is gone, or only calls the runtime")
            if not self.steps.values.has_isolated_cpus():
                self.steps.keep_what_is_there()
                return Outcome(NOT_ISOLATED, "no CPU of this node is isolated, so it is left alone")
            remark = self.steps.install()
            return Outcome(READY, f"containerd runs {path}{remark and '; '}{remark}")
        except Waiting as error:
            return Outcome(error.reason, str(error), error.public)
        except Refusal as error:
            return Outcome(_FAILED, str(error))
        except OSError as error:
            hint = "; check the chart's value distribution" if error.errno == errno.EROFS else ""
            return Outcome(_FAILED, f"{error}{hint}")
        except Exception as error:  # A pod that only crashes would leave the node's status silent.
            return Outcome(_FAILED, f"{error!r}; this is a fault in ocishim, so report it")

    def _claim(self) -> str:
        """Return the DaemonSet that the node belongs to, if that is another."""
        cluster, own = self.cluster, self.daemon_set
        while (owner := cluster.status.get("daemonSet", "")) != own:
            self._owns = False
            is_given_up = cluster.status.get("state") == REMOVED and not self.removes
            if owner and not is_given_up and cluster.is_selected_by(owner):
                if not cluster.status.get("conflict"):
                    cluster.set_status({"conflict": own})
                return str(owner)
            if not cluster.claim({"daemonSet": own, "pool": self.pool, "state": "Starting"}):
                cluster.read()
        self._owns = True
        if (other := cluster.status.get("conflict")) and not cluster.is_selected_by(other):
            cluster.set_status({"conflict": None})
        return ""

    def _report(self) -> None:
        outcome = self.outcome
        exposed: list[Unprotected] = []
        if self._owns:
            fields, exposed = self._fields()
            own = {"installer": self.pod, "version": __version__}
            fields |= {**own, "state": outcome.state, "message": outcome.message[:1000]}
            self.cluster.set_status(fields)
        now = time.monotonic()
        for key, then in list(self._announced.items()):
            is_good_news = key == outcome and outcome.is_done  # Only that is told just once.
            if key not in [outcome, *exposed] or (now - then > EVENT_SECONDS and not is_good_news):
                del self._announced[key]
        if outcome not in self._announced:
            message = outcome.public or outcome.message
            self.cluster.announce(f"Ocishim{outcome.state}", message, outcome.is_done)
            self._announced[outcome] = now
        for event in exposed:
            if event not in self._announced:
                self._announced[event] = now  # Even if it fails, as in a namespace that is going.
                self.cluster.warn_unprotected(*event)

    def _fields(self) -> tuple[dict[str, object], list[Unprotected]]:
        fields: dict[str, object] = dict.fromkeys(FIELDS)
        if self.outcome.state in (REMOVED, NOT_ISOLATED):
            return fields, []
        try:
            found, exposed = self.summary.read(self.outcome.state)
        except Exception as error:  # The state must be told all the same.
            fields.update(finding="doctor-failed", severity="warning", problem=str(error)[:1000])
            return fields, []
        return fields | found, [] if self.removes else exposed
