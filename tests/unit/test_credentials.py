import base64
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import certifi

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.backends.kubernetes import credentials


def test_connections_that_share_an_authority_can_load_at_once(monkeypatch, tmp_path):
    authority = base64.b64encode(Path(certifi.where()).read_bytes()).decode()
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
        "clusters": [
            {"name": "only", "cluster": {"server": "https://127.0.0.1", "certificate-authority-data": authority}}
        ],
    }

    cluster, writing = Cluster(kube_config=json.dumps(config)), threading.Event()

    def slow_open(*args, **kwargs):
        writing.set()
        time.sleep(0.5)
        return open(*args, **kwargs)

    monkeypatch.setattr(credentials.kube_config, "open", slow_open, raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(credentials.load, cluster)
        assert writing.wait(30)
        loaded = [credentials.load(cluster), first.result()]
    assert all(each.tls.get_ca_certs() for each in loaded)
