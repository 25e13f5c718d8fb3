"""What `doctor` and `configure tuned` advise on nodes that are set up in their own ways."""

import json
import os
import re

import pytest

from ocishim.tuning import tuned

from ..support.bed import ocishim, run
from ..support.parts import CHECKOUT, PYTHON
from ..support.tuned_node import CPU, LINE, QUIET, WITH_TUNED, Node

KUBELET = "var/lib/kubelet/config.yaml"
K3S, K3S_DROP_INS = "etc/rancher/k3s/config.yaml", "var/lib/rancher/k3s/agent/etc/kubelet.conf.d"
STRICT = '\ncpuManagerPolicyOptions:\n  strict-cpu-reservation: "true"'
CLOCKS = "sys/devices/system/clocksource/clocksource0/available_clocksource"
PARTITION = {"sys/fs/cgroup/cpuset.cpus.isolated": "4-7", f"{CPU}/isolated": ""}


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, cmdline=LINE)
    node.put(QUIET)
    return node


def found(node, *args):
    return {finding["id"]: finding for finding in node.findings(*args)}


def severities(node):
    return {id: finding["severity"] for id, finding in found(node).items()}


def boot_line(node, *args):
    return "".join(re.findall(r"(?m)^(?:nohz_full|isolcpus|tsc)=.*", node.configure(*args).stderr))


def test_ordinary_pods_on_isolated_cpus_keep_their_balancing(node):
    node.write(KUBELET, "reservedSystemCPUs: 0-3" + STRICT)
    line = LINE.replace("domain,", "")
    assert "isolcpus=managed_irq,4-7" in found(node)["pool-not-balanced"]["mend"]
    assert boot_line(node) == line and "may then move any task" in node.configure().stderr.replace(
        "\n# ", " "
    )
    node.put({"proc/cmdline": line, f"{CPU}/isolated": ""})
    assert severities(node) == {"balanced-isolated": "note"}
    assert (
        "domain," not in json.dumps(node.findings())
        and "booted with these" in node.configure().stderr
    )


def test_their_own_housekeeping_cpus_are_not_reserved_away(node):
    node.write(KUBELET, "reservedSystemCPUs: 0-1" + STRICT)
    assert (node.findings(), boot_line(node)) == ([], LINE)
    assert 'reservedSystemCPUs: "0-1"' in node.configure().stderr


@pytest.mark.parametrize(
    ("files", "removed"),
    [
        ({KUBELET: "kubeReservedCgroup: /runtime\nsystemReservedCgroup: '/system'"}, 2),
        ({KUBELET: '{"systemReservedCgroup": "/system", "kubeReservedCgroup": ""}'}, 1),
        ({KUBELET: "# kubeReservedCgroup: /runtime"}, 0),
        ({KUBELET: "", K3S: "kubelet-arg: [kube-reserved-cgroup=/runtime]"}, 1),
    ],
)
def test_the_kubelets_fix_removes_what_it_would_reject(node, files, removed):
    node.put(files)
    for text in (found(node)["kubelet-reserved"]["mend"], node.configure().stderr):
        assert text.count("ReservedCgroup") == removed


@pytest.mark.parametrize(("cpus", "ids"), [("0-3", set()), ("0-4", {"kubelet-reserved"})])
@pytest.mark.parametrize(
    "files",
    [
        {f"{K3S}.d/10-cpus.yaml": "kubelet-arg+:\n  - reserved-cpus={}"},
        {
            K3S: "kubelet-arg: [reserved-cpus=1]",
            f"{K3S}.d/a.yml": "kubelet-arg: ['reserved-cpus={}']",
        },
        {f"{K3S_DROP_INS}/20-cli-config-dir/cpus.conf": "reservedSystemCPUs: {}"},
        {K3S: 'kubelet-arg:\r\n- "config=/etc/k.yaml"\r', "etc/k.yaml": "reservedSystemCPUs: '{}'"},
    ],
    ids=["drop-in", "replacing drop-in", "subfolder", "named file"],
)
def test_where_k3s_has_its_reserved_cpus(node, files, cpus, ids):
    node.put({KUBELET: "", **{name: text.format(cpus) for name, text in files.items()}})
    findings = found(node)
    assert findings.keys() == ids and all(
        "isolated CPU 4" in f["problem"] for f in findings.values()
    )


