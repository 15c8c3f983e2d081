"""One pod's training container as a process group: a kubelet's share of the work."""

import base64
import os
import re
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

# As in a container, the rest of the environment stays out: a worker's holds Airflow's own secrets.
_INHERITED = re.compile(r"PATH|HOME|USER|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|CUDA_\w+|NVIDIA_\w+|OPENBLAS_\w+")
_LOOPBACK = "127.0.0.1"


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class Node:
    def __init__(self, folder: Path, job: Any, index: int, objects: list[Any], nodes: int) -> None:
        template = job["spec"]["template"]
        self._grace_seconds = template["spec"]["terminationGracePeriodSeconds"]
        self._folder = folder / f"{job['metadata']['name']}-{index}"
        self._began, self._ended = timestamp(), ""
        self._kill_at: float | None = None
        self._metadata = {
            "name": self._folder.name,
            "uid": f"{job['metadata']['uid']}-{index}",
            "creationTimestamp": self._began,
            "labels": template["metadata"]["labels"],
            "annotations": {
                **template["metadata"]["annotations"],
                "batch.kubernetes.io/job-completion-index": str(index),
            },
        }
        secret: Any = next((each for each in objects if each["kind"] == "Secret"), {})
        config_maps = {each["metadata"]["name"]: each for each in objects if each["kind"] == "ConfigMap"}
        self._lay_out_volumes(template["spec"]["volumes"], config_maps, secret, nodes)
        container = template["spec"]["containers"][0]
        env = self._environment(container["env"], secret)
        self._process = subprocess.Popen(
            [_expanded(word, env) for word in (*container["command"], *container["args"])],
            env={**{name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}, **env},
            cwd=self._folder / "scratch",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._copier = threading.Thread(target=self._copy_output, daemon=True)
        self._copier.start()

    def stop(self) -> None:
        if self._kill_at is None and not self._ended:
            self._kill_at = time.monotonic() + self._grace_seconds
            self._metadata["deletionTimestamp"] = timestamp()
            self._signal(signal.SIGTERM)

    def poll(self) -> int | None:
        """The exit code, once the node has ended and nothing of it is left."""
        overdue = self._kill_at is not None and time.monotonic() > self._kill_at
        # A stopped node's processes get their grace period, for as long as one of them holds the output open.
        lingering = self._kill_at is not None and self._copier.is_alive()
        if not self._ended and (overdue or (self._process.poll() is not None and not lingering)):
            self._kill_everything()
            self._process.wait()
            self._copier.join(timeout=1)
            self._ended = timestamp()
        code = self._process.returncode
        return None if not self._ended else code if code >= 0 else 128 - code

    def status(self) -> dict[str, Any]:
        code, note = self.poll(), self._folder / "note"
        state: dict[str, Any] = {"running": {"startedAt": self._began}}
        if code is not None:
            message = note.read_text(errors="replace") if note.exists() else ""
            end = {"exitCode": code, "message": message, "startedAt": self._began, "finishedAt": self._ended}
            state = {"terminated": end}
        gate = self._folder / "scratch" / "past-gate"
        started = gate.exists()
        condition = {"type": "ContainersReady", "status": "True", "lastTransitionTime": self._began}
        return {
            "metadata": self._metadata,
            "spec": {"nodeName": socket.gethostname(), "terminationGracePeriodSeconds": self._grace_seconds},
            "status": {
                "phase": "Running" if code is None else "Failed" if code else "Succeeded",
                "conditions": [condition] * started,
                "containerStatuses": [{"name": "trainer", "started": started, "state": state}],
            },
        }

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _kill_everything(self) -> None:
        """torchrun starts its children in sessions of their own, so they are found by their environment."""
        self._signal(signal.SIGKILL)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TRAINJOB_DIR") == str(self._folder):
                    process.kill()

    def _copy_output(self) -> None:
        output = self._process.stdout
        at_line_start = True
        with (self._folder / "log").open("ab", buffering=0) as log:
            while output and (piece := output.readline(1 << 16)):
                log.write(f"{timestamp()} ".encode() * at_line_start + piece)
                at_line_start = piece.endswith(b"\n")

    def _lay_out_volumes(self, volumes: list[Any], config_maps: dict[str, Any], secret: Any, nodes: int) -> None:
        for name in ("scratch", "peers", "files"):
            (self._folder / name).mkdir(parents=True)
        (self._folder / "peers" / "addresses").write_text(" ".join([_LOOPBACK] * nodes))
        (self._folder / "log").touch()
        for volume in volumes:
            name = volume["name"].removeprefix("trainjob-")
            if name not in ("config", "files", "secret", "archive"):
                continue
            for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
                selection = source.get("configMap") or source["secret"]
                content = _content(config_maps[selection["name"]] if "configMap" in source else secret)
                for item in selection.get("items") or [{"key": key, "path": key} for key in content]:
                    path = self._folder / name / item["path"]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content[item["key"]])
                    path.chmod(0o700)

    def _environment(self, entries: list[Any], secret: Any) -> dict[str, str]:
        own = {
            "HOSTNAME": self._folder.name,
            "TRAINJOB_DIR": str(self._folder),
            "TRAINJOB_NOTE_FILE": str(self._folder / "note"),
            "TRAINJOB_POD_IP": _LOOPBACK,
            "TRAINJOB_LEADER_ADDR": _LOOPBACK,
        }
        fields = {f"metadata.annotations['{key}']": value for key, value in self._metadata["annotations"].items()}
        fields |= {"status.podIP": _LOOPBACK, "metadata.name": self._folder.name, "spec.nodeName": socket.gethostname()}
        fields["metadata.namespace"] = self._folder.parent.parent.name
        # Without this, a process that renames itself, as Ray's do, overwrites the environment that it is found by.
        env = {"SPT_NOENV": "1", **own}
        for entry in entries:
            source = entry.get("valueFrom", {})
            if entry["name"] in own:
                continue
            if "secretKeyRef" in source:
                env[entry["name"]] = _content(secret)[source["secretKeyRef"]["key"]].decode()
            elif source:
                env[entry["name"]] = fields.get(source.get("fieldRef", {}).get("fieldPath", ""), "")
            else:
                env[entry["name"]] = _expanded(entry.get("value", ""), env)
        return env


def _content(stored: Any) -> dict[str, bytes]:
    """Of a ConfigMap or a Secret."""
    text, encoded = stored.get("data", {}), stored.get("binaryData", {})
    if stored["kind"] == "Secret":
        text, encoded = {}, text
    return {key: value.encode() for key, value in text.items()} | {
        key: base64.b64decode(value) for key, value in encoded.items()
    }


def _expanded(text: str, env: dict[str, str]) -> str:
    """Kubernetes' own rule: $(NAME) if the container defines it, and $$ for $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)
