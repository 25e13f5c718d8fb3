"""The `createRuntime` hook that adds shared CPUs. Its last argument is init's pid.

Both runtimes run it after they have made the mounts, reset init's mask and written the cpuset, and
before the workload's first instruction, in `run` as in `create`.

What belongs to one call comes in the environment, which hooks inherit from the runtime. So two
calls can use one bundle at once, and under a bare runtime this hook does nothing.
"""

import posix
import sys

from ... import cpulist
from ...core import quickjson
from ...core.shared import CHANGE_NOTE, HOOK_VARIABLE, NOTE, Sharing
from ...node import cgroup, files
from ...node.host import Host
from ...node.shared.cpuset import Cpuset
from ..notes import Notes
from .cpus import SharedCpus


def main() -> None:
    if HOOK_VARIABLE not in posix.environ:
        return
    given, host = quickjson.loads(files.decode(posix.environ[HOOK_VARIABLE])), Host()
    notes = Notes(given["state_dir"], int(sys.argv[-1]))
    directory = cgroup.cpuset_of(host, notes.init_pid)
    notes.add(NOTE, Sharing(cpulist.parse(given["offer"])).to_line() + "\n")

    cpuset = Cpuset(host, directory, given["cgroups_path"], notes.state_dir.rpartition("/")[2])
    shared = SharedCpus(cpuset, notes, cpulist.parse(given["isolated"]))
    shared.rootfs, shared.labels = given["rootfs"].rstrip("/"), tuple(given["labels"])
    if files.exists(f"{notes.state_dir}/{CHANGE_NOTE}"):  # This is the second try.
        shared.put_right()
    elif shared.state.offer and cpuset.cpus() == cpulist.parse(given["cpus"]):
        shared.widen({})
