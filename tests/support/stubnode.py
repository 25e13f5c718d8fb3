"""Real launchers before a stub runtime, on a machine that is a sysroot. Needs no root.

The masks are real, so the sysroot gives the caller two CPUs that this machine has.
"""

import json
import os
import re
import shutil
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from ocishim import cpulist
from ocishim.setup import install

from .bed import annotations, process_spec, run
from .parts import PYTHON
from .stubs import NOT_A_WRAPPER, script
from .sysroot import Sysroot

# Prints its mask, its arguments and the process spec, with NULs between them.
STUB = """\
[ "$1" != --version ] || {{ echo {kind} version {version}; exit; }}
printf '%s\\0' "$(grep Cpus_allowed_list /proc/self/status)" "$@"
for word; do
    case $last:$word in --process:* | -p:*) cat "$word" ;; *:--process=*) cat "${{word#*=}}" ;; esac
    last=$word
done
{marker}"""


def write_stub(path, version, *, is_wrapper=False):
    kind, number = version.split()
    marker = "" if is_wrapper else NOT_A_WRAPPER
    return script(path, STUB.format(kind=kind, version=number, marker=marker))


@dataclass(frozen=True)
class Seen:
    """What reached the runtime."""

    mask: str
    args: list
    spec: object

    @property
    def field(self):
        return self.spec.get("execCPUAffinity") if isinstance(self.spec, dict) else None

    def heeded_by(self, version):
        """A repeated plan has the field even for a runc that ignores it, in a copy of the spec."""
        if version >= "runc 1.3" or version.startswith("crun") or not isinstance(self.spec, dict):
            return self
        spec = {key: value for key, value in self.spec.items() if key != "execCPUAffinity"}
        args = [re.sub(r"^/.*process\.json$|^node\d+$", "SPEC", word) for word in self.args]
        return Seen(self.mask, args, spec)


class StubNode(Sysroot):
    def __init__(self, path):
        super().__init__(path / "sysroot")
        self.folder = path
        self.root = self.path / "run/state"
        self.starts = path / "starts"
        self._launchers = {}
        self.reset()

    def reset(self, cmdline="nohz_full=1,4-7", release="6.12.1", unified=True, reach="0-1"):
        for name in ("proc", "sys/fs", "run"):
            shutil.rmtree(self.path / name, ignore_errors=True)
        self.unified = unified
        self.write("proc/cmdline", cmdline)
        self.write("proc/sys/kernel/osrelease", release)
        self.write("proc/self/uid_map", "0 1000 1")  # The same plans for root as for a user.
        self.write("proc/self/cpuset", "/engine")
        (self.path / "proc/self/status").symlink_to("/proc/self/status")
        if unified:
            self.write("sys/fs/cgroup/cgroup.controllers", "cpuset cpu")
        self.set_cpus("engine", reach)

    def set_cpus(self, cgroup, cpus):
        if self.unified:
            self.write(f"sys/fs/cgroup/{cgroup}/cpuset.cpus.effective", cpus)
            self.write(f"sys/fs/cgroup/{cgroup}/cgroup.type", "domain")
        else:
            self.write(f"sys/fs/cgroup/cpuset/{cgroup}/cpuset.effective_cpus", cpus)

    def nest(self, box, cpus, controllers="cpuset"):
        """Move the container's init to a child cgroup, as some workloads do."""
        self.set_cpus(f"{box.id}/app", cpus)
        self.write(f"sys/fs/cgroup/{box.id}/cgroup.subtree_control", controllers)
        self.write(f"sys/fs/cgroup/{box.id}/cgroup.events", "populated 1\nfrozen 0")
        self.write(f"proc/{os.getpid()}/cgroup", f"0::/{box.id}/app")

    def launcher(self, version, *, fresh=False, is_wrapper=False, **changes):
        """Install one, with a Python that counts its starts. `fresh`: the test may damage it."""
        key = (version, is_wrapper, *changes.items(), fresh and uuid.uuid4())
        if key not in self._launchers:
            (prefix := self.folder / f"prefix{len(self._launchers)}").mkdir()
            python = script(prefix / "python", f'echo >>{self.starts}; exec {PYTHON} "$@"')
            stub = write_stub(prefix / "stub", version, is_wrapper=is_wrapper)
            settings = install.settings_for_runtime(str(stub))
            vars(settings).update(changes, sysroot=str(self.path))
            self._launchers[key] = install.write(
                install.prepare(settings, prefix, "launcher", str(python))
            )
        return self._launchers[key]

    def container(
        self, launcher, cpus, mode=None, choice=None, *, id=None, notes=(), pid=None, **process
    ):
        box, pid = StubBox(self, launcher, id or uuid.uuid4().hex[:12]), pid or os.getpid()
        notes = {**dict(notes), **annotations(mode, choice)}
        config = {"process": process_spec(["sleep"], **process), "annotations": notes}
        config["linux"] = {"resources": {"cpu": {"cpus": cpus}}}
        bundle = f"/run/bundles & more/{box.id}"
        self.write(f"{bundle}/config.json", json.dumps(config))
        self.set_cpus(box.id, cpus)
        self.write(f"proc/{pid}/cgroup", f"0::/{box.id}")
        if launcher.settings.kind == "crun":
            status = {"pid": pid, "bundle": bundle, "cgroup-path": f"/{box.id}"}
            self.write(f"run/state/{box.id}/status", json.dumps(status))
            self.write(f"run/state/{box.id}/config.json", json.dumps(config))
        else:
            key, top = ("", "") if self.unified else ("cpuset", "/cpuset")
            labels = [f"{name}={value}" for name, value in [*notes.items(), ("bundle", bundle)]]
            state = {"init_process_pid": pid, "config": {"labels": labels}}
            state["cgroup_paths"] = {key: f"/sys/fs/cgroup{top}/{box.id}"}
            self.write(f"run/state/{box.id}/state.json", json.dumps(state).replace("&", "\\u0026"))
        return box

    def python_starts(self):
        """Return how often Python has started since the last look."""
        count = len(self.starts.read_text())
        self.starts.write_text("")
        return count


