"""Runs one node of the job's Ray cluster, in the user's image, and tells pod/ray.sh how it fares.

`ray start` runs in this process, so that its imports overlap with the wait for the head, and Ray's servers are its
children. `ray start --block` would end the node for any of them, even the dashboard.
"""

from __future__ import annotations

import argparse
import io
import ipaddress
import os
import re
import secrets
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

_FIRST_WITH_TOKENS = (2, 52)
_VITAL_PROGRAMS = ("raylet", "gcs_server")
_LEAST_STORE_BYTES = 80 * 2**20
_WATCH_SECONDS = 2
_ANSWER_SECONDS = 2
_LOG_LINES = 8


class Node:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._rank = int(os.environ["TRAINJOB_NODE_RANK"])
        self._head = str(arguments.local or os.environ["TRAINJOB_LEADER_ADDR"]), arguments.port
        self._own_ip = arguments.local + self._rank if arguments.local else os.environ["TRAINJOB_POD_IP"]
        self._awaited = "Ray to start"
        self._short_link: Path | None = None

    def run(self) -> NoReturn:
        self._prepare_process()
        timer = threading.Timer(self._arguments.patience_seconds, self._run_out_of_patience)
        timer.daemon = True
        timer.start()
        try:
            self._require_ray()
            import_module("ray.scripts.scripts")
            if self._rank:
                self._await_head()
            servers = self._start()
            if not self._rank:
                threading.Thread(target=self._watch_members, args=(timer,), daemon=True).start()
        except Exception as error:
            traceback.print_exc()
            self._end(1, f"setup `ray start` failed with {type(error).__name__}: {error}")
        if self._rank:
            timer.cancel()
            signal.signal(signal.SIGTERM, self._outlast_the_head)
        self._watch_servers(servers)

    def _prepare_process(self) -> None:
        # A shell's background job ignores these. Ray's workers would inherit that, and ray.cancel needs SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: self._end(128 + signal.SIGTERM))
        if not self._rank:
            os.setpgid(0, 0)  # A signal to the node's process group is for the command, which needs Ray to wind up.
        files = os.environ["TRAINJOB_FILES_DIR"]
        folders = [os.path.normpath(os.path.join(files, folder)) for folder in self._arguments.import_from]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *folders]))

    def _require_ray(self) -> None:
        try:
            version = import_module("ray").__version__
        except ModuleNotFoundError as error:
            if error.name != "ray":
                raise
            advice = 'Add "ray" to `requirements` or to the image, or name another Python with Ray(python=[...])'
            self._end(1, f"setup {sys.executable} has no Ray. {advice}")
        is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < _FIRST_WITH_TOKENS
        if is_old and os.environ.get("RAY_AUTH_MODE") == "token":
            self._end(1, f"setup Ray {version} would ignore the job's token. Use Ray 2.52 or later")

    def _await_head(self) -> None:
        """`ray start` itself looks only every 2 s, and gives up within a minute."""
        self._awaited = "Ray's head on node 0"
        while not self._head_answers():
            time.sleep(self._arguments.poll_seconds)
        client = self._client()
        while 0 not in _members(client):
            time.sleep(self._arguments.poll_seconds)
        self._awaited = "Ray to start"

    def _start(self) -> dict[int, str]:
        """Returns the servers that the node cannot do without, by process id."""
        place = [f"--address={self._address}"] if self._rank else ["--head", f"--port={self._arguments.port}"]
        options = [*place, f"--node-ip-address={self._own_ip}", *self._memory_options()]
        if self._arguments.local:  # The path of a socket may have only 107 bytes.
            self._short_link = Path(f"/tmp/trainjob-{secrets.token_hex(6)}")
            self._short_link.symlink_to(os.environ["RAY_TMPDIR"])
            options.append(f"--temp-dir={self._short_link}/ray")
        options += [*self._arguments.options, f"--node-name=node-{self._rank}"]
        # Its greeting advises commands that do not apply here.
        with redirect_stdout(io.StringIO()):
            import_module("ray.scripts.scripts").start.main(options, "ray start", standalone_mode=False)
        return {child.pid: child.name() for child in _children() if child.name() in _VITAL_PROGRAMS}

    def _memory_options(self) -> list[str]:
        """Ray keeps an object store on disk if it is larger than /dev/shm."""
        total = self._arguments.memory_bytes or import_module("psutil").virtual_memory().total
        share = import_module("ray._private.ray_constants").DEFAULT_OBJECT_STORE_MEMORY_PROPORTION
        store = max(_LEAST_STORE_BYTES, int(min(share * total, 0.95 * shutil.disk_usage("/dev/shm").free)))
        return [f"--object-store-memory={store}", f"--memory={max(0, total - store)}"]

    def _watch_members(self, timer: threading.Timer) -> None:
        client, everyone = self._client(), set(range(int(os.environ["TRAINJOB_RAY_NODES"])))
        while missing := sorted(everyone - _members(client).keys()):
            more = f" and {len(missing) - 1} more" * (len(missing) > 1)
            self._awaited = f"node {missing[0]}{more} to join Ray"
            time.sleep(self._arguments.poll_seconds)
        timer.cancel()
        (self._arguments.folder / "joined").touch()
        while True:
            time.sleep(_WATCH_SECONDS)
            for rank, member in _members(client).items():
                # A node that was told to end, as by `ray stop`, is not lost.
                if member.state == member.DEAD and member.death_info.reason != member.death_info.EXPECTED_TERMINATION:
                    _say(f"Ray has lost node {rank}: {member.death_info.reason_message}")
                    self._leave_ending(f"lost {rank}")  # The rest of Ray stays up, for the command to save its work.
                    return

    def _watch_servers(self, servers: dict[int, str]) -> NoReturn:
        while True:
            try:
                pid, status = os.wait()
            except ChildProcessError:
                self._end(0)
            if pid not in servers:
                continue
            # If the head does not answer, the job is over, or else the head knows that this node is lost.
            if _is_ray_stop_running() or (self._rank and not self._head_answers()):
                self._end(0)
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            _say(*_complaints(servers[pid]), f"Ray's {servers[pid]} {how}")
            has_begun = self._rank or (self._arguments.folder / "joined").exists()
            self._end(1, f"lost {self._rank}" if has_begun else f"setup Ray's {servers[pid]} {how}")

    def _outlast_the_head(self, *_: object) -> NoReturn:
        """The head is stopped too, and its command may need this node's actors for a last checkpoint."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # The last seconds are for the entry script's report.
        deadline = time.monotonic() + self._arguments.grace_seconds - 2 * _ANSWER_SECONDS
        while time.monotonic() < deadline and self._head_answers():
            time.sleep(self._arguments.poll_seconds)
        self._end(128 + signal.SIGTERM)

    def _run_out_of_patience(self) -> NoReturn:
        self._end(1, f"gate gave up after {self._arguments.patience_seconds} s of waiting for {self._awaited}")

    @property
    def _address(self) -> str:
        host, port = self._head
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def _client(self) -> Any:
        return import_module("ray._raylet").GcsClient(address=self._address)

    def _head_answers(self) -> bool:
        with suppress(OSError), socket.create_connection(self._head, _ANSWER_SECONDS):
            return True
        return False

    def _leave_ending(self, ending: str) -> None:
        path = self._arguments.folder / "ending"
        if not path.exists():
            path.with_suffix(".part").write_text(" ".join(ending.split())[:1000] + "\n", encoding="utf-8")
            path.with_suffix(".part").replace(path)

    def _end(self, code: int, ending: str = "") -> NoReturn:
        """Ray's servers hold nothing that outlives the job, and would wait for a head that has gone."""
        try:
            if ending:
                self._leave_ending(ending)
            for process in _children(recursive=True):
                with suppress(OSError):
                    os.kill(process.pid, signal.SIGKILL)
            if self._short_link:
                self._short_link.unlink()
        finally:
            os._exit(code)


