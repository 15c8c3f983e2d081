"""The leading example, as it is. The pods have no route out, so the test brings the model and serves the packages."""

import re
from pathlib import Path

import msgspec
import pytest

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.dags import pods_of
from tests.harness.frameworks import DAGS, PATIENCE, SPREAD
from tests.harness.package_index import index_for_pods, with_installer
from tests.harness.waiting import wait_until

STEPS = 12
FIRST_CHECKPOINT = 3


@pytest.fixture
def offline(cluster, tmp_path):
    """The arguments that stand in for a route to a package index and to the model hub."""
    fetched = Path(cluster.framework_env("finetune"))
    wheels = {path.name: path.read_bytes() for path in (fetched / "wheels").iterdir()}
    with index_for_pods(wheels) as index:
        env = {"PIP_INDEX_URL": index.url, "HF_HUB_CACHE": "/hub", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        hub = {"/hub": {"hostPath": {"path": str(fetched / "hub")}}}
        yield layered(with_installer("uv", tmp_path), {"env": env, "volumes": hub, "pod_patch": SPREAD})


@pytest.mark.slow
def test_it_survives_a_deleted_pod_keeps_its_curves_and_emits_the_asset(airflow, namespace, volume, offline):
    dag = airflow.add_dag_file(DAGS / "weekly_finetune.py")
    run = airflow.trigger(dag, {"claim": "checkpoints", "steps": STEPS, "preset": offline})
    run.wait_task("prepare", timeout=PATIENCE)

    def has_gone_past_a_checkpoint():
        assert run.state("finetune") not in ("failed", "up_for_retry"), run.report()
        return any(volume.glob(f"finetune/*/checkpoints/checkpoint-{FIRST_CHECKPOINT}/trainer_state.json"))

    wait_until(has_gone_past_a_checkpoint, run.report, PATIENCE, interval=0.5)
    pods = pods_of(namespace, run, "finetune")
    assert {pod["spec"]["nodeName"] for pod in pods.values()} == {"node-1", "node-2"}
    namespace.delete_pod(pods[1])
    run.wait(timeout=PATIENCE)

    assert run.task("finetune")["try_number"] == 1
    fresh, resumed = re.findall(r"\[node 0\] Training on 2 processes, from (\S+)", "\n".join(run.log("finetune")))
    assert fresh == "distilbert/distilgpt2"
    saved_step = int(resumed.rpartition("/checkpoint-")[2])
    assert FIRST_CHECKPOINT <= saved_step < STEPS
    history = msgspec.json.decode(run.xcom("finetune", "trainjob_history"), type=History)
    first, second = history.attempts
    assert first.diagnosis.summary == "node 1 was deleted."
    assert (second.steps.first, second.steps.last) == (saved_step + 1, STEPS)
    for curve in ("loss", "learning_rate"):
        assert [step for step, _ in history.metrics[curve].points] == list(range(1, STEPS + 1))

    report = run.xcom("evaluate")
    assert report["perplexity"] < 0.8 * report["perplexity_before"]
    [event] = airflow.api("GET", "assets/events", params={"source_dag_id": dag, "source_run_id": run.run_id})[
        "asset_events"
    ]
    assert (event["name"], event["extra"]) == ("tuned-distilgpt2", report)
    assert (volume / Path(report["model"]).relative_to("/data") / "model.safetensors").exists()
    namespace.assert_empty()
