"""The pure parts of `ocishim watch`."""

import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocishim.system.cpumap import CpuMap
from ocishim.trace import feed, ring
from ocishim.watch import ledger, metrics, who
from ocishim.watch.commands import Command
from ocishim.watch.gaps import Gaps, Histogram
from ocishim.watch.ledger import Ledger, Sum, Wait
from ocishim.watch.lineage import RuntimeCall
from ocishim.watch.table import Picture
from ocishim.watch.who import Label, Who

FORMAT = """name: e
ID: 7
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:int common_pid;	offset:4;	size:4;	signed:1;
	field:char comm[16];	offset:8;	size:16;	signed:0;
	field:__data_loc char[] path;	offset:24;	size:4;	signed:0;
"""
OWNER, CPU, SECOND = 1, 4, 10**9


def record(delta, pid, path):
    data = struct.pack("=HHi16sI", 7, 0, pid, b"a\nb\0junk", len(path) + 1 << 16 | 28) + path
    data += b"\0" * (4 - len(data) % 4)
    if len(data) > 112:
        return struct.pack("=II", delta << 5, len(data) + 4) + data
    return struct.pack("=I", delta << 5 | len(data) // 4) + data


def test_each_kind_of_record_in_a_page():
    discarded = struct.pack("=II", 2 << 5 | 29, 8) + b"junk"
    extend, stamp = struct.pack("=II", 3 << 5 | 30, 1), struct.pack("=II", 5 << 5 | 31, 2)
    body = record(1, 10, b"/x") + discarded + extend + record(0, 11, b"y" * 200)
    body += stamp + record(1, 12, b"")
    page = struct.pack("@Ql", 100, len(body) | 1 << 31) + body + b"\xff" * 64
    assert ring.events(page, 3, {7: ring.Layout("e", FORMAT, ("path", "comm"))}) == [
        (101, 3, "e", 10, ["/x", "a\nb"]),
        (106 + (1 << 27), 3, "e", 11, ["y" * 200, "a\nb"]),
        (6 + (2 << 27), 3, "e", 12, ["", "a\nb"]),
    ]
    assert ring.follows_a_loss(page)


@given(st.frozensets(st.integers(0, 8191)) | st.just(frozenset(range(1, 256, 2))))
def test_a_filter_fits_a_page_and_passes_each_cpu(cpus):
    text = feed.cpu_filter(["orig_cpu", "dest_cpu"], cpus)
    ranges = re.findall(r"dest_cpu>=(\d+)&&dest_cpu<=(\d+)", text)
    passed = {cpu for low, high in ranges for cpu in range(int(low), int(high) + 1)}
    assert len(text) < 4096 and cpus <= passed and (cpus == passed or len(cpus) > 32)


def new_ledger():
    def identify(tid, name, _):
        return Who("task", "host", name) if tid > OWNER else None, None

    book = Ledger(identify, Gaps(0))
    book.follow(0, {CPU: [(OWNER, "loop")]})
    return book


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 3, "irq", "turn"]), st.integers(1, 999))))
def test_each_nanosecond_goes_to_the_one_that_ran(steps):
    book, now, current, expected = new_ledger(), 0, OWNER, {}
    for step, ns in steps:
        if step == "irq":
            book.interrupted(now, CPU, who.vector("local_timer"))
            book.resumed(now + ns, CPU)
        elif step == "turn":
            book.settle(now, lambda *_: True)
        else:
            book.switched(now, CPU, str(current), False, current := step, str(step))
        name = "local_timer" if step == "irq" else str(current)
        expected[name], now = expected.get(name, 0) + ns, now + ns
    book.settle(now, lambda *_: True)
    found = {one.name: row.ns for (_, one), row in book.rows.items()}
    assert found == {name: ns for name, ns in expected.items() if name not in "01"}
    assert sum(found.values()) == sum(total.ns for total in book.totals.values())


def test_only_an_intruders_long_wait_is_a_hang():
    book = new_ledger()
    for tid in (2, 3, 4, 5):
        book.woken(0, tid, f"task{tid}", CPU)
    book.moved(SECOND // 2, 3, "task3", 0)  # It is moved to a housekeeping CPU.
    book.switched(SECOND // 2, CPU, "loop", True, 4, "task4")  # Now the owner waits.
    for now in (SECOND, 2 * SECOND, 4 * SECOND):
        book.settle(now, lambda tid: tid != 5)  # The end of that one's wait was lost.
    assert [(wait.tid, wait.ns) for wait in book.newly_hung] == [(2, 4 * SECOND)]
    assert 5 not in book.waits


def test_old_names_are_folded_and_no_time_is_lost():
    book, count = new_ledger(), 3 * ledger.MAX_ROWS
    for number in range(count):
        book.switched(number, CPU, "", False, 2, f"name{number}")
        if number % 500 == 499:
            book.settle(number + 1, lambda *_: True)
    assert len(book.rows) <= ledger.MAX_ROWS
    assert {sum(getattr(row, key) for row in book.rows.values()) for key in ("ns", "count")} == {
        count
    }


def test_the_table_fits_a_small_terminal_at_256_cpus():
    isolated, label = frozenset(range(256)) - {0, 128}, Label("n" * 63, "p" * 253, "\x1b[2Jc")
    cores = [[core, core + 128] for core in range(128)]
    cpu_map = CpuMap(cores, isolated, owned=frozenset(range(4, 200)), disturbed=frozenset({9}))
    intruder = Who("task", "exec", "界" * 5, label)
    rows = {(cpu, intruder): Sum(10**9, 10**14, 999_999) for cpu in isolated}
    hung = [(Wait(7, "sh", 255, 0, intruder, SECOND), "A fix\x1b.")]
    gaps = {cpu: Histogram([10**9] * 8, 10**14, 10**12) for cpu in isolated}
    picture = Picture("x" * 200, cpu_map, rows, lambda _: "Its fix. " * 9, hung, gaps=gaps)
    lines = picture.lines(79, 24, colour=False)
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert any(line.startswith("HUNG") for line in lines) and "more; --json" in "".join(lines)


@pytest.mark.parametrize(
    ("seconds", "ends", "counted"), [(1, True, 1), (1, False, 1), (4, True, 0)]
)
def test_a_command_that_has_pinned_itself_is_the_workload_only_if_it_stays_busy(
    seconds, ends, counted
):
    call = RuntimeCall(Command("exec"), members=1, has_pinned_itself=True)

    def identify(tid, name, _):
        return (Who("task", "exec", name), call) if tid and not call.is_workload else (None, None)

    book = Ledger(identify, Gaps(0))
    book.follow(0, {CPU: [(9, "poller")]})
    book.settle(seconds * SECOND, bool)
    assert book.totals == {}
    book.switched(seconds * SECOND, CPU, "poller", False, 0, "idle")
    call.members -= ends
    book.settle((10 if ends else 60) * SECOND, bool)
    assert sum(row.ns for row in book.totals.values()) == call.isolated_ns == counted * SECOND


def test_a_run_counts_once_however_many_turns_it_lasts():
    book = new_ledger()
    for start in (0, 100):
        book.switched(start, CPU, "loop", False, 2, "agent")
        for turn in (10, 20):
            book.settle(start + turn, bool)
        book.switched(start + 30, CPU, "agent", False, OWNER, "loop")
    assert [(one.count, one.ns, one.longest) for one in book.totals.values()] == [(2, 60, 30)]


def test_a_tenants_name_can_not_end_its_label():
    lines = metrics._family("x", "", "name", {('a"}\\\n',): 1})
    assert list(lines)[-1] == 'ocishim_x{name="a\\"}\\\\\\\\\\\\n"} 1\n'
