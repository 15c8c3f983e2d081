"""Runs one attempt, as the Job controller would. It outlives the task that started it."""

import signal
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from airflow_provider_trainjobs.backends.local import store
from airflow_provider_trainjobs.backends.local.node import Node


def supervise(folder: Path, deciding_ranks: list[int]) -> None:
    objects = store.read_objects(folder) or []
    jobs = [each for each in objects if each["kind"] == "Job"]
    count = sum(job["spec"]["completions"] for job in jobs)
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    nodes = [Node(folder, job, index, objects, count) for job in jobs for index in range(job["spec"]["completions"])]
    deciding = [nodes[rank] for rank in deciding_ranks]
    failure, written = "", None
    while True:
        codes = [node.poll() for node in nodes]
        leader = (store.read(folder / store.OBJECTS) or [None])[0]
        done = all(node.poll() == 0 for node in deciding)
        if not (failure or done):
            failure = "BackoffLimitExceeded" if any(codes) else "DeadlineExceeded" if _is_overdue(leader) else ""
        if failure or done or signals or leader is None or (folder / store.DELETED).exists():
            for node in nodes:
                node.stop()
        status = {"failure": failure, "pods": [node.status() for node in nodes]}
        if leader and status != written:
            store.write(folder / store.STATUS, status)
            written = store.read(folder / store.STATUS)
        if None not in codes:
            break
        time.sleep(0.05)
    with store.locked(folder.parent.parent):  # The backend holds this until it has named the supervisor.
        (folder / store.SUPERVISOR).unlink(missing_ok=True)
    store.remove_if_over(folder)


def _is_overdue(leader: Any) -> bool:
    seconds = leader and leader["spec"].get("activeDeadlineSeconds")
    began = leader and datetime.fromisoformat(leader["metadata"]["creationTimestamp"]).timestamp()
    return bool(seconds and time.time() > began + seconds)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), [int(rank) for rank in sys.argv[2:]])
