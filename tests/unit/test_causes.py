"""Who gets the blame for the kernel's work, and what makes a gap."""

import pytest

from ocishim.trace.pages import LOST
from ocishim.watch import events, who, wording
from ocishim.watch.causes import Causes, Names
from ocishim.watch.ledger import Ledger
from ocishim.watch.who import Label, Sender, Who

CPU, OTHER = 3, 0
OWNER, AGENT, WORKER, STOPPER = 10, 20, 30, 40
TASKS = {0: "idle", OWNER: "loop", AGENT: "agent", WORKER: "kworker/3:0", STOPPER: "migration/3"}
IN_TASK, IN_IRQ, ASLEEP, US = 0, 8, 1, 1000


class Kernel:
    """Functions have their names for addresses. Each event comes 10 us after the last."""

    def __init__(self, nohz_full=frozenset({CPU})):
        self.now, self.current = 0, OWNER
        self.ledger = Ledger(self._identify)
        self.ledger.follow(0, {CPU})
        self.ledger.runs(0, self.ledger.cpus[CPU], OWNER, "loop")
        names = Names(lambda address: address or "", TASKS.get, self._sender)
        self.causes = Causes(self.ledger, names, nohz_full)

    @staticmethod
    def _identify(tid, name, _):
        if tid in (0, OWNER):
            return Who(who.OWN, who.THREAD, name) if tid else who.IDLE, None
        return (Who("task", "host", name) if tid == AGENT else who.kthread(name)), None

    @staticmethod
    def _sender(tid, _):
        return Sender(TASKS[tid], tid, is_owner=tid == OWNER, tid=tid)

    def here(self, name, *values, after=10 * US):
        self.now += after
        self.causes.take((self.now, CPU, name, (self.current, *values)))

    def there(self, name, *values):
        self.now += 10 * US
        self.causes.take((self.now, OTHER, name, (AGENT, *values)))

    def switch(self, tid, state=0, after=10 * US):
        self.here("sched_switch", TASKS[self.current], state, tid, TASKS[tid], after=after)
        self.current = tid

    def interrupt(self, vector, *inside):
        self.here(f"{vector}_entry")
        for event in inside:
            self.here(*event)
        self.here(f"{vector}_exit")

    def tick(self):
        self.interrupt("local_timer", ("hrtimer_expire_entry", 1, "tick_nohz_handler"))

    def blame(self):
        return {
            (one.kind, one.function, one.sender and one.sender.name): row.count
            for (_, one), row in self.ledger.rows.items()
            if one.function
        }


def test_each_event_has_a_handler():
    causes = Kernel().causes
    assert {*events.to_be_named(), LOST} == {*causes._of_any_cpu, *causes._of_isolated}


def test_calls_that_share_an_interrupt_keep_their_senders():
    kernel = Kernel()
    kernel.there("csd_queue_cpu", IN_TASK, CPU, "read", 1)
    kernel.there("csd_queue_cpu", IN_IRQ, CPU, "flush", 2)  # The agent only happened to be running.
    calls = [("csd_function_entry", "flush", 2), ("csd_function_entry", "read", 1)]
    kernel.interrupt("call_function_single", *calls)
    assert kernel.blame() == {("irq", "read", "agent"): 1, ("irq", "flush", None): 1}
    assert sum(row.ns for row in kernel.ledger.rows.values()) == 30 * US


def test_a_request_is_served_once():
    kernel = Kernel()
    kernel.there("ipi_send_cpu", IN_TASK, CPU, 0)
    kernel.interrupt("call_function_single")
    for _ in range(2):
        kernel.interrupt("reschedule")
    assert kernel.blame() == {("irq", "scheduler_ipi", "agent"): 1}


def test_the_scheduler_asks_on_its_own_account():
    kernel = Kernel()
    kernel.there("csd_queue_cpu", IN_TASK, CPU, "rto_push_irq_work_func", 1)
    kernel.interrupt("call_function_single")
    kernel.here("hrtimer_start", IN_TASK, 7, "dl_task_timer")
    kernel.interrupt("local_timer", ("hrtimer_expire_entry", 7, "dl_task_timer"))
    assert {key[::2] for key in kernel.blame()} == {("irq", None)}


@pytest.mark.parametrize(("flags", "sender"), [(IN_TASK, "agent"), (IN_IRQ, None)])
def test_a_work_item_keeps_its_name_when_it_is_preempted(flags, sender):
    kernel = Kernel()
    kernel.there("workqueue_queue_work", flags, CPU, 5, "refresh")
    kernel.switch(WORKER)
    kernel.here("workqueue_execute_start", 5, "refresh")
    kernel.switch(OWNER)
    kernel.switch(WORKER)
    kernel.here("workqueue_execute_end")
    kernel.switch(OWNER, ASLEEP)
    assert kernel.blame() == {("kthread", "refresh", sender): 2} and len(kernel.ledger.rows) == 1


