"""Runs in the user's image: xgboost_tracker.py serve STARTED_FILE | await SECONDS | leave

A worker gives up on an absent tracker within seconds, when it joins and when it finishes. So a second port, the roll
call, tells the nodes that the tracker is up, and tells the tracker when every node has left.
"""

import os
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_LEAVING = b"!"


def _roll_call() -> "tuple[str, int]":
    return os.environ["DMLC_TRACKER_URI"], int(os.environ["TRAINJOB_ROLL_CALL_PORT"])


def serve(started_file: str) -> None:
    present = int(os.environ["DMLC_NUM_WORKER"])
    host, port = os.environ["TRAINJOB_POD_IP"], int(os.environ["DMLC_TRACKER_PORT"])
    tracker = import_module("xgboost.tracker").RabitTracker(n_workers=present, host_ip=host, port=port, sortby="task")
    tracker.start()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, _roll_call()[1]), family=family, backlog=present) as server:
        Path(started_file).touch()
        while present:
            with server.accept()[0] as caller, suppress(OSError):
                caller.settimeout(30)
                present -= caller.recv(1) == _LEAVING
    os._exit(0)  # freeing a tracker that no worker joined would wait for them


def await_tracker(seconds: str) -> None:
    deadline = time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(_roll_call(), timeout=5):
            return
        time.sleep(0.2)
    sys.exit(1)


def leave() -> None:
    with socket.create_connection(_roll_call()) as connection:
        connection.sendall(_LEAVING)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    elif sys.argv[1] == "await":
        await_tracker(sys.argv[2])
    else:
        leave()
