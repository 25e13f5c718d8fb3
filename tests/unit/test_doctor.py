"""Each finding about a node, on a sysroot: one change makes it fire, and none keeps it quiet."""

import json
import shutil

import pytest

from ocishim import doctor
from ocishim.core.request import EXEC_CPUS, PATTERNS, TRANSITION
from ocishim.finding import Finding
from ocishim.node.host import Host

from ..support.bed import annotations, ocishim
from ..support.stubs import script
from ..support.sysroot import Sysroot

LAUNCHER = "usr/local/bin/ocishim-runc"
HANDLER = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes.rt'


class Node(Sysroot):
    """A healthy node with one placed container."""

    def __init__(self, path, launcher):
        super().__init__(path)
        self.boot("nohz_full=4-7 isolcpus=4-7", "4-7", "4-7")
        shutil.copy(launcher, self.write(LAUNCHER, ""))
        self.containerd(PATTERNS)
        self.write("var/lib/kubelet/config.yaml", "")
        self.container("definitive")
        self.write("sys/fs/cgroup/pod/c/cpu.max", "max 100000")

    def boot(self, cmdline, nohz_full, isolated=""):
        """The lists are what the kernel has in force. One with no `nohz_full` lacks the option."""
        self.write("proc/cmdline", cmdline)
        self.cpu_file("isolated", isolated)
        self.cpu_file("nohz_full", nohz_full or "")
        if nohz_full is None:
            (self.path / "sys/devices/system/cpu/nohz_full").unlink()

    def kernel(self, release):
        self.write("proc/sys/kernel/osrelease", release)

    def edit_launcher(self, old, new):
        file = self.path / LAUNCHER
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def containerd(self, passed, binary=f"/{LAUNCHER}"):
        self.write("etc/containerd/config.toml", 'version = 2\nimports = ["/etc/rt/*.toml"]')
        table = f"pod_annotations = {json.dumps(passed)}\noptions.BinaryName = '{binary}'"
        self.write("etc/rt/a.toml", f"[{HANDLER}]\n{table}")

    def container(
        self, mode, choice=None, *, cpus="4-7", cgroup="pod/c", binary=f"/{LAUNCHER}", notes=()
    ):
        id = cgroup.rpartition("/")[2]
        labels = [
            f"{key}={value}" for key, value in {**annotations(mode, choice), **dict(notes)}.items()
        ]
        state = {"init_process_pid": 9, "cgroup_paths": {"": f"/sys/fs/cgroup/{cgroup}"}}
        state["config"] = {"labels": [*labels, f"bundle=/{id}"]}
        self.write(f"run/containerd/runc/k8s.io/{id}/state.json", json.dumps(state))
        self.write(f"sys/fs/cgroup/{cgroup}/cpuset.cpus.effective", cpus)
        self.write(f"{id}/runtime", binary)

    def interrupt(self, cpu, affinity, source="PCI-MSIX 1-edge eth0-rx"):
        counts = " ".join("7" if number == cpu else "0" for number in range(8))
        header = " ".join(f"CPU{number}" for number in range(8))
        rows = [header, f" 24: {counts} {source}", f"LOC: {'9 ' * 8} Local timer"]
        self.write("proc/interrupts", "\n".join(rows))
        self.write("proc/irq/24/effective_affinity_list", str(cpu))
        self.write("proc/irq/24/smp_affinity_list", affinity)

    def kubelet(self, offer, config):
        self.edit_launcher('"shared_cpus": ""', f'"shared_cpus": "{offer}"')
        self.write("var/lib/kubelet/cpu_manager_state", '{"policyName":"static"}')
        self.write("var/lib/kubelet/config.yaml", config)

    def doctor(self, *args):
        result = ocishim("doctor", "--sysroot", self, "--json", *args, check=False)
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["ok"] else 1)
        return report

    def findings(self, *args):
        found = self.doctor(*args)["findings"]
        assert all(f["consequence"] and (f["mend"] or f["severity"] == "note") for f in found)
        return {f["id"]: f["severity"] for f in found if f["id"] != "promise"}


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    ocishim(
        "install", "--prefix", prefix, "--runtime", script(prefix / "r", "echo runc version 1.4.2")
    )
    return prefix / "bin/ocishim-runc"


