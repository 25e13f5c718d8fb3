"""A fault for each fix that has a command. Runs in a guest with systemd that isolates CPUs 2-3."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ocishim.node import procfs
from ocishim.node.host import Host
from ocishim.tuning import table
from ocishim.tuning.setting import split_of

from . import causes, periodic, tuning
from .bed import await_busy, in_pod, mask_of_pid, ocishim, polling, run
from .execs import spinning
from .parts import KUBERNETES, TUNED, Seen, wait_for
from .watching import judging, watching

OFFER = ("--shared-cpus", "1")
TRIALS = {}
_IRQBALANCE = Path("/etc/default/irqbalance")
_THROTTLE = Path("/proc/sys/kernel/sched_rt_runtime_us")


@dataclass
class Trial:
    find: Callable[[], str]  # Returns the fix that is printed, or nothing once the fault is gone.
    by_hand: Callable[[str], object] = str  # Does what it asks for beside its command.
    may_fail: bool = False


def trial(*ids):
    """Its function gets the bed, the workload's container, and a stack for cleaning up."""
    return lambda function: TRIALS.update(dict.fromkeys(ids, function)) or function


def follow(fix, **options):
    run("sh", "-ec", re.search("`(.*?)`", fix)[1], **options)


def attempt(bed, id):
    with _workload(bed) as box, polling(3, box.cpuset_dir) as loop, ExitStack() as stack:
        found = TRIALS[id](bed, box, stack)
        before = box.cpuset(), mask_of_pid(loop), mask_of_pid(box.pid())
        fix = wait_for(found.find, 90, "the fault")
        found.by_hand(fix)
        follow(fix, check=not found.may_fail)
        seen = Seen(fix=fix, left=found.find(), before=before, probe=box.probe())
        seen.after = box.cpuset(), mask_of_pid(loop), mask_of_pid(box.pid())
        seen.user_map = _in_a_user_namespace(bed)
    return seen


def _workload(bed):
    return bed.container(
        "new-runc", "2-3", "definitive", "shared", options=OFFER, edit=in_pod("du")
    )


def _in_a_user_namespace(bed):
    def edit(config):
        ids = [{"containerID": 0, "hostID": 100000, "size": 65536}]
        config["linux"] |= {"uidMappings": ids, "gidMappings": ids}
        config["linux"]["namespaces"].append({"type": "user"})
        config["process"]["args"] = ["cat", "/proc/self/uid_map"]

    box = bed.prepare("new-runc", "0-1", options=OFFER, edit=edit)
    return box.call("run", "--bundle", box.bundle, box.id, text=True).stdout.split()


def of_setting(id, isolated=(2, 3)):
    """doctor prints these, but takes ten seconds to start here."""
    host = Host()
    (setting,) = (setting for setting in table.SETTINGS if setting.id == id)
    difference = setting.check(host, split_of(host, frozenset(isolated)))
    return difference.fix if difference else ""


def _of_doctor(box, id):
    return box.findings().get(id, {}).get("mend", "")


def _of_watch(box, **wanted):
    rows = causes.report(box, 2)["intruders"]
    return next((row["mend"] for row in rows if wanted.items() <= row.items()), "")


def _set(stack, path, value):
    stack.callback(Path(path).write_text, re.sub(r".*\[|\].*", "", Path(path).read_text()))
    Path(path).write_text(value)


def _of_file(id, path, value, _bed, _box, stack):
    _set(stack, path, value)
    return Trial(partial(of_setting, id))


for _fix, _row in {
    "default-affinity": ("irq-default", "/proc/irq/default_smp_affinity", "f"),
    "narrow-workqueues": ("workqueue-on-isolated", "/sys/devices/virtual/workqueue/cpumask", "f"),
    "narrow-watchdog": ("watchdog-on-isolated", "/proc/sys/kernel/watchdog_cpumask", "0-3"),
    "migrate-timers": ("timer-migration", "/proc/sys/kernel/timer_migration", "0"),
    "vm.stat_interval": ("vm.stat_interval", "/proc/sys/vm/stat_interval", "1"),
    "kernel.numa_balancing": ("kernel.numa_balancing", "/proc/sys/kernel/numa_balancing", "1"),
    "transparent_hugepage": ("transparent_hugepage", table.HUGE_PAGES.pattern, "madvise"),
    "ksm": ("ksm", table.PAGE_MERGING.pattern, "1"),
    "ignore_ce": ("ignore_ce", table.CORRECTED_ERRORS.pattern, "0"),
}.items():
    trial(_fix)(partial(_of_file, *_row))


