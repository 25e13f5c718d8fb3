"""Each user has a Podman of their own. This finds them, and asks one as its user."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

from ...errors import Refusal, printable
from ...node import files
from ...system import programs
from .. import storage

User = pwd.struct_passwd


def find() -> list[User]:
    """Return those to ask. Podman would give any other user a store, and a pause process."""
    owners = [str(os.geteuid())]
    if os.geteuid() == 0:  # Rootless Podman needs subordinate ids, which may come from LDAP.
        owners += [line.partition(":")[0] for line in files.peek("/etc/subuid").splitlines()]
        owners += [path.parent.name for path in Path("/run/user").glob("*/libpod")]
    users = []
    for owner in owners:
        with suppress(KeyError):
            users.append(pwd.getpwuid(int(owner)) if owner.isdigit() else pwd.getpwnam(owner))
    stores = storage.settings("rootless_storage_path") + storage.settings("graphroot")
    stores.append(storage.DEFAULT_ROOT)
    return [user for user in dict.fromkeys(users) if _has_used(user, stores)]


def _has_used(user: User, stores: list[str]) -> bool:
    names = {"HOME": user.pw_dir, "USER": user.pw_name, "UID": user.pw_uid}
    for store in stores:
        with suppress(OSError):
            folders = Path(Template(store).safe_substitute(names)).glob("*-containers")
            if any(folder.stat().st_uid == user.pw_uid for folder in folders):
                return True
    signs = [f"{user.pw_dir}/{folder}/containers" for folder in (".config", ".local/share")]
    return any(map(os.path.exists, [*signs, f"/run/user/{user.pw_uid}/libpod"]))


def ask(podman: str, user: User, *args: str) -> str:
    options: dict[str, Any] = {}
    if user.pw_uid != os.geteuid():
        env = {"HOME": user.pw_dir, "USER": user.pw_name, "PATH": ":".join(programs.SYSTEM_PATH)}
        if os.path.isdir(runtime_dir := f"/run/user/{user.pw_uid}"):
            env["XDG_RUNTIME_DIR"] = runtime_dir
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups, "env": env}
        # The user's config chooses programs to run, and those must not have root's terminal.
        options["start_new_session"] = True
    result = programs.run(podman, "--remote=false", *args, **options)
    if result.returncode:
        reason = programs.last_complaint(result)
        problem = f"Podman does not list the containers of {printable(user.pw_name)} ({reason})"
        raise Refusal(problem, "run this again when podman ps works for that user")
    return files.decode(result.stdout)
