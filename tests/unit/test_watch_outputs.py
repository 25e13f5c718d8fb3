"""What `ocishim watch` gives its readers: the metrics, their server, and the verdict."""

import json
import os
import re
import sys
from pathlib import Path
from urllib.error import HTTPError

import pytest

from ocishim import __version__
from ocishim.watch import metrics, server, table
from ocishim.watch.records import Records

from ..support.bed import run
from ..support.made_up_watch import watch_with_gaps
from ..support.parts import CHECKOUT, free_port
from ..support.watching import fetch

CMDLINE = Path("/proc/cmdline")


def test_the_whole_page():
    watch = watch_with_gaps([8_000, 10_000, 30_000, 2_000_000, 200_000_000])
    watch.turn(is_last=True)
    page = metrics.Metrics(watch, Records(watch), lambda: {("cfs-quota", "warning"): 2}, lambda: 7)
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


def test_the_report_and_the_timeline_tell_of_the_run(tmp_path):
    command = [sys.executable, "-Bm", "tests.support.made_up_watch", "30000 50000", "watch"]
    options = ["--isolated=1", "--seconds=100ms", "--max-gap=20us", f"--trace={tmp_path}/t"]
    ended = run(*command, *options, "--json", cwd=CHECKOUT, check=False, text=True)
    report, trace = json.loads(ended.stdout), json.loads((tmp_path / "t").read_text())
    assert ended.stderr.startswith(f"{report['start'][:19]}") and " start host=" in ended.stderr
    for where in (report, trace["metadata"]):
        assert (where["host"], where["kernel"]) == os.uname()[1:3]
        assert (where["cmdline"], where["version"]) == (CMDLINE.read_text().strip(), __version__)
        assert where["verdict"]["result"] == "fail"
    (row,) = report["threads"]
    assert (row["name"], row["owner"], row["gaps"], row["longest"]) == (
        "loop",
        "loop.service",
        2,
        5e-5,
    )
    slices = [(e["name"], e["dur"]) for e in trace["traceEvents"] if e["ph"] == "X"]
    assert [pair for pair in slices if pair[0] != "loop"] == [
        *[("agent", 30), ("agent", 50)],
        *[("late: intruder", 50), ("late: intruder", 30)],
    ]
    keys = ("threads", "worst", "untraced", "verdict")
    screen = "\n".join(table.report(*map(report.get, keys), 100))
    assert re.search(
        r"(?s)loop +loop.service .* 50.0 us.*agent, in agent.service, had.*FAIL", screen
    )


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


def test_the_timeline_can_take_stdout():
    command = [sys.executable, "-Bm", "tests.support.made_up_watch", "30000", "watch"]
    options = ["--isolated=1", "--seconds=100ms", "--max-gap=20us", "--trace", "-"]
    ended = run(*command, *options, cwd=CHECKOUT, check=False, text=True)
    assert (ended.returncode, "verdict result=fail" in ended.stderr) == (1, True)
    assert json.loads(ended.stdout)["traceEvents"]
