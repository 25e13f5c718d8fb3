"""Adds shared CPUs to a container's cpuset, takes them away, and sees its changes through.

The cpuset is widened last, once the workload's view and masks leave those CPUs out. Each change is
noted before it is made, so that the next call can finish one that was cut short.
"""

from __future__ import annotations

import posix

from ...core import kernels, shared_masks
from ...core.shared import CHANGE_NOTE, NOTE, Obstacle, Sharing, can_share
from ...core.shared_masks import CpusetChange
from ...cpulist import NO_CPUS, Cpus
from ...node import cgroup, files, procfs
from ...node.container import Container
from ...node.shared import mount, view
from ...node.shared.cpuset import Cpuset
from ..notes import Notes

EACCES = 13
MOST_LOOKS = 20  # A tenant's forks must not hold the call up. doctor reports what is missed.
LOCK_SECONDS = 10.0  # Seconds to wait for the lock. A call that is stuck must not stop all others.


class SharedCpus:
    """Use it only while `notes` is locked."""

    def __init__(self, cpuset: Cpuset, notes: Notes, isolated: Cpus) -> None:
        self.cpuset = cpuset
        self.notes = notes
        self.isolated = isolated
        self.state = Sharing.from_line(notes.read(NOTE))
        self.rootfs = ""  # In the hook: the container's root as the node sees it.
        self.labels = ("", "")  # For SELinux: that of its mounts, and that of its process.

    @classmethod
    def of(cls, container: Container, notes: Notes, isolated: Cpus) -> SharedCpus:
        shared = cls(Cpuset.of(container), notes, isolated)
        shared.labels = view.labels_in(container.config)
        return shared

    def put_right(self) -> None:
        """Finish what an earlier call has left, and follow what others have done to the cpuset."""
        if noted := self.notes.read(CHANGE_NOTE):
            self.finish(CpusetChange.from_json(noted))
        cpus, added = self.cpuset.cpus(), self.state.added
        is_anothers_list = self.state.own not in (NO_CPUS, cpus - added)
        if added and self.cpuset.is_exclusive():
            self.withdraw("partition")
        elif added and not self._has_readable_view():
            self.withdraw("selinux")
        elif not (is_anothers_list and cpus & added):
            self._refresh_view()
        elif can_share(cpus - added, self.isolated):
            self._follow_new_list()
        else:
            self.finish(self.begin(NO_CPUS), has_succeeded=True)  # They are its own now.

    def take_up(self, offer: Cpus) -> None:
        """Widen a running container's cpuset, unless that has been tried already."""
        self.put_right()
        self.state.offer = self.state.offer or offer
        # The note comes first, so that an update follows whatever a kill leaves.
        if not self.state.why and self._save(self.state.added):
            self.widen({})

    def begin(self, new: Cpus, own: Cpus = NO_CPUS) -> CpusetChange:
        """Prepare for an update to the list `own`, with `new` added to that."""
        change, host = self._change(new), self.cpuset.host
        if kernels.remembers_affinity(host.release()):
            housekeeping = self.cpuset.allowed() - self.isolated
            change.spare = shared_masks.spare_cpu(change, own, housekeeping)
        self._note(change)
        if change.spare:
            self.cpuset.write(change.cpuset | change.spare)
            masks = self.cpuset.masks()
            self.cpuset.write(change.cpuset)
            change.masks, change.unpinned = masks, change.unpinned | change.spare
            change.spare = NO_CPUS
            self._note(change)
        return change

    def finish(self, change: CpusetChange, *, has_succeeded: bool = False) -> None:
        if change.spare and self.cpuset.cpus() == change.cpuset | change.spare:
            self.cpuset.write(change.cpuset)
        # An update that has failed may have got as far as the cpuset.
        if has_succeeded or self.cpuset.cpus() != change.cpuset or self.state.added == change.new:
            self._save(change.new)  # First: the cpuset alone may not show that it got this far.
            self._restore_masks(change)
        if change.new - change.cpuset and change.new <= self.cpuset.cpus():
            self._tell_systemd_or_undo(change)  # `_add` was cut short.
        self._refresh_view()
        self.widen({tid: mask for tid, mask in change.masks.items() if mask < change.unpinned})

    def widen(self, pins: dict[int, Cpus]) -> None:
        """Take up the offer if that is safe, or else note why not.

        `pins` are the masks of threads that had pinned themselves before an update. Such a pin
        may be all of the new cpuset.
        """
        try:
            if can_share(self.cpuset.cpus(), self.isolated):
                self._add(self.cpuset.usable(self.state.offer - self.isolated), pins)
        except Obstacle as obstacle:
            self._save(self.state.added, obstacle.key)
            self._refresh_view()
        self.notes.remove(CHANGE_NOTE)

    def withdraw(self, why: str) -> None:
        """Leave the container as the bare runtime would have made it."""
        if self.state.added:
            change = self.begin(NO_CPUS)
            self.cpuset.write(change.cpuset - change.old)
            self._restore_masks(change)
            self.cpuset.tell_systemd(change.cpuset - change.old)
        self._save(NO_CPUS, why)
        self._refresh_view()
        self.notes.remove(CHANGE_NOTE)

    def _add(self, added: Cpus, pins: dict[int, Cpus]) -> None:
        """A workload that is starting pins its threads meanwhile, so no slow step comes between
        the look at a mask and the write that would lose it."""
        self._mount_view(added)
        own, others = self.cpuset.effective(), self.cpuset.host.possible - added
        try:
            # Kernels since 6.2 then never let the workload onto them.
            for tid in self.cpuset.threads():
                _keep_off(tid, own, others, pins.get(tid, NO_CPUS))
        except OSError as error:
            raise self._obstacle(error, "refused") from None
        change = self._change(added)
        self._note(change)
        if not self._save(added):
            raise Obstacle("view")
        try:
            self.cpuset.write(change.cpuset | added)
        except OSError as error:
            raise self._obstacle(error, "refused") from None
        finally:
            self._restore_masks(change)
        if not self._tell_systemd_or_undo(change):
            raise Obstacle("systemd")

    def _tell_systemd_or_undo(self, change: CpusetChange) -> bool:
        """Return whether the added CPUs stay."""
        try:
            self.cpuset.tell_systemd(change.cpuset | change.new)
            return True
        except (OSError, Obstacle):
            self.cpuset.write(change.cpuset)
            self._restore_masks(change)
            return False

    def _follow_new_list(self) -> None:
        """Another's write has kept the added CPUs, and the kernel may have given them to all."""
        added, everything = self.state.added, self.cpuset.effective()
        for tid, mask in self.cpuset.masks().items():
            if mask == everything:
                procfs.pin(tid, self.cpuset.host.possible - added)
        self._save(added)
        self._refresh_view()

    def _change(self, new: Cpus) -> CpusetChange:
        old, cpuset = self.state.added, self.cpuset
        unpinned = cpuset.effective() - old
        return CpusetChange(cpuset.cpus(), old, new, cpuset.masks(), unpinned)

    def _note(self, change: CpusetChange) -> None:
        self.notes.replace(CHANGE_NOTE, change.to_json() + "\n")

    def _save(self, added: Cpus, why: str = "") -> bool:
        self.state = Sharing(self.state.offer, added, why, self.cpuset.cpus() - added)
        return self.notes.replace(NOTE, self.state.to_line() + "\n")

    def _restore_masks(self, change: CpusetChange) -> None:
        """A thread that is born meanwhile has its parent's mask, so look until none is wrong."""
        cpuset, possible, done = self.cpuset.effective(), self.cpuset.host.possible, set()
        for _ in range(MOST_LOOKS):
            wanted = {}
            for tid, now in self.cpuset.masks().items():
                if tid not in done:
                    before = _before(change, tid) or now
                    wanted[tid] = shared_masks.mask_after(change, before, now, cpuset, possible)
            if not any(wanted.values()):
                return
            for tid, mask in wanted.items():
                procfs.pin(tid, mask)
                done.add(tid)

    def _has_readable_view(self) -> bool:
        state_dir = self.notes.state_dir
        try:
            if view.lacks_label(state_dir, self.labels[0]):
                for name in view.names(self.cpuset.host):
                    view.label(f"{state_dir}/{view.PREFIX}{name}", *self.labels)
        except OSError:
            return False
        return True

    def _refresh_view(self) -> None:
        """A container has the view for as long as it has added CPUs."""
        added = self.state.added
        try:
            for name, text in self._view(added).items():
                path = f"{self.notes.state_dir}/{name}"
                if files.exists(path):
                    view.rewrite(path, text)
                    if not added:
                        mount.uncover(self.notes.init_pid, path)
                elif added:  # The container is from a release that had no view.
                    self._mount_view(added)
        except (OSError, Obstacle):
            pass

    def _mount_view(self, added: Cpus) -> None:
        host, state_dir = self.cpuset.host, self.notes.state_dir
        try:
            for name, text in self._view(added).items():
                self.notes.add(name, text)
                view.rewrite(path := f"{state_dir}/{name}", text)
                posix.chmod(path, 0o444)
                view.label(path, *self.labels)
            if self.notes.init_pid not in self.cpuset.threads():
                raise Obstacle("view")  # The container has stopped, and that pid may be another's.
            sources = {
                f"{host.sysroot}{folder}/{name}": f"{state_dir}/{view.PREFIX}{name}"
                for folder in self.cpuset.folders
                for name in view.names(host)
                if host.has(f"{folder}/{name}")
            }
            top = host.sysroot + cgroup.mount(host, "cpuset")
            mount.cover(self.notes.init_pid, self.rootfs, top, sources)
        except ImportError:
            raise Obstacle("view") from None
        except OSError as error:
            raise self._obstacle(error, "view") from None

    def _obstacle(self, error: OSError, otherwise: str) -> Obstacle:
        """Root gets EACCES from a security module, and EPERM for a capability that it lacks."""
        if error.errno != EACCES:
            return Obstacle(otherwise)
        return Obstacle("selinux" if view.label_of(self.notes.state_dir) else "apparmor")

    def _view(self, added: Cpus) -> dict[str, str]:
        return view.texts(self.cpuset.host, self.cpuset.directory, added)


def _keep_off(tid: int, own: Cpus, others: Cpus, pin: Cpus) -> None:
    """Not through `procfs`, which would take a denial for a thread that has ended."""
    try:
        mask = frozenset(posix.sched_getaffinity(tid))
        posix.sched_setaffinity(tid, others if mask == own and not mask <= pin else mask)
    except ProcessLookupError:
        pass


def _before(change: CpusetChange, tid: int) -> Cpus:
    """Return a thread's mask before the change, or that of the task from which it has it."""
    if tid not in change.masks:
        tid = procfs.leader(tid)
    while tid and tid not in change.masks:
        tid = procfs.parent(tid)
    return change.masks.get(tid, NO_CPUS)