@pytest.fixture
def node(tmp_path, launcher):
    return Node(tmp_path, launcher)


FIRES = [
    ("nohz-full-missing", "error", lambda n: n.boot("quiet", "(null)")),
    ("nohz-full-rejected", "error", lambda n: n.boot("nohz_full=4-8", "")),
    ("nohz-full-not-in-force", "warning", lambda n: n.cpu_file("nohz_full", "")),
    ("isolcpus-differs", "warning", lambda n: n.boot("nohz_full=4-7 isolcpus=2-7", "4-7", "2-7")),
    ("isolcpus-differs", "warning", lambda n: n.boot("nohz_full=4-7 isolcpus=5", "4-7", "5")),
    ("partition-differs", "warning", lambda n: n.write("sys/fs/cgroup/cpuset.cpus.isolated", "3")),
    ("cfs-unfairness", "warning", lambda n: n.kernel("4.8.0")),
    ("cfs-unfairness", "warning", lambda n: n.kernel("5.12.3")),
    ("runtime-limited", "warning", lambda n: n.edit_launcher("runc 1.4.2", "runc 1.2.8")),
    ("runtime-may-hang", "note", lambda n: n.edit_launcher("runc 1.4.2", "runc 1.4.1")),
    ("launcher-missing", "warning", lambda n: (n.path / LAUNCHER).unlink()),
    ("launcher-broken", "error", lambda n: n.edit_launcher('"python"', "")),
    ("launcher-stale", "warning", lambda n: n.edit_launcher('"version": "', '"version": "0.')),
    ("annotation-not-passed", "error", lambda n: n.containerd(PATTERNS[1:])),
    ("annotation-not-passed", "warning", lambda n: n.containerd([TRANSITION, *PATTERNS[2:]])),
    ("annotation-not-passed", "warning", lambda n: n.containerd([TRANSITION, EXEC_CPUS])),
    ("annotation-not-passed", "warning", lambda n: n.containerd(["*"])),
    ("containerd-no-handler", "warning", lambda n: n.containerd([], binary="runc")),
    ("containerd-unreadable", "warning", lambda n: n.write("etc/rt/a.toml", "[")),
    ("offer-not-reserved", "warning", lambda n: n.kubelet("3-4", 'reservedSystemCPUs: "0-3"')),
    ("bad-annotation", "error", lambda n: n.container("sometimes")),
    ("cfs-quota", "warning", lambda n: n.write("sys/fs/cgroup/pod/c/cpu.max", "400000 100000")),
    ("cfs-quota", "warning", lambda n: n.write("sys/fs/cgroup/pod/cpu.max", "400000 100000")),
    ("realtime-on-eligible", "error", lambda n: n.thread(cpu=4)),
    ("realtime-on-eligible", "warning", lambda n: n.thread(cpu=4, state="S")),
    ("busy-on-eligible", "warning", lambda n: n.thread(cpu=4, policy=0)),
    ("busy-on-eligible", "warning", lambda n: n.thread(cpu=4, policy=5)),
    ("container-unprotected", "warning", lambda n: n.container(None)),
    ("container-unprotected", "warning", lambda n: n.container(None, cpus="3-5")),
    ("container-bypasses", "warning", lambda n: n.container("definitive", binary="")),
    ("shared-cpus-missing", "warning", lambda n: n.container("definitive", "shared")),
    ("irq-on-isolated", "warning", lambda n: n.interrupt(cpu=5, affinity="5")),
    ("irq-on-isolated", "warning", lambda n: n.interrupt(5, "5", "GICv3  33 Level     uart-pl011")),
    ("irq-on-isolated", "warning", lambda n: n.interrupt(cpu=None, affinity="0-7")),
    ("isolcpus-rejected", "warning", lambda n: n.boot("nohz_full=4-7 isolcpus=4-9", "4-7")),
]
QUIET = {
    "healthy": lambda n: None,
    "offer reserved": lambda n: n.kubelet("1", "a: b\r\nreservedSystemCPUs: 0,1-3 # Mine.\r"),
    "offer reserved in JSON": lambda n: n.kubelet("1", '{"a": 1, "reservedSystemCPUs": "0-3"}'),
    "arm64's timer": lambda n: n.interrupt(5, "0-7", "GICv3  27 Level     arch_timer"),
    "arm64's counters": lambda n: n.interrupt(5, "0-7", "GICv3  23 Level     arm-pmu"),
    "arm64's guest timer": lambda n: n.interrupt(5, "0-7", "GICv3  30 Level     kvm guest ptimer"),
    "isolcpus for interrupts": lambda n: n.boot(
        "nohz_full=4-7 isolcpus=managed_irq,2-7 isolcpus=4-7", "4-7", "4-7"
    ),
    "partition inside": lambda n: n.write("sys/fs/cgroup/cpuset.cpus.isolated", "4-5"),
    "before the unfairness": lambda n: n.kernel("4.7.10"),
    "after the unfairness": lambda n: n.kernel("5.13.0"),
    "globs": lambda n: n.containerd(["org.opencontainers.*", "ocishim.*", "*/*"]),
    "loop on another CPU": lambda n: n.thread(cpu=5),
    "ordinary thread asleep": lambda n: n.thread(cpu=4, policy=0, state="S"),
    "busy housekeeping CPU": lambda n: (
        n.container("definitive", cpus="3-7"),
        n.thread(3, policy=0),
    ),
    "interrupt elsewhere": lambda n: n.interrupt(cpu=1, affinity="0-3"),
    "interrupt moved, and not fired since": lambda n: n.interrupt(cpu=5, affinity="1"),
    "the kubelet's pool": lambda n: n.container(None, cpus="0-5", cgroup="burstable/pod/c"),
    "kernel thread": lambda n: n.thread(cpu=4, flags=0x200000),
    "quota, not placed": lambda n: (
        n.container("definitive", cpus="0-1"),
        n.write("sys/fs/cgroup/pod/cpu.max", "1 2"),
    ),
}


