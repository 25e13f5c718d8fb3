from ocishim.node.procfs import Task
from ocishim.trace.pages import LOST
from ocishim.verify import judge, tracer
from ocishim.verify.probe import Probe

from ..support import tracer as witness

ASLEEP, PREEMPTED = 1, 256
ISOLATED, ELIGIBLE = frozenset({4, 5}), frozenset({4})


def event(seconds, cpu, name, tid, *values):
    return int(seconds * 1e9), cpu, f"sched_{name}", (tid, *values)


def test_events_are_summed_for_one_family():
    events = [
        event(1, 0, "process_fork", 10, 11),
        event(1, 4, "switch", 0, 0, 11),
        event(1.25, 4, "switch", 11, ASLEEP, 0),
        event(2, 4, "wakeup", 11, 50, 6),
        event(2, 6, "switch", 0, 0, 50),
        event(3, 0, "migrate_task", 10, 11, 5),
    ]
    assert tracer.sum_up(events, 10) == tracer.Usage({4: 0.25, 5: 0.0})
    assert not tracer.sum_up([(0, 4, LOST, (0, True))], 10).complete


def test_what_a_preempted_thread_loses():
    events = [
        event(1, 4, "switch", 70, PREEMPTED, 10),
        event(1.25, 4, "switch", 10, 0, 50),
        event(2, 4, "switch", 50, ASLEEP, 10),
        event(2.5, 4, "switch", 10, ASLEEP, 70),
        event(3, 4, "switch", 70, ASLEEP, 10),
        event(4, 4, "switch", 10, ASLEEP, 0),
        event(5, 4, "switch", 0, 0, 10),
    ]
    assert tracer.sum_up(events, 10).losses == {(70, 4): tracer.Loss(1, 0.75)}


def test_the_witness_reads_the_text_whatever_tasks_call_themselves():
    def switch(name, pid, time, following, next_pid):
        before = "prev_comm=a prev_pid=1 prev_prio=120 prev_state=R"
        after = f"next_comm={following} next_pid={next_pid} next_prio=120"
        return f"{name:>16}-{pid:<7} [004] {time:>12.6f}: sched_switch: {before} ==> {after}"

    lines = [switch("poll", 70, 1, "x next_pid=9", 10), switch("-1 [007] 1.0: ", 10, 1.25, "p", 70)]
    expected = witness.Usage({4: 0.25}, losses={70: witness.Loss(1, 0.25)})
    assert witness.parse("\n".join(lines), 10) == expected
    assert not witness.parse("# entries-in-buffer/entries-written: 8/9", 10).complete


def test_verdicts():
    def problems(seconds, mask, status):
        probe = Probe(tracer.Usage(seconds), frozenset(mask), status)
        return judge([probe], ISOLATED, ELIGIBLE, [ELIGIBLE], [], set()).problems

    assert problems({0: 1.0, 4: 1.0}, {4}, 1) == []
    assert problems({5: 0.0}, {4}, 0) == ["ran on or was queued for isolated CPU 5"]
    assert problems({4: 1.0}, {4, 5}, 0) == ["the command had CPUs 4-5, not 4"]
    assert problems({4: 1.0}, set(), None) == ["an exec did not end in time"]


def test_time_that_a_host_loop_loses_on_a_housekeeping_cpu_is_no_failure():
    def fails(cpu, own):
        usage = tracer.Usage({0: 1.0, 4: 1.0}, losses={(70, cpu): tracer.Loss(1, 0.5)})
        loop, probe = Task("70 (loop) R" + " 4" * 40), Probe(usage, ELIGIBLE, 0)
        return bool(judge([probe], ISOLATED, ELIGIBLE, [ELIGIBLE], [loop], own).problems)

    assert [fails(0, set()), fails(0, {70}), fails(4, set())] == [False, True, True]
