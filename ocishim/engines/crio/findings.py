"""Whether CRI-O starts with a launcher's handler, and its pods keep what they had."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...core.request import PATTERNS
from ...errors import Refusal, printable
from ...finding import ERROR, NOTE, WARNING, Finding
from ...launchers import launcher
from ...node.host import Host
from ...system import programs
from ..toml import Table
from .config import CrioConfig

_AGAIN = "Run ocishim configure crio --write, and restart CRI-O."


def ours(host: Host, config: CrioConfig) -> dict[str, Table]:
    """Return those that name a launcher. Raises Refusal."""
    return {
        name: table
        for name, table in config.runtime["runtimes"].items()
        if launcher.is_ours(program(host, table), host.sysroot)
    }


def program(host: Host, table: Table) -> Path:
    return programs.resolve(host, str(table.get("runtime_path")))


def check(host: Host, config: CrioConfig) -> Iterator[Finding]:
    for name, table in ours(host, config).items():
        label = f"CRI-O's handler {printable(name)}"
        for problem in _damage(host, config, table):
            consequence = "CRI-O does not start, or its pods don't pass through ocishim."
            yield Finding("crio-handler-broken", ERROR, f"{label} {problem}", consequence, _AGAIN)
        if table.get("monitor_exec_cgroup") == "container":
            yield Finding(
                "crio-monitor-joins",
                ERROR if config.runtime.get("infra_ctr_cpuset") else WARNING,
                f'{label} has monitor_exec_cgroup = "container"',
                "With infra_ctr_cpuset, a probe's conmon and runtime start on the workload's CPUs.",
                "Remove that key, and restart CRI-O.",
            )
        if table.get("exec_cpu_affinity"):
            yield Finding(
                "crio-exec-affinity",
                NOTE,
                f"{label} has exec_cpu_affinity",
                "It acts only in pods that get CRI-O's high-performance tuning. There it sets "
                "execCPUAffinity, which wins over ocishim's annotations.",
                "",
            )
        if lost := _lost_annotations(config, name, table):
            problem = f"{label} lacks the allowed_annotations {printable(', '.join(lost))}"
            consequence = "Its pods lose the tuning that they ask for with those."
            yield Finding("crio-handler-differs", WARNING, problem, consequence, _AGAIN)


def _damage(host: Host, config: CrioConfig, table: Table) -> Iterator[str]:
    if table.get("inherit_default_runtime") or table.get("platform_runtime_paths"):
        yield "has inherit_default_runtime or platform_runtime_paths, which replace runtime_path"
    if any(key in PATTERNS for key in table.get("allowed_annotations", [])):
        yield "has an annotation of ocishim's in allowed_annotations"
    if host.sysroot:  # A sosreport has no programs in it.
        return
    monitor = config.runtime.get("conmon") or table.get("monitor_path")
    for path in filter(None, [table["runtime_path"], monitor]):
        if not os.path.exists(str(path)):
            yield f"names {printable(str(path))}, which does not exist"
    needs_conmon = table.get("runtime_type", "") in ("", "oci")
    if needs_conmon and not monitor and not programs.find_all("conmon", programs.SYSTEM_PATH):
        yield "has no monitor_path, and conmon is not on PATH"


def _lost_annotations(config: CrioConfig, name: str, table: Table) -> list[str]:
    try:
        model = config.handler(config.model_of(name) or config.default_name)
    except Refusal:
        return []
    allowed = table.get("allowed_annotations", [])
    return [str(key) for key in model.get("allowed_annotations", []) if key not in allowed]
