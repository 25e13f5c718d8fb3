"""What `ocishim install` fixes for one launcher. There is no config file."""

from __future__ import annotations

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus
from ..lean import dataclass
from . import quickjson
from .runtimes import Runtime

DEFAULT_SOURCES = ("nohz_full",)


@dataclass
class Settings:
    runtime_path: str
    runtime: Runtime  # As it was at the install.
    isolated_from: tuple[str, ...] = DEFAULT_SOURCES
    isolated: Cpus = NO_CPUS  # These count as isolated too.
    housekeeping: Cpus = NO_CPUS  # If there are any, so do all others.
    shared_cpus: Cpus = NO_CPUS
    default_transition: str = ""
    default_exec_cpus: str = ""
    deadline: float = 0  # Seconds, or 0 for none.
    python: str = ""
    key: str = ""  # A digest of the code and the settings; empty if there is no launcher.
    sysroot: str = ""  # A stand-in for the machine, in tests that have no root.

    @property
    def kind(self) -> str:
        return self.runtime.kind

    def to_header(self) -> quickjson.Object:
        """Return the keys of a launcher's header. They are a stored format: only add to them."""
        return {
            "runtime": self.runtime_path,
            "identity": f"0-0 {self.runtime}",  # Its first word is no longer read.
            "isolated_from": ",".join(self.isolated_from),
            "default_transition": self.default_transition,
            "deadline": f"{self.deadline:g}" if self.deadline else "",
            "key": self.key,
            "python": self.python,
            # Since format 2.
            "stamp": self.runtime.stamp,
            "traits": list(self.runtime.traits),
            "sysroot": self.sysroot,
            "isolated": cpulist.render(self.isolated),
            "housekeeping": cpulist.render(self.housekeeping),
            "shared_cpus": cpulist.render(self.shared_cpus),
            "default_exec_cpus": self.default_exec_cpus,
        }

    @classmethod
    def from_header(cls, header: quickjson.Object) -> Settings:
        _, kind, version = header["identity"].split(" ")
        return cls(
            header["runtime"],
            Runtime(kind, version, tuple(header.get("traits", ())), header.get("stamp", "")),
            isolated_from=tuple(filter(None, header["isolated_from"].split(","))),
            isolated=cpulist.parse(header.get("isolated", "")),
            housekeeping=cpulist.parse(header.get("housekeeping", "")),
            shared_cpus=cpulist.parse(header.get("shared_cpus", "")),
            default_exec_cpus=header.get("default_exec_cpus", ""),
            default_transition=header["default_transition"],
            deadline=float(header["deadline"] or 0),
            python=header["python"],
            key=header["key"],
            sysroot=header.get("sysroot", ""),
        )
