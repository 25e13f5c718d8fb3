"""`ocishim watch` on this machine's kernel, where CPU 0 counts as isolated but is not."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from ocishim.node import procfs
from ocishim.watch import ledger, server

from ..conftest import require
from ..support.bed import confinement, in_pod, ocishim, run
from ..support.parts import (
    BUSYBOX,
    CHECKOUT,
    OLDEST_PYTHON,
    PROMETHEUS,
    PYTHON,
    free_port,
    wait_for,
)
from ..support.terminal import on_terminal
from ..support.watching import fetch, value, watching
from ..support.wholenode import Containerd

pytestmark = pytest.mark.alone
HOSTILE = 'a"}\n\x1b[2J\\ é'
JSON = ("--json", "--seconds", "600")


@pytest.fixture
def box(bed):
    with bed.container("new-runc", "0", "definitive", edit=in_pod("du")) as box:
        yield box


@pytest.fixture
def on_housekeeping():
    """As an engine is. A call that starts on an isolated CPU has no name until it joins."""
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {1})
    yield
    os.sched_setaffinity(0, mask)


def intrude(name="true"):
    run(BUSYBOX, "taskset", "-c", "0", name)


def promtool(*args, **options):
    require(PROMETHEUS)
    return run(PROMETHEUS / "promtool", *args, text=True, **options)


def test_each_exec_of_a_steered_container_has_a_line(bed, runtime):
    steered = bed.container(runtime, "0-1", "definitive", edit=in_pod("du"))
    with bed.container(runtime, "0-1") as plain, watching(plain) as watch, steered as box:
        assert (box.masks(), plain.mask()) == ({"1"}, "0-1")
        box.call(*box.engine_args(["sleep", "0.3"]), capture_output=False)
        box.call("exec", box.id, "true", via=box.runtime)
        watch.await_value("execs_total", 5)
        time.sleep(1)
        lines = [line for line in watch.stop().splitlines() if " exec namespace=" in line]
    fields = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
    assert {(one["namespace"], one["pod"], one["container"]) for one in fields} == {
        ("telco", "ran", "du")
    }
    results = sorted((one["command"], one["result"]) for one in fields)
    assert results == [
        *[("/bin/grep", "placed")] * 3,
        ("/bin/sleep", "placed"),
        ("/bin/true", "unplaced"),
    ]
    (sleep,) = (one for one in fields if one["command"] == "/bin/sleep")
    assert float(sleep["seconds"]) > 0.3 and "1" in sleep["cpus"]


def test_execs_are_counted_by_result(bed, on_housekeeping):
    options = ("--deadline", "1")
    with ExitStack() as stack:
        bad, frozen, poor = (
            stack.enter_context(bed.container("new-runc", "0", *request, options=options))
            for request in (["never"], ["definitive"], ["definitive", "shared"])
        )
        bad.call("exec", bad.id, "true", check=False)  # Before the watch, so it does not count.
        watch = stack.enter_context(watching(bad, *JSON))
        bad.call("exec", bad.id, "true", check=False)
        poor.mask()  # No CPU is offered.
        frozen.mask()
        frozen.call("pause", frozen.id)
        args = ["exec", "--ignore-paused", "--detach", frozen.id, "true"]
        frozen.call(*args, check=False, capture_output=False)
        watch.await_value("execs_total", 4)
        time.sleep(1)
        report = watch.summary()
    assert report["results"] == {"placed": 1, "unplaced": 1, "refused": 1, "deadline": 1}
    expected = [
        (bad.id, "refused"),
        (poor.id, "unplaced"),
        (frozen.id, "placed"),
        (frozen.id, "deadline"),
    ]
    assert [(one["id"], one["result"]) for one in report["execs"]] == expected


def test_execs_that_overlap_each_get_their_own_result(bed, on_housekeeping):
    """The first is through and still unreported when the second leaves its mark."""
    with (
        bed.container("new-runc", "0", "definitive", "shared") as box,
        watching(box, *JSON) as watch,
    ):
        watch.process.send_signal(signal.SIGSTOP)
        (settings := bed.dir / f"{box.id}.json").write_text(json.dumps(_process("/bin/id", "0")))
        box.call("exec", "--process", settings, box.id)
        box.call("exec", box.id, "uname")  # No CPU is offered, so it goes unplaced.
        watch.process.send_signal(signal.SIGCONT)
        watch.await_value("execs_total", 2)
        time.sleep(1)
        execs = watch.summary()["execs"]
    assert [(one["command"], one["result"]) for one in execs] == [
        ("/bin/id", "placed"),
        ("/bin/uname", "unplaced"),
    ]


def _process(program, cpus):
    affinity = {"initial": cpus, "final": cpus}
    return {"args": [program], "cwd": "/", "user": {"uid": 0}, "execCPUAffinity": affinity}


def test_a_launcher_that_is_older_than_the_watch_is_not_taken_for_bypassed(box):
    command = box.argv("exec", box.id, "sleep", "2")  # The watch must find it still running.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as call:
        call.send_signal(signal.SIGSTOP)
        with watching(box, *JSON) as watch:
            call.send_signal(signal.SIGCONT)
            assert (call.wait(), box.mask()) == (0, "0")
            watch.await_value('execs_total{result="placed"}')
            results = watch.summary()["results"]
    assert (results["placed"], results["unplaced"]) == (1, 0)


def test_containers_come_and_go(bed, runtime, on_housekeeping):
    def brief(config):
        in_pod("job", "batch")(config)
        config["process"]["args"] = ["uname"]

    def busy(config):
        in_pod("du")(config)
        config["process"]["args"] = ["sh", "-c", "while :; do usleep 20000; done"]

    job = bed.prepare(runtime, "0", edit=brief)
    with watching(job, *JSON) as watch:
        with bed.container(runtime, "0", edit=busy):
            watch.await_value("unprotected_containers")
            with bed.container(runtime, "0", edit=lambda c: busy(c) or in_pod("du", "late")(c)):
                watch.await_value('intrusions_total{cpu="0",kind="task",source="pod"}', 10)
            job.call("run", "--bundle", job.bundle, job.id)
            time.sleep(1)
        wait_for(lambda: "ocishim_cpu_owner{" not in watch.metrics())
        rows = (report := watch.summary())["intruders"]
    assert report["lost"] == 0
    assert {row["pod"] for row in rows if row["name"] == "usleep"} == {"late"}
    assert {row["pod"] for row in rows if row["name"] == "uname"} == {"batch"}
    # A container's start on its own CPUs is no intrusion; on another's it is.
    assert {row["pod"] for row in rows if row["source"] == "runtime"} & {"ran", "late"} == {"late"}
    assert {row["pod"] for row in report["own"] if row["source"] == "runtime"} == {"ran"}


def test_a_tenants_names_stay_text(bed, tmp_path):
    with bed.container("crun", "0", "definitive", edit=in_pod(HOSTILE, HOSTILE)) as box:
        (tmp_path / HOSTILE).symlink_to("/bin/true")
        with watching(box, *JSON) as as_json, watching(box) as plain:
            box.mask()
            intrude(tmp_path / HOSTILE)
            plain.await_value("execs_total")
            promtool("check", "metrics", input=(metrics := plain.metrics()))
            text, report = plain.stop(), as_json.summary()
        loop = f'while :; do taskset -c 0 "$0"; {" ".join(box.argv("exec", box.id, "true"))}; done'
        with subprocess.Popen(["sh", "-c", loop, tmp_path / HOSTILE]) as noise:
            where = ["--root", box.root, "--launcher", box.launcher, "--seconds", "2"]
            command = [PYTHON, "-B", "-m", "ocishim", "watch", *where]
            status, screen = on_terminal(command, cwd=CHECKOUT, env={"LINES": "60"})
            noise.kill()
    assert HOSTILE in {row["name"] for row in report["intruders"]}
    assert report["execs"][0]["pod"] == HOSTILE
    assert 'pod="a\\"}\\\\n\\\\x1b[2J\\\\\\\\ \\\\xe9"' in metrics
    assert all(re.match(r"\d{4}-\S+Z [a-z]+ [ -~]+$", line) for line in text.splitlines())
    assert (status, screen.count(b"\x1b[2J")) == (0, 1)
    assert b'a"}\\n' in screen and b"LONGEST" in screen


def test_series_and_rows_stay_bounded(box):
    # One task renames itself: as many forks would be a flood on a fast machine, and go unnamed.
    names = f"""import pathlib, time
