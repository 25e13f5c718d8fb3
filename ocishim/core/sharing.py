"""Shared CPUs: housekeeping CPUs that are added to a container's cpuset for its execs alone.

An exec must stay in the container's cgroup, for its limits and its device filter. So the cpuset
is made wider than the workload, whose masks and view of the cpuset leave the added CPUs out.
"""

from __future__ import annotations

from .. import cpulist
from ..cpulist import NO_CPUS, Cpus, render
from . import jsontext, quickjson

NOTE = "ocishim.shared"
CHANGE_NOTE = "ocishim.change"  # See `resize.Change`.
HOOK_ORDERS = b"OCISHIM_HOOK"  # In the runtime's environment; see shim/hook.py.
OWN_VARIABLE = "OCISHIM_CPUS"
SHARED_VARIABLE = "OCISHIM_SHARED_CPUS"


class Sharing:
    def __init__(
        self, offer: Cpus = NO_CPUS, added: Cpus = NO_CPUS, why: str = "", own: Cpus = NO_CPUS
    ) -> None:
        self.offer = offer  # As it was when the container first took it.
        self.added = added  # Not the workload's, even while the cpuset lacks them.
        self.own = own  # As ocishim last saw them. Format 2 does not say.
        self.why = why  # A key of `unshared.CAUSES`, if the offer could not be taken up.

    def to_line(self) -> str:
        """This is a stored format: only add words to it."""
        line = f"offer={render(self.offer)} added={render(self.added)} own={render(self.own)}"
        return f"{line} why={self.why}" if self.why else line

    @classmethod
    def from_line(cls, line: str) -> Sharing:
        words = {name: value for name, _, value in (word.partition("=") for word in line.split())}
        try:
            offer, added = cpulist.parse(words["offer"]), cpulist.parse(words["added"])
            return cls(offer, added, words.get("why", ""), cpulist.parse(words.get("own", "")))
        except (KeyError, ValueError):
            return cls()


def can_share(own: Cpus, isolated: Cpus) -> bool:
    """Whether a container with these CPUs has no housekeeping CPU for its execs."""
    return bool(own) and own <= isolated


def cpus_to_add(own: Cpus, isolated: Cpus, offer: Cpus, allowed: Cpus) -> Cpus:
    """Return what an offer adds to a cpuset. `allowed` is what its parent lets it have."""
    return offer & allowed - isolated if can_share(own, isolated) else NO_CPUS


def variables(cpuset: Cpus, added: Cpus) -> list[str]:
    own, shared = render(cpuset - added), render(cpuset & added)
    return [f"{OWN_VARIABLE}={own}", f"{SHARED_VARIABLE}={shared}"]


def with_variables(process: str, ours: list[str]) -> str:
    """Return a process spec that has `ours` in place of any such variables. Raises Ambiguous."""
    names = (OWN_VARIABLE, SHARED_VARIABLE)
    entries = jsontext.items(jsontext.get(process, "env"))
    others = [e for e in entries if str(quickjson.value_at(e, 0)[0]).partition("=")[0] not in names]
    return jsontext.put(process, ("env",), jsontext.array([*map(quickjson.dumps, ours), *others]))
