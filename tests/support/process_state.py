"""A command that prints all that a process is, and exits with 7."""

import re

SHOW_PROCESS = [
    "sh",
    "-c",
    """
    grep -E '^(Umask|Uid|Gid|Groups|Sig(Blk|Ign)|Cap|NoNewPrivs|Seccomp|Cpus_allowed_list)' \
        /proc/$$/status
    cat /proc/$$/limits /proc/$$/cgroup /proc/$$/oom_score_adj
    tr '\\0' '\\n' </proc/$$/environ >&2
    for name in cwd ns/cgroup ns/ipc ns/mnt ns/net ns/pid ns/user ns/uts; do
        readlink /proc/$$/$name
    done
    ls /proc/$$/fd; tty; printf '<%s>' "$@"
    exit 7
    """,
    "sh",
]


def without_noise(text):
    """Drop the mask, and the times and pids that differ between any two runs."""
    text = re.sub(rb"Cpus_allowed_list:\s*\S+", b"", text)
    return re.sub(rb"(?m)\d{4}-\d\d-\d\dT[\d:.]+Z|pid \d+|^\w+\[\d+\]", b"", text)
