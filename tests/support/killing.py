"""Runs an `ocishim` command, and kills it just before one of its changes to a file.

usage: killing.py NUMBER ARGUMENT...
"""

import os
import re
import runpy
import signal
import sys

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.symlink", "os.link")


def count(event, args):
    global left
    is_write = event == "open" and isinstance(args[0], str) and args[2] & os.O_CREAT
    if is_write or event in CHANGES:
        # A copy of the package has hundreds of files, which are all alike.
        is_in_copy = re.search(r"/[0-9a-f]{16}/|^[^/]", str(args[0]))
        left -= 1 / 400 if is_in_copy else 1
        if left <= 0:
            os.kill(os.getpid(), signal.SIGKILL)


left = int(sys.argv.pop(1))
sys.path[0] = ""
sys.addaudithook(count)
runpy.run_module("ocishim", run_name="__main__")
