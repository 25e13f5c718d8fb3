"""Runs under a launcher's own Python, on its own copy of any ocishim: `selftest.py LIBRARY`.

Python takes the launcher's .pyc files on trust, so they are what really runs.
"""

import importlib.util
import marshal
import sys
from pathlib import Path


def is_sound(source: Path) -> bool:
    cached = Path(importlib.util.cache_from_source(str(source)))
    fresh = compile(source.read_bytes(), source, "exec", dont_inherit=True)
    return not cached.exists() or bool(marshal.loads(cached.read_bytes()[16:]) == fresh)


if __name__ == "__main__":
    sys.exit(not all(map(is_sound, Path(sys.argv[1]).rglob("*.py"))))