@pytest.mark.parametrize(("id", "severity", "change"), FIRES, ids=[row[0] for row in FIRES])
def test_fires(node, id, severity, change):
    change(node)
    found = node.findings()
    if id in ("launcher-missing", "launcher-broken"):
        assert found.pop("container-unknown") == "warning"
    assert found == {id: severity}


@pytest.mark.parametrize("case", QUIET)
def test_quiet(node, case):
    QUIET[case](node)
    assert node.findings() == {}


def test_isolcpus_alone_names_the_fix_and_the_fix_works(node):
    node.boot("isolcpus=4-7", "", "4-7")
    report = node.doctor()
    assert not report["ok"]
    assert any("--isolated-from nohz_full,isolcpus" in f["mend"] for f in report["findings"])
    node.edit_launcher('"nohz_full"', '"nohz_full,isolcpus"')
    assert node.findings() == {"tick-on-isolated": "warning"}


@pytest.mark.parametrize(
    ("cmdline", "release", "words"),
    [
        ("nohz_full=4-7 isolcpus=4-7", "6.1.0", "In both modes"),
        ("nohz_full=4-7 isolcpus=nohz,domain,4-7", "6.1.0", "In both modes"),
        ("nohz_full=4-7 isolcpus=nohz,4-7", "6.1.0", "all of its start-up"),
        ("nohz_full=4-7", "6.12.0", "definitive touches no"),
        ("nohz_full=4-7", "6.1.0", "all of its start-up"),
    ],
)
def test_the_promise(node, cmdline, release, words):
    node.boot(cmdline, "4-7", "4-7" if words == "In both modes" else "")
    node.kernel(release)
    assert words in finding(node, "promise")["consequence"]


