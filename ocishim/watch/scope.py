"""What a watch covers. An install or a new partition may change that while it runs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..core import runtimes
from ..core.facts import isolated_by
from ..cpulist import NO_CPUS, Cpus
from ..inventory import Inventory
from ..node import procfs
from ..node.host import Host
from ..tuning.setting import split_of
from ..tuning.split import Split


@dataclass(frozen=True)
class Scope:
    isolated: Cpus
    housekeeping: Cpus
    programs: frozenset[str]  # Patterns for the file name of a runtime, or of a stand-in.
    launchers: frozenset[tuple[Path, str]]  # Each with its key, which changes with its options.
    kept_irqs: tuple[str, ...] = ()

    @property
    def split(self) -> Split:
        return Split(self.isolated, self.housekeeping, self.kept_irqs)


@dataclass(frozen=True)
class Selection:
    """What the user's options have chosen to watch."""

    launcher: Path | None = None
    root: str | None = None
    isolated: Cpus = NO_CPUS
    isolated_from: tuple[str, ...] | None = None
    threads: tuple[str, ...] = ()  # Patterns of their names.
    owners: tuple[str, ...] = ()  # Units and pids.

    def inventory(self) -> Inventory:
        return Inventory(Host(), self.root, self.launcher, self.isolated_from)

    def scope(self) -> Scope:
        node = self.inventory()
        host, sources = node.host, node.sources(node.installed)
        isolated = self.isolated or isolated_by(sources)
        # With strict-cpu-reservation no pod has a housekeeping CPU. The ordinary ones run on the
        # isolated CPUs that no pod owns, and so must a watch that is one of them.
        if "KUBERNETES_SERVICE_HOST" in os.environ and procfs.mask(0) <= isolated:
            isolated -= procfs.mask(0)
        programs = {*runtimes.OLDEST, "ocishim-*"}
        for launcher in node.installed:
            programs |= {launcher.path.name, Path(launcher.settings.runtime_path).name}
        keys = frozenset((launcher.path, launcher.settings.key) for launcher in node.installed)
        present, kept = host.present(), split_of(host, isolated).kept_irqs
        return Scope(isolated & present, present - isolated, frozenset(programs), keys, kept)