@trial("move-interrupts")
def _interrupts(*_):
    tuning.send_interrupts_to_the_loop()
    return Trial(partial(of_setting, "irq-on-isolated"))


@trial("move-kernel-threads")
def _thread_of_an_interrupt(*_):
    (pid,) = procfs.called("irq/9-acpi")
    os.sched_setaffinity(pid, {2})
    return Trial(partial(of_setting, "irq-thread-on-isolated"))


@trial("narrow-steering")
def _steering(_bed, _box, stack):
    """The kernel drops the CPUs of nohz_full from such a mask. CPU 1 stands for a partition's."""
    run("ip", "link", "add", "near", "numrxqueues", "8", "type", "veth", "peer", "name", "far")
    stack.callback(run, "ip", "link", "delete", "near")
    queues = sorted(Path("/sys/class/net/near/queues").glob("rx-*/rps_cpus"))
    for path in queues[:-1]:
        path.write_text("3")

    def find():
        assert int(queues[-1].read_text(), 16) == 0
        return of_setting("rps-on-isolated", (1, 2, 3))

    return Trial(find)


def _irqbalance(stack, text):
    unit = (TUNED / "lib/systemd/system/irqbalance.service").read_text()
    # The guest's systemd never reaches sysinit.target.
    unit += "[Unit]\nDefaultDependencies=no\n"
    Path("/etc/systemd/system/irqbalance.service").write_text(unit)
    run("cp", TUNED / "usr/sbin/irqbalance", "/usr/sbin")
    _IRQBALANCE.write_text(text)
    run("sh", "-ec", "systemctl daemon-reload; systemctl restart irqbalance")
    stack.callback(run, "systemctl", "stop", "irqbalance")


def _once_it_runs(id):
    wait_for(lambda: procfs.called("irqbalance"), 30, "irqbalance")
    return of_setting(id)


@trial("ban-cpus")
def _banned_cpus(_bed, _box, stack):
    _irqbalance(stack, "IRQBALANCE_BANNED_CPULIST=-\n")

    def by_hand(fix):
        _IRQBALANCE.write_text(re.search(rf"Set (\S+) in {_IRQBALANCE}", fix)[1] + "\n")

    return Trial(partial(_once_it_runs, "irqbalance"), by_hand)


@trial("ban-interrupts")
def _banned_interrupts(bed, _box, stack):
    tuning.install(bed)
    ocishim("configure", "tuned", "--write", "--keep-irq", "virtio*-requests")
    stack.callback(ocishim, "configure", "tuned", "--undo")
    _irqbalance(stack, "")

    def by_hand(fix):
        _IRQBALANCE.write_text(
            f'IRQBALANCE_ARGS="{re.search("Add (.*) to IRQBALANCE_ARGS", fix)[1]}"\n'
        )

    return Trial(partial(_once_it_runs, "irqbalance-moves-kept"), by_hand)


@trial("our-profile")
def _stock_profile(bed, _box, stack):
    """With no daemon on D-Bus, tuned-adm saves the choice and fails. So tuned starts after it."""
    tuning.install(bed)
    stack.callback(Path("/etc/tuned/active_profile").write_text, "site\n")
    (link := bed.dir / "tuned").symlink_to(causes.program("stand-in"))
    stand_in = stack.enter_context(
        subprocess.Popen([link, "-ISc", "input()"], stdin=subprocess.PIPE)
    )
    stack.callback(stand_in.kill)
    Path("/usr/local/bin/ocishim").write_text(
        f'#!/bin/sh\ncd {os.getcwd()} && exec python3 -Bm ocishim "$@"\n'
    )
    Path("/usr/local/bin/ocishim").chmod(0o755)
    os.environ["PATH"] += ":/usr/local/bin"

    def find():
        if Path("/etc/tuned/active_profile").read_text() == "ocishim\n":
            stack.enter_context(tuning.running_tuned())
        return of_setting("tuned-moves-threads")

    return Trial(find, may_fail=True)


@trial("keep-timers")
def _migrated_timer(bed, box, stack):
    """Any timer that another CPU serves is late enough under emulation."""
    _set(stack, "/proc/sys/kernel/timer_migration", "1")
    stack.enter_context(periodic.running(bed, box, "sleep", 0.01, 2, 80))
    stack.enter_context(polling(0))  # A timer goes only to a CPU that is awake.

    def find():
        with judging("--root", box.root, "--threads=cycle", seconds=3, limit=1) as seen:
            pass
        return next((gap["mend"] for gap in seen.report["worst"] if gap["reason"] == "timer"), "")

    return Trial(find)


