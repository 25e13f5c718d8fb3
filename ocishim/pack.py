"""The exec path's modules in one file, which the launcher runs.

Finding and opening two dozen .pyc files costs every exec 3 ms. A pack is this module's code,
followed by a table of the others'. It is only a cache: a Python of another version finds no
pack of its own, and imports the package as usual.
"""

from __future__ import annotations

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType

MODULES = """
    __init__ argv bootline cgroup container cpulist deadline errors files front handoff/__init__
    handoff/compose handoff/gate handoff/spec helper heuristic host libc placement plan policy
    procfs quickjson replay runtime settings situation
"""


class Importer:
    def __init__(self, library: str, table: dict[str, bytes]) -> None:
        self.library = library
        self.table = table

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.table:
            return None
        spec: ModuleSpec = type(sys.__spec__)(name, self)  # type: ignore[arg-type]
        if name in ("ocishim", "ocishim.handoff"):
            spec.submodule_search_locations = [f"{self.library}/{name.replace('.', '/')}"]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self.table[module.__name__]), vars(module))


def enable(library: str, table: dict[str, bytes]) -> None:
    import gc

    gc.disable()  # The process is about to be replaced.
    sys.meta_path.insert(0, Importer(library, table))


def build(library: str) -> None:
    """Write the pack for the Python that runs this, which must be the launcher's."""
    import __future__

    import os

    def code(module: str) -> CodeType:
        path = f"{library}/ocishim/{module}.py"
        with open(path, encoding="utf-8") as file:
            # As a flag this needs no import at run time.
            source = file.read().replace("from __future__ import annotations\n", "\n", 1)
        flags = __future__.annotations.compiler_flag
        compiled: CodeType = compile(source, path, "exec", flags, optimize=2)
        return compiled

    table = {
        f"ocishim/{module}".removesuffix("/__init__").replace("/", "."): marshal.dumps(code(module))
        for module in MODULES.split()
    }
    path = f"{library}/{sys.implementation.cache_tag}.pack"
    with open(f"{path}.new", "wb") as pack:
        marshal.dump((code("pack"), table), pack)
        pack.flush()
        os.fsync(pack.fileno())
    os.replace(f"{path}.new", path)


if __name__ == "__main__":
    build(sys.argv[1])
