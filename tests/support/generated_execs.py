"""Seeded cgroup trees, process specs and command lines, run with and without the launcher."""

import json
import os
import random
import re
import signal
from contextlib import suppress

from ocishim import cpulist, heuristic
from ocishim.node.host import Host

from .bed import cpuset_root, is_unified, mask_of, process_spec
from .process_state import SHOW_PROCESS, without_noise

CONTROLLERS = ["+cpuset", "+pids", "+cpuset +memory", "+cpuset +pids", "+memory", "+cpu"]
FIELDS = {
    "cwd": ["/tmp", "/nonexistent"],
    "env": [["PATH=/bin", 'A="}\\', "B=é\n$x"], ["PATH=/bin", 'C="execCPUAffinity":{}']],
    "user": [{"uid": 1000, "gid": 5, "additionalGids": [6]}],
    "rlimits": [[{"type": "RLIMIT_CORE", "soft": 1, "hard": 2**64 - 1}]],
    "noNewPrivileges": [True],
    "execCPUAffinity": [None, {}],
    "future": [{"args": [1.5, None]}],
}
FLAGS = [
    *(["--env", "A=exec"], ["-e", "B=--process"], ["--cwd=/tmp"], ["--user", "1000:5"]),
    *(["--cap", "CAP_CHOWN"], ["--no-new-privs"], ["--preserve-fds", "0"]),
]


class Tree:
    """What a workload or its manager may do to a container's cgroups. Refused steps are skipped."""

    def __init__(self, box, dice, cpus):
        self.box, self.dice, self.cpus = box, dice, cpus
        self.init = box.pid()
        self.of_init = box.cpuset_dir
        self.folders = [box.cpuset_dir]
        self.history = []

    def change(self):
        steps = [self.nest] * 4 + [self.resize] * 2 + [self.move, self.emigrate]
        steps += [self.thread, self.take_back] if is_unified() else []
        for step in self.dice.choices(steps, k=self.dice.randint(1, 2)):
            with suppress(OSError):
                step()

    def nest(self):
        parent = self.of_init
        self._enter(self._make(parent / f"n{len(self.folders)}"))
        if is_unified():
            self._write(parent / "cgroup.subtree_control", self.dice.choice(CONTROLLERS))
        self.resize(self.of_init)

    def resize(self, folder=None):
        folder = folder or self.dice.choice(self.folders)
        self._write(folder / "cpuset.cpus", self.dice.choice(self.cpus))

    def move(self):
        self._enter(self.dice.choice(self.folders))

    def emigrate(self):
        """Take init elsewhere, and perhaps remove the cgroups that it has left."""
        self._enter(self._make(self.box.cpuset_dir.with_name(f"{self.box.id}-{len(self.folders)}")))
        self.resize(self.of_init)
        if self.dice.random() < 0.5:
            for folder in reversed(self.folders[:-1]):
                self.history.append(f"rmdir {folder}")
                folder.rmdir()

    def thread(self):
        folder = self._make(self.dice.choice(self.folders) / f"t{len(self.folders)}")
        self._write(folder / "cgroup.type", "threaded")
        self._write(folder.parent / "cgroup.subtree_control", "+cpuset")
        self.resize(folder)
        self.move()

    def take_back(self):
        self._write(self.dice.choice(self.folders) / "cgroup.subtree_control", "-cpuset -pids")

    def sub_cgroup(self):
        top = self.box.cpuset_dir
        below = [str(f.relative_to(top)) for f in self.folders[1:] if f.is_relative_to(top)]
        return self.dice.choice([*below, *below, "/", "missing"])

    def _make(self, folder):
        folder.mkdir()
        self.folders.append(folder)
        if not is_unified():
            for name in ("cpuset.cpus", "cpuset.mems"):
                (folder / name).write_text((folder.parent / name).read_text())
        return folder

    def _enter(self, folder):
        self._write(folder / "cgroup.procs", str(self.init))
        self.of_init = folder

    def _write(self, path, text):
        self.history.append(f"{text} > {path}")
        with open(path, "r+") as file:
            file.write(text)


