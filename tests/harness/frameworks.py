"""Jobs of the large frameworks, with their pods spread over the cluster's nodes."""

import contextlib
from pathlib import Path

import pytest

from airflow_provider_trainjobs import TrainJobHook
from airflow_provider_trainjobs.model.identity import ATTEMPT_LABEL
from tests.harness.dags import TRAIN

DAGS = Path(__file__).resolve().parents[2] / "dags"
SCRIPT = "$(TRAINJOB_FILES_DIR)/train.py"
PATIENCE = 600
SPREAD = {
    "spec": {
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {},
                "matchLabelKeys": [ATTEMPT_LABEL],
            }
        ],
        "containers": [
            {
                "name": "trainer",
                "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            }
        ],
    }
}


def installed(cluster, name):
    """The arguments that add a framework to the training image."""
    folder = cluster.framework_env(name)
    return {
        "image": TRAIN,
        "volumes": {folder: {"hostPath": {"path": folder}}},
        "env": {"PYTHONPATH": folder, "PATH": f"{folder}/bin:/opt/venv/bin:/usr/bin:/bin", "OMP_NUM_THREADS": "1"},
        "pod_patch": SPREAD,
        "log_ranks": "all",
    }


def example_script(name):
    return {"train.py": (DAGS / f"training/{name}.py").read_text()}


@contextlib.contextmanager
def submitted(namespace, name="job", **arguments):
    """Yields the hook and the job, on the local backend if there is no namespace."""
    hook = TrainJobHook(namespace.conn_id) if namespace else TrainJobHook(backend="local")
    job = hook.submit(name, **arguments)
    try:
        yield hook, job
    finally:
        hook.delete(job)


def result_of(namespace, **arguments):
    with submitted(namespace, **arguments) as (hook, job):
        return hook.wait(job)


def assert_trained_together(result, hosts=("node-1", "node-2"), tolerance=0.1):
    """The ranks draw different data, so only a collective gives them the very same weights."""
    assert sorted(rank["host"] for rank in result["ranks"]) == sorted(hosts)
    assert len({tuple(rank["weights"]) for rank in result["ranks"]}) == 1
    assert result["ranks"][0]["weights"] == pytest.approx([2, -3], abs=tolerance)
