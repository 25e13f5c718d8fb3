"""Whether the node lets a caller run a launcher, and if not, what forbids it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import SubprocessError
from typing import NamedTuple

from ..errors import Refusal, printable
from ..node import files
from ..system import programs, selinux
from ..system.rewrite import real
from .launcher import Launcher, read_if_any
from .library import PACKAGE

_MODULE = "launchers/ocishim.cil"
_MODULES_TYPE = "system_u:object_r:container_engine_exec_t:s0"  # Only the reference policy has it.
_OTHER_PREFIX = "install it under another --prefix"
_TO_RUN = "open read execute"


class Subject(NamedTuple):
    """A program of an engine's that calls the runtime, and what confines it."""

    name: str
    context: str = ""  # SELinux's, if that is enforcing.
    profile: str = ""  # AppArmor's, if that is enforced.

    @classmethod
    def of(cls, name: str, pid: int) -> Subject:
        if selinux.is_enforcing():
            return cls(name, context=selinux.context_of(pid))
        profile, _, mode = files.peek(f"/proc/{pid}/attr/apparmor/current").rpartition(" ")
        return cls(name, profile=profile if mode == "(enforce)" else "")


class Denial(NamedTuple):
    problem: str
    fix: str


class _Step(NamedTuple):
    """One thing that SELinux checks."""

    source: str
    path: Path
    kind: str
    permissions: str
    fix: Callable[[], str]  # Some take a program's start to find.


def of_mount(launcher: Launcher) -> Denial | None:
    if not os.statvfs(real(launcher.path).parent).f_flag & os.ST_NOEXEC:
        return None
    problem = f"{launcher.path} is on a noexec mount, so no engine can run it"
    return Denial(problem, f"mount that without noexec, or {_OTHER_PREFIX}")


def check_runs(launcher: Launcher, file: Path) -> None:
    """Raises Refusal unless this process can run `file`, which is the launcher or its draft."""
    if found := of_mount(launcher):
        raise Refusal(*found)
    try:
        programs.run(str(file), "--version")
    except OSError as error:
        problem = f"{launcher.path} can't be run: {error.strerror}"
        raise Refusal(problem, "see whether its mode, fapolicyd or IMA forbids that") from None


def denial(caller: Subject, launcher: Launcher, draft: Path | None = None) -> Denial | None:
    """Raises Refusal if there is no telling."""
    file = draft or launcher.path
    if caller.profile:
        return _of_apparmor(caller, launcher, file)
    try:
        return _of_selinux(caller, launcher, file) if caller.context else None
    except OSError as error:
        problem = f"whether SELinux lets {caller.name} run {launcher.path} is unknown ({error})"
        is_broken = isinstance(error, FileNotFoundError)
        hint = "run ocishim install again" if is_broken else "run this in an unconfined domain"
        raise Refusal(problem, hint) from None


def limit(caller: Subject, launcher: Launcher) -> Denial | None:
    """Return what would keep a launcher that can be run from adding shared CPUs."""
    if not (caller.context and launcher.settings.shared_cpus and selinux.is_valid(_MODULES_TYPE)):
        return None
    with suppress(OSError):
        domain = selinux.context_after(caller.context, launcher.path)
        lacking = selinux.denied(domain, selinux.label_of("/sys/fs/cgroup"), "file", "mounton")
        lacking += selinux.denied(domain, "system_u:system_r:container_t:s0", "process", "setsched")
        if lacking:
            problem = (
                f"SELinux does not let {launcher.path} add shared CPUs: "
                f"{selinux.type_of(domain)} lacks {' and '.join(lacking)}"
            )
            return Denial(problem, _load_module(launcher))
    return None


def _of_selinux(caller: Subject, launcher: Launcher, file: Path) -> Denial | None:
    for step in _steps(caller.context, launcher, file):
        label = selinux.label_of(step.path)
        if lacking := selinux.denied(step.source, label, step.kind, step.permissions):
            path = "it" if step.path == file else step.path
            problem = (
                f"SELinux does not let {caller.name} run {launcher.path}: "
                f"{selinux.type_of(step.source)} lacks {lacking[-1]} for {path}, "
                f"which is {selinux.type_of(label)}"
            )
            return Denial(problem, step.fix())
    return None