for number in range({ledger.MAX_ROWS + 500}):
    pathlib.Path("/proc/self/comm").write_text(f"name{{number}}")
    time.sleep(0.003)"""
    with watching(box, *JSON) as watch:
        run("taskset", "-c", "0", PYTHON, "-c", names)
        time.sleep(1)
        series = [line for line in watch.metrics().splitlines() if line[0] != "#"]
        rows = watch.summary()["intruders"]
    assert len(series) < 100
    assert len(rows) <= ledger.MAX_ROWS and ledger.OTHERS in {row["name"] for row in rows}


def test_a_flood_is_dropped_and_counted(box):
    with watching(box, *JSON) as watch:
        pingpong = "import os\nos.fork()\nfor _ in range(600_000): os.sched_yield()"
        run("taskset", "-c", "0", PYTHON, "-c", pingpong)
        watch.await_value("trace_events_lost_total", 10_000)
        intrude("/usr/bin/uname")
        time.sleep(1)
        assert "uname" in {row["name"] for row in watch.summary()["intruders"]}


def test_it_keeps_itself_and_its_memory_off_isolated_cpus(box):
    with watching(box) as watch:
        pids = procfs.with_descendants([watch.process.pid])[:2]
        masks = {procfs.mask(tid) for pid in pids for tid in procfs.threads(pid)}
        assert masks and not any(0 in mask for mask in masks)
        assert procfs.status(pids[0], "THP_enabled") == ["0"]


def test_a_service_waits_for_isolated_cpus(bed, tmp_path):
    where = ["--isolated-from", "isolcpus", "--launcher", tmp_path / "none", "--seconds", "1"]
    (line,) = ocishim("watch", *where, "--textfile", tmp_path / "x.prom").stdout.splitlines()
    assert " start host=" in line and line.endswith("isolated=''")
    assert "\nocishim_isolated_cpus 0\n" in (tmp_path / "x.prom").read_text()


def test_the_textfile(box, tmp_path):
    where = ["--root", box.root, "--launcher", box.launcher, "--seconds", "1"]
    ocishim("watch", *where, "--textfile", tmp_path / "ocishim.prom")
    (path,) = tmp_path.iterdir()
    promtool("check", "metrics", input=path.read_text())
    assert path.stat().st_mode & 0o777 == 0o644
    assert (
        'ocishim_cpu_owner{cpu="0",namespace="telco",pod="ran",container="du"} 1'
        in path.read_text()
    )


def test_a_bare_port_is_on_loopback_and_slow_clients_hold_up_nothing(box):
    require(OLDEST_PYTHON)
    with watching(box, python=OLDEST_PYTHON) as watch, ExitStack() as stack:
        host, port = watch.address.split(":")
        assert run("ss", "-Hltn", f"sport = {port}", text=True).stdout.split()[3] == watch.address
        for _ in range(3 * server.MAX_CLIENTS):
            stack.enter_context(socket.create_connection((host, port))).send(b"GET /met")
        before = value(watch.metrics(), "intrusions_total")
        watch.await_value("intrusions_total", before + 1)
        watch.await_value('doctor_findings{id="promise"')
        assert len(procfs.threads(watch.process.pid)) < server.MAX_CLIENTS + 8
        assert "Traceback" not in watch.stop()


def test_with_a_token_file_it_serves_only_those_who_have_the_token(tmp_path):
    (file := tmp_path / "token").write_text("secret\r\n")
    address = "127.0.0.1", free_port()
    url = "http://{}:{}/metrics".format(*address)
    with server.serving(address, lambda: b"metrics", file):
        assert fetch(url, "secret") == "metrics"
        for text, token in (("secret", None), ("secret", "secre"), ("secret", "é"), ("", " ")):
            file.write_text(text)
            with pytest.raises(OSError, match="401"):
                fetch(url, token)
        with socket.create_connection(address) as client:
            client.sendall(b"GET / HTTP/1.0\r\nA: ".ljust(server.MAX_REQUEST_BYTES, b"a"))
            assert b" 431 " in client.recv(100)


def test_with_the_capabilities_of_its_unit(start):
    """containerd finds this launcher on its shims' PATH, which the unit may not read."""
    containerd = start(Containerd)
    ocishim("install", "--prefix=/opt/containerd", "--name=runc", "--default-transition=definitive")
    containerd.run("ran", notes=(), cpus="0")
    (folder := Path("/var/lib/node-exporter")).mkdir(mode=0o755)
    os.chown(folder, 65534, 65534)
    unit = (CHECKOUT / "packaging/ocishim-watch.service").read_text()
    kept = re.search("(?m)^CapabilityBoundingSet=(.*)", unit)[1].lower().replace("cap_", "+")
    steps = 'mount -t tracefs none /sys/kernel/tracing; setpriv --bounding-set="$0" "$@"'
    prefix = ["unshare", "-m", "sh", "-ec", steps, ",".join(["-all", *kept.split()])]
    ocishim("watch", "--seconds=1", "--textfile", folder / "x.prom", prefix=prefix)
    text = (folder / "x.prom").read_text()
    assert (value(text, "cpu_owner"), value(text, "unprotected_containers")) == (1, 0)
    assert re.search(r'source="timer".* ?function="\w+"', text)


