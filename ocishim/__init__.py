"""Keeps container execs off the isolated CPUs that real-time workloads spin on.

`ocishim.cpulist` and `ocishim.heuristic` are public. Every other module may change.

The folders are layers, and imports point one way; docs/design.md lists them.
shim/main.py shows an exec from start to end.

An exec loads only shim, node and core, so they import `posix`, not `os`, and use plain classes:
`os`, `json`, `re`, `typing` and `dataclasses` would each cost every probe milliseconds.
"""

__version__ = "0.4.0"
