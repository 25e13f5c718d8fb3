import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ocishim.core import bootline
from ocishim.cpulist import render

POSSIBLE = frozenset(range(16))


def named(line, name, present=POSSIBLE):
    return bootline.BootIsolation(line, POSSIBLE, present).named.get(name, frozenset())


def model(line, name):
    """The kernel's reading, a character at a time."""
    found, word, in_quotes = [], "", False
    for character in [*line.rstrip(), None]:
        if character is not None and (in_quotes or not character.isspace()):
            word += " " if character.isspace() else character
            in_quotes ^= character == '"'
            continue
        opens = word[:1] == '"'
        key, value = [*word[opens:].split("=", 1), None][:2]
        if value is not None and value[:1] == '"':
            opens, value = True, value[1:]
        if opens and value is None:
            key = key[:-1] if key[-1:] == '"' else key
        elif opens and value[-1:] == '"':
            value = value[:-1]
        if (key, value) == ("--", None):
            break
        if value is not None and key.replace("-", "_") == name:
            found.append(value)
        word = ""
    return found


pieces = ["nohz_full", "nohz-full", "isolcpus", "=", "=", '"', " ", " ", "\t", "--", "1", "-3", ","]
lines = st.lists(st.sampled_from(pieces), max_size=16).map("".join)


@given(lines)
@example('"--" nohz_full=1')
@example('nohz_full="')
def test_words_split_as_in_the_kernel(line):
    values = [value for name, value in bootline.parameters(line) if name == "nohz_full"]
    assert values == model(line, "nohz_full")


@given(lines | st.text())
def test_any_line_gives_possible_cpus_and_leaves_one(line):
    assert named(line, "nohz_full") < POSSIBLE
    assert named(line, "isolcpus") < POSSIBLE


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("quiet nohz_full=4-7\n", "4-7"),
        ("isolcpus=managed_irq,domain,4-N nohz=on nohz_full=4-N", "4-15"),
        ('nohz_full="1 3"', "1,3"),
        ('"nohz_full=1,3"', "1,3"),
        ("nohz-full=2", "2"),
        ("NOHZ_FULL=2 xnohz_full=2 rd.nohz_full=2 nohz_full", ""),
        ('dyndbg="a nohz_full=2 b"', ""),
        ("-- nohz_full=2", ""),
        ("nohz_full=2 nohz_full=3", "2"),
        ("nohz_full=7-4 nohz_full= nohz_full=0-7:0/2 nohz_full=3", "3"),
        ("nohz_full=4-16", ""),
        ("nohz_full=all", "1-15"),
        ("isolcpus=nohz,4-7", ""),
    ],
)
def test_nohz_full(line, expected):
    assert render(named(line, "nohz_full")) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("4-7", "4-7"),
        ("managed_irq,domain,4-N", "4-15"),
        ("nohz,4", "4"),
        ("future,4", "4"),
        ("managed_irq,4", ""),
        ("all", ""),
        ("N", ""),
        ("do2main,4", ""),
    ],
)
def test_isolcpus(value, expected):
    assert render(named(f"isolcpus={value}", "isolcpus")) == expected


@pytest.mark.parametrize(
    ("line", "nohz_full", "isolcpus"),
    [
        ("nohz_full=2-3 isolcpus=nohz,domain,1-3", "2-3", ""),
        ("isolcpus=nohz,domain,1-3 nohz_full=2-3", "", "1-3"),
        ("nohz_full=2-3 isolcpus=domain,1-3", "2-3", "1-3"),
        ("nohz_full=2-3 isolcpus=nohz,domain,2,3", "2-3", "2-3"),
        ("isolcpus=managed_irq,1 isolcpus=managed_irq,domain,2 isolcpus=3", "", "3"),
    ],
)
def test_a_parameter_that_contradicts_an_earlier_one_is_dropped_whole(line, nohz_full, isolcpus):
    assert [render(named(line, name)) for name in ("nohz_full", "isolcpus")] == [
        nohz_full,
        isolcpus,
    ]


def test_a_cpu_that_is_absent_or_not_booted_does_no_housekeeping():
    assert render(named("nohz_full=0-7", "nohz_full")) == "0-7"
    assert render(named("nohz_full=0-7", "nohz_full", present=frozenset(range(8)))) == "1-7"
    assert render(named("nohz_full=0-7 maxcpus=8", "nohz_full")) == "1-7"
