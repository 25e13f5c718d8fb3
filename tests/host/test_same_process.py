"""The process that an exec starts is the one that the bare runtime starts, but for its mask."""

import json
import os
import re
import select
import shlex
import socket
import subprocess
import threading

import pytest
from pyroute2 import IPRoute

from ..support.bed import mask_of, process_spec, run
from ..support.process_state import SHOW_PROCESS, without_noise
from ..support.terminal import LINGER, on_terminal, through_console_socket

BOTH = [
    "",
    "--cwd /tmp",
    # To crun before 1.28 these are the whole environment.
    "--env PATH=/bin --env A=1 --env A=2 --env=B=exec --env FROM=flag",
    "-e PATH=/bin -e 'A=--process \"é\\'",
    "--user 1000",
    "--user=1000:1001",
    "-u 0:5",
    "--cap CAP_CHOWN --cap=CAP_SETUID",
    "-c CAP_CHOWN -u 1000:1000",
    "--no-new-privs",
    "--apparmor '' --process-label ''",
    "--preserve-fds 0",
    "--tty=false",
    "--cgroup /",
    "--",
]
REFUSED = [
    "--cwd=/nonexistent",
    "--user nobody",
    "--never-heard-of",
    "--never-heard-of=1",
    "--never-heard-of value",
]
RUNC = [
    "-cwd /tmp -env A=1",
    "--e=B=2",
    "-user=1000 -no-new-privs=true",
    "--no-new-privs=false",
    "--additional-gids 5 --additional-gids=6",
    "-g 5",
    "-g 5 -g 6",
    "--ignore-paused --detach=false",
    "--process=",
    "--cgroup cpuset,cpu:/",
]
CRUN = [
    "-ePATH=/bin -u1000:1000 -cCAP_KILL",
    "--use 1000 --no-new --cw=/tmp",
    "-tno",
    "--ap unconfined",
]


def hardened(config):
    config["process"]["user"].update(additionalGids=[9], umask=0o27)
    config["process"].update(noNewPrivileges=True, oomScoreAdj=100)
    rule = {"names": ["acct"], "action": "SCMP_ACT_ERRNO"}
    config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}


@pytest.fixture
def box(bed, runtime):
    with bed.container(runtime, "0-1", "definitive", edit=hardened) as box:
        yield box


def outcome(box, *args, **options):
    box.log.unlink(missing_ok=True)
    result = box.call(*args, check=False, **options)
    log = box.log.read_bytes() if box.log.exists() else b""
    return result, [result.returncode, *map(without_noise, (result.stdout, result.stderr, log))]


def lines(parts):
    return [parts[0], *(line for part in parts[1:] for line in (b"-", *part.split(b"\n")))]


def assert_same(box, *args, **options):
    """Compare with the bare runtime twice, as the second exec may be a replay."""
    _, expected = outcome(box, *args, via=box.runtime, **options)
    for _ in range(2):
        result, got = outcome(box, *args, **options)
        assert lines(got) == lines(expected), args
        if b"Cpus_allowed_list" in result.stdout:
            assert mask_of(result.stdout) == "1", args
    return result


def test_every_flag_and_spelling(box, runtime):
    def status(flags):
        return assert_same(box, "exec", *shlex.split(flags), box.id, *SHOW_PROCESS).returncode

    # Flags that fail on both sides show nothing, unless they are meant to fail.
    accepted = BOTH + (CRUN if runtime == "crun" else RUNC)
    assert [flags for flags in accepted if status(flags) != 7] == []
    assert [flags for flags in REFUSED if status(flags) == 7] == []
    assert runtime == "crun" or status("--cgroup nonexistent:x") != 7
    status("--apparmor unconfined")  # runc refuses it where the kernel has no AppArmor.


def test_inheritable_capabilities(bed, runtime):
    def edit(config):
        config["process"]["capabilities"]["inheritable"] = ["CAP_KILL"]

    with bed.container(runtime, "0-1", "definitive", edit=edit) as box:
        assert assert_same(box, "exec", "-c", "CAP_KILL", box.id, *SHOW_PROCESS).returncode == 7


def test_arguments_that_look_like_flags(box):
    result = assert_same(
        box, "exec", box.id, *SHOW_PROCESS, "--process", "-d", "exec", "", '\\"\n$x'
    )
    assert result.stdout.endswith(b'<--process><-d><exec><><\\"\n$x>')