def test_the_promise_of_a_runc_that_does_not_clone_into_the_cgroup(node):
    node.boot("nohz_full=4-7", "4-7")
    node.kernel("6.1.0")
    node.edit_launcher("runc 1.4.2", "runc 1.3.6")
    assert "short window" in finding(node, "promise")["consequence"]


def test_a_kernel_that_can_not_stop_the_tick_drops_isolcpus_with_the_flag_nohz(node):
    node.boot("isolcpus=nohz,domain,3-7", None)
    node.edit_launcher('"nohz_full"', '"isolcpus"')
    assert node.findings() == {"isolcpus-rejected": "warning", "tick-on-isolated": "warning"}
    assert "CONFIG_NO_HZ_FULL" in finding(node, "isolcpus-rejected")["mend"]
    assert "In both modes" not in finding(node, "promise")["consequence"]


def test_an_isolcpus_that_contradicts_nohz_full_isolates_nothing(node):
    node.boot("nohz_full=4-7 isolcpus=nohz,domain,3-7", "4-7")
    node.kernel("6.1.0")
    assert node.findings() == {"isolcpus-rejected": "warning"}
    assert "all of its start-up" in finding(node, "promise")["consequence"]
    assert not Host(str(node.path)).isolation("isolcpus").cpus  # So CPU 3 may be offered.


def test_the_boot_list_in_the_partitions_summary_is_no_partition(node):
    node.boot("nohz_full=4-7 isolcpus=2-7", "4-7", "2-7")
    node.write("sys/fs/cgroup/cpuset.cpus.isolated", "2-7")
    assert node.findings() == {"isolcpus-differs": "warning"}


def test_a_list_that_leaves_housekeeping_to_absent_cpus_keeps_the_boot_cpu(node):
    node.cpu_file("possible", "0-15")
    node.boot("nohz_full=0-7 isolcpus=0-7", "1-7", "1-7")
    assert (node.doctor()["isolated"], node.findings()) == (
        "1-7",
        {"housekeeping-too-small": "warning"},
    )


def test_the_boot_cpu_keeps_its_tick(node):
    node.boot("nohz_full=0,4-7 isolcpus=0,4-7", "4-7", "0,4-7")
    assert node.findings() == {"tick-on-isolated": "warning"}
    assert "Leave CPU 0 to housekeeping" in finding(node, "tick-on-isolated")["mend"]


def test_a_kubelet_with_no_reserved_cpus(node):
    node.kubelet("1", "# reservedSystemCPUs: 0-3")
    assert node.findings() == {"offer-not-reserved": "warning", "kubelet-reserved": "warning"}


@pytest.mark.parametrize("count", range(4))
def test_the_worst_finding_is_about_tuning_only_if_no_other_is_left(count):
    found = [
        Finding("promise", "note", "", "", ""),
        Finding("irq-on-isolated", "warning", "", "", ""),
        Finding("container-unprotected", "warning", "", "", ""),
        Finding("bad-annotation", "error", "", "", ""),
    ]
    assert doctor.worst(found[: count + 1]) == (found[count] if count else None)


def finding(node, id):
    return next(f for f in node.doctor()["findings"] if f["id"] == id)


def test_a_rejected_isolcpus_is_not_called_missing(node):
    node.boot("nohz_full=4-7 isolcpus=domain,nohz,managed_irq:4-7", "4-7")
    assert "managed_irq:4-7" in finding(node, "isolcpus-rejected")["problem"]
    assert "rejects" in finding(node, "promise")["mend"]


