"""Runs in the user's image: notices.py listen ATTEMPT PID AWAITED | send ATTEMPT NOTICE ADDRESS...

Tells the nodes of other Jobs how this one ended. Only a notice stops a node, never silence, so a lost one does no harm.
"""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

_PORT = 29399
_FAMILY = socket.AF_INET6 if ":" in os.environ.get("TRAINJOB_POD_IP", "") else socket.AF_INET
_COPIES = 3
_WATCHER_SECONDS = 10  # a watcher goes first, as it reads the logs before it stops the nodes


def listen(attempt: str, entry_pid: str, awaited: str) -> None:
    """Signals the entry script on a failure, or when `awaited` deciding nodes, if any, have finished."""
    finished: set[bytes] = set()
    with socket.socket(_FAMILY, socket.SOCK_DGRAM) as inbox:
        inbox.bind((os.environ["TRAINJOB_POD_IP"], _PORT))
        while not 0 < int(awaited) <= len(finished):
            about, _, notice = inbox.recv(256).partition(b" ")
            if about == attempt.encode() and notice == b"failed":
                time.sleep(_WATCHER_SECONDS)
                return os.kill(int(entry_pid), signal.SIGUSR2)
            if about == attempt.encode() and notice.startswith(b"finished-"):
                finished.add(notice)
    return os.kill(int(entry_pid), signal.SIGUSR1)


def send(attempt: str, notice: str, *addresses: str) -> None:
    for address in addresses * _COPIES:
        # A socket each, because datagrams for nodes that have gone would fill a shared one's buffer.
        with socket.socket(_FAMILY, socket.SOCK_DGRAM) as outbox, suppress(OSError):
            outbox.sendto(f"{attempt} {notice}".encode(), (address, _PORT))


if __name__ == "__main__":
    if sys.argv[1] == "listen":
        listen(*sys.argv[2:])
    else:
        send(*sys.argv[2:])