def test_only_the_wrong_queues_are_steered(node):
    masks = {
        f"sys/class/net/eth0/queues/rx-{n}/rps_cpus": "ff" if n < 6 else "00" for n in range(9)
    }
    node.put(masks)
    node.follow(found(node)["rps-on-isolated"]["mend"])
    assert [(node.path / name).read_text().strip() for name in masks] == ["f"] * 6 + ["00"] * 3


def test_nohz_full_for_all_is_no_split(node):
    node.put({"proc/cmdline": "nohz_full=all", f"{CPU}/nohz_full": "1-7", f"{CPU}/isolated": ""})
    warnings = {id: f for id, f in found(node).items() if f["severity"] != "note"}
    assert warnings.keys() == {"housekeeping-too-small"}
    text = ocishim("doctor", "--sysroot", node, check=False).stdout + node.configure().stderr
    assert not re.search(r"isolcpus=\S*1-7|CPUAffinity=0$", text, re.MULTILINE)
    assert "The proposal is: isolated CPU 2-7" in text

    node.put(PARTITION)
    assert "nohz-full-differs" not in found(node, "--isolated-from=partition")
    assert "For isolated CPU 4-7" in node.configure().stderr and boot_line(node) == ""


@pytest.mark.parametrize(("cmdline", "line"), [("nohz_full=4-7", ""), ("quiet", "nohz_full=4-7")])
def test_a_partition_needs_no_isolcpus(node, cmdline, line):
    node.put({**PARTITION, "proc/cmdline": cmdline, f"{CPU}/nohz_full": "" if line else "4-7"})
    said = node.configure().stderr
    assert (boot_line(node), "isolcpus" in said, "reboot" in said) == (line, False, bool(line))
    assert line or severities(node) == {"managed-irq-on-isolated": "note"}


@pytest.mark.parametrize(
    ("flags", "words", "severity"),
    [
        ("constant_tsc nonstop_tsc", "", "warning"),
        ("constant_tsc nonstop_tsc tsc_adjust", "", None),
        ("constant_tsc nonstop_tsc tsc_adjust", " tsc=watchdog", "warning"),
        ("constant_tsc nonstop_tsc", " tsc=reliable", None),
        ("constant_tsc", "", "note"),
    ],
)
def test_the_watchdog_of_the_clock_is_ended_where_that_is_safe(node, flags, words, severity):
    node.put({CLOCKS: "tsc hpet", "proc/cpuinfo": f"processor: 0\nflags\t: fpu {flags}"})
    node.write("proc/cmdline", LINE + words)
    assert severities(node).get("clock-watchdog") == severity
    said = node.configure().stderr
    assert (
        ("tsc=nowatchdog" in boot_line(node))
        == ("goes wrong later" in said)
        == (severity == "warning")
    )


def test_it_says_what_this_node_can_not_have(node):
    run("sh", "-c", f"rm -r {node.path}/{CPU}/cpu*/cpufreq {node.path}/{CPU}/nohz_full")
    said = node.configure("--power").stderr
    assert "no scaling_governor, so --power" in said and "lacks CONFIG_NO_HZ_FULL" in said
    assert "nohz_full" not in boot_line(node)


def test_the_proposal_reads_the_kinds_of_core(tmp_path):
    (node := Node(tmp_path, cmdline="quiet")).write("sys/devices/cpu_atom/cpus", "4-7")
    assert re.search(r"isolated CPU 1-3,.*\n.*\n#   CPU 4-7: efficiency", node.configure().stderr)
    (tmp_path / "sys/devices/cpu_atom/cpus").unlink()
    node.put({f"{CPU}/cpu{n}/cpu_capacity": "446" if n < 4 else "1024" for n in range(8)})
    assert "isolated CPU 4-7," in node.configure().stderr


@pytest.mark.parametrize("value", ["-", "", '""'])
def test_a_ban_list_that_bans_nothing(node, value):
    node.write("proc/2/environ", f"IRQBALANCE_BANNED_CPULIST={value}\0")
    assert "IRQBALANCE_BANNED_CPULIST=4-7" in found(node)["irqbalance"]["mend"]


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("9 0 0 0 0 0 0 0 ARMCTRL-level 41 Edge dwc_otg, dwc_otg_pcd", set()),
        ("0 0 0 0 9 0 0 0 ARMCTRL-level 41 Edge dwc_otg", {"irq-on-isolated"}),
        ("0 0 0 0 9 0 0 0 PCI-MSIX 3-edge mpi3mr0-msix3", set()),
    ],
)
def test_no_command_for_an_interrupt_that_the_kernel_will_not_move(node, line, ids):
    header = " ".join(f"CPU{n}" for n in range(8))
    node.put({"proc/interrupts": f"{header}\n24: {line}", "proc/irq/24/smp_affinity_list": "0-7"})
    assert found(node).keys() == ids and "echo" not in json.dumps(node.findings())