@trial("start-fair-server", "throttle")
def _starved_worker(_bed, box, stack):
    watch = stack.enter_context(watching(box, "--json"))
    stack.enter_context(spinning("2", box.cpuset_dir, await_rest=False))
    reader = stack.enter_context(subprocess.Popen(["cat", "/proc/sys/vm/stat_refresh"]))
    hang = causes.await_hang(watch, "kworker/2:")

    def find():
        with suppress(subprocess.TimeoutExpired):
            return "" if reader.wait(5) == 0 else "it failed"
        return hang["mend"]

    return Trial(find)


@trial("end-throttling")
def _throttled_loop(bed, box, stack):
    _set(stack, _THROTTLE, "700000")
    stack.enter_context(periodic.running(bed, box, "spin", 0, 2, 10))
    # Or else its exit may wait for a starved worker.
    stack.callback(_THROTTLE.write_text, "700000")

    def find():
        with judging("--root", box.root, seconds=3, limit=1) as seen:
            pass
        gaps = (gap for gap in seen.report["worst"] if gap["reason"] == "rt_throttling")
        return next((gap["mend"] for gap in gaps), "")

    return Trial(find)


@trial("confine-unit", "move-process")
def _service_on_the_cpu(_bed, box, stack):
    """On cgroup v1 the command is taskset, which holds a task that does not pin itself again."""
    stack.enter_context(causes.service("backup", causes.PIN + causes.AGENT.format("pass")))
    return Trial(partial(_of_watch, box, name="backup"))


@trial("hide-file")
def _reader_of_the_statistics(_bed, box, stack):
    stack.enter_context(causes.service("collectd", causes.AGENT.format(causes.AGENTS["collectd"])))
    stack.callback(run, "rm", "-rf", "/etc/systemd/system/collectd.service.d")

    def find():
        run("systemctl", "is-active", "collectd")
        return _of_watch(box, function="refresh_vm_stats")

    return Trial(find)


@trial("spread")
def _two_pollers(_bed, box, stack):
    await_busy(stack.enter_context(polling(3, box.cpuset_dir)))
    return Trial(partial(_of_doctor, box, "threads-share-a-cpu"))


@trial("start-on-own-cpus")
def _poller_of_an_exec(bed, box, stack):
    stack.enter_context(periodic.running(bed, box, "spin", 0, 1, by_exec=True))
    return Trial(partial(_of_doctor, box, "busy-on-shared"))


@trial("tell-own-cpus")
def _poller_that_tries_each_cpu(bed, box, stack):
    own = stack.enter_context(periodic.running(bed, box, "spin", 0, 1))
    os.sched_setaffinity(own.pid, {2})
    return Trial(partial(_of_doctor, box, "busy-on-shared"))


@trial("restore-mask")
def _lost_mask(_bed, box, _stack):
    def find(is_first=iter([True])):  # noqa: B008
        if next(is_first, False):
            os.sched_setaffinity(box.pid(), {1, 2, 3})
        return _of_doctor(box, "workload-on-shared")

    return Trial(find)


_LIKE_A_QUADLET = """
import os, time
top = "/sys/fs/cgroup" + open("/proc/self/cgroup").read()[3:].strip()
for name in ("libpod-payload-1", "runtime"):
    os.mkdir(f"{top}/{name}")
with open(f"{top}/runtime/cgroup.procs", "w") as file:
    file.write("0")
while True:
    time.sleep(0.2)
"""


def units_that_hold_a_workload(bed):
    """Return the fix for a process of each."""
    units = {
        "conmon": (_LIKE_A_QUADLET, "-pAllowedCPUs=3", "-pDelegate=yes"),
        "placed": (causes.AGENT.format("pass"), "-pAllowedCPUs=3"),
        "realtime": (causes.PIN + causes.AGENT.format("pass"), "-pCPUSchedulingPolicy=fifo"),
    }
    with _workload(bed) as box, ExitStack() as stack:
        for name, (code, *options) in units.items():
            stack.enter_context(causes.service(name, code, *options))
        rows = causes.report(box, 3)["intruders"]
    return {row["name"]: row["mend"] for row in rows if row["name"] in units}


