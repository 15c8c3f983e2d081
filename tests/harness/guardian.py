"""Runs a command, prints its pid, and kills it and all that it started once standard input closes.

The input closes however the parent ends, SIGKILL included, so nothing outlives a test run.
Usage: guardian.py LOG_FILE COMMAND...
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
import time

import psutil

PR_SET_CHILD_SUBREAPER = 36


def reap():
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def main(log_path, *command):
    if sys.platform == "linux":
        # Orphans become this process's children, so a daemonised descendant is still found.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(log_path, "ab") as log:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    threading.Thread(target=reap, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        print(child.pid, flush=True)
    sys.stdin.read()
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
