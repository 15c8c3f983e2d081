"""The local backend, with as much of a Namespace's interface as processes on one machine can give."""

import json
import os
import signal
from pathlib import Path

import psutil

from airflow_provider_trainjobs import TrainJobHook
from tests.harness.waiting import wait_until


class LocalNamespace:
    name = "default"
    conn_id = "unused"

    def __init__(self, root):
        self._folder = Path(root) / self.name

    @property
    def connection(self):
        return {"conn_type": "kubernetes", "extra": {}}

    def get(self, kind, _option="--selector", selector=""):
        """Return the stored Jobs or the pods' status, which have Kubernetes' form."""
        file = {"jobs": "objects.json", "pods": "status.json"}[kind]
        found = []
        for path in self._folder.glob(f"*-a*/{file}"):
            content = json.loads(path.read_text())
            found += (
                map(self._with_spec, content["pods"])
                if kind == "pods"
                else [each for each in content if each["kind"] == "Job"]
            )
        label, _, value = selector.partition("=")
        return [each for each in found if not label or each["metadata"]["labels"].get(label) == value]

    def _with_spec(self, pod):
        """The local backend stores a pod's containers only in its Job."""
        jobs = self.get("jobs", "--selector", f"trainjobs/attempt={pod['metadata']['labels']['trainjobs/attempt']}")
        template = jobs[0]["spec"]["template"]["spec"] if jobs else {}
        return {**pod, "spec": {**template, **pod["spec"], "hostname": pod["metadata"]["name"]}}

    def pods(self):
        return self.get("pods")

    def touch(self, pod, path):
        (self._folder_of(pod) / path).touch()

    def delete_pod(self, pod):
        """Send SIGTERM to the node's entry script, as a kubelet would."""
        for process in psutil.process_iter(["cmdline"]):
            words = process.info["cmdline"] or []
            if words[1:2] == [f"{self._folder_of(pod)}/config/entry.sh"] and os.getpgid(process.pid) == process.pid:
                process.send_signal(signal.SIGTERM)

    def leftovers(self):
        return sorted(path.name for path in self._folder.glob("*"))

    def assert_empty(self, timeout=30):
        wait_until(lambda: not self.leftovers(), lambda: f"these to go: {self.leftovers()}", timeout, interval=0.5)

    def _folder_of(self, pod):
        return self._folder / pod["metadata"]["labels"]["trainjobs/attempt"] / pod["metadata"]["name"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        hook = TrainJobHook(backend="local")
        for job in hook.list_jobs():
            hook.delete(job["name"])
