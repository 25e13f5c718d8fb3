"""Plans a handler's adding or removal, and has containerd confirm that nothing else changes."""

from __future__ import annotations

import copy
from contextlib import suppress
from pathlib import Path

from ...core.quickjson import dig
from ...errors import Refusal, quoted
from ...launchers import launcher as launchers
from ...system import rewrite
from ...system.rewrite import Rewrite, text_of
from ..toml import Key, Table
from . import config, cri, dump, edit, place
from .change import CheckedChange
from .config import File, Texts
from .distributions import Setup


class _Configs:
    """A config as it is, and as it would be without our handler."""

    def __init__(self, setup: Setup, name: str) -> None:
        if not setup.containerd:
            raise Refusal("found no containerd to check the result", "name it with --containerd")
        self.setup = setup
        self.loaded, self.now = _read(setup)
        sources = [File(p, text_of(p) or "") for p in place.sources(setup, name)]
        self.lasting = [f for f in self.loaded + sources if not place.is_generated(setup, f)]
        self.texts: dict[Path, str | None] = {}
        for file in self.loaded + sources:
            text = edit.without_block(file.text, name)
            if text == file.text and file in self.loaded and _is_ours(file.root, name):
                text = edit.without_tables(file, name)
            if text != file.text:
                self.texts[file.path] = None if edit.is_empty_file_of_ours(text) else text
        self.reading = self.read(self.texts) if self.texts else self.now

    def load(self, texts: Texts) -> list[File]:
        return config.load(self.setup.main, texts=texts)

    def read(self, texts: Texts) -> Table:
        return dump.of_files(self.setup.containerd, self.load(texts))

    def change(self, texts: Texts, expected: Table) -> CheckedChange:
        generated = {file.path for file in self.loaded if file not in self.lasting}
        lasting = {path: text for path, text in texts.items() if path not in generated}
        rewrites = []
        for path, text in lasting.items():
            if (old := text_of(path)) != text:
                is_folder_read = config.imports_drafts(self.loaded, path.parent)
                rewrites.append(Rewrite(path, old, text, is_folder_read=is_folder_read))
        # Additions go first, so that a block that moves is never missing.
        rewrites.sort(key=Rewrite.shrinks)
        for count in range(1, len(rewrites)):  # A kill may come between any two.
            self.read({step.path: step.new for step in rewrites[:count]})
        model = config.binary(config.default_handler(self.reading))
        is_final = lasting == texts
        return CheckedChange(self.setup, self.loaded, rewrites, expected, model, is_final=is_final)


def add(setup: Setup, name: str, launcher: str, default: bool | None = None) -> CheckedChange:
    """`default`: whether the default handler gets the launcher too. None leaves that as it is."""
    if setup.is_confined:
        problem = "this MicroK8s has strict confinement, so its containerd can't reach a launcher"
        raise Refusal(problem, "install MicroK8s with --classic")
    configs = _Configs(setup, name)
    reading, texts = configs.reading, dict(configs.texts)
    _check_model(setup, reading, name)
    if default is None:
        default = any(edit.sets_default(file.text, name) for file in configs.lasting)
    expected = _with_handler(reading, name, launcher, default)
    is_in_force = dump.same(configs.now, expected)
    if is_in_force and not any(edit.has_block(file.text, name) for file in configs.loaded):
        in_use = (file for file in configs.lasting if file in configs.loaded)
        is_by_hand = any(name in config.handlers(file.root) for file in in_use)
        if is_by_hand:
            return configs.change({}, expected)

    where = place.choose(setup, configs.load(texts), reading, name)
    holders = [file.path for file in configs.lasting if edit.has_block(file.text, name)]
    if is_in_force and holders == [where.path]:
        return configs.change({}, expected)
    if where.path == setup.main or not dump.merges_files(reading):
        texts |= _with_version(configs, texts)
    return configs.change(_patched(configs, texts, where, name, launcher, default), expected)


