"""One `exec`: reads the facts, makes the plan and hands it off."""

from __future__ import annotations

import posix

from . import cgroup, cpulist, files, plan, policy, quickjson, replay, runtime, situation
from .argv import Call
from .container import Container
from .errors import Refusal
from .handoff import spec
from .settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Saves the launcher a grep on this container's later execs.
ANNOTATED = "ocishim.annotated"


class Placement:
    """`args` is a command line that the runtime can be given at any point, whatever fails."""

    def __init__(self, call: Call, settings: Settings, environ: dict[bytes, bytes]) -> None:
        self.call = call
        self.settings = settings
        self.environ = environ
        self.args = call.args
        self.mask: frozenset[int] = frozenset()  # For the runtime; empty to leave it.
        self._text = ""

    def arrange(self, container: Container) -> str:
        """Prepare this process to become the runtime. Returns a warning, or nothing."""
        settings = self.settings
        mode, choice = policy.request(container.annotations, settings.default_transition)
        if mode:
            files.create(f"{container.state_dir}/{ANNOTATED}")
        real = runtime.identify(settings.runtime, settings.identity, container.state_dir)
        if not real.supported:
            return mode and f"execs are not placed: {real} is too old; upgrade it"
        if not mode and real.has_spec:
            return ""
        try:
            process = self._read_process()
        except (OSError, ValueError):
            return ""  # The runtime says what is wrong with it, in its own words.
        own = spec.affinity(process)
        if masks := own or spec.affinity(container.process()):
            # runc falls back on the field in config.json; crun has to be handed it.
            if real.has_spec and (own or real.kind == "runc"):
                return ""
            return self._honour(container, real, *map(cpulist.parse, masks))
        return mode and self._transition(container, real, mode, choice)

    def _honour(
        self,
        container: Container,
        real: runtime.Runtime,
        initial: frozenset[int],
        final: frozenset[int],
    ) -> str:
        destination = self._destination(container)
        cpuset = cgroup.effective_cpus(container.host, destination)
        facts = situation.observe(container.host, real, initial)
        return self._carry_out(
            lambda: plan.explicit(initial, final, cpuset, facts), facts, container, destination
        ).shortfall

    def _transition(
        self, container: Container, real: runtime.Runtime, mode: str, choice: str
    ) -> str:
        host, settings = container.host, self.settings
        may_replay = settings.key and self.call.value("process")
        witnessed = replay.witness(container, settings) if may_replay else []
        destination = self._destination(container)
        cpuset = container.cpuset(destination)
        decision = policy.decide(host, cpuset, settings.isolated_from, choice)
        witnessed = witnessed if destination == container.cpuset_dir else []
        if not decision.cpus:
            replay.save(container, settings, frozenset(posix.sched_getaffinity(0)), None, witnessed)
            return ""
        facts = situation.observe(host, real, decision.cpus)
        reachable = facts.reachable
        steps = self._carry_out(
            lambda: plan.transition(mode, decision, facts), facts, container, destination
        )
        # The launcher can't leave a cpuset or warn, so such plans are made anew each time.
        if facts.reachable == reachable and steps.handoff != plan.INHERIT:
            replay.save(container, settings, facts.caller, steps, witnessed)
        return steps.shortfall

    def _destination(self, container: Container) -> str:
        return container.destination(cgroup.sub_cgroup(self.call.kind, self.call.values("cgroup")))

    def _carry_out(
        self,
        planner: Callable[[], plan.Plan],
        facts: plan.Situation,
        container: Container,
        destination: str,
    ) -> plan.Plan:
        """Hand a plan off, planning anew whenever a step changes the facts."""
        steps = planner()
        from_flags = not self.call.value("process")
        if steps.handoff == plan.SPEC and from_flags:
            from .handoff.compose import compose

            try:
                self._text = compose(self.call, facts.runtime, container.process())
            except ValueError:
                return plan.Plan(plan.INHERIT)
            except Refusal as error:
                facts.obstacle = str(error)
                steps = planner()
        if steps.needs_wider_cpuset:
            situation.leave_cpuset(container.host, facts, steps.pinned)
            steps = planner()

        if steps.handoff == plan.SPEC:
            self._hand_over_spec(steps, container.bundle if from_flags else "")
        elif steps.handoff == plan.GATE:
            try:
                from .handoff.gate import Gate

                Gate(destination, steps.pinned, steps.final, steps.home).spawn()
            except (ImportError, OSError) as error:
                facts.obstacle = f"{facts.runtime} needs root and fanotify for that ({error})"
                steps = planner()
        self.mask = steps.runtime
        return steps

    def _read_process(self) -> dict[str, Any] | None:
        path = self.call.value("process")
        if not path:
            return None
        file_type = spec.file_type(path)
        if file_type == spec.S_IFIFO:
            spool = spec.new_file(self.call, self.environ)
            spec.drain(path, spool)
            path = f"/proc/self/fd/{spool}"
            self.args = self.call.replacing({"process": path})
        elif file_type != spec.S_IFREG:
            raise ValueError("neither a file nor a pipe")
        self._text = files.read(path)
        return quickjson.loads(self._text)

    def _hand_over_spec(self, steps: plan.Plan, bundle: str) -> None:
        call = self.call
        text = spec.with_affinity(self._text, call.kind, steps)
        values = {"process": spec.store(text, call, self.environ)}
        sockets = call.values("console-socket") + call.values("pidfd-socket")
        if bundle and call.kind == "runc" and any(path[:1] != "/" for path in sockets):
            # Without --process runc enters the bundle after it has resolved these three
            # flags, and before it opens the sockets.
            for name in ("root", "log", "pid-file"):
                if call.value(name)[:1] not in ("", "/"):
                    values[name] = f"{posix.getcwd()}/{call.value(name)}"
            posix.chdir(bundle)
        self.args = call.replacing(values)
