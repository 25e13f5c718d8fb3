"""What a task has done, in an operator's words, when the kernel runs a function for it. Pure."""

from __future__ import annotations

from typing import NamedTuple

from ..tuning import fixes
from ..tuning.fix import Fix
from . import tick
from .who import Sender

MSR_READS = ("rdmsr", "__rdmsr_on_cpu", "__rdmsr_safe_on_cpu", "__rdmsr_safe_regs_on_cpu")
STAT_REFRESH = "refresh_vm_stats"


class Act(NamedTuple):
    did: str
    fix: Fix | None = None


_DROP = Act("dropped the page cache", fixes.KEEP_CACHES)
_COMPACT = Act("compacted memory", fixes.SPARE_LOCKED_PAGES)
_RECLAIM = Act("reclaimed memory, as the node or a cgroup ran short of it", fixes.RELIEVE_MEMORY)
# These acts share their mechanisms, but each has counters of its own in /proc/vmstat.
COUNTERS = {
    "drop_pagecache": _DROP,
    "drop_slab": _DROP,
    "compact_migrate_scanned": _COMPACT,
    "pgsteal_direct": _RECLAIM,
}
_OF_MEMORY = {
    "flush_tlb_func": "moved or unmapped pages of a process on this CPU",
    "lru_add_drain_per_cpu": "had this CPU's page lists drained, as dropping or moving pages does",
    "invalidate_bh_lru": "had this CPU's block buffers dropped, as unmounting a disk does",
    "drain_local_pages_wq": "had this CPU's free pages drained, as a large allocation does",
    "drain_local_stock": "had this CPU's memory charges returned, as a cgroup's limit or end does",
}
_BY_KERNEL_THREAD = {
    "kcompactd": _COMPACT,
    "kswapd": _RECLAIM,
    "khugepaged": Act("made huge pages"),
    "ksmd": Act("merged equal pages"),
}
_LOAD = Act("loaded or removed a module", fixes.LOAD_EARLY)
_PATCH = Act(
    "switched a feature of the kernel's, such as a tracepoint, a BPF program or a static key, for "
    "which the kernel patched its code",
    fixes.PATCH_EARLY,
)
_UNMAP = Act("had kernel memory unmapped, as the end of a thread, a module or a BPF program does")
_OF_KERNEL_TEXT = {
    "do_sync_core": _PATCH,
    "do_flush_tlb_all": _UNMAP,
    "do_kernel_range_flush": _UNMAP,
}
_PERF = Act("used this CPU's perf events", fixes.PERF_ELSEWHERE)
_OTHERS = {
    **dict.fromkeys(MSR_READS, Act("read an MSR of this CPU")),
    STAT_REFRESH: Act("read or wrote /proc/sys/vm/stat_refresh"),
    "vmstat_update": Act("had this CPU's memory statistics summed up"),
    "tlb_remove_table_smp_sync": Act("removed a page table"),
    "remote_function": _PERF,
    "event_function": _PERF,
    "__perf_event_read": Act("read this CPU's perf counters", fixes.PERF_ELSEWHERE),
    "sched_ttwu_pending": Act("woke a task on this CPU"),
    "scheduler_ipi": Act("made this CPU switch tasks"),
    tick.KICK: Act("made this CPU look whether its tick must run"),
    "hrtimer_wakeup": Act("slept with a timeout"),
}
_OF_OWNER = {
    "flush_tlb_func": Act("changed page tables that this CPU uses"),
    "net_rx_action": Act("sent packets, which the kernel delivers on the sender's CPU"),
    **dict.fromkeys(("sched_ttwu_pending", "scheduler_ipi", ""), Act("slept, and was woken")),
}


def of(function: str, sender: Sender | None, risen: frozenset[str] = frozenset()) -> Act:
    """`risen` are those of `COUNTERS` that have risen during the watch."""
    name = sender.name.rstrip("0123456789") if sender else ""
    if sender and sender.is_owner and function in _OF_OWNER:
        return _OF_OWNER[function]
    if sender and sender.is_kernel and name in _BY_KERNEL_THREAD:
        return _BY_KERNEL_THREAD[name]
    if function in _OF_KERNEL_TEXT:
        return _LOAD if name in ("modprobe", "insmod", "rmmod") else _OF_KERNEL_TEXT[function]
    if function not in _OF_MEMORY:
        return _OTHERS.get(function) or Act(f"asked for {function or 'it'}")
    if not (acts := list(dict.fromkeys(COUNTERS[key] for key in COUNTERS if key in risen))):
        return Act(_OF_MEMORY[function])
    # The counters are the node's, so they can't tell whose act it was.
    guess = " or ".join(act.did for act in acts)
    return Act(f"has likely {guess}, and so {_OF_MEMORY[function].partition(',')[0]}", acts[0].fix)