def _members(client: Any) -> dict[int, Any]:
    """The job's nodes that have joined, by rank. There are none while the head does not answer."""
    try:
        nodes = client.get_all_node_info(timeout=30).values()
    except import_module("ray.exceptions").RpcError:
        return {}
    return {int(node.node_name[5:]): node for node in nodes if re.fullmatch(r"node-\d+", node.node_name)}


def _children(recursive: bool = False) -> list[Any]:
    psutil = sys.modules.get("psutil")  # Ray brings its own, and has started nothing before it is loaded.
    return psutil.Process().children(recursive) if psutil else []


def _is_ray_stop_running() -> bool:
    """A script that was written for a cluster of its own making may end with that."""
    commands = (process.info["cmdline"] or [] for process in import_module("psutil").process_iter(["cmdline"]))
    return any("stop" in words and "ray" in map(os.path.basename, words[:2]) for words in commands)


def _complaints(program: str) -> list[str]:
    """The last errors and fatal errors in the program's logs."""
    logs = sorted(Path(os.environ["RAY_TMPDIR"], "ray/session_latest/logs").glob(f"{program}.*"))
    found: list[str] = []
    for log in logs:
        with suppress(OSError), log.open(errors="replace") as lines:
            found += [line.rstrip() for line in lines if re.match(r"\[\S+ \S+ [EC] ", line)]
    return list(dict.fromkeys(found))[-_LOG_LINES:]


def _say(*lines: str) -> None:
    sys.stderr.write("".join(f"trainjob: {line}\n" for line in lines))
    sys.stderr.flush()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path)
    for name in ("--port", "--memory-bytes", "--patience-seconds", "--grace-seconds"):
        parser.add_argument(name, type=int)
    parser.add_argument("--poll-seconds", type=float)
    parser.add_argument("--import-from", action="append", default=[])
    parser.add_argument("--local", type=ipaddress.ip_address)
    parser.add_argument("options", nargs="*")
    return parser.parse_args()


if __name__ == "__main__":
    Node(_parse_arguments()).run()
