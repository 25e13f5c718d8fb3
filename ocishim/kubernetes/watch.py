"""The program of the chart's `watch` pod."""

import signal
import sys

from .. import cli

_REFUSED = 2


def main() -> None:
    """The kubelet would restart one that can't work for ever, so that stays, and is not ready."""
    try:
        cli.main()
    except SystemExit as end:
        if end.code != _REFUSED:
            raise
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # PID 1 has no default action.
    print("ocishim: delete this pod when that is put right", file=sys.stderr)
    while True:
        signal.pause()