def test_a_kept_interrupt_is_the_workloads(node):
    node.put(
        {**WITH_TUNED, "proc/irq/24/smp_affinity_list": "5", "etc/tuned/active_profile": "stock"}
    )
    before = node.files()
    said = node.configure("--write", "--keep-irq", "eth0-*", "--keep-irq=ecat").stdout
    assert (
        "no interrupt fits --keep-irq ecat" in said and "isolated_cores: nothing in place" in said
    )
    node.write("etc/tuned/active_profile", "ocishim")
    assert "--banirq=24" in found(node).pop("irqbalance-moves-kept")["mend"]
    node.write("proc/2/cmdline", "irqbalance\0--banirq=24\0")
    assert node.findings() == [] and os.access(
        node.path / "etc/tuned/ocishim/interrupts.sh", os.X_OK
    )
    node.configure("--write")
    assert found(node).keys() == {"irq-on-isolated"}
    node.configure("--write", "--keep-irq=eth0-rx")
    node.write("etc/tuned/active_profile", "stock")
    (node.path / "proc/2/cmdline").unlink()
    node.configure("--undo")
    assert node.files() == before


@pytest.mark.parametrize("options", [("--keep-irq=eth?-*",), ()])
def test_the_script_moves_the_others_and_puts_them_back(node, options):
    """A base with irq_process=false needs it too."""
    node.put({**WITH_TUNED, "usr/lib/tuned/plain/tuned.conf": "[scheduler]\nirq_process=false"})
    lists = {"24": "5", "25": "1,3-4", "26": "1", "27": "7"}
    node.put({f"proc/irq/{n}/smp_affinity_list": text for n, text in lists.items()})
    node.put({"proc/irq/24/eth0-rx/x": "", "proc/irq/27/nvme0q0/x": ""})
    node.configure("--write", *options)
    text = (node.path / "etc/tuned/ocishim/interrupts.sh").read_text()
    script = re.sub("/(proc|run)/", rf"{node.path}/\1/", text)

    def after(verb):
        run("sh", "-c", script, "sh", verb)
        return {
            n: (node.path / f"proc/irq/{n}/smp_affinity_list").read_text().strip() for n in lists
        }

    assert after("start") == {"24": "5" if options else "0-3", "25": "0-3", "26": "1", "27": "0-3"}
    assert after("stop") == lists


def test_what_the_site_has_turned_off_or_given_a_priority_stays(node):
    ovs = "group.ovs=0:f:50:0x3:ovs-vswitchd"
    node.put({**WITH_TUNED, "etc/tuned/active_profile": "site"})
    node.write("etc/tuned/site/tuned.conf", "[main]\ninclude=stock\n[scheduler]\nenabled=false")
    assert "scheduler" not in tuned.parse(node.configure().stdout)
    node.write("etc/tuned/site/tuned.conf", f"[main]\ninclude=stock\n[scheduler]\n{ovs}")
    result = node.configure()
    assert tuned.parse(result.stdout)["scheduler"] == {
        "ps_blacklist": ".*",
        "isolated_cores": "4-7",
    }
    assert "[scheduler] ps_blacklist: .* in place of .*pmd.*" in result.stderr


def test_a_profile_after_ours_is_not_included_and_wins(node):
    node.put({**WITH_TUNED, "etc/tuned/mine/tuned.conf": "[sysctl]\nvm.stat_interval=7"})
    node.configure("--write", "--node-wide")
    node.write("etc/tuned/active_profile", "ocishim mine")
    result = node.configure("--node-wide")
    assert ("include=plain\n" in result.stdout, "stat_interval" in result.stdout) == (True, False)
    assert "vm.stat_interval is left to the profile mine" in result.stderr
    assert "tuned-adm profile plain mine" in node.configure("--undo", check=False).stderr