def test_no_tracing_outlives_it(box, births):
    def instances():
        return list(births.instance.parent.glob("ocishim-watch-*"))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        with watching(box) as watch:
            assert len(instances()) == 3
            os.killpg(watch.process.pid, number)
            assert watch.process.wait() == (-9 if number == signal.SIGKILL else 0)
            wait_for(lambda: not instances())

    with watching(box) as watch:  # As when a whole cgroup is killed.
        for pid in [*procfs.children(watch.process.pid), watch.process.pid]:
            os.kill(pid, signal.SIGKILL)
    assert [(path / "tracing_on").read_text() for path in instances()] == ["0\n"] * 3
    with watching(box), watching(box):
        assert len(instances()) == 6
    assert instances() == []


def test_it_runs_in_a_pool_that_has_no_housekeeping_cpu(bed):
    """As the chart's pod must with strict-cpu-reservation. Elsewhere that is a mistake."""
    args = ("watch", "--isolated", "0", "--json", "--seconds", "0.5", "--listen", str(free_port()))
    with confinement(f"pool-{bed.name}", "0") as prefix:
        as_a_pod = ["env", "KUBERNETES_SERVICE_HOST=192.0.2.1", *prefix]
        assert json.loads(ocishim(*args, prefix=as_a_pod).stdout)["isolated"] == ""
        result = ocishim(*args, prefix=["env", "-i", *prefix], check=False)
        assert "only on the isolated CPU" in result.stderr


