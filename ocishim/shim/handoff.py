"""Carries a plan out, up to the execve."""

from __future__ import annotations

import posix

from ..core import masks, spec
from ..core.facts import HAND_OFF, LEAVE_CPUSET, REACH, Facts
from ..core.masks import Plan
from ..node import cgroup, files, procfs
from ..node.container import Container
from ..node.host import Host
from . import specfile
from .invocation import Invocation
from .notes import Notes


def apply(
    plan: Plan, facts: Facts, invocation: Invocation, container: Container, notes: Notes
) -> tuple[str, str] | None:
    """Return any step that could not be taken, and why. The exec must then be decided anew."""
    host = container.host
    if plan.leaves_cpuset:
        try:
            files.write(f"{host.sysroot}{cgroup.mount(host, 'cpuset')}/cgroup.procs", "0")
        except OSError as error:
            return (LEAVE_CPUSET, str(error))
        procfs.pin(0, facts.caller.mask)  # Kernels before 6.2 forgot it.
    if plan.initial and not (plan.initial & facts.caller.mask or procfs.can_reach(plan.initial)):
        step = LEAVE_CPUSET if plan.leaves_cpuset else REACH
        return (step, "the kernel refuses the CPUs that the cpuset's files show")
    try:
        if plan.process_text:
            _hand_over_spec(plan, facts, invocation, container.bundle)
        if plan.handoff == masks.GATE:
            from . import gate  # It needs the C library.

            # Not the snapshot: this process may have left its cpuset.
            gate.arm(plan, facts, Host(host.sysroot), invocation, notes)
    except (ImportError, OSError) as error:
        needs = "fanotify" if plan.handoff == masks.GATE else "a file in memory"
        return (HAND_OFF, f"{facts.runtime} needs {needs} for that ({error})")
    invocation.mask = plan.runtime_mask
    return None


def _hand_over_spec(plan: Plan, facts: Facts, invocation: Invocation, bundle: str) -> None:
    call, text = invocation.call, plan.process_text
    if plan.handoff == masks.SPEC:
        text = spec.with_field(text, call.kind, spec.field(plan.initial, plan.final))
    sockets = call.values("console-socket") + call.values("pidfd-socket")
    if call.kind == "runc" and not call.process_file and any(s[:1] != "/" for s in sockets):
        # Without --process runc enters the bundle after it has resolved these three flags,
        # and before it opens the sockets.
        for name in ("root", "log", "pid-file"):
            if call.value(name)[:1] not in ("", "/"):
                invocation.new_values[name] = f"{posix.getcwd()}/{call.value(name)}"
        posix.chdir(bundle)
    specfile.replace(invocation, facts.runtime, text)