def remove(setup: Setup, name: str) -> CheckedChange:
    for path in set(place.blocking_k0s(setup)) & set(place.sources(setup, name)):
        # After an upgrade k0s may not start, and then generates no config to check this with.
        old = text_of(path) or ""
        is_only_ours = edit.is_empty_file_of_ours(edit.without_block(old, name))
        if is_only_ours and not cri.answers(setup.socket({})):
            before, removal = [File(path, old)], [Rewrite(path, old, None)]
            return CheckedChange(setup, before, removal, {}, "", is_final=False, is_blind=True)
    configs = _Configs(setup, name)
    if name in config.handlers(configs.reading):
        problem = f"the handler {name} was not added by ocishim, or is an inline table"
        raise Refusal(problem, "remove it by hand")
    if not configs.texts:
        return configs.change({}, configs.now)
    if config.default_key(configs.reading) == ("runtimes", name):
        raise Refusal(f"{name} is the default_runtime_name", "change that first")
    ours: list[Key] = [("runtimes", name)]
    if any(edit.sets_default(file.text, name) for file in configs.loaded):
        ours.append(config.default_key(configs.now))
    if not dump.same(*(_without(table, ours) for table in (configs.now, configs.reading))):
        raise Refusal(f"other settings depend on the block of {name}", "remove it by hand")
    # Take back our `version` too, unless what has been added since depends on it.
    main = configs.load(configs.texts)[0]
    if (text := edit.without_version(main.text)) != main.text:
        with suppress(Refusal):
            if dump.same(configs.read(texts := configs.texts | {main.path: text}), configs.reading):
                return configs.change(texts, configs.reading)
    return configs.change(configs.texts, configs.reading)


def clear_drafts(setup: Setup) -> None:
    """Remove what a killed change has left, which an earlier release did even among imports."""
    paths = [setup.main, *place.sources(setup, "ocishim")]
    with suppress(Refusal):  # The plan will report that.
        paths += File(setup.main, text_of(setup.main) or "").imports()
        rewrite.clear_drafts(paths)
        paths += [file.path for file in config.load(setup.main)]
    rewrite.clear_drafts(paths)


def _patches(reading: Table, name: str, launcher: str, default: bool) -> list[edit.Patch]:
    """Return the ways to write the handler. Which one containerd heeds is for it to say."""
    model, key = config.default_handler(reading), config.default_key(reading)
    ours = {name: edit.handler(model, launcher)}
    extra = (key, edit.overrides(model, launcher)) if default else ((), {})
    if dump.merges_files(reading):  # A `runtimes` under the new name hides one under the old.
        return [edit.Patch(name, plugin, ours, *extra) for plugin in config.CRI_NAMES[:2]]
    # containerd 1.x forgets its built-in handler as soon as a file names any.
    built_in = {"runc": config.essence(config.handlers(reading).get("runc", {}))}
    choices = [ours, {**built_in, **ours}] if built_in["runc"] else [ours]
    return [edit.Patch(name, p, tables, *extra) for p in config.CRI_NAMES[1:] for tables in choices]


def _patched(
    configs: _Configs, texts: Texts, where: place.Place, name: str, launcher: str, default: bool
) -> Texts:
    """Return `texts` with the first patch that adds the handler and does no more."""

    def file(path: Path) -> File:
        text = texts[path] if path in texts else text_of(path)
        return File(path, where.start if text is None else text)

    if default and where.is_go_template:
        problem = f"--default can't change a handler that the template {where.path} gives"
        raise Refusal(problem, "upgrade to a release that imports config-v3.toml.d")
    source, output = file(where.path), file(where.output)
    edit.refuse_inline(output, (*config.cri_key(output.root), "runtimes", name))
    expected = _with_handler(configs.reading, name, launcher, default)
    differences = []
    for patch in _patches(configs.reading, name, launcher, default):
        result = {**texts, **{target.path: patch.applied_to(target) for target in (output, source)}}
        try:
            if dump.same(reading := configs.read(result), expected):
                return result
            differences.append(f"read {_difference(expected, reading)} differently")
        except Refusal as error:
            differences.append(f"fail: {error.problem}")
    problem = f"with the handler in {where.path}, containerd would {differences[0]}"
    raise Refusal(problem, "see which other file sets that")