def test_refusals(bed, tmp_path):
    shutil.copytree(CHECKOUT / "ocishim", bed.dir / "readable/ocishim", dirs_exist_ok=True)
    no_tracefs = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        'mount -t tmpfs t /sys/kernel/tracing; exec "$@"',
        "-",
    ]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, options, named in [
            ([], {"user": 1000, "source": bed.dir / "readable"}, "needs root"),
            ([], {"prefix": no_tracefs}, "tracefs"),
            (["--isolated", "all"], {}, "every CPU"),
            (["--isolated-from", "isolcpus"], {}, "no CPU"),
            (["--listen", "99999"], {}, "99999"),
            (["--listen", str(taken.getsockname()[1])], {}, "in use"),
            (["--textfile", tmp_path / "no/file"], {}, "no/file"),
            (["--textfile", tmp_path], {}, "no plain file"),
            (["--seconds", "nan"], {}, "nan"),
            (["--max-gap", "20 parsecs"], {}, "20 parsecs"),
            (["--owner", "4999999"], {}, "4999999"),
            (["--owner", "a b"], {}, "a b"),
            (["--trace", tmp_path / "no/trace"], {}, "no/trace"),
            (["--spike", "-1"], {}, "-1"),
        ]:
            result = ocishim("watch", "--seconds", "1", *args, check=False, **options)
            assert (result.returncode, result.stderr.count("\n"), result.stdout) == (2, 1, "")
            assert named in result.stderr
