"""A real `Watch` with no tracer, in which an agent takes CPU 4 from its owner. Needs no root.

As a module it is `ocishim watch`, with the gaps in nanoseconds as its first argument.
"""

import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

from ocishim import cli
from ocishim.watch import Tracers, Watch, who
from ocishim.watch.scope import Scope, Selection

CPU, OWNER, AGENT = 4, 1, 2


def _identify(tid, name, cpu):
    return who.Who(who.TASK, "host", name, unit="agent.service") if tid == AGENT else None, None


def watch_with_gaps(gaps):
    feed = SimpleNamespace(follow=lambda *_: None, until=lambda *_: [], lost=0, of=None)
    symbols = SimpleNamespace(name=str, are_hidden=False)
    scope = Scope(frozenset({CPU}), frozenset(os.sched_getaffinity(0)), frozenset(), frozenset())
    watch = Watch(
        Selection(root="/nonexistent"), scope, Tracers(feed, feed, feed, symbols, True), 0
    )
    ledger, now = watch.ledger, watch.start
    ledger._identify = _identify
    ledger.follow(now, {CPU: [(OWNER, "loop")]})
    for gap in gaps:
        ledger.switched(now := now + 10**6, CPU, "loop", True, AGENT, "agent")
        ledger.switched(now := now + gap, CPU, "agent", False, OWNER, "loop")
    ledger.finish()
    return watch


if __name__ == "__main__":
    watch = watch_with_gaps(map(int, sys.argv.pop(1).split()))
    with (
        mock.patch("os.geteuid", return_value=0),
        mock.patch("ocishim.cli.watch.watching", return_value=nullcontext(watch)),
    ):
        cli.main()
