"""For any topology, the kernel accepts the proposed split, and doctor then passes the node."""

import math
import re
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ocishim import cpulist, doctor
from ocishim.cli import configure
from ocishim.cpulist import render
from ocishim.node.host import Host
from ocishim.tuning.setting import from_hex, to_hex

from ..support.sysroot import Sysroot


@st.composite
def topologies(draw):
    """Return the cores of each NUMA node, and the number of CPUs that are possible but absent."""
    sizes = draw(st.lists(st.integers(0, 20), min_size=1, max_size=4).filter(lambda s: max(s) > 1))
    threads, total = draw(st.sampled_from([1, 2, 4])), sum(sizes)
    are_adjacent = draw(st.booleans())
    cores = [
        {core * threads + n if are_adjacent else core + n * total for n in range(threads)}
        for core in draw(st.permutations(range(total)))
    ]
    nodes = [[cores.pop() for _ in range(size)] for size in sizes]
    return nodes, draw(st.integers(0, 8))


def boot(line, present):
    """`housekeeping_setup` and `tick_nohz_init`, written apart from the product's reading."""
    masks = {}
    for name, value in (word.split("=") for word in line.split()):
        flags = re.findall("[a-z_]+", value) or [name]
        cpus = cpulist.parse(value.lstrip("abcdefghijklmnopqrstuvwxyz_,"))
        assert cpus and cpus < present and not masks.keys() & flags
        masks.update(dict.fromkeys(flags, cpus))
    assert masks.keys() == {"nohz_full", "domain", "managed_irq", "irqaffinity"}
    assert 0 not in masks["nohz_full"]
    return masks


def lay_out(node, nodes, absent):
    present = frozenset(cpu for cores in nodes for core in cores for cpu in core)
    node.cpu_file("possible", f"0-{len(present) - 1 + absent}")
    for name, text in {
        "present": render(present),
        "online": render(present),
        "nohz_full": "",
    }.items():
        node.cpu_file(name, text)
    node.write("sys/devices/system/node/online", f"0-{len(nodes) - 1}")
    for number, cores in enumerate(nodes):
        node.write(f"sys/devices/system/node/node{number}/cpulist", render(set().union(*cores)))
        for core in cores:
            for cpu in core:
                node.cpu_file(f"cpu{cpu}/topology/thread_siblings_list", render(core))
    return present


@settings(max_examples=60)
@example(([[{core} for core in range(17)], [{core} for core in range(17, 33)]], 0))
@given(topologies())
def test_the_proposal_boots_and_passes(topology):
    with tempfile.TemporaryDirectory() as folder:
        present = lay_out(node := Sysroot(folder, 1, cmdline="quiet"), *topology)
        with redirect_stdout(StringIO()), redirect_stderr(rest := StringIO()):
            configure.main(["tuned", "--sysroot", folder])
        lines = rest.getvalue().splitlines()
        masks = boot(line := next(one for one in lines if one.startswith("nohz_full=")), present)
        isolated, housekeeping = masks["nohz_full"], masks["irqaffinity"]
        assert housekeeping == present - isolated
        assert len(housekeeping) > 1 or len(present) < 4
        for cores in filter(None, topology[0]):
            first_in_16 = sorted(cores, key=min)[: math.ceil(len(cores) / 16)]
            kept = sorted((core for core in cores if core <= housekeeping), key=min)
            assert kept[: len(first_in_16)] == first_in_16 and len(kept) <= max(2, len(first_in_16))
            assert all(core <= housekeeping or core <= isolated for core in cores)

        # What the kernel sets up from that line, and what the operator pastes.
        others = present - masks["domain"]
        files = {
            "proc/cmdline": line,
            "sys/devices/system/cpu/nohz_full": render(isolated),
            "sys/devices/system/cpu/isolated": render(masks["domain"]),
            "sys/fs/cgroup/cpuset.cpus.isolated": render(masks["domain"]),
            "sys/devices/virtual/workqueue/cpumask": to_hex(others),
            "proc/interrupts": "CPU0\n24: 0 PCI-MSIX 1-edge eth0\n25: 0 PCI-MSIX 2-edge nvme0q1",
            "proc/irq/24/smp_affinity_list": render(housekeeping),
            "proc/irq/25/smp_affinity_list": render(present),
            "proc/irq/default_smp_affinity": to_hex(housekeeping),
            "proc/1/comm": "systemd",
            "proc/1/status": f"Cpus_allowed_list:\t{render(others)}",
            "var/lib/kubelet/cpu_manager_state": '{"policyName":"static"}',
            "var/lib/kubelet/config.yaml": "\n".join(lines),
        }
        for name, text in files.items():
            node.write(name, text)
        host = Host(folder)
        sources = [host.isolation("nohz_full")]
        assert sources[0].cpus == isolated
        assert list(doctor.kernel.isolation(host, sources, isolated)) == []
        assert list(doctor.quiet.audit(host, isolated, set())) == []


@given(st.frozensets(st.integers(0, 300)))
def test_a_mask_is_in_the_kernels_words_of_32_bits(cpus):
    text = to_hex(cpus)
    assert from_hex(text) == cpus and re.fullmatch(r"[0-9a-f]{1,8}(,[0-9a-f]{8})*", text)
