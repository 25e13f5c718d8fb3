"""What each version of runc and crun can do."""

from __future__ import annotations

from .kernels import version_of

# runc 1.1.0 brought `exec --cgroup`; crun 1.19 brought execCPUAffinity (ef33259c).
OLDEST = {"runc": (1, 1), "crun": (1, 19)}
_NEWEST_READ = {"runc": (1, 5), "crun": (1, 29)}

# What is known of the binary itself. A missing trait is always the safe assumption.
DIRECT = "direct"  # It is the runtime, not a wrapper in front of it.
GLIBC = "glibc"


class Runtime:
    def __init__(self, kind: str, version: str, traits: tuple[str, ...] = (), stamp: str = ""):
        self.kind = kind
        self.version = version
        self.traits = traits
        self.stamp = stamp  # All this holds for as long as the binary has it; see `files.stamp`.
        self.number = version_of(version)

    def __str__(self) -> str:
        return f"{self.kind} {self.version}"

    @property
    def is_supported(self) -> bool:
        return self.number >= OLDEST[self.kind]

    @property
    def is_wrapped(self) -> bool:
        return DIRECT not in self.traits

    @property
    def reads_affinity(self) -> bool:
        """Whether it heeds `execCPUAffinity`: runc 10ca66bff, crun ef33259c."""
        return self.number >= ((1, 3) if self.kind == "runc" else (1, 19))

    @property
    def resets_affinity(self) -> bool:
        """Whether it widens an inherited mask when `execCPUAffinity` is absent."""
        if self.kind == "crun":
            return self.number >= (1, 25)  # a9187097
        # PR 4858, which reached 1.2.7 as 6983cc7ac and 1.3.1 as 9a79ff479.
        return self.number >= (1, 2, 7) and self.number != (1, 3, 0)

    @property
    def clones_into_cgroup(self) -> bool:
        """Whether, on cgroup v2, an exec's process is born in the cpuset: `prepareCgroupFD`."""
        return self.kind == "runc" and self.number >= (1, 4)

    @property
    def may_miss_exit(self) -> bool:
        """Whether, attached, it can wait for ever for a command that ended at once: issue 5208."""
        # Since d92dd2261. The fix is 0e5ac1768 in 1.3.6, and 39791aeab in 1.4.2.
        is_affected = (1, 3) <= self.number < (1, 3, 6) or (1, 4) <= self.number < (1, 4, 2)
        return self.kind == "runc" and (is_affected or self.version == "1.5.0-rc.1")

    @property
    def highest_cpu(self) -> int:
        """The highest CPU that is safe to name in `execCPUAffinity`."""
        if self.kind == "runc":
            return 1023  # Issue 5023; no release up to 1.5.1 has the fix, daf934fef.
        # Since ef33259c crun allocates 8 bytes for the mask, whatever its size, and aborts once
        # it overruns the heap. glibc's smallest block has room for 24.
        return 191 if GLIBC in self.traits else 63

    @property
    def has_cli_v3(self) -> bool:
        """Whether urfave/cli v3 reads its flags: runc's main branch since 57fad01d5."""
        # That branch kept this version while 1.5 was released from another.
        return self.kind == "runc" and (self.number >= (1, 6) or self.version == "1.5.0-rc.1+dev")

    @property
    def extends_env(self) -> bool:
        """Whether `exec --env` adds to the container's variables; crun does since d914b7d8."""
        return self.kind == "runc" or self.number >= (1, 28)

    @property
    def may_have_new_flags(self) -> bool:
        """Whether it is newer than the source that `argv.FLAGS` was checked against."""
        return self.number[:2] > _NEWEST_READ[self.kind] or self.has_cli_v3


def parse_version(output: str, traits: tuple[str, ...] = (), stamp: str = "") -> Runtime | None:
    """Read `--version`. A wrapper may print lines of its own first."""
    for line in output.splitlines():
        kind, _, version = line.partition(" version ")
        if kind in OLDEST and version_of(version):
            return Runtime(kind, version.split()[0], traits, stamp)
    return None
