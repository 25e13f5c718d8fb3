"""A sysroot of a node that is quiet, on which to try the audit and the profile for tuned."""

import json
import re

from ocishim.node.host import Host
from ocishim.tuning import tuned

from .bed import ocishim, run
from .sysroot import Sysroot

LINE = "nohz_full=4-7 isolcpus=domain,managed_irq,4-7 irqaffinity=0-3"
CPU = "sys/devices/system/cpu"
RPS = "sys/class/net/eth0/queues/rx-0/rps_cpus"
QUIET = {
    f"{CPU}/nohz_full": "4-7",
    f"{CPU}/isolated": "4-7",
    "proc/interrupts": "CPU0\n24: 0 PCI-MSIX 1-edge eth0-rx\n25: 0 PCI-MSIX 2-edge nvme0q2",
    "proc/irq/24/smp_affinity_list": "0-3",
    "proc/irq/25/smp_affinity_list": "2-5",
    "proc/irq/default_smp_affinity": "00000000,0000000f",
    "proc/sys/kernel/watchdog_cpumask": "0-3",
    "proc/sys/kernel/timer_migration": "1",
    "proc/sys/vm/stat_interval": "120",
    "proc/cpuinfo": "processor: 0\nflags\t: constant_tsc nonstop_tsc",
    "proc/1/comm": "systemd",
    "proc/1/status": "Name:\tsystemd\nCpus_allowed_list:\t0-3",
    "proc/2/comm": "irqbalance",
    "sys/devices/virtual/workqueue/cpumask": "0f",
    RPS: "00",
    "sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]",
    "sys/devices/system/clocksource/clocksource0/current_clocksource": "tsc",
    **{f"{CPU}/cpu{cpu}/cpufreq/scaling_governor": "performance" for cpu in range(8)},
    **{f"{CPU}/cpu{cpu}/power/pm_qos_resume_latency_us": "0" for cpu in range(8)},
    "var/lib/kubelet/cpu_manager_state": '{"policyName":"static"}',
    "var/lib/kubelet/config.yaml": "reservedSystemCPUs: 0-3",
}
STOCK = (
    "[main]\ninclude=plain\n[scheduler] # Its own.\nisolated_cores=${cores}\nps_blacklist=.*pmd.*"
)
WITH_TUNED = {
    "etc/tuned/tuned-main.conf": "daemon = 1",
    "usr/lib/tuned/plain/tuned.conf": "[main]\nsummary=Plain",
    "usr/lib/tuned/stock/tuned.conf": STOCK,
    "etc/tuned/active_profile": "plain",
}


class Node(Sysroot):
    def put(self, files):
        for name, text in files.items():
            self.write(name, text)

    def findings(self, *args):
        """Return those that are not about ocishim's own set-up."""
        report = json.loads(
            ocishim("doctor", "--sysroot", self, "--json", *args, check=False).stdout
        )
        return [one for one in report["findings"] if not one["id"].startswith("launcher")]

    def configure(self, *args, **options):
        return ocishim("configure", "tuned", "--sysroot", self, *args, **options)

    def follow(self, fix):
        for command in re.findall(r"`((?:echo|for) .*?)`", fix):
            run("sh", "-c", re.sub(r" /(proc|sys)/", rf" {self.path}/\1/", command))

    def loaded(self):
        return tuned.load(Host(str(self.path)), ["ocishim"])

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}
