"""Runs ddp.py in a pod. It notes each start, and drops the pauses between steps once the faults are over."""

import os
import runpy
import socket
import time
from pathlib import Path

folder = Path("/out")
sleep = time.sleep


def pause(seconds):
    if not (folder / "hurry").exists():
        sleep(seconds)


if os.environ["TRAINJOB_NODE_RANK"] == "0":
    # The host name is new for each attempt, and for a job that a retry has put in another's place.
    (folder / f"{os.environ['FORM']}.{socket.gethostname()}.start").write_text(os.environ["TRAINJOB_ATTEMPT"])
time.sleep = pause
runpy.run_path(str(Path(__file__).with_name("ddp.py")), run_name="__main__")