@pytest.mark.parametrize(
    "files",
    [
        {"etc/tuned/post_loaded_profile": "ocishim"},
        {
            "etc/tuned/a/tuned.conf": "[main]\ninclude=plain,\n  ocishim",
            "etc/tuned/active_profile": "a",
        },
        {"etc/tuned/ppd.conf": "[profiles]\nbalanced=ocishim"},
    ],
)
def test_undo_is_refused_wherever_the_profile_is_named(node, files):
    node.put(WITH_TUNED)
    node.configure("--write")
    node.put(files)
    before, result = node.files(), node.configure("--undo", check=False)
    assert (result.returncode, "take ocishim out of" in result.stderr) == (2, True)
    assert node.files() == before


def test_a_post_loaded_profile_that_moves_threads(node):
    node.put({**WITH_TUNED, "etc/tuned/post_loaded_profile": "stock"})
    assert "In [scheduler] of /usr/lib/tuned/stock/" in found(node)["tuned-moves-threads"]["mend"]


def test_with_tuned_ppd_the_profile_does_not_last_by_itself(node):
    node.put({**WITH_TUNED, "proc/irq/default_smp_affinity": "ff"})
    assert "at each boot" in found(node)["irq-default"]["mend"]
    node.put({"etc/tuned/ppd.conf": "[profiles]\nbalanced=plain", "proc/3/comm": "tuned-ppd"})
    assert "at each boot" not in found(node)["irq-default"]["mend"]
    assert "in place of plain in /etc/tuned/ppd.conf" in node.configure("--write").stdout


CHAIN = {f"etc/tuned/p{n}/tuned.conf": f"[main]\ninclude=p{n + 1}" for n in range(1200)}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"etc/tuned/tuned-main.conf": "profile_dirs = ,"}, "names no folder"),
        ({**CHAIN, "etc/tuned/active_profile": "p0"}, "over 100"),
        ({"usr/lib/tuned/plain/tuned.conf": "[main]\nno value"}, "not valid INI"),
    ],
)
def test_a_config_that_tuned_could_not_use_gets_one_line(node, files, words):
    node.put(WITH_TUNED | files)
    result = node.configure(check=False)
    assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (2, 1, True)
    assert words in found(node)["audit-incomplete"]["problem"]


def test_blanks_in_an_include_change_nothing(node):
    node.put({**WITH_TUNED, "etc/tuned/active_profile": "site"})
    node.write("etc/tuned/site/tuned.conf", f"[main]\ninclude=plain{' ' * 200_000},stock")
    assert found(node).keys() == {"tuned-moves-threads"}


def test_endless_interrupts(node):
    (node.path / "proc/interrupts").unlink()
    (node.path / "proc/interrupts").symlink_to("/dev/zero")
    assert found(node).keys() == {"audit-incomplete"}
    last = ocishim("doctor", "--sysroot", node).stdout.splitlines()[-1]
    assert last.startswith("Whether the node is quiet is unknown.")


def test_a_thousand_cpus_and_ten_thousand_interrupts_take_little_memory(tmp_path):
    node = Node(tmp_path, cpus=1024, cmdline="nohz_full=64-1023")
    rows = (f"{n}: {'0 ' * 1024} PCI-MSIX 1-edge eth0-{n}" for n in range(30, 10_030))
    node.write("proc/interrupts", "\n".join([" ".join(f"CPU{n}" for n in range(1024)), *rows]))
    node.put({f"proc/irq/{n}/smp_affinity_list": "0-1023" for n in range(30, 10_030)})
    code = "import atexit; from ocishim import cli, node; import ocishim.node.procfs as p\n"
    code += "atexit.register(lambda: print(p.status('self', 'VmHWM')[0])); cli.main()"
    text = run(PYTHON, "-Bc", code, "doctor", "--sysroot", node, cwd=CHECKOUT, text=True).stdout
    assert "$(seq 30 10029)" in text and int(text.split()[-1]) < 100 << 10


def test_a_real_time_thread_whose_memory_is_not_locked(node):
    node.thread(cpu=5)
    for locked, ids in ((0, {"memory-not-locked"}), (4, set())):
        node.write("proc/10/status", f"Name:\tpoll\nVmLck:\t{locked} kB\nCpus_allowed_list:\t5")
        assert found(node).keys() == ids
        last = ocishim("doctor", "--sysroot", node).stdout.splitlines()[-1]
        assert last.startswith(
            "The node is not quiet." if ids else "The node is set up to be quiet."
        )
