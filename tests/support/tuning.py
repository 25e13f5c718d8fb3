"""Debian's tuned and irqbalance, on a node that is not quiet. Runs in a guest of four CPUs."""

import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ocishim.node.host import Host
from ocishim.tuning import tuned

from .bed import in_pod, mask_of_pid, ocishim, polling, run
from .parts import TUNED, wait_for

# It moves threads, as the stock profiles do, and sets a value that ours sets too.
SITE = """[main]
summary=The operator's own
[sysctl]
vm.swappiness=11
[sysfs]
/sys/devices/virtual/workqueue/cpumask=e
[scheduler]
isolated_cores=2-3
"""
_VALUES = (
    "proc/irq/*/smp_affinity_list",
    "proc/irq/default_smp_affinity",
    "proc/sys/kernel/watchdog_cpumask",
    "proc/sys/kernel/numa_balancing",
    "proc/sys/vm/stat_interval",
    "proc/sys/vm/swappiness",
    "sys/devices/virtual/workqueue/cpumask",
    "sys/kernel/mm/transparent_hugepage/enabled",
    "sys/kernel/mm/ksm/run",
    "sys/devices/system/machinecheck/machinecheck3/ignore_ce",
)
# Each new name is a request to the disk. Each new namespace is work for an unbound workqueue.
_LOAD = "n=0; while :; do n=$((n+1)); ls /usr/no$n; unshare -n true; sleep 0.2; done 2>/dev/null"
_LOG = Path("/var/log/tuned/tuned.log")


def install(bed):
    """Return the stock profiles that move containers' threads."""
    # To a guest the runtime's file looks changed since the launcher was written.
    ocishim("install", "--refresh", "--prefix", bed.launcher("new-runc").parents[1])
    run("cp", "-a", TUNED / "etc", TUNED / "usr", "/")
    for folder in ("/var/log/tuned", "/run/tuned", "/etc/tuned/site"):
        os.makedirs(folder, exist_ok=True)
    Path("/etc/tuned/site/tuned.conf").write_text(SITE)
    Path("/etc/tuned/active_profile").write_text("site\n")
    Path("/etc/tuned/profile_mode").write_text("manual\n")
    names = (path.parent.name for path in Path("/usr/lib/tuned").glob("*/tuned.conf"))
    units = {
        name: tuned.of_plugin(tuned.merge(tuned.load(Host(), [name])), "scheduler").values()
        for name in names
    }
    return {name for name in units if any(map(tuned.moves_threads, units[name]))}


def _values():
    return {str(path): path.read_text() for one in _VALUES for path in Path("/").glob(one)}


@contextmanager
def running_tuned():
    _LOG.write_text("")
    with subprocess.Popen(["tuned", "--no-dbus", f"--log={_LOG}"]) as daemon:
        try:
            wait_for(lambda: "static tuning from" in _LOG.read_text(), 120, "tuned")
            yield
        finally:
            daemon.send_signal(signal.SIGTERM)


def _where(box):
    return ["--root", box.root, "--launcher", box.launcher]


def _findings(box):
    report = json.loads(ocishim("doctor", *_where(box), "--json", check=False).stdout)
    return {one["id"]: one for one in report["findings"]}


def counts(box, seconds):
    """Return what interrupts the loop on CPU 3 while the node is at work, by source."""
    command = ["systemd-run", "-q", "-uload", "-pDefaultDependencies=no", "sh", "/run/load"]
    Path("/run/load").write_text(_LOAD)
    run(*command)
    try:
        result = ocishim("watch", *_where(box), "--json", f"--seconds={seconds}")
    finally:
        run("systemctl", "stop", "load")
    report, found = json.loads(result.stdout), Counter()
    for row in report["intruders"]:
        found[row["source"]] += row["count"] if row["cpu"] == 3 else 0
    return +found, report


@contextmanager
def _workload(bed):
    """Its cpuset has a housekeeping CPU, to which a stock profile would move its loop."""
    container = bed.container("new-runc", "1-3", "definitive", edit=in_pod("du"))
    with container as box, polling(3, box.cpuset_dir) as loop:
        yield box, loop


def activate(*options):
    written = ocishim("configure", "tuned", "--write", *options).stdout
    # With no daemon to ask, it saves the choice.
    run(*re.search(r"Next: (.*?)\.", written)[1].split(), check=False)
    assert Path("/etc/tuned/active_profile").read_text() == "ocishim\n"
    return written


def send_interrupts_to_the_loop():
    for path in Path("/proc/irq").glob("*/smp_affinity_list"):
        with suppress(OSError):
            path.write_text("3")


def first_boot(bed, seconds):
    send_interrupts_to_the_loop()
    Path("/sys/devices/virtual/workqueue/cpumask").write_text("c")
    os.sched_setaffinity(1, range(4))  # This kernel starts systemd on the housekeeping CPUs.
    seen = {}
    with _workload(bed) as (box, loop), running_tuned():
        seen["under the stock profile"] = mask_of_pid(loop), _findings(box).keys() | set()
    with _workload(bed) as (box, loop):
        seen["values"], seen["findings"] = [_values()], [_findings(box)]
        seen["counts"] = [counts(box, seconds)]
        seen["printed"], masks = activate("--node-wide"), {mask_of_pid(loop)}
        with running_tuned(), polling(2, box.cpuset_dir) as later:
            time.sleep(2)
            masks |= {mask_of_pid(loop)}
            seen["a later thread"] = mask_of_pid(later)
        with running_tuned():
            seen["values"].append(_values())
            seen["findings"].append(_findings(box))
            seen["counts"].append(counts(box, seconds))
            # tuned also tries to move the boot timer.
            seen["errors"] = re.findall("ERROR(?!.*IRQ 0 ).*", _LOG.read_text())
        seen["masks"] = masks | {mask_of_pid(loop)}
        seen["values"].append(_values())
    return seen


def by_hand(bed):
    """Return the findings before and after their own commands, beside a real irqbalance."""
    environment = {"IRQBALANCE_BANNED_CPULIST": "3", "PATH": "/usr/sbin"}
    with _workload(bed) as (box, _), ExitStack() as stack:
        daemon = stack.enter_context(subprocess.Popen(["irqbalance", "-f"], env=environment))
        stack.callback(daemon.kill)
        daemon.send_signal(signal.SIGSTOP)  # Or else it moves interrupts while they are judged.
        send_interrupts_to_the_loop()
        before = _findings(box)
        daemon.kill()
        daemon.wait()
        fixes = {row["source"]: row["mend"] for row in counts(box, 3)[1]["intruders"][::-1]}
        for finding in before.values():
            for command in re.findall("`((?:echo|for) .*?)`", finding["mend"]):
                run("sh", "-c", command)
        return before, _findings(box), fixes


def second_boot(bed, seconds):
    install(bed)
    activate("--node-wide")
    with _workload(bed) as (box, _), running_tuned():
        test = ocishim("watch", *_where(box), "--seconds=5", "--max-gap=0.5", check=False)
        text = ocishim("doctor", *_where(box), check=False).stdout
        return _findings(box), counts(box, seconds), test.returncode, text