@pytest.mark.parametrize("cmdline", ["quiet", "isolcpus=managed_irq,4-7 systemd.cpu_affinity=0-3"])
@pytest.mark.parametrize(("key", "cpus"), [("housekeeping", "0-3"), ("isolated", "4-7")])
def test_a_node_with_no_boot_flag_and_the_fix(node, cmdline, key, cpus):
    node.boot(cmdline, "")
    assert "--housekeeping" in finding(node, "nohz-full-missing")["mend"]
    node.edit_launcher(f'"{key}": ""', f'"{key}": "{cpus}"')
    node.edit_launcher('"nohz_full"', '""')
    assert node.findings() == {"tick-on-isolated": "warning", "balanced-isolated": "warning"}
    assert node.doctor()["isolated"] == "4-7"
    line = "nohz_full=4-7 isolcpus=domain,managed_irq,4-7 irqaffinity=0-3"
    assert line in ocishim("doctor", "--sysroot", node).stdout.splitlines()
    for what in (["c"], ["--cpuset", "5-7"]):
        report = json.loads(ocishim("explain", "--json", "--sysroot", node, *what).stdout)
        assert (report["isolated"], report["sources"][0]["origin"]) == ("4-7", f"--{key}")


@pytest.mark.parametrize(
    ("mode", "binary", "cause", "fix"),
    [
        (None, "", "containerd runs it with 'runc'", "runtimeClassName"),
        (None, "", "not through ocishim", "If it lacks the annotation"),
        (None, f"/{LAUNCHER}", "no annotation", "--auto"),
        ("", f"/{LAUNCHER}", "annotation is empty", "definitive"),
    ],
)
def test_the_cause_of_an_unprotected_container(node, mode, binary, cause, fix):
    node.container(mode, binary=binary)
    found = finding(node, "container-unprotected")
    assert (cause in found["problem"], fix in found["mend"]) == (True, True)


@pytest.mark.parametrize(
    ("release", "throttle", "server", "words"),
    [
        ("6.1.0", "950000", None, "real-time throttling"),
        ("6.1.0", "-1", None, "as long as it runs"),
        ("6.12.0", "-1", None, "only what the fair server"),
        ("6.12.0", "-1", "50000000", "only what the fair server"),
        ("6.12.0", "-1", "0", "as long as it runs"),
    ],
)
def test_how_long_an_exec_waits_behind_a_loop(node, release, throttle, server, words):
    node.kernel(release)
    node.write("proc/sys/kernel/sched_rt_runtime_us", throttle)
    for name, value in {"runtime": server, "period": "1000000000"}.items() if server else ():
        node.write(f"sys/kernel/debug/sched/fair_server/cpu4/{name}", value)
    node.thread(cpu=4)
    found = finding(node, "realtime-on-eligible")
    assert words in found["consequence"]
    assert "--shared-cpus" in found["mend"]


@pytest.mark.parametrize(
    ("release", "throttle", "group", "words"),
    [
        ("6.1.0", "1000000", None, "as long as it runs"),
        ("6.12.0", "950000", "", "as long as it runs"),
        ("6.12.0", "950000", "  .rt_runtime : 950.000000", "real-time throttling"),
        ("7.2.0", "1000000", "  .rt_runtime : 1000.000000", "as long as it runs"),
        ("6.12.0", "950000", None, "real-time throttling"),
    ],
)
def test_throttling_is_as_update_curr_rt_has_it(node, release, throttle, group, words):
    """`group` is what debugfs shows with CONFIG_RT_GROUP_SCHED; None if it does not say."""
    node.kernel(release)
    node.write("proc/sys/kernel/sched_rt_runtime_us", throttle)
    node.write("proc/sys/kernel/sched_rt_period_us", "1000000")
    if release != "6.1.0":
        node.write("sys/kernel/debug/sched/fair_server/cpu4/runtime", "0")
    if group is not None:
        node.write("sys/kernel/debug/sched/debug", f"rt_rq[0]:\n{group}\ndl_rq[0]:")
    node.thread(cpu=4)
    assert words in finding(node, "realtime-on-eligible")["consequence"]


def listed(node):
    return ocishim("list", "--sysroot", node).stdout.splitlines()[1]


