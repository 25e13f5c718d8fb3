"""What `ocishim watch` gives its readers: the metrics, their server, and the verdict."""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError

import pytest

from ocishim.watch import metrics, server

from ..support.bed import run
from ..support.made_up_watch import watch_with_gaps
from ..support.parts import CHECKOUT, free_port
from ..support.watching import fetch


def test_the_whole_page():
    watch = watch_with_gaps([8_000, 10_000, 30_000, 2_000_000, 200_000_000])
    page = metrics.Page(watch, lambda: {("cfs-quota", "warning"): 2}, lambda: 7)
    assert page.text().decode() == Path(__file__).with_name("metrics.txt").read_text()


@pytest.mark.parametrize(
    ("gaps", "status", "result"), [("19000", 0, "pass"), ("19000 21000", 1, "fail")]
)
def test_the_verdict_is_the_exit_status(gaps, status, result):
    command = [sys.executable, "-Bm", "tests.support.made_up_watch", gaps, "watch", "--json"]
    options = ["--isolated=1", "--seconds=0.1", "--max-gap=0.00002"]
    ended = run(*command, *options, cwd=CHECKOUT, check=False)
    report = json.loads(ended.stdout)
    assert (ended.returncode, report["verdict"]["result"]) == (status, result)
    assert [round(gap["seconds"] * 1e9) for gap in report["worst"]] == [
        *map(int, reversed(gaps.split()))
    ]


def test_only_a_client_with_the_token_is_served(tmp_path):
    def answer(token, path="metrics"):
        try:
            return fetch(f"http://127.0.0.1:{port}/{path}", token)
        except HTTPError as error:
            return error.code

    port, file = free_port(), tmp_path / "token"
    file.write_text("secret\n")
    with server.serving(("127.0.0.1", port), lambda: b"page", file):
        assert [*map(answer, ["secret", None, "secre", "secrets"])] == ["page", 401, 401, 401]
        assert answer("secret", "other") == 404
        file.write_text("")
        assert [answer("secret"), answer(" ")] == [401, 401]
