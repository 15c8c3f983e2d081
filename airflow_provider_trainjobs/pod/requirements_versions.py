"""Compares the nodes' packages through node 0, and so works with nobody watching the job.

requirements_versions.py FOLDER ATTEMPT IMAGE PORT SECONDS MODE [RANKS]

ask       sends this node's versions, and waits for node 0's answer
gather    on node 0: answers once all of RANKS have asked, so that the commands start together
answer    on node 0 of an elastic job: answers each node at once, for as long as the job runs
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LINE_SECONDS = 10
_MAX_LINE_BYTES = 1 << 20


class RefusalError(Exception):
    """Its arguments are a kind that judge/requirements.py knows, and a message."""


def differences(one: Any, other: Any) -> list[str]:
    """Images that are meant to differ are compared only in what both nodes installed."""
    parts = ("image", "installed") if one["image_id"] == other["image_id"] else ("installed",)
    ones, others = ({name: version for part in parts for name, version in node[part].items()} for node in (one, other))
    return [
        f"{name} is {ones[name]} on node {one['rank']}, and {others[name]} on node {other['rank']}"
        for name in sorted(ones.keys() & others.keys())
        if ones[name] != others[name]
    ]


def _refusal(found: list[str]) -> str:
    return "\n".join(found[:10] + [f"and {len(found) - 10} more"] * (len(found) > 10))


def _read_line(connection: socket.socket) -> Any:
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline(_MAX_LINE_BYTES))


def _write_line(connection: socket.socket, value: Any) -> None:
    connection.sendall(json.dumps(value).encode() + b"\n")


def _reports(own: Any, port: int, deadline: float | None) -> Iterator[tuple[socket.socket, Any]]:
    """Until the deadline. Whatever else connects, such as a scanner or a pod of another attempt, is passed over."""
    address = os.environ["TRAINJOB_POD_IP"]
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        server = socket.create_server((address, port), family=family, backlog=4096)
    except OSError as error:
        raise RefusalError(
            "setup", f"it cannot listen on port {port} to compare the nodes' packages: {error}"
        ) from None
    with server:
        while deadline is None or time.monotonic() < deadline:
            server.settimeout(deadline and max(0.01, deadline - time.monotonic()))
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                connection, _ = server.accept()
                connection.settimeout(_LINE_SECONDS)
                report = _read_line(connection)
                if report["attempt"] == own["attempt"]:
                    yield connection, report


def _reply(connection: socket.socket, refusal: str) -> None:
    with connection, contextlib.suppress(OSError):  # A node that has gone is the watcher's concern.
        _write_line(connection, refusal)


def gather(own: Any, port: int, seconds: int, ranks: set[int]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1024 + len(ranks)), most_files))
    waiting: dict[int, socket.socket] = {}
    first_by_image = {own["image_id"]: own}
    for connection, report in _reports(own, port, time.monotonic() + seconds):
        waiting[report["rank"]] = connection
        first_by_image.setdefault(report["image_id"], report)
        for other in first_by_image.values():
            if differences(other, report):
                raise RefusalError("versions", _refusal(differences(other, report)))
        if ranks <= waiting.keys():
            for each in waiting.values():
                _reply(each, "")
            return
    late = min(ranks - waiting.keys())
    raise RefusalError("gate", f"gave up after {seconds} s of waiting for node {late} to install the requirements")


def answer(own: Any, port: int) -> None:
    for connection, report in _reports(own, port, None):
        _reply(connection, _refusal(differences(own, report)))


def ask(own: Any, port: int, seconds: int) -> None:
    """A broken connection is no verdict, as node 0 may be installing still, or may have failed and said why."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            with socket.create_connection((os.environ["TRAINJOB_LEADER_ADDR"], port), _LINE_SECONDS) as connection:
                _write_line(connection, own)
                connection.settimeout(max(0.01, deadline - time.monotonic()))
                refusal = _read_line(connection)
        except (OSError, ValueError):
            time.sleep(0.1)
            continue
        if refusal:
            raise RefusalError("versions", refusal)
        return
    raise RefusalError("gate", f"gave up after {seconds} s of waiting for the other nodes to install the requirements")


def main() -> None:
    path, attempt, image_id, port, seconds, mode, *ranks = sys.argv[1:]
    folder = Path(path)
    own = json.loads((folder / "versions.json").read_text())
    own.update(attempt=attempt, image_id=image_id, rank=int(os.environ["TRAINJOB_NODE_RANK"]))
    try:
        if mode == "gather":
            gather(own, int(port), int(seconds), set(map(int, ranks)) - {0})
        elif mode == "ask":
            ask(own, int(port), int(seconds) + 5)  # Node 0 can name the one that is late.
        else:
            answer(own, int(port))
    except RefusalError as error:
        (folder / "failure").write_text("\n".join(error.args), encoding="utf-8")
    else:
        (folder / "done").touch()


if __name__ == "__main__":
    main()
