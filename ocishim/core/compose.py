"""The process spec that each runtime builds for `exec [flags] ID COMMAND`. Pure.

This follows `getProcess` in runc's exec.go (1.3 on) and `crun_command_exec` in crun's exec.c.
The flags stay on the command line, so the runtime still checks their syntax.
"""

from __future__ import annotations

from ..errors import Refusal, quoted
from . import argv, quickjson
from .argv import Call
from .runtimes import Runtime

_TEXT_FLAGS = {"cwd": "cwd", "apparmor": "apparmorProfile", "process-label": "selinuxLabel"}


def compose(call: Call, runtime: Runtime, base: quickjson.Object | None) -> str:
    """Return the spec as JSON, given `process` from the container's config.json.

    Raises Refusal if no spec would mean the same as the flags, and ValueError if the runtime
    is going to reject them.
    """
    if runtime.has_cli_v3:
        call = _as_cli_v3(call)
    if not call.command:
        raise ValueError("no command")
    if call.unknown and not runtime.may_have_new_flags:
        raise ValueError("this version has no flag that is unknown here")
    if call.unknown:
        raise Refusal(f"the flag {quoted(call.unknown[0])} is unknown", "use --process")
    if base is None:
        raise Refusal("the bundle's config.json is unknown or unreadable", "use --process")
    if runtime.kind == "runc":
        return quickjson.dumps(_as_runc(call, runtime, {**base, "args": call.command}))
    text = quickjson.dumps(_as_crun(call, runtime, base))
    try:
        text.encode("utf-8")
    except UnicodeError:
        raise Refusal(
            "an argument is not UTF-8, as crun's process spec must be", "recode it"
        ) from None
    return text


def _as_cli_v3(call: Call) -> Call:
    """Its `parseFlags` trims a word that starts a flag, and drops the first `--`, even after ID."""
    args, start = list(call.args), len(call.args) - len(call.command)
    for flag in call.flags:
        if flag.value != args[flag.index]:
            args[flag.index] = args[flag.index].strip()
    has_dashes = args[start - 2] == "--" and all(flag.index != start - 2 for flag in call.flags)
    if not has_dashes and "".join(call.command[:1]).strip() == "--":
        del args[start]
    return argv.parse(call.kind, args)


def _as_runc(call: Call, runtime: Runtime, base: quickjson.Object) -> quickjson.Object:
    process = {**base, "terminal": bool(call.switch("tty"))}
    process.update({key: call.value(flag) for flag, key in _TEXT_FLAGS.items() if call.value(flag)})
    process["env"] = (base.get("env") or []) + call.values("env")
    if call.switch("no-new-privs") is not None:
        process["noNewPrivileges"] = call.switch("no-new-privs")
    if added := call.values("cap"):
        if base.get("capabilities") is None:
            raise ValueError("runc can't add to no capabilities")
        process["capabilities"] = sets = dict(base["capabilities"])
        ambient = [] if sets.get("inheritable") is None else ["ambient"]
        for name in ("bounding", "effective", "permitted", *ambient):
            sets[name] = (sets.get(name) or []) + added
    process["user"] = user = dict(base.get("user") or {})
    if call.value("user"):
        user.update(_ids(call.value("user")))
    if groups := [_id(gid) for gid in call.values("additional-gids")]:
        if len(groups) == 1 and not runtime.has_cli_v3:
            groups *= 2  # urfave/cli v1 copies a lone value to the flag's alias.
        user["additionalGids"] = (user.get("additionalGids") or []) + groups
    return process


def _as_crun(call: Call, runtime: Runtime, base: quickjson.Object) -> quickjson.Object:
    # crun starts from nothing, and later fills gaps from config.json, in a file's spec too.
    process: quickjson.Object = {"args": call.command, "cwd": "/"}
    process.update({k: call.value(flag) for flag, k in _TEXT_FLAGS.items() if call.values(flag)})
    process["terminal"] = bool(call.switch("tty"))
    process["noNewPrivileges"] = bool(call.switch("no-new-privs"))
    if env := call.values("env"):
        process["env"] = (base.get("env") or []) + env if runtime.extends_env else env
    if added := call.values("cap"):
        sets = ("bounding", "effective", "permitted", "ambient")
        process["capabilities"] = dict.fromkeys(sets, added)
    if call.values("user"):
        process["user"] = {"gid": 0, **_ids(call.value("user"))}
    return process


def _ids(user: str) -> dict[str, int]:
    return dict(zip(("uid", "gid"), map(_id, user.split(":", 1))))


def _id(text: str) -> int:
    # The runtimes differ on signs, spaces, bases and overflow; only plain numbers are certain.
    number = int(text, 0 if text[:2].lower() in ("0x", "0o", "0b") else 10)
    if text.removeprefix("+") == str(number) and 0 <= number < 1 << 31:
        return number
    raise Refusal(f"the id {quoted(text)} is not a plain number below 2^31", "use --process")
