"""What a watch covers. An install or a new partition may change that while it runs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ... import doctor
from ...core import runtimes
from ...cpulist import NO_CPUS, Cpus
from ...errors import Refusal
from ...inventory import discover
from ...launchers import launcher
from ...launchers.launcher import Launcher
from ...node.host import Host


@dataclass(frozen=True)
class Scope:
    isolated: Cpus
    housekeeping: Cpus
    heads: tuple[tuple[Path, bytes], ...]  # Of the launchers, which hold their options.
    launchers: list[Launcher] = field(compare=False)

    @property
    def programs(self) -> frozenset[str]:
        """Patterns for the file name of a runtime, or of what stands in for one."""
        paths = (path for one in self.launchers for path in (one.path, one.settings.runtime_path))
        return frozenset({*runtimes.OLDEST, "ocishim-*", *(Path(path).name for path in paths)})


@dataclass(frozen=True)
class Selection:
    """What the user's options have chosen to watch."""

    launcher: Path | None = None
    root: str | None = None
    isolated: Cpus = NO_CPUS
    isolated_from: tuple[str, ...] | None = None

    def scope(self) -> Scope:
        host, found = Host(), []
        for path in [self.launcher] if self.launcher else discover.launchers(host):
            with suppress(Refusal):  # doctor reports it.
                found.append(launcher.read(path))
        sources = doctor.sources(host, found, self.isolated_from)
        isolated = self.isolated or NO_CPUS.union(*(source.cpus for source in sources))
        heads = tuple((one.path, launcher.head(one.path)) for one in found)
        return Scope(isolated & host.present(), host.present() - isolated, heads, found)
