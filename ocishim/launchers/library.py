"""A launcher's own copy of the package, precompiled by the Python that will run it."""

import hashlib
import os
import pickle
import subprocess
import time
from pathlib import Path

from ..errors import Refusal
from ..system import atomic, programs, selinux

PACKAGE = Path(__file__).parent.parent
# The files of PEP 552, hash-based and unchecked, which save each import a look at its source.
# `compileall` does not notice a short write, so this only prints them.
_COMPILE = """
import importlib.util as util, marshal, pickle, sys
compiled = {}
for path, source in pickle.load(sys.stdin.buffer).items():
    code = marshal.dumps(compile(source, path, "exec"))
    head = util.MAGIC_NUMBER + (1).to_bytes(4, "little") + util.source_hash(source)
    compiled[util.cache_from_source(path)] = head + code
pickle.dump(compiled, sys.stdout.buffer, 4)
"""


def package_files(package: Path = PACKAGE) -> dict[Path, bytes]:
    paths = sorted(p for p in package.rglob("*") if p.suffix in (".py", ".sh", ".cil"))
    return {path.relative_to(package): path.read_bytes() for path in paths}


def own_files() -> dict[Path, bytes]:
    """This may be a launcher's copy, which another command has removed while we waited."""
    sources = package_files()
    if PACKAGE.match("lib/ocishim/*/*/ocishim") and digest(sources) != PACKAGE.parent.name:
        problem = f"the files in {PACKAGE} are missing or changed"
        raise Refusal(problem, "run this from a package or a clone")
    return sources


def digest(sources: dict[Path, bytes]) -> str:
    return hashlib.sha256(repr([(str(k), v) for k, v in sources.items()]).encode()).hexdigest()[:16]


def python_command(python: str, library: Path) -> list[str]:
    """Return the words that run the `ocishim` command from a copy of the package."""
    code = "import sys; sys.path.insert(0, sys.argv.pop(1)); import ocishim.cli; ocishim.cli.main()"
    return [python, "-I", "-S", "-B", "-X", "utf8", "-c", code, str(library)]


def fill(library: Path, sources: dict[Path, bytes], python: str) -> None:
    """Make `library` whole, file by file, so that this also repairs one that is in use."""
    wanted = {library / "ocishim" / name: data for name, data in sources.items()}
    wanted |= _compiled({str(p): data for p, data in wanted.items() if p.suffix == ".py"}, python)
    for target, data in wanted.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.is_file() or target.read_bytes() != data:
            atomic.replace(target, data, atomic.READABLE)
    for path in (library, *library.rglob("*")):
        if path.match(atomic.DRAFTS):
            path.unlink()
        else:
            path.chmod(0o755 if path.is_dir() else 0o644)
    (library / "stamp").touch()
    os.utime(library / "stamp", ns=(time.time_ns(), os.stat(python).st_mtime_ns))
    selinux.relabel([library, *library.rglob("*")])


def _compiled(sources: dict[str, bytes], python: str) -> dict[Path, bytes]:
    command = [python, "-I", "-S", "-B", "-c", _COMPILE]
    result = subprocess.run(command, input=pickle.dumps(sources, 4), capture_output=True)
    if result.returncode:
        reason = programs.last_complaint(result)
        raise Refusal(f"{python} can't compile ocishim ({reason})", "name another with --python")
    return {Path(name): data for name, data in pickle.loads(result.stdout).items()}