def _read(setup: Setup) -> tuple[list[File], Table]:
    loaded = config.load(setup.main)
    try:
        now = dump.of_path(setup.containerd, setup.main)
    except Refusal as error:
        for file in loaded:
            if file.text.startswith("\ufeff") and "row 1 column 1" in error.problem:
                problem = f"containerd rejects the byte-order mark of {file.path}"
                raise Refusal(problem, "save it as UTF-8 without one") from None
        raise
    if len(loaded) > 1 and not dump.same(dump.of_files(setup.containerd, loaded), now):
        raise Refusal(f"can't tell which files {setup.main} imports", "make its globs absolute")
    return loaded, now


def _check_model(setup: Setup, reading: Table, name: str) -> None:
    if set(config.CRI_NAMES) & set(reading.get("disabled_plugins", [])):
        raise Refusal(f"{setup.main} has CRI in disabled_plugins", "Kubernetes needs it enabled")
    if name in config.handlers(reading):
        problem = f"a handler called {name} exists already, and ocishim can't change it"
        raise Refusal(problem, "fix it, or choose another --name")
    if not (model := config.default_handler(reading)):
        missing = quoted(config.default_key(reading)[-1])
        problem = f"default_runtime_name is {missing}, but no handler has that name"
        raise Refusal(problem, "add that handler, or name one that exists")
    if model.get("runtime_type") != config.SHIM:
        problem = f"the default handler's runtime_type is not {config.SHIM}, so it is no model"
        raise Refusal(problem, "add the handler by hand, as in examples/containerd.toml")


def _with_version(configs: _Configs, texts: Texts) -> Texts:
    """Return the main file with a `version`, without which it is read as version 1."""
    main = configs.load(texts)[0]
    version, plugins = main.root.get("version", 0), main.root.get("plugins", {})
    if version >= 2:
        return {}
    if version or any("." not in name for name in plugins):
        raise Refusal(f"{main.path} is in config version 1", "move it to version 2 or 3")
    is_new_style = config.CRI_V3 in plugins or not main.root
    version = min(configs.reading["version"], 3) if is_new_style else 2
    text = edit.with_version(main.text, version, is_new_file=not main.path.exists())
    if main.is_foreign or not dump.same(configs.read({**texts, main.path: text}), configs.reading):
        problem = f"{main.path} has no version line, so containerd ignores its plugins' tables"
        raise Refusal(problem, f"put version = {version} at its top, which brings them into force")
    return {main.path: text}


def _with_handler(reading: Table, name: str, launcher: str, default: bool) -> Table:
    model, top = config.default_handler(reading), config.cri_key(reading)
    changes: dict[Key, object] = {("runtimes", name): edit.handler(model, launcher)}
    if default:
        for key, value in edit.overrides(model, launcher).items():
            changes[(*config.default_key(reading), *key)] = value
    for key, value in changes.items():
        reading = config.merge(reading, config.nested((*top, *key), value))
    return reading


def _without(reading: Table, keys: list[Key]) -> Table:
    reading = copy.deepcopy(reading)
    for *path, last in keys:
        (dig(config.cri(reading), *path) or {}).pop(last, None)
    return reading


def _is_ours(root: Table, name: str) -> bool:
    options = config.handlers(root).get(name, {})
    paths = (Path(str(options["options"][k])) for k in config.spellings(options, "BinaryName"))
    return any(map(launchers.is_ours, paths))


def _difference(first: object, other: object) -> str:
    """Return the name of the first setting in which two readings differ."""
    if not (isinstance(first, dict) and isinstance(other, dict)):
        return ""
    left, right = config.essence(first), config.essence(other)
    key = next((key for key in {**left, **right} if left.get(key) != right.get(key)), "")
    return f"{key}.{_difference(left.get(key), right.get(key))}".rstrip(".")