def _spec_file(box, dice):
    names = dice.sample(sorted(FIELDS), dice.randint(0, 3))
    spec = process_spec(SHOW_PROCESS, **{name: dice.choice(FIELDS[name]) for name in names})
    layout = dice.choice([{"separators": (",", ":")}] * 3 + [{"indent": 2}, {"sort_keys": True}])
    text = json.dumps(spec, ensure_ascii=dice.random() < 0.5, **layout)
    path = box.process_file()
    path.write_text(text + dice.choice(["", "\n", "\n", " \r\n"]), "utf-8")
    return path


def _command_line(box, dice, tree, runtime):
    flags = dice.choice([[], ["--detach", "--pid-file", box.bundle / "pid"], ["-d"]])
    if dice.random() < 0.25:
        only_cpuset = "" if is_unified() or "crun" in runtime else "cpuset:"
        flags = [*flags, "--cgroup", only_cpuset + tree.sub_cgroup()]
    if dice.random() < 0.7:
        return ["exec", *flags, "--process", _spec_file(box, dice), box.id]
    more = [word for flag in dice.sample(FLAGS, dice.randint(0, 3)) for word in flag]
    return ["exec", *flags, *more, *dice.choice([[], ["--"]]), box.id, *SHOW_PROCESS]


def _outcome(result):
    stdout, stderr = without_noise(result.stdout), without_noise(result.stderr)
    mask = mask_of(result.stdout) if b"Cpus_allowed_list" in result.stdout else None
    if not mask:  # The runtime's errors name pids in many ways.
        stdout, stderr = (re.sub(rb"\d+", b"", text) for text in (stdout, stderr))
    return {"status": result.returncode, "stdout": stdout, "stderr": stderr, "mask": mask}


def _right_mask(bed, output, mode, choice):
    """Judge by the cgroup that the command found itself in, not by what ocishim foresaw."""
    key = "0:" if is_unified() else r"\d+:cpuset"
    folder = cpuset_root() / re.search(rf"(?m)^{key}:/(.*)", output.decode())[1]
    name = "cpuset.cpus.effective" if is_unified() else "cpuset.effective_cpus"
    file = next(f / name for f in (folder, *folder.parents) if (f / name).exists())
    cpuset = cpulist.parse(file.read_text())
    eligible = heuristic.eligible_cpus(cpuset, Host().isolation("nohz_full").cpus, choice)
    # On cgroup v1, crun leaves an exec in its caller's cpuset if the container's is gone.
    if not mode or not eligible or bed.name not in folder.parts:
        return None
    return cpulist.render(eligible if mode == "definitive" else cpuset)


def differences(bed, runtime, seed, cpus, rounds):
    """Return how the launcher's execs differed from the bare runtime's, and how many were placed.

    `cpus` are the lists to choose from; the first is the container's.
    """
    dice = random.Random(f"{runtime} {seed}")
    mode = dice.choice(["definitive"] * 4 + ["temporary"] * 2 + [None])
    choice = dice.choice(["first", "first", "last"])
    found, placed = [], 0
    with bed.container(runtime, cpus[0], mode, choice) as box:
        tree = Tree(box, dice, cpus)
        box.probe()  # So that there is a plan to go stale.
        for _ in range(rounds):
            tree.change()
            args = _command_line(box, dice, tree, runtime)
            # Ours comes first, as crun changes the tree. Its second call may be a repeat.
            first, bare, second = (
                box.call(*args, via=via, check=False) for via in (None, box.runtime, None)
            )
            expected = _outcome(bare)
            if expected["mask"] and (mask := _right_mask(bed, bare.stdout, mode, choice)):
                expected["mask"] = mask
                placed += 1
            for got in map(_outcome, (first, second)):
                found += [
                    f"{name} is {got[name]}, not {value}: {mode} {choice} {args} {tree.history}"
                    for name, value in expected.items()
                    if got[name] != value
                ]
        with suppress(OSError):  # The runtime finds init only in a cgroup that it knows.
            os.kill(tree.init, signal.SIGKILL)
    return found, placed