@dataclass
class StubBox:
    node: StubNode
    launcher: object
    id: str

    @property
    def state_dir(self):
        return self.node.root / self.id

    @property
    def bundle(self):
        return self.node.path / "run/bundles & more" / self.id

    def process_file(self, text=None):
        compact = json.dumps(process_spec(["true"]), separators=(",", ":")) + "\n"
        path = self.node.folder / "process.json"
        path.write_bytes((compact if text is None else text).encode())
        return str(path)

    def probe_args(self, text=None):
        """containerd's call."""
        log = ["--log", str(self.node.folder / "log.json"), "--log-format", "json"]
        flags = ["--process", self.process_file(text), "--detach", "--pid-file", "/nonexistent/pid"]
        return ["--root", str(self.node.root), *log, "exec", *flags, self.id]

    def call(self, args, caller="0-1", shell=(), **options):
        def pin():
            os.sched_setaffinity(0, cpulist.parse(caller))

        result = run(*shell, self.launcher.path, *args, preexec_fn=pin, **options)
        assert result.stderr == b""
        mask, *words, spec = map(os.fsdecode, result.stdout.split(b"\0"))
        try:
            spec = json.loads(spec)
        except ValueError:
            pass
        # Our copy of the process spec has a path of its own.
        words = [
            self.node.folder.name if "/proc/" in word and "/fd/" in word else word for word in words
        ]
        return Seen(mask.split()[1], words, spec)

    def probe(self, text=None, **options):
        return self.call(self.probe_args(text), **options)

    def forget(self):
        for path in self.state_dir.glob("ocishim.pla*"):
            path.unlink()

    def command(self, name, *args, caller="0-1"):
        """Return the JSON of `explain` or `doctor`."""
        where = [
            "--sysroot",
            self.node.path,
            "--root",
            "/run/state",
            "--launcher",
            self.launcher.path,
        ]
        command = [Path(self.launcher.library).parent / "ocishim", name, "--json", *where, *args]
        result = run(
            "taskset",
            "-c",
            caller,
            *command,
            check=False,
            stderr=None,
            stdout=subprocess.PIPE,
            capture_output=False,
        )
        return json.loads(result.stdout)

    def explain(self, **options):
        return self.command("explain", "--", self.id, **options)
