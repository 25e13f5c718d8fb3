"""Stand-ins for what no real runtime can be made to show."""

from .parts import BUSYBOX, RUNTIMES


def script(path, body):
    path.write_text(f"#!{BUSYBOX} sh\n{body}\n")
    path.chmod(0o755)
    return path


def posing(path, runtime, body):
    """Write a program that has `runtime`'s version, and otherwise runs `body`."""
    return script(path, f'[ "$1" != --version ] || exec {RUNTIMES[runtime]} --version\n{body}')
