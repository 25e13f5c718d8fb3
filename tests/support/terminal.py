"""Terminals for commands and for `--console-socket`."""

import os
import socket
import subprocess
from contextlib import suppress

# An attached crun drops the terminal output of a command that ends before crun polls.
LINGER = ["sh", "-c", 'sleep 0.2; exec "$@"', "-"]


def read_all(master):
    output = b""
    with suppress(OSError):  # EIO, once the other side has closed.
        while chunk := os.read(master, 4096):
            output += chunk
    os.close(master)
    return output


def on_terminal(command, **options):
    """Return the status and the output of a command whose stdio is a terminal."""
    master, slave = os.openpty()
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, **options)
    os.close(slave)
    output = read_all(master)
    return process.wait(), output


def through_console_socket(path, start):
    """Call `start`, which must name `path` as a console socket, and return the output."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        server.settimeout(20)
        start()
        with server.accept()[0] as connection:
            master = socket.recv_fds(connection, 4096, 1)[1][0]
    os.unlink(path)
    return read_all(master)
