from ocishim.noise import tracer
from ocishim.noise.probe import Probe
from ocishim.noise.verify import judge


def line(name, pid, cpu, time, event):
    return f"{name:>16}-{pid:<7} [{cpu:03}] {time:>12.6f}: {event}"


def switch(name, pid, state="S"):
    before = f"prev_comm=a prev_pid=1 prev_prio=120 prev_state={state}"
    return f"sched_switch: {before} ==> next_comm={name} next_pid={pid} next_prio=120"


def test_a_trace_is_summed_for_one_family_whatever_tasks_call_themselves():
    trace = [
        "# entries-in-buffer/entries-written: 8/8   #P:8",
        line("runc", 10, 0, 1.0, "sched_process_fork: comm=runc pid=10 child_comm=x child_pid=11"),
        line("<idle>", 0, 4, 1.0, switch("x next_pid=9", 11)),
        line("-1 [007] 1.0: ", 11, 4, 1.25, switch("swapper/4", 0)),
        line("x", 11, 4, 2.0, "sched_wakeup: comm=kworker pid=50 prio=120 target_cpu=006"),
        line("<idle>", 0, 6, 2.0, switch("kworker", 50)),
        line("x", 10, 0, 3.0, "sched_migrate_task: comm=x pid=11 prio=120 orig_cpu=4 dest_cpu=5"),
    ]
    assert tracer.parse("\n".join(trace), 10) == tracer.Usage({4: 0.25, 5: 0.0})
    assert not tracer.parse("# entries-in-buffer/entries-written: 8/9", 10).complete


def test_what_a_preempted_thread_loses():
    trace = [
        line("poll", 70, 4, 1.0, switch("prev_state=S", 10, "R+")),
        line("x", 10, 4, 1.25, switch("kworker", 50, "R")),
        line("kworker", 50, 4, 2.0, switch("x", 10)),
        line("x", 10, 4, 2.5, switch("poll", 70)),
        line("poll", 70, 4, 3.0, switch("x", 10)),  # It went to sleep.
        line("x", 10, 4, 4.0, switch("swapper/4", 0)),
        line("<idle>", 0, 4, 5.0, switch("x", 10, "R")),
    ]
    assert tracer.parse("\n".join(trace), 10).losses == {70: tracer.Loss(1, 0.75)}


def test_verdicts():
    def problems(seconds, mask, status):
        probe = Probe(tracer.Usage(seconds), frozenset(mask), status)
        return judge([probe], frozenset({4, 5}), frozenset({4}), [frozenset({4})], []).problems

    assert problems({0: 1.0, 4: 1.0}, {4}, 1) == []
    assert problems({5: 0.0}, {4}, 0) == ["ran on or was queued for isolated CPU 5"]
    assert problems({4: 1.0}, {4, 5}, 0) == ["the command had CPUs 4-5, not 4"]
    assert problems({4: 1.0}, set(), None) == ["an exec did not end in time"]
