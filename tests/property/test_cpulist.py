"""The list grammar, against a model that builds a list's text and its meaning together."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocishim import cpulist

LAST = 40
numbers = st.integers(0, LAST)


@st.composite
def items(draw):
    def spell(number):
        if number == LAST and draw(st.booleans()):
            return "N"
        return "0" * draw(st.integers(0, 2)) + str(number)

    low, high = sorted((draw(numbers), draw(numbers)))
    form = draw(st.sampled_from(["single", "range", "all"]))
    if form == "single":
        return spell(low), {low}
    text = f"{spell(low)}-{spell(high)}"
    if form == "all":
        text, low, high = draw(st.sampled_from(["all", "ALL", "aLl"])), 0, LAST
    group = draw(st.integers(1, LAST + 10))
    used = draw(st.integers(0, group))
    if draw(st.booleans()):
        return text, set(range(low, high + 1))
    cpus = {cpu for cpu in range(low, high + 1) if (cpu - low) % group < used}
    return f"{text}:{spell(used)}/{spell(group)}", cpus


BAD_ITEMS = [
    *("7-4", "4-", "-4", "4-n", "5:1/2", "0-7:2", "0-7:3/2", "0-7:1/0", "0-7:0/0", "0x3", "41"),
    *("4-41", "1-2-3", "all-3", "+1", "1_0", "1.5", "\u0663", "0-7:1/4294967296", "9" * 5000),
]
separators = st.text(", \t", min_size=1, max_size=3)


@given(st.lists(items()), separators, st.booleans())
def test_a_list_is_the_union_of_its_items(parts, separator, padded):
    text = separator.join(text for text, _ in parts)
    text = separator + text + separator if padded else text
    assert cpulist.parse(text, LAST) == set().union(*(cpus for _, cpus in parts))


@given(st.lists(items(), max_size=4), st.sampled_from(BAD_ITEMS), st.integers(0, 4))
def test_one_bad_item_rejects_the_list(parts, bad, position):
    texts = [text for text, _ in parts]
    texts.insert(position, bad)
    with pytest.raises(cpulist.CpuListError):
        cpulist.parse(",".join(texts), LAST)


@given(st.frozensets(st.integers(0, 70) | st.integers(0, 8191)))
def test_render_is_canonical_and_parses_back(cpus):
    text = cpulist.render(cpus)
    assert cpulist.parse(text) == cpus
    runs = sum(cpu - 1 not in cpus for cpu in cpus)
    assert len(list(filter(None, text.split(",")))) == runs


@given(st.text("0123456789-:/,Nal \n") | st.text())
def test_any_text_gives_cpus_or_one_short_line(text):
    try:
        assert cpulist.parse(text, LAST) <= set(range(LAST + 1))
    except cpulist.CpuListError as error:
        assert "\n" not in str(error)
        assert len(str(error)) < 800


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0-15:2/4", "0-1,4-5,8-9,12-13"),
        ("1-10:2/4", "1-2,5-6,9-10"),
        ("4-N", "4-15"),
        ("all:1/2", "0,2,4,6,8,10,12,14"),
        (",1,,3 5", "1,3,5"),
        ("010", "10"),
        ("0-7:0/2", ""),
    ],
)
def test_the_kernels_own_answers(text, expected):
    assert cpulist.render(cpulist.parse(text, 15)) == expected


def test_limits():
    assert cpulist.parse("1023,1024,8191") == {1023, 1024, 8191}
    assert len(cpulist.parse("0-8191:1/2," * 5000)) == 4096
    for text in ("8192", "0-4000000000", "N", "all", "1," * 40000):
        with pytest.raises(cpulist.CpuListError):
            cpulist.parse(text)