def test_commands_that_fail(box):
    for command in ([], ["nonexistent"], ["/etc/passwd"], ["sh", "-c", "kill -KILL $$"]):
        assert assert_same(box, "exec", box.id, *command).returncode
        file = box.process_file(command)
        if command:
            assert assert_same(box, "exec", "--process", file, box.id).returncode


def test_arguments_that_are_not_utf8(box, runtime):
    args = ["exec", "-e", b"A=\xff", box.id, *SHOW_PROCESS, b"\xfe\xc3"]
    if runtime != "crun":
        assert assert_same(box, *args).returncode == 7
        return
    # No process file can carry these bytes to crun, so the exec runs as `temporary`.
    _, expected = outcome(box, *args, via=box.runtime)
    assert outcome(box, *args)[1][:3] == expected[:3]
    assert "not UTF-8" in box.logged()[0]["msg"]


@pytest.mark.parametrize("id", ["exec", "state", "a.b_c+d-e", "-x"])
def test_ids_that_look_like_something_else(bed, runtime, id):
    box = bed.prepare(runtime, "0-1", "definitive", id=id)
    quiet = {"capture_output": False, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        box.call("run", "--detach", "--bundle", box.bundle, "--", id, **quiet)
        assert assert_same(box, "exec", "--", id, *SHOW_PROCESS).returncode == 7
        assert assert_same(box, "state", "--", id).returncode == 0
    finally:
        box.call("delete", "--force", "--", id)


class TestProcessFile:
    def test_spellings_and_a_relative_path(self, box):
        file = box.process_file(SHOW_PROCESS, user={"uid": 1000, "gid": 2, "additionalGids": [3]})
        before = file.read_bytes(), file.stat().st_mtime_ns
        for flags in (["--process", file], ["-p", file.name], [f"--process=./{file.name}"]):
            assert assert_same(box, "exec", *flags, box.id, cwd=box.bundle).returncode == 7
        assert (file.read_bytes(), file.stat().st_mtime_ns) == before

    @pytest.mark.parametrize("indent", [None, 2])
    def test_unknown_fields_large_numbers_and_shell_text(self, box, indent):
        limit = {"type": "RLIMIT_CORE", "soft": 2**53 + 1, "hard": 2**64 - 1}
        env = [
            "PATH=/bin",
            "A=$(touch x) `y` \\ ${z} é\nEOF\n",
            *(f"V{n}=x" * 30 for n in range(600)),
        ]
        spec = process_spec(SHOW_PROCESS, env=env, rlimits=[limit], future={"a": [1.5, None]})
        (box.bundle / "p").write_text(json.dumps(spec, indent=indent, ensure_ascii=False) + "\n")
        result = assert_same(box, "exec", "--process", box.bundle / "p", box.id)
        assert b"9007199254740993" in result.stdout

    def test_a_pipe(self, box):
        text = json.dumps(process_spec(SHOW_PROCESS)).encode()
        assert (
            assert_same(box, "exec", "--process", "/dev/stdin", box.id, input=text).returncode == 7
        )
        os.mkfifo(fifo := box.bundle / "fifo")
        threading.Thread(target=fifo.write_bytes, args=[text], daemon=True).start()
        assert mask_of(box.call("exec", "-p", fifo, box.id, check=False).stdout) == "1"

    def test_a_pipe_that_stays_open(self, box):
        """runc stops reading at the end of the object, and crun at the end of the file."""

        def call(via, patience):
            reader, writer = os.pipe()
            os.write(writer, json.dumps(process_spec(SHOW_PROCESS)).encode())
            command = box.argv("exec", "-p", f"/dev/fd/{reader}", box.id, via=via)
            with subprocess.Popen(command, pass_fds=[reader], stdout=subprocess.PIPE) as process:
                has_waited = not select.select([process.stdout], [], [], patience)[0]
                os.close(reader)
                os.close(writer)
                return has_waited, mask_of(process.communicate()[0])

        waits = box.runtime.name == "crun"
        assert call(box.runtime, 1 if waits else 30)[0] == waits
        assert call(box.launcher, 1 if waits else 30) == (waits, "1")

    def test_one_that_the_runtime_rejects(self, box):
        box.probe()
        for text in ("", "[]", "{}", '{"args": ', '{"args": 1, "cwd": "/"}'):
            (box.bundle / "p").write_text(text)
            assert assert_same(box, "exec", "--process", box.bundle / "p", box.id).returncode
        for path in ("/nonexistent", "/", "/dev/null"):
            assert assert_same(box, "exec", "--process", path, box.id).returncode


@pytest.mark.parametrize("count", [2, 9])
def test_preserved_descriptors(box, count):
    def open_them():
        for fd in range(3, 3 + count):
            os.dup2(2, fd)

    for form in ([box.id, *SHOW_PROCESS], ["--process", box.process_file(SHOW_PROCESS), box.id]):
        args = ["exec", "--preserve-fds", str(count), *form]
        result = assert_same(box, *args, preexec_fn=open_them, close_fds=False)
        assert set(re.findall(rb"(?m)^\d+$", result.stdout)) >= {b"%d" % (2 + count)}


def test_listen_fds(box):
    prefix = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3</dev/null 4</dev/null', "-"]
    for form in ([box.id, *SHOW_PROCESS], ["--process", box.process_file(SHOW_PROCESS), box.id]):
        assert assert_same(box, "exec", *form, prefix=prefix).returncode == 7


def test_stdin(box):
    file = box.process_file(["cat"])
    assert assert_same(box, "exec", "--process", file, box.id, input=b"a\0b").stdout == b"a\0b"
    for form in ([box.id, *SHOW_PROCESS], ["--process", box.process_file(SHOW_PROCESS), box.id]):
        assert_same(box, "exec", *form, preexec_fn=lambda: os.close(0))


def test_terminals(box):
    args = ["exec", "--tty", box.id, *LINGER, *SHOW_PROCESS]
    ours, bare = (on_terminal(box.argv(*args, via=via)) for via in (None, box.runtime))
    assert (ours[0], without_noise(ours[1])) == (7, without_noise(bare[1]))
    assert b"/dev/pts/0" in ours[1]


def test_relative_paths_mean_what_they_did(box, runtime, tmp_path):
    """Without --process, runc looks for the socket in the bundle and the rest here."""
    root = os.path.relpath(box.root, tmp_path)
    flags = ["--root", root, "--log", "log", "exec", "-t", "-d", "--pid-file", "pid"]
    command = [box.launcher, *flags, "--console-socket", "sock", box.id, *SHOW_PROCESS]
    path = (tmp_path if runtime == "crun" else box.bundle) / "sock"
    assert mask_of(through_console_socket(path, lambda: run(*command, cwd=tmp_path))) == "1"
    assert os.waitpid(int((tmp_path / "pid").read_text()), 0)[1] == 7 << 8
    assert (tmp_path / "log").exists()


@pytest.mark.parametrize("runtime", ["new-runc"], indirect=True)
def test_the_pidfd_socket(bed, runtime):
    with bed.container(runtime, "0-1", "definitive") as box, socket.socket(socket.AF_UNIX) as ours:
        ours.bind(str(box.bundle / "sock"))
        ours.listen()
        assert box.mask("--pidfd-socket", "sock") == "1"
        with ours.accept()[0] as connection:
            (fd,) = socket.recv_fds(connection, 4096, 1)[1]
        assert "pidfd" in os.readlink(f"/proc/self/fd/{fd}")
        os.close(fd)


def test_the_network_namespace_is_joined(box):
    pid = json.loads(box.call("state", box.id).stdout)["pid"]
    with IPRoute() as route:
        # Both ends go in the container, and with it.
        peer = {"ifname": "rt1", "net_ns_pid": pid}
        route.link("add", ifname="rt0", kind="veth", net_ns_pid=pid, peer=peer)
    assert b"rt0" in assert_same(box, "exec", box.id, "ip", "-o", "link").stdout


def test_other_verbs(box):
    for args in (
        ["--version"],
        ["features"],
        ["state", box.id],
        ["state", "exec"],
        ["ps", "--format", "json", box.id],
        ["list", "--quiet"],
        ["kill", box.id, "CONT"],
        ["--future-flag", "kill", box.id, "9"],
        ["exec", "nonexistent", "true"],
        ["exec", "../" + box.id, "true"],
        ["exec", "--help"],
        ["exec"],
        ["--root"],
    ):
        assert_same(box, *args)
    resources = b'{"cpu": {"shares": 512}}'
    assert assert_same(box, "update", "--resources=-", box.id, input=resources).returncode == 0
    box.call("pause", box.id)
    assert assert_same(box, "exec", box.id, "true").returncode
    box.call("resume", box.id)
