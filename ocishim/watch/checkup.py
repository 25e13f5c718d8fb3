"""Runs doctor now and then, in a process of its own, so that its time and memory are not ours."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

from ..launchers import library
from .scope import Selection

EVERY_SECONDS = 600
_FAILED = Counter({("doctor-failed", "warning"): 1})


class Checkup:
    def __init__(self, selection: Selection) -> None:
        self.findings: Counter[tuple[str, str]] = Counter()  # By id and severity.
        sources = ",".join(selection.isolated_from or ())
        flags = {"launcher": selection.launcher, "root": selection.root, "isolated-from": sources}
        self._command = library.python_command(sys.executable, library.PACKAGE.parent)
        self._command += ["doctor", "--json", *(f"--{k}={v}" for k, v in flags.items() if v)]
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self._due = 0.0

    def attend(self) -> None:
        is_due = time.monotonic() > self._due
        if self._process and (is_due or self._process.poll() is not None):
            self.end()
            self.findings = self._read()
        elif is_due:
            self._due = time.monotonic() + EVERY_SECONDS
            self._output.truncate(self._output.seek(0))
            with suppress(OSError):
                quiet = subprocess.DEVNULL
                self._process = subprocess.Popen(
                    self._command, stdin=quiet, stdout=self._output, stderr=quiet
                )

    def end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _read(self) -> Counter[tuple[str, str]]:
        self._output.seek(0)
        try:
            found = json.load(self._output)["findings"]
        except ValueError:
            return _FAILED
        return Counter((finding["id"], finding["severity"]) for finding in found)
