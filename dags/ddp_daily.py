"""A daily DDP training that checkpoints, and hands its loss to the next task."""

import os
from pathlib import Path

import pendulum
from airflow.sdk import DAG, task

from airflow_provider_trainjobs import TrainJobOperator

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")  # any image with PyTorch
SCRIPT = (Path(__file__).parent / "training/ddp.py").read_text()

with DAG(
    "ddp_daily",
    schedule="@daily",
    start_date=pendulum.datetime(2026, 1, 1),
    # Name a claim to keep checkpoints beyond the life of a pod.
    params={"nodes": 2, "steps": 200, "pause": 0.0, "claim": ""},
):

    @task
    def storage(params=None) -> dict:
        if claim := params["claim"]:
            return {"volumes": {"/checkpoints": claim}, "folder": "/checkpoints"}
        return {"volumes": {}, "folder": "$(TRAINJOB_DIR)/scratch"}

    @task
    def publish(result: dict) -> float:
        print(f"Trained on {result['world_size']} processes to a loss of {result['loss']:.5f}")
        return result["loss"]

    place = storage()
    train = TrainJobOperator(
        task_id="train",
        framework="torch",
        image=IMAGE,
        nodes="{{ params.nodes }}",
        files={"ddp.py": SCRIPT},
        volumes=place["volumes"],
        command=["torchrun", "$(TRAINJOB_FILES_DIR)/ddp.py", "--checkpoints", place["folder"]],
        args=[
            "--seed",
            "{{ dag_run.run_after | ds }}",
            "--steps",
            "{{ params.steps }}",
            "--pause",
            "{{ params.pause }}",
        ],
        retries=1,
    )
    publish(train.output)