def _steps(context: str, launcher: Launcher, file: Path) -> Iterator[_Step]:
    """Yield them as an execve of a script meets them, and then as the launcher does."""
    yield _Step(context, Path("/bin/sh"), "file", _TO_RUN, partial(_load_module, launcher))
    for folder in reversed(file.parents):
        yield _Step(context, folder, "dir", "search", lambda: _OTHER_PREFIX)

    relabel, domain = partial(_relabel, launcher, file), selinux.context_after(context, file)
    yield _Step(context, file, "file", _TO_RUN, relabel)
    is_nosuid = os.statvfs(file).f_flag & os.ST_NOSUID
    if domain == context:
        yield _Step(context, file, "file", "execute_no_trans", relabel)
    elif is_nosuid and selinux.denied(context, domain, "process2", "nosuid_transition"):
        domain, fix = context, f"its mount is nosuid, so {_OTHER_PREFIX}"
        yield _Step(context, file, "file", "execute_no_trans", lambda: fix)
    else:
        yield _Step(domain, file, "file", "entrypoint", relabel)

    yield _run(domain, launcher.settings.runtime_path, "--runtime")
    yield _run(domain, launcher.settings.python, "--python")
    yield _Step(domain, Path(launcher.library, "stamp"), "file", "open read", lambda: _OTHER_PREFIX)


def _run(domain: str, program: str, option: str) -> _Step:
    stays = selinux.context_after(domain, program) == domain
    permissions = f"{_TO_RUN} execute_no_trans" if stays else _TO_RUN
    return _Step(domain, Path(program), "file", permissions, lambda: f"name another {option}")


def _relabel(launcher: Launcher, file: Path) -> str:
    label, path = selinux.label_of(file), launcher.path
    if file == path and selinux.labels_for([path]).get(path, label) != label:
        return f"give it the policy's label with `{_restorecon(launcher)}`"
    like = selinux.type_of(selinux.label_of(launcher.settings.runtime_path))
    pattern = re.sub(r"[.+*?^$|()\[\]{}\\]", r"\\\g<0>", os.path.realpath(path))
    rule = shlex.join(["semanage", "fcontext", "-a", "-t", like, pattern])
    return f"give it its runtime's label with `{rule} && {_restorecon(launcher)}`"


def _load_module(launcher: Launcher) -> str:
    if not selinux.is_valid(_MODULES_TYPE):
        return "allow that in your policy"
    module = PACKAGE / _MODULE
    # The chart's pod has this code in a folder that the node does not see.
    if installed := read_if_any(launcher.path):
        copy = Path(installed.library, "ocishim", _MODULE)
        module = copy if files.peek(str(copy)) == files.peek(str(module)) else module
    load = shlex.join(["semodule", "-i", str(module)])
    return f"load ocishim's policy module with `{load} && {_restorecon(launcher)}`"


def _restorecon(launcher: Launcher) -> str:
    return shlex.join(["restorecon", "-i", str(launcher.path)])


def _of_apparmor(caller: Subject, launcher: Launcher, file: Path) -> Denial | None:
    """AppArmor goes by paths and has no easy way to ask, so try it under the caller's profile."""

    def runs(program: Path | str) -> bool:
        def confine() -> None:
            files.write("/proc/self/attr/apparmor/current", f"changeprofile {caller.profile}")

        with suppress(OSError, SubprocessError):
            return not programs.run(str(program), "--version", preexec_fn=confine).returncode
        return False

    if runs(file) or not runs(launcher.settings.runtime_path):
        return None
    problem = f"AppArmor does not let {caller.name} run {launcher.path}"
    fix = f"let the profile {printable(caller.profile)} run it, /bin/sh and Python"
    return Denial(problem, fix)
