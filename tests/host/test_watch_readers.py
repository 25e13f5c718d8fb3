"""Those who read what `ocishim watch` gives: scripts, pipes, scrapers, Prometheus and Grafana."""

import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.parse
from contextlib import ExitStack, contextmanager, suppress

import pytest

from ocishim.node import procfs
from ocishim.watch import output, server

from ..conftest import require
from ..support.bed import in_pod, ocishim, polling, run
from ..support.parts import CHART, CHECKOUT, PROMETHEUS, PYTHON, free_port, wait_for
from ..support.terminal import on_terminal
from ..support.watching import Watching, fetch, value, watching

pytestmark = pytest.mark.alone
WATCH = [PYTHON, "-B", "-m", "ocishim", "watch"]


@pytest.fixture
def box(bed):
    with bed.container("new-runc", "0", "definitive", edit=in_pod("du")) as box:
        yield box


def where(box):
    return ["--root", box.root, "--launcher", box.launcher]


def mebibytes(pid):
    return int(procfs.status(pid, "VmHWM")[0]) / 1024


def test_the_verdict_is_the_exit_status(box):
    def judged(*args):
        result = ocishim("watch", *where(box), "--seconds=1", "--json", *args, check=False)
        return result.returncode, json.loads(result.stdout)

    # The two loops take turns, for milliseconds each.
    with polling(0, box.cpuset_dir), polling(0) as rival:
        (failed, report), (passed, _), (plain, unjudged) = (
            judged(*args) for args in (["--max-gap=0.0005"], ["--max-gap=0.9"], [])
        )
    assert (failed, passed, plain, unjudged["verdict"]) == (1, 0, 0, None)
    assert (report["verdict"]["cpus"], "SMI" in report["verdict"]["unseen"]) == ([0], True)
    assert rival in {part["pid"] for gap in report["worst"] for part in gap["ran"]}
    (gaps,) = report["gaps"]
    assert gaps["longest"] == report["worst"][0]["seconds"] > 0.0005
    assert 0 < len(report["spikes"]) <= 15
    assert sum(1 + (one.get("skipped") or 0) for one in report["spikes"]) == sum(
        one["count"] for one in gaps["buckets"] if (one["up_to"] or 1) > 0.0001
    )
    assert "needs --seconds" in ocishim("watch", "--max-gap=1", check=False).stderr


def test_lost_events_or_an_early_end_give_no_verdict(box):
    options = ("--json", "--seconds=600", "--max-gap=100")
    for reason in ("lost", "early"):
        with watching(box, *options) as watch:
            if reason == "lost":
                watch.process.send_signal(signal.SIGSTOP)
                pingpong = "import os\nos.fork()\nfor _ in range(300_000): os.sched_yield()"
                run("taskset", "-c", "0", PYTHON, "-c", pingpong)
                watch.process.send_signal(signal.SIGCONT)
            watch.process.terminate()
            assert watch.process.wait() == 2
            assert reason in json.loads(watch.output())["verdict"]["reason"]


def test_a_terminal_shows_the_progress_the_histogram_and_the_worst_gaps(box):
    command = [*WATCH, *where(box), "--seconds=2", "--max-gap=0.0005"]
    with polling(0, box.cpuset_dir), polling(0):
        status, screen = on_terminal(command, cwd=CHECKOUT, env={})
    last = screen.decode().rpartition("\x1b[H")[2]
    assert (status, b"Watched for 1 of 2 s" in screen) == (1, True)
    assert re.search(r"(?s)<10us.*MAX GAP.*WAKE-UPS.*The worst gaps.* on CPU 0 .*FAIL.*SMI", last)


def test_a_long_run_logs_its_progress(box):
    lines = ocishim("watch", *where(box), "--seconds=12").stdout.splitlines()
    (line,) = (line for line in lines if " progress " in line)
    assert "seconds=10 of=12 longest_gap=" in line


@contextmanager
def into_a_pipe(box, *options):
    """Yield the watch, and the pipe's other end. Its room for lines is a few of them."""
    code = "from ocishim import cli; from ocishim.watch import output\n"
    code += "output.MOST_BYTES = 4096; cli.main()"
    port, (source, sink) = free_port(), os.pipe()
    fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 4096)
    command = [PYTHON, "-Bc", code, "watch", *where(box), f"--listen={port}", *options]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=sink, stderr=sink) as process:
        os.close(sink)
        try:
            with open(source) as pipe, polling(0, box.cpuset_dir), polling(0):
                yield Watching(process, f"127.0.0.1:{port}", None), pipe
        finally:
            process.kill()


