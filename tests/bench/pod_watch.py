"""Pods' changes as the API server announces them, with the time of each."""

import base64
import contextlib
import json
import threading
import time

import requests


@contextlib.contextmanager
def watch_pods(namespace, folder):
    """Yields a list that fills with (time, event type, pod)."""
    authority = folder / "authority.pem"
    authority.write_bytes(base64.b64decode(namespace.cluster.endpoint["certificate-authority-data"]))
    session = requests.Session()
    session.trust_env = False
    url = f"{namespace.cluster.endpoint['server']}/api/v1/namespaces/{namespace.name}/pods?watch=true&resourceVersion=0"
    reply = session.get(url, headers={"Authorization": f"Bearer {namespace.token}"}, verify=authority, stream=True)
    reply.raise_for_status()
    seen = []

    def read():
        with contextlib.suppress(requests.RequestException):
            for line in reply.iter_lines(chunk_size=None):
                event = json.loads(line)
                seen.append((time.time(), event["type"], event["object"]))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        yield seen
    finally:
        reply.raw.shutdown()
        reader.join()


def exits(seen):
    """When each pod's container was first seen to have ended, with its exit code."""
    found = {}
    for at, _, pod in list(seen):
        for status in pod["status"].get("containerStatuses", []):
            if end := status["state"].get("terminated"):
                found.setdefault(pod["metadata"]["name"], (at, end["exitCode"]))
    return sorted(found.values())
