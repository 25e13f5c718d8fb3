"""The TOML reader and writer, against the standard library's reader."""

import pytest
import tomllib
from hypothesis import given
from hypothesis import strategies as st

from ocishim.engines import toml
from ocishim.engines.containerd import edit

scalars = (
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.sampled_from([1.5, 1e30])
)
tables = st.dictionaries(
    st.text(max_size=4),
    st.recursive(
        scalars,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
        max_leaves=8,
    ),
)
SAMPLE = '''\
# comment
version = 0x2 # two
imports = [ # none
  'a\\b', "c\\u00e9\\"#",
]
 big = 1_000
"a.b" . 'c' = { x.y = -1.5e3, z = [] }
text = """
one \\
   two "" """
raw = \'\'\'
[not.a.table]\'\'\'\'
empty = ""
[ plugins . "io.x" ] # header
[[plugins.list]]
n = 1
[[plugins.list]]
[plugins.list.sub]
n = true'''


@given(tables)
def test_what_is_written_reads_back(table):
    text = "\n".join(toml.lines(["a.b"], table))
    assert toml.Document(text).root == tomllib.loads(text) == {"a.b": table}


def test_every_form():
    for text in (SAMPLE, SAMPLE.replace("\n", "\r\n")):
        assert toml.Document("\ufeff" + text).root == tomllib.loads(text)


@given(st.integers(0, len(SAMPLE)), st.integers(0, 4), st.text("\"'[]{}=.,#\\\n a1", max_size=3))
def test_damage_is_read_as_tomllib_reads_it_or_refused(start, size, inserted):
    text = SAMPLE[:start] + inserted + SAMPLE[start + size :]
    try:
        expected = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        expected = None
    try:
        assert expected in (toml.Document(text).root, None)
    except ValueError as error:
        assert expected is None
        assert str(error).startswith("line ")


@given(st.lists(st.sampled_from(["a", "#", "\n", "\r\n", "\ufeff"])).map("".join))
def test_a_block_and_a_version_come_out_as_they_went_in(text):
    lines = edit.block("x", {"x": {"a": 1}}, "cri")
    changed = edit.with_block(edit.with_version(text, 2, is_new_file=False), lines)
    assert edit.without_block(changed, "xy") == changed
    assert edit.without_version(edit.without_block(changed, "x")) == text


@pytest.mark.parametrize(
    ("text", "cause"), [("# a\rb = 1\r", "LF or CRLF"), ("a\xa0= 1\n", r"not '\\xa0'")]
)
def test_a_character_that_cannot_be_seen_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        toml.Document(text)