def test_a_full_pipe_stops_nothing(box):
    with into_a_pipe(box, "--json") as (watch, pipe):
        watch.await_value("output_lines_dropped_total")
        before = value(watch.metrics(), "intrusions_total")
        watch.await_value("intrusions_total", before + 10)
        notice = next(line for line in map(json.loads, pipe) if line["event"] == "dropped")
        assert notice["lines"] > 0
        dropped = value(watch.metrics(), "output_lines_dropped_total")
        watch.await_value("output_lines_dropped_total", dropped + 30)
        watch.process.terminate()
        assert watch.process.wait(30) == 0


def test_a_service_outlives_the_reader_of_its_log(box):
    with into_a_pipe(box) as (watch, pipe):
        pipe.readline()
        pipe.close()
        watch.await_value("output_lines_dropped_total", 20)
    alone = subprocess.Popen([*WATCH, *where(box)], cwd=CHECKOUT, stdout=subprocess.PIPE)
    alone.stdout.close()
    assert alone.wait(30) == 141


def test_a_slow_reader_gets_the_whole_report():
    source, sink = os.pipe()
    out, text = output.Output(sink), "x" * 2 * output.MOST_BYTES + "\n"
    out.write(text, always=True)
    out.write("y\n")
    assert out.dropped == 1
    with open(source) as pipe:
        assert pipe.readline() == text
    out.drain(lambda: False)
    os.close(sink)


def test_huge_requests_cost_no_memory(box):
    request = b"GET /metrics HTTP/1.1\r\n" + (b"A: " + b"a" * 65000 + b"\r\n") * 98
    with watching(box) as watch, ExitStack() as stack:
        watch.await_value("doctor_findings")
        before, (host, port) = mebibytes(watch.process.pid), watch.address.split(":")
        for _ in range(server.MAX_CLIENTS):
            client = stack.enter_context(socket.create_connection((host, port)))
            with suppress(ConnectionError):
                client.sendall(request)
        assert value(watch.metrics(), "isolated_cpus") == 1
        assert mebibytes(watch.process.pid) < before + 10


def test_the_alert_rules():
    require(PROMETHEUS)
    run(PROMETHEUS / "promtool", "check", "rules", CHART / "files/alerts.yaml")
    run(PROMETHEUS / "promtool", "test", "rules", CHECKOUT / "tests/host/alerts_test.yaml")


def test_the_dashboard_has_its_own_colours_and_times_only_values():
    panels = json.loads((CHECKOUT / "examples/grafana/dashboard.json").read_text())["panels"]
    defaults = {
        panel["title"]: (panel["type"], panel["fieldConfig"]["defaults"]) for panel in panels
    }
    red_from = {
        title: [step["value"] for step in own["thresholds"]["steps"] if step["color"] == "red"]
        for title, (kind, own) in defaults.items()
        if kind == "stat"
    }
    assert red_from.pop("Owned CPUs") == [] and all(steps == [1] for steps in red_from.values())
    assert {own["unit"] for kind, own in defaults.values() if kind == "table"} == {"none"}


@contextmanager
def prometheus(watch, folder):
    """Yield a function that asks its API, and returns the data; none until it is up."""
    require(PROMETHEUS)
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [
            {"job_name": "ocishim-watch", "static_configs": [{"targets": [watch.address]}]}
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"
    command = [PROMETHEUS / "prometheus", f"--config.file={folder}/prometheus.yml"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]

    def ask(path, **query):
        with suppress(OSError):
            url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
            return json.loads(fetch(url))["data"]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield ask
        finally:
            process.terminate()


def test_a_real_prometheus_fires_an_alert_and_answers_the_dashboard(bed, tmp_path):
    def sleepy(config):
        in_pod("du")(config)
        config["process"]["args"] = ["sh", "-c", "while :; do usleep 20000; done"]

    dashboard = json.loads((CHECKOUT / "examples/grafana/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    metric, label = re.findall(r"\w+", dashboard["templating"]["list"][1]["query"])[1:]
    with ExitStack() as stack:
        box = stack.enter_context(bed.container("new-runc", "0", "definitive", edit=sleepy))
        watch = stack.enter_context(watching(box))
        ask = stack.enter_context(prometheus(watch, tmp_path))

        def has_fired():
            for verb in ("pause", "resume"):
                box.call(verb, box.id)
                time.sleep(0.25)
            alerts = (ask("alerts") or {"alerts": []})["alerts"]
            wanted = {"alertname": "OcishimGap", "namespace": "telco", "pod": "ran"}.items()
            return any(a["state"] == "firing" and wanted <= a["labels"].items() for a in alerts)

        box.mask()
        wait_for(has_fired, 90, "the alert")
        (node,) = ask(f"label/{label}/values", **{"match[]": metric})
        for query in queries:
            query = re.sub(r"\$__\w+", "1m", query.replace("$instance", node))
            wait_for(lambda query=query: (ask("query", query=query) or {}).get("result"), 20, query)
