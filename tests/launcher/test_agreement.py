"""There is one decision: `explain`, Python and the launcher's fast paths all give it."""

import io
import json
import os
from contextlib import redirect_stdout

from hypothesis import event, given, settings
from hypothesis import strategies as st

from ocishim import cpulist
from ocishim.cli import explain
from ocishim.core.request import MODES
from ocishim.heuristic import CHOICES

from ..support.bed import process_spec

VERSIONS = ["runc 1.1.5", "runc 1.2.8", "runc 1.4.1", "crun 1.27"]
cpusets = st.sampled_from(["0-1", "1", "1,4", "4-7", "2-7", "1-3", "2-3"])
callers = st.sampled_from(["0", "1", "0-1"])
own_masks = st.fixed_dictionaries({}, optional={"initial": cpusets, "final": cpusets})
machines = st.fixed_dictionaries(
    {
        "cmdline": st.sampled_from(["nohz_full=1,4-7", "nohz_full=0,4-5", "nohz_full=4-7"]),
        "release": st.sampled_from(["6.12.1", "6.1.0"]),
        "unified": st.booleans(),
    }
)
containers = st.fixed_dictionaries(
    {
        "cpus": cpusets,
        "mode": st.sampled_from([*MODES, *MODES, None, ""]),
        "choice": st.sampled_from([None, *CHOICES]),
        "execCPUAffinity": st.sampled_from([False] * 4 + [True]).flatmap(
            lambda has: own_masks if has else st.none()
        ),
    }
)


def explained(box, caller):
    where = ["--sysroot", box.node.path, "--root", "/run/state", "--launcher", box.launcher.path]
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpulist.parse(caller))
    try:
        with redirect_stdout(io.StringIO()) as output:
            explain.main(["--json", *map(str, where), box.id])
    finally:
        os.sched_setaffinity(0, before)
    return json.loads(output.getvalue())


@settings(max_examples=80)
@given(st.sampled_from(VERSIONS), machines, containers, callers, st.booleans())
def test_explain_prints_the_plan_that_exec_carries_out(
    shared_node, version, machine, container, caller, is_confined
):
    shared_node.reset(**machine, reach=caller if is_confined else "0-1")
    box = shared_node.container(shared_node.launcher(version), **container)
    report, seen = explained(box, caller), box.probe(caller=caller)
    plan = report["plan"]
    event(plan["handoff"] if plan else "no plan")

    if plan is None:
        assert (seen.mask, seen.args, seen.field) == (caller, box.probe_args(), None)
    elif plan["handoff"] == "spec":
        assert seen.field.get("initial", "") == plan["initial"]
        # Without `final` the command keeps what the cpuset leaves of `initial`.
        cpuset = cpulist.parse(container["cpus"])
        kept = cpulist.parse(plan["initial"]) & cpuset if machine["release"] > "6.11" else None
        if not report["own_cpus"] or "final" in seen.field:
            assert seen.field.get("final", cpulist.render(kept or cpuset)) == plan["final"]
    else:
        # The kernel leaves out the CPUs that only the sysroot has.
        real = cpulist.parse(plan["initial"] or caller) & os.sched_getaffinity(0)
        assert (plan["handoff"], seen.field) == ("inherit", None)
        assert cpulist.parse(seen.mask) & os.sched_getaffinity(0) == real
    recorded = explained(box, caller)["unplaced"]
    assert (recorded and recorded["reason"]) == report["warning"]


texts = st.text(max_size=12) | st.sampled_from(
    ["$(exit 3)", "`x`\\", "\nEOF\n", "Name:\tcat", "\nCpus_allowed_list:\t0\n", "Ё\x81\x88", "a<&"]
)


@st.composite
def specs(draw, is_odd):
    spec = process_spec([draw(texts)], env=[draw(texts) * draw(st.sampled_from([1, 2000]))])
    key = draw(st.sampled_from([None, "execCPUAffinity", "EXECcpuaffinity", "escaped"]))
    style = {"separators": (",", ":")}
    if is_odd and key:
        spec[key] = draw(st.none() | own_masks)
    elif is_odd:
        style = draw(st.sampled_from([{}, {"indent": 1}]))
    text = json.dumps(spec, ensure_ascii=draw(st.booleans()), **style)
    text = text.replace('"escaped"', '"execCPUAffinit\\u0079"')
    return text + draw(st.sampled_from(["", "\n", " \n", "\r\n"][: 4 if is_odd else 2]))


def shapes(box, text):
    root, file, id = str(box.node.root), box.process_file(text), box.id
    return [
        box.probe_args(text),
        [f"--root={root}", "exec", "--pid-file", "p", "--process", file, "--detach", id],
        ["--root", root, "--systemd-cgroup", "exec", "--process", file, id],
        [f"--root={root}", "exec", "-d", "--pid-file=p", id, "echo", "--process", file],
        ["--root", root, "exec", "--process", file, "--pid-file", file, id],
        ["--root", root, "--log", "exec", "exec", "--process", file, "--", id],
        ["--root", root, "exec", f"--process={file}", id],
    ]


CHANGES = {
    "cpuset": lambda node, box, cpus: node.set_cpus(box.id, cpus),
    "nesting": lambda node, box, cpus: node.unified and node.nest(box, cpus),
    "caller's cpuset": lambda node, box, cpus: node.set_cpus("engine", "0"),
}


@settings(max_examples=100)
@given(st.sampled_from(VERSIONS), machines, containers, callers, st.data())
def test_the_fast_paths_and_python_agree(shared_node, version, machine, container, caller, data):
    """The second call differs from the first in its spec, and in at most one other way."""
    shared_node.reset(**machine)
    box = shared_node.container(shared_node.launcher(version), **container)
    box.probe(caller=caller)
    way = data.draw(st.sampled_from([None, None, None, "caller", "shape", "spec", *CHANGES]))
    if way in CHANGES:
        CHANGES[way](shared_node, box, data.draw(cpusets))
    caller = data.draw(callers) if way == "caller" else caller
    calls = shapes(box, data.draw(specs(way == "spec")))
    args = data.draw(st.sampled_from(calls)) if way == "shape" else calls[0]

    shared_node.python_starts()
    noted = box.call(args, caller=caller)
    event("Python" if shared_node.python_starts() else "fast")
    box.forget()
    assert box.call(args, caller=caller).heeded_by(version) == noted.heeded_by(version)
    assert shared_node.python_starts()
