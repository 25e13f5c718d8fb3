"""runc's and crun's command lines, as Go's flag package and glibc's argp read them. Pure."""

from __future__ import annotations

VERBS = (
    *("checkpoint", "create", "delete", "events", "exec", "features", "help", "kill", "list"),
    *("mounts", "pause", "ps", "restore", "resume", "run", "spec", "start", "state", "update"),
)
# Per verb ("" is before the verb): the flags that take a value, then those that don't.
# The flags of one runtime are errors to the other, so one table serves both.
FLAGS = {
    "": (
        "root log log-format rootless criu cgroup-manager log-level",
        "debug systemd-cgroup",
    ),
    "exec": (
        "console-socket pidfd-socket cwd env user additional-gids process pid-file "
        "process-label apparmor cap preserve-fds cgroup",
        "tty detach no-new-privs ignore-paused",
    ),
    "create": (
        "bundle config console-socket pidfd-socket pid-file preserve-fds",
        "no-pivot no-new-keyring no-subreaper",
    ),
    "run": (
        "bundle config console-socket pidfd-socket pid-file preserve-fds",
        "detach keep no-pivot no-new-keyring no-subreaper",
    ),
    "start": ("", ""),
    "checkpoint": (
        "image-path work-path parent-path status-fd page-server manage-cgroups-mode empty-ns "
        "network-lock",
        "leave-running tcp-established tcp-skip-in-flight link-remap ext-unix-sk shell-job "
        "lazy-pages file-locks pre-dump auto-dedup",
    ),
    "update": (
        "resources blkio-weight cpu-period cpu-quota cpu-burst cpu-share cpu-rt-period "
        "cpu-rt-runtime cpu-idle cpuset-cpus cpuset-mems kernel-memory kernel-memory-tcp memory "
        "memory-reservation memory-swap pids-limit l3-cache-schema mem-bw-schema",
        "",
    ),
}
SHORT = {
    "b": "bundle",
    "c": "cap",
    "d": "detach",
    "e": "env",
    "f": "config",
    "g": "additional-gids",
    "p": "process",
    "r": "resources",
    "t": "tty",
    "u": "user",
}
_ID_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+.-"


class Flag:
    """One use of a flag. Its value, if any, is the tail of the word at `index`."""

    def __init__(self, name: str, value: str | None, index: int) -> None:
        self.name = name
        self.value = value
        self.index = index


class Call:
    """A command line, read as far as the container's id."""

    def __init__(self, kind: str, args: list[str]) -> None:
        self.kind = kind
        self.args = args
        self.flags: list[Flag] = []
        self.unknown: list[str] = []
        self.verb = ""
        self.verb_index = 0
        self.id = ""
        self.command: list[str] = []

    @property
    def process_file(self) -> str:
        """The path of an exec's process spec; empty if the exec is described by flags."""
        return self.value("process")

    @property
    def is_brief(self) -> bool:
        """Whether the runtime returns once it has started a process, not when that ends."""
        is_always_brief = self.verb in ("create", "start", "update", "checkpoint")
        return is_always_brief or bool(self.switch("detach"))

    @property
    def is_bounded(self) -> bool:
        """Whether `install --deadline` applies."""
        return self.is_brief and self.verb in ("create", "start", "exec")

    def sub_cgroup(self) -> str:
        """Return the path below the container's cpuset that `--cgroup` flags ask for."""
        if self.kind == "crun":
            return self.value("cgroup")
        path = ""
        for flag in self.values("cgroup"):
            controllers, has_controllers, rest = flag.partition(":")
            if not has_controllers:
                path = flag
            elif "cpuset" in controllers.split(","):
                path = rest
        return path

    def values(self, name: str) -> list[str]:
        return [f.value for f in self.flags if f.name == name and f.value is not None]

    def value(self, name: str) -> str:
        return "".join(self.values(name)[-1:])

    def switch(self, name: str) -> bool | None:
        """Return a boolean flag's setting, or None if it was not given."""
        off = ("0", "f", "F", "false", "FALSE", "False") if self.kind == "runc" else ("false", "no")
        given = [flag.value not in off for flag in self.flags if flag.name == name]
        return given[-1] if given else None

    def replacing(self, values: dict[str, str]) -> list[str]:
        """Return the arguments with new values for some flags, and all else in place."""
        args = list(self.args)
        for flag in self.flags:
            if flag.name in values and flag.value is not None:
                args[flag.index] = args[flag.index].removesuffix(flag.value) + values[flag.name]
        for name, value in values.items():
            if not self.values(name):
                args.insert(self.verb_index + 1, f"--{name}={value}")
        return args


def is_id(word: str) -> bool:
    """Whether both runtimes' rules let `word` name a directory under the root."""
    return word not in ("", ".", "..") and not word.strip(_ID_CHARACTERS)


def parse(kind: str, args: list[str], greedy: bool = False) -> Call:
    """Read `args`. Never fails: what makes no sense is left for the runtime to refuse.

    Nothing says whether an unknown flag takes the next word. Before the verb it does unless
    that word is a verb. After the verb it does if `greedy`.
    """
    call = Call(kind, args)
    call.verb_index = index = _read_flags(call, 0, "", True)
    call.verb = "".join(args[index : index + 1])
    if call.verb and call.verb in FLAGS:
        index = _read_flags(call, index + 1, call.verb, greedy)
        call.id = "".join(args[index : index + 1])
        call.command = args[index + 1 :]
        if kind == "runc" and call.verb != "exec":  # Only there must flags come before the id.
            _read_flags(call, index + 1, call.verb, greedy)
    return call


def _read_flags(call: Call, index: int, verb: str, greedy: bool) -> int:
    """Collect flags from `index` on and return the index of the first other word."""
    valued, switches = (names.split() for names in FLAGS[verb])
    if verb and call.kind == "runc":
        # Since 57fad01d5 runc takes its global flags here too. Before that it refuses the call.
        valued, switches = valued + FLAGS[""][0].split(), switches + FLAGS[""][1].split()
    args = call.args
    while index < len(args) and args[index].startswith("-") and args[index] != "-":
        if args[index] == "--":
            return index + 1
        following = "".join(args[index + 1 : index + 2])
        for name, value in _split(call.kind, args[index], valued, switches):
            takes_next = name in valued and index + 1 < len(args)
            if name not in valued and name not in switches:
                call.unknown.append(args[index])
                takes_next = greedy and following[:1] not in ("", "-") and following not in VERBS
            if value is None and takes_next:
                index += 1
                value = following
            call.flags.append(Flag(name, value, index))
        index += 1
    return index


def _split(
    kind: str, word: str, valued: list[str], switches: list[str]
) -> list[tuple[str, str | None]]:
    """Return the flags in one word, each with the value that is attached to it."""
    if kind == "crun" and not word.startswith("--"):
        # Short flags bundle; the first that can take a value gets the rest of the word.
        flags: list[tuple[str, str | None]] = []
        for offset, letter in enumerate(word[1:], 2):
            name = SHORT.get(letter, letter)
            if name != "detach":
                return [*flags, (name, word[offset:] or None)]
            flags.append((name, None))
        return flags
    name, has_value, value = word[1:].removeprefix("-").partition("=")
    if kind == "runc":
        name = SHORT.get(name, name)
    elif name not in valued and name not in switches:
        # argp takes any unambiguous prefix. runc's own flags make none ambiguous to crun.
        runc_only = ("pidfd-socket", "additional-gids", "criu", "ignore-paused")
        fits = [n for n in valued + switches if n.startswith(name) and n not in runc_only]
        name = fits[0] if len(fits) == 1 else name
    return [(name, value if has_value else None)]
