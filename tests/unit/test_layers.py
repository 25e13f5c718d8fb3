"""Imports point one way, and those of the exec path stay lean."""

import ast
from collections import Counter
from importlib.util import resolve_name

import pytest

from ..support.parts import CHECKOUT

LAYERS = ["core", "node", "shim", "system", "launchers", "engines", "tuning", "inventory"]
LAYERS += ["setup", "doctor", "trace", "verify", "watch", "cli", "kubernetes"]
# Built into Python, or small C modules. Each of the rest costs a probe milliseconds.
LEAN = {"__future__", "_ctypes", "_json", "_signal", "posix", "sys", "time"}
LEAN |= {"fcntl", "mmap", "select"}
RARELY_LOADED = {"shim/rescue.py": None, "core/quickjson.py": {"json"}, "finding.py": None}
SOURCES = sorted(str(p.relative_to(CHECKOUT / "ocishim")) for p in CHECKOUT.glob("ocishim/**/*.py"))


def rank(parts):
    """The public modules at the top lie below every layer."""
    return LAYERS.index(parts[0]) if parts and parts[0] in LAYERS else -1


def walk(node):
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from walk(child)


def imports(nodes, source):
    package = ".".join(["ocishim", *source.split("/")[:-1]])
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*base.split("."), alias.name] for alias in node.names)


def test_no_two_classes_share_a_name():
    trees = (ast.parse((CHECKOUT / "ocishim" / source).read_text()) for source in SOURCES)
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    names = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("source", [name for name in SOURCES if name != "__main__.py"])
def test_imports(source):
    nodes = list(walk(ast.parse((CHECKOUT / "ocishim" / source).read_text())))
    own, names = rank(source.split("/")), list(imports(nodes, source))
    assert own >= 0 or "/" not in source, "a folder that is no layer"
    assert not [name for name in names if name[0] == "ocishim" and rank(name[1:]) > own]

    foreign = {name[0] for name in names} - {"ocishim"}
    allowed = RARELY_LOADED.get(source, set())
    if own <= LAYERS.index("shim") and allowed is not None:
        assert foreign <= LEAN | allowed
    if own <= LAYERS.index("core") and allowed is not None:
        assert foreign <= {"__future__", "_json", "json"}, "core is pure"
    if own < LAYERS.index("cli"):
        assert "print" not in {node.id for node in nodes if isinstance(node, ast.Name)}