def test_a_partition_that_crio_has_made_is_the_cause(node):
    node.container(
        "definitive", "shared", cpus="4", notes={"cpu-load-balancing.crio.io": "disable"}
    )
    node.write("run/containerd/runc/k8s.io/c/ocishim.shared", "offer=1 added=1")
    node.write("sys/fs/cgroup/pod/c/cpuset.cpus.partition", "isolated")
    node.thread(cpu=4)
    found = finding(node, "shared-cpus-missing")
    assert "cpu-load-balancing.crio.io" in found["problem"]
    for fix in (found["mend"], finding(node, "realtime-on-eligible")["mend"]):
        assert "cpu-shared.crio.io" in fix and "--shared-cpus" not in fix
    assert "(idle), unprotected" in listed(node)


def test_crios_exec_cpu_affinity_is_a_warning_about_the_container(node):
    node.container("definitive", "shared", cpus="1,4-7")
    node.write("c/config.json", json.dumps({"process": {"execCPUAffinity": {"initial": "4"}}}))
    assert node.findings() == {"exec-affinity-wins": "warning"}
    assert "exec_cpu_affinity" in finding(node, "exec-affinity-wins")["mend"]
    assert listed(node).endswith("4 (own)")


def test_the_text_has_a_map_and_fits_80_columns(node):
    node.thread(cpu=5)
    node.containerd([])
    lines = ocishim("doctor", "--sysroot", node, check=False).stdout.splitlines()
    assert lines[3].split() == list("....ERII")
    assert max(map(len, lines)) <= 80
    assert lines[-1] == "The node is set up to be quiet. Not all execs can be placed."


def test_the_last_line_counts_the_containers_whose_execs_are_placed(node):
    node.container("definitive", cpus="4-5")
    node.container(None, cpus="6-7", cgroup="pod/d")
    last = ocishim("doctor", "--sysroot", node).stdout.splitlines()[-1]
    assert (last.endswith("placed in 1 of 2 container(s)."), node.doctor()["quiet"]) == (True, True)


def test_a_large_machines_interrupts(node):
    header = " ".join(f"CPU{number}" for number in range(384))
    rows = [f"{irq}: {f'{irq == 1999:>10d} ' * 384} PCI-MSIX eth0-{irq}" for irq in range(2000)]
    assert node.write("proc/interrupts", "\n".join([header, *rows])).stat().st_size > 8 << 20
    assert "eth0-1999" in finding(node, "irq-on-isolated")["problem"]


def test_a_container_that_is_too_large_to_read_has_a_row_and_a_finding(node):
    node.container("definitive", notes={"large": "x" * (9 << 20)})
    assert node.findings() == {"container-unreadable": "warning"}
    assert "any CPU" in listed(node) and "over the limit" in listed(node)


def test_list_shows_own_and_shared_cpus_apart(node):
    node.container("definitive", "shared", cpus="1,4-7")
    node.write("run/containerd/runc/k8s.io/c/ocishim.shared", "offer=1 added=1")
    assert listed(node).split()[2:] == ["4-7", "1", "definitive", "1", "(shared)"]


@pytest.mark.parametrize(
    ("qos", "shares", "variables", "is_alone", "owns"),
    [
        ("", 4096, [], True, True),
        ("", 512, [], True, False),
        ("burstable/", 4096, [], True, False),
        ("burstable/", 2, ["DRA_CPUSET_0a1b=4-7"], True, True),
        ("", 4096, [], False, False),
    ],
    ids=["exclusive", "a fraction", "burstable", "a DRA claim", "beside the pool"],
)
def test_a_pool_that_is_all_isolated_owns_nothing(node, qos, shares, variables, is_alone, owns):
    node.container(None, cgroup=f"kubepods/{qos}pod/c")
    config = {"process": {"env": variables}, "linux": {"resources": {"cpu": {"shares": shares}}}}
    node.write("c/config.json", json.dumps(config))
    if not is_alone:
        node.container(None, cgroup="kubepods/besteffort/pod/other")
    assert node.findings() == ({"container-unprotected": "warning"} if owns else {})
