"""Keeps container execs off the isolated CPUs that real-time workloads spin on.

`ocishim.cpulist` and `ocishim.heuristic` are public. Every other module may change.

Modules that an exec loads (see `front`) import `posix`, not `os`, and use plain classes:
`os`, `json`, `re`, `typing` and `dataclasses` would each cost every probe milliseconds.
"""

__version__ = "0.1.0"
