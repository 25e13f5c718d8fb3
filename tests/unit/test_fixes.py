"""A fix is declared once, and is printed only where it is safe."""

import ast
import re

import pytest

from ocishim.node.host import Host
from ocishim.tuning import fix, fixes
from ocishim.tuning.split import Core, Split, propose
from ocishim.watch import acts, who, wording
from ocishim.watch.who import Sender

from ..support import remedies
from ..support.parts import CHECKOUT
from ..support.sysroot import Sysroot

NOT_TRIED = {
    "scaling_governor": "An emulated CPU has no cpufreq. test_tuning.py runs it on a sysroot.",
    "pm_qos_resume_latency_us": "It has no idle states either. The same test runs that.",
}
SPLIT = Split(frozenset(range(4, 8)), frozenset(range(4)))


def test_each_command_is_tried_in_a_guest():
    with_commands = {id for id, declared in fix.DECLARED.items() if declared.command}
    assert with_commands == remedies.TRIALS.keys() ^ NOT_TRIED.keys()


def test_no_command_is_put_together_elsewhere():
    for folder in ("tuning", "doctor", "inventory", "watch"):
        for path in (CHECKOUT / "ocishim" / folder).glob("*.py"):
            tree = ast.parse(path.read_text())
            docs = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            texts = (
                n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docs
            )
            commands = [t for t in texts if re.search(r"`|taskset -a?p|systemctl set-", str(t))]
            assert not commands or path.name in ("fix.py", "fixes.py"), path


def test_a_tenants_name_is_never_a_command():
    assert "`" not in fixes.LEAVE_FILE.say(name="`reboot`", file="/x")


def test_a_command_is_never_wrapped():
    text = fixes.DEFAULT_AFFINITY.say(mask="f", housekeeping="0-3")
    assert "`echo f > /proc/irq/default_smp_affinity`;" in fix.wrap(text, 20)


@pytest.mark.parametrize(
    ("files", "declared", "values", "words"),
    [
        ({"proc/cmdline": "nohz_full=all"}, fixes.NARROW_WATCHDOG, {"writes": "x"}, "every CPU"),
        (
            {"sys/devices/system/machinecheck/x": ""},
            fixes.MOVE_INTERRUPTS,
            {"numbers": 1, "total": 201},
            "vectors",
        ),
        (
            {
                "proc/sys/kernel/osrelease": "6.1.0",
                "proc/sys/kernel/sched_rt_runtime_us": "-1",
                "sys/fs/cgroup/cpu/cpu.rt_runtime_us": "0",
            },
            fixes.THROTTLE,
            {"cpu": 1},
            "budget",
        ),
        ({}, fixes.END_THROTTLING, {}, "fair server"),
        ({}, fixes.CONFINE_UNIT, {"unit": "user@1000.service", "unowned": frozenset()}, "workload"),
        ({}, fixes.CONFINE_UNIT, {"unit": "a;b.service", "unowned": frozenset()}, "workload"),
        ({}, fixes.MOVE_PROCESS, {"pid": 5_000_000}, "gone"),
        ({}, fixes.HIDE_FILE, {"unit": "cron.service", "pid": 5_000_000}, "no service"),
    ],
)
def test_where_a_fix_is_not_safe_it_says_so(tmp_path, files, declared, values, words):
    node = Sysroot(tmp_path)
    for name, text in files.items():
        node.write(name, text)
    split = Split(frozenset(range(1, 8)), frozenset({0}))
    said = fix.offer(Host(str(tmp_path)), split, declared, **values)
    assert said.startswith("No safe fix is known: ") and words in said


@pytest.mark.parametrize(
    ("function", "name", "risen", "words", "declared"),
    [
        ("lru_add_drain_per_cpu", "sh", {"drop_slab"}, "dropped the page cache", fixes.KEEP_CACHES),
        (
            "flush_tlb_func",
            "sh",
            {"compact_migrate_scanned"},
            "compacted",
            fixes.SPARE_LOCKED_PAGES,
        ),
        ("flush_tlb_func", "kcompactd0", set(), "compacted memory", fixes.SPARE_LOCKED_PAGES),
        ("flush_tlb_func", "kswapd1", set(), "reclaimed memory", fixes.RELIEVE_MEMORY),
        ("flush_tlb_func", "sh", set(), "moved or unmapped", None),
        ("do_sync_core", "modprobe", set(), "loaded or removed a module", fixes.LOAD_EARLY),
        ("do_sync_core", "sysctl", set(), "static key", fixes.PATCH_EARLY),
        ("__perf_event_read", "exporter", set(), "perf counters", fixes.PERF_ELSEWHERE),
    ],
)
def test_an_act_has_a_name_that_an_operator_knows(function, name, risen, words, declared):
    sender = Sender(name, 7, is_kernel=name.startswith("k"))
    call = who.vector("call_function").running(function, sender)
    assert words in wording.cause(call, sender, wording.Sight(risen=frozenset(risen)))
    assert acts.of(function, sender, frozenset(risen)).fix is declared


def cpus(first, last):
    return frozenset(range(first, last + 1))


def hybrid():
    """Six performance cores of two threads, and two clusters of four efficiency cores."""
    fast = [Core(cpus(n, n + 1), False, cpus(n, n + 1), cpus(0, 19)) for n in range(0, 12, 2)]
    return fast + [Core(cpus(n, n), True, cpus(n & ~3, n | 3), cpus(0, 19)) for n in range(12, 20)]


@pytest.mark.parametrize(
    ("cores", "isolated", "words"),
    [
        (hybrid(), cpus(2, 11), "efficiency cores"),
        ([Core(cpus(n, n), True, cpus(n & ~3, n | 3)) for n in range(16)], cpus(4, 15), "level 2"),
        ([Core(cpus(n, n), False, cpus(0, 3)) for n in range(4)], cpus(2, 3), "a second core"),
        (
            [Core(cpus(n, n), level_3=cpus(n & ~7, n | 7)) for n in range(64)],
            cpus(8, 63),
            "level 3",
        ),
        ([Core(cpus(n, n), level_3=cpus(n & ~7, n | 7)) for n in range(16)], cpus(2, 15), "second"),
        ([Core(cpus(n, n + 1)) for n in (0, 2)], cpus(2, 3), "keeps the time"),
    ],
    ids=["hybrid", "atoms", "one cluster", "eight caches", "two caches", "two cores"],
)
def test_the_proposal_knows_the_cores_and_says_why(cores, isolated, words):
    proposal = propose(cores, [])
    assert (proposal.isolated, words in proposal.reasons[-1]) == (isolated, True)
