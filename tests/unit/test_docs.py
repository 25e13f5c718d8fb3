"""The manual's links lead somewhere, and it knows each finding and each file that it names."""

import re

import pytest

from ocishim.doctor import quiet, workloads
from ocishim.engines import ENGINES
from ocishim.engines.standalone import Standalone
from ocishim.tuning.table import SETTINGS

from ..support.parts import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def anchors(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    titles = (re.sub(r"[^\w -]", "", title) for title in re.findall(r"(?m)^#+ (.*)", text))
    return {title.lower().replace(" ", "-") for title in titles} | given_anchors(page)


def given_anchors(page):
    return set(re.findall(r'<a id="(.*?)">', page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_files(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (CHECKOUT / "ocishim" / path).exists() or (CHECKOUT / path).exists()


def test_each_finding_has_an_anchor():
    source = "".join(path.read_text() for path in CHECKOUT.glob("ocishim/**/*.py"))
    ids = set(re.findall(r'Finding\(\s*"([\w-]+)"', source))
    ids |= {setting.option or setting.id for setting in SETTINGS}
    ids |= {*workloads.IDS, quiet.INCOMPLETE}
    # These are put together from a name.
    ids |= {"nohz-full-differs", "partition-differs"}
    ids |= {f"{kind.name}-{end}" for kind in ENGINES for end in ("unreadable", "no-handler")}
    ids |= {f"{kind.name}-runtime-broken" for kind in ENGINES if issubclass(kind, Standalone)}
    assert given_anchors(CHECKOUT / "docs/findings.md") == ids