def test_what_an_interrupt_asks_for_is_not_the_owners_doing():
    kernel = Kernel()
    kernel.here("irq_handler_entry", "eth0")
    kernel.here("softirq_raise", IN_IRQ, 3)
    kernel.here("irq_handler_exit")
    kernel.here("softirq_entry", 3, after=US)
    kernel.here("softirq_exit")
    kernel.here("softirq_raise", IN_TASK, 3)
    kernel.here("softirq_entry", 3)
    kernel.here("softirq_exit")
    assert kernel.blame() == {
        ("irq", "eth0", None): 1,
        ("irq", "net_rx_action", None): 1,
        ("own", "net_rx_action", "loop"): 1,
    }


def test_the_wake_up_at_the_end_of_the_owners_sleep_is_its_own():
    kernel = Kernel()
    kernel.switch(0, ASLEEP)
    for tid in (OWNER, WORKER):
        kernel.there("sched_waking", tid, "", CPU)
        kernel.there("csd_queue_cpu", IN_IRQ, CPU, "sched_ttwu_pending", 1)
        kernel.interrupt("call_function_single", ("csd_function_entry", "sched_ttwu_pending", 2))
    assert kernel.blame() == {
        ("own", "sched_ttwu_pending", "loop"): 1,
        ("irq", "sched_ttwu_pending", None): 1,
    }


@pytest.mark.parametrize(("length", "kind"), [(10 * US, "own"), (10**9, "irq")])
def test_only_a_short_nameless_call_is_taken_for_a_wake_up(length, kind):
    kernel = Kernel()
    kernel.switch(0, ASLEEP)
    kernel.there("sched_waking", OWNER, "", CPU)
    kernel.here("call_function_single_entry")
    kernel.here("call_function_single_exit", after=length)
    assert [one.kind for _, one in kernel.ledger.rows] == [kind]


def test_a_rival_is_blamed_for_one_tick_after_it_has_gone():
    kernel = Kernel()
    kernel.there("sched_waking", AGENT, "agent", CPU)
    kernel.here("tick_stop", 4)
    kernel.tick()
    kernel.switch(AGENT)
    kernel.switch(OWNER, ASLEEP)
    for _ in range(4):  # A quota keeps it running.
        kernel.tick()
        kernel.here("tick_stop", 4)
    assert kernel.blame() == {
        ("irq", "tick_nohz_handler", "agent"): 2,
        ("irq", "tick_nohz_handler", None): 3,
    }


@pytest.mark.parametrize(
    ("dependency", "reason", "sender"),
    [(1, "posix_timer", "agent"), (2, "perf_events", "agent"), (8, "clock_unstable", None)],
)
def test_the_ticks_reason(dependency, reason, sender):
    kernel = Kernel()
    kernel.there("csd_queue_cpu", IN_TASK, CPU, "nohz_full_kick_func", 1)
    kernel.here("tick_stop", dependency)
    kernel.tick()
    ((_, one),) = kernel.ledger.rows
    assert (one.reason, one.sender and one.sender.name) == (reason, sender)
    assert wording.cause(one, one.sender, wording.Sight()).startswith("The tick")


def test_a_loss_forgets_requests_and_its_time_is_no_ones():
    kernel = Kernel()
    kernel.there("csd_queue_cpu", IN_TASK, CPU, "read", 1)
    kernel.switch(AGENT)
    kernel.here(LOST, True)
    kernel.here(LOST, False, after=10**9)
    kernel.current = OWNER
    kernel.interrupt("call_function_single", ("csd_function_entry", "read", 1))
    assert kernel.blame() == {("irq", "read", None): 1}
    assert kernel.ledger.cpus[CPU].unknown_ns == 10**9 + 10 * US


@pytest.mark.parametrize(
    "event",
    [
        ("tlb_flush", 0),
        ("read_msr",),
        ("hrtimer_start", IN_TASK, 7, "perf_mux_hrtimer_handler"),
        ("ipi_send_cpu", IN_TASK, CPU, "bpf_ringbuf_notify"),
        ("nmi_handler", "perf_event_nmi_handler", 0),
    ],
)
def test_an_event_inside_a_switch_does_not_bring_the_old_task_back(event):
    kernel = Kernel()
    kernel.switch(AGENT)
    kernel.here("sched_switch", "agent", 0, OWNER, "loop")
    kernel.here(*event)
    kernel.ledger.settle(2 * 10**9, max)
    assert sum(row.ns for row in kernel.ledger.rows.values()) == 10 * US


def test_a_cpu_that_has_gone_offline_has_no_intruder():
    kernel = Kernel()
    kernel.switch(STOPPER, ASLEEP)
    kernel.ledger.settle(5 * 10**9, max)
    kernel.current = 0
    kernel.here("tick_stop", 0, after=6 * 10**9)
    assert kernel.ledger.rows == {}


def test_a_cause_is_a_sentence():
    sender = Sender("telegraf", 7, Label("monitoring", "agent", "main", "id"))
    call = who.vector("call_function_single").running("__rdmsr_safe_on_cpu", sender)
    assert wording.cause(call, sender, wording.Sight()) == (
        "telegraf, in pod monitoring/agent/main, read an MSR of this CPU."
    )
    assert "CAP_SYSLOG" in wording.cause(
        who.vector("irq_work"), None, wording.Sight(sees_names=False)
    )