def systemd_with_an_affinity_of_its_own():
    """Return systemd's mask with the site's config, and with our drop-in too."""
    Path("/etc/systemd/system.conf").write_text("[Manager]\nCPUAffinity=0-2\n")
    run("systemctl", "daemon-reload")
    masks = [mask_of_pid(1)]
    lines, file = re.search(
        r"Put the lines (.*) in (\S+), and", of_setting("systemd-affinity")
    ).groups()
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(lines.replace(", ", "\n") + "\n")
    run("systemctl", "daemon-reload")
    return [*masks, mask_of_pid(1)]


_GROWS = """
import time
pages = []
while True:
    pages.append(b"x" * 9000)
    time.sleep(0.02)
"""


def acts(bed, code):
    """Return the intruders, while a service runs this beside a workload that takes new pages."""
    with _workload(bed) as box, causes.process(box, causes.program("poller"), "-ISc", _GROWS):
        with causes.service("chore", causes.AGENT.format(code)):
            report = causes.report(box, 3)
        return report["intruders"]


def a_kept_interrupt(bed):
    """The disk's interrupt stands for the workload's own device."""

    def lists():
        paths = Path("/proc/irq").glob("*/smp_affinity_list")
        return {path.parent.name: path.read_text().strip() for path in paths}

    tuning.install(bed)
    tuning.send_interrupts_to_the_loop()
    (own,) = (path.parent.name for path in Path("/proc/irq").glob("*/virtio*-requests"))
    seen = Seen(own=own, before=lists())
    tuning.activate("--keep-irq", "virtio*-requests")
    with _workload(bed) as box, tuning.running_tuned():
        seen.during, seen.finding = lists(), _of_doctor(box, "irq-on-isolated")
        seen.report = tuning.counts(box, 3)[1]
    seen.after = lists()
    follow(of_setting("irq-on-isolated"))
    Path(f"/proc/irq/{own}/smp_affinity_list").write_text("0-1")
    Path("/etc/tuned/active_profile").write_text("site\n")
    ocishim("configure", "tuned", "--undo")
    return seen


def a_kubelet_with(config, drop_in):
    """Return the fix, the kubelet's checkpoint after that, and what doctor still finds."""
    root, subfolder = Path("/var/lib/kubelet"), Path("/run/kubelet.conf.d/site")
    base = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    config = {**base, **config, "authorization": {"mode": "AlwaysAllow"}, "resolvConf": ""}
    config |= {"authentication": {"webhook": {"enabled": False}}, "makeIPTablesUtilChains": False}
    config |= {"localStorageCapacityIsolation": False, "evictionHard": {"memory.available": "1Mi"}}
    subfolder.mkdir(parents=True, exist_ok=True)
    (subfolder / "10-site.conf").write_text(json.dumps(base | drop_in))
    command = [
        KUBERNETES / "kubelet",
        f"--config={root}/config.yaml",
        f"--config-dir={subfolder.parent}",
    ]
    with ExitStack() as stack:
        for folder in (root, "/var/lib/containerd"):  # Neither works on an overlay.
            run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", folder)
            stack.callback(run, "umount", "-l", folder)
        Path("/run/containerd.toml").write_text("version = 2\n")
        stack.enter_context(_daemon("containerd", "--config=/run/containerd.toml"))
        (checkpoint := root / "cpu_manager_state").write_text('{"policyName":"none"}')
        (root / "config.yaml").write_text(json.dumps(config))
        fix = of_setting("kubelet-policy")

        config |= dict(re.findall(r'(cpuManagerPolicy|reservedSystemCPUs): "?([\w,-]+)', fix))
        for key in re.findall(r"\w+ReservedCgroup", fix):
            del config[key]
        words = re.findall(r"\w+-reserved", fix)
        config["enforceNodeAllocatable"] = [
            w for w in config.get("enforceNodeAllocatable", ["pods"]) if w not in words
        ]
        (root / "config.yaml").write_text(json.dumps(config))
        Path(re.search(r"remove (/\S+),", fix)[1]).unlink()
        wait_for(Path("/run/containerd/containerd.sock").exists, 120, "containerd")
        kubelet, log = stack.enter_context(_daemon(*command))
        wait_for(lambda: checkpoint.exists() or kubelet.poll() is not None, 240, "the kubelet")
        assert kubelet.poll() is None, log.read_text()[-3000:]
        time.sleep(1)
        left = [
            id
            for id in ("kubelet-policy", "kubelet-reserved", "pool-not-balanced")
            if of_setting(id)
        ]
        return Seen(fix=fix, checkpoint=json.loads(checkpoint.read_text()), left=left)


@contextmanager
def _daemon(*command):
    log = Path("/run", f"{Path(command[0]).name}.log")
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process, log
        finally:
            process.kill()
