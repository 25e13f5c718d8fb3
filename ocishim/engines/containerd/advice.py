"""The handler as text to paste, for where `configure` can't add it."""

from __future__ import annotations

from contextlib import suppress

from ...core.quickjson import dig
from ...errors import Refusal
from .. import toml
from ..toml import Key, Table
from . import config, dump, edit, place, plan
from .config import File
from .distributions import Setup


def text(setup: Setup, name: str, launcher: str) -> str:
    """Return a block and where it goes; nothing if no block can help."""
    try:
        loaded = config.load(setup.main)
    except (OSError, Refusal):
        loaded = [File(setup.main, "")]
    if any(name in config.handlers(file.root) for file in loaded):
        return ""
    with suppress(OSError, Refusal):
        if block := _checked(setup, loaded, name, launcher):
            return block
    return _unchecked(loaded, name, launcher)


def _checked(setup: Setup, loaded: list[File], name: str, launcher: str) -> str:
    """Return a block with which containerd reads the handler, and keeps all the others."""
    reading, target = dump.of_path(setup.containerd, setup.main), place.holder(loaded)
    where = f"# To add the handler by hand instead, put this at the end of {target.path}."
    rest, moved = target.text, []
    if inline := edit.inline_table(target, (*config.cri_key(target.root), "runtimes", name)):
        where += (
            f"\n# It replaces {inline[-1]} on line {edit.line_of(target, inline)}: delete that."
        )
        rest, moved = edit.without_lines(target, [inline]), _as_tables(target, inline)
    usable = _with_usable_model(reading)
    for patch in plan.patches(usable, name, launcher, default=False):
        lines = [*moved, *edit.block(name, patch.tables, patch.plugin)[2:-1]]
        texts = {target.path: edit.with_block(rest, lines)}
        with suppress(Refusal):
            after = config.handlers(
                dump.of_files(setup.containerd, config.load(setup.main, texts=texts))
            )
            if after.keys() == {name, *config.handlers(reading)}:
                return "\n".join([where, *lines])
    return ""


def _unchecked(loaded: list[File], name: str, launcher: str) -> str:
    is_new = any(file.root.get("version") in (3, 4) for file in loaded[:1])
    model = config.default_handler(_with_usable_model(config.merged(loaded)))
    tables = {name: edit.handler(model, launcher)}
    head = [
        "# containerd has not checked this. Add it beside your other handlers, with the default",
        "# handler's SystemdCgroup. In containerd 1.x the default handler must be spelled out too.",
    ]
    plugin = config.CRI_V3 if is_new else config.CRI_V2
    return "\n".join(head + edit.block(name, tables, plugin)[2:-1])


def _as_tables(file: File, key: Key) -> list[str]:
    return toml.lines(key, dig(file.root, *key))


def _with_usable_model(reading: Table) -> Table:
    """Where the default handler is missing or runs no runc, take one that does."""
    fitting = [
        n for n, one in config.handlers(reading).items() if one.get("runtime_type") == config.SHIM
    ]
    if config.default_handler(reading).get("runtime_type") == config.SHIM:
        return reading
    name = "runc" if "runc" in fitting else next(iter(fitting), "no such handler")
    return config.merge(
        reading, config.nested((*config.cri_key(reading), "default_runtime_name"), name)
    )
