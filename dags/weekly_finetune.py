"""Each week: prepare the data, fine-tune distilgpt2 on two nodes, evaluate it, and announce the new model."""

import os

import pendulum
from airflow.sdk import DAG, Asset, task

from airflow_provider_trainjobs import TrainJobOperator

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")  # Any image with PyTorch, and pip or uv.
MODEL = Asset("tuned-distilgpt2")
FOLDER = "/data/finetune/{{ dag_run.run_after | ts_nodash }}"

PROJECT = {
    "image": IMAGE,
    "workdir": "finetune/",
    "requirements": "finetune/requirements.txt",
    "volumes": {"/data": "{{ params.claim }}"},
    "memory_per_node": "4Gi",
    "preset": "{{ params.preset }}",
    "retries": 1,
}

with DAG(
    "weekly_finetune",
    schedule="@weekly",
    start_date=pendulum.datetime(2026, 1, 1),
    # All nodes mount the claim. The preset is a name in [trainjobs] presets, or a mapping of further arguments.
    params={"claim": "training-data", "steps": 200, "gpus": 0, "preset": None},
    render_template_as_native_obj=True,
):
    prepare = TrainJobOperator(
        task_id="prepare",
        framework="plain",
        command=["python", "-m", "finetune.prepare", "--folder", FOLDER],
        **PROJECT,
    )
    finetune = TrainJobOperator(
        task_id="finetune",
        framework="torch",
        nodes=2,
        gpus_per_node="{{ params.gpus }}",
        command=["accelerate", "launch", "-m", "finetune.train", "--config", "configs/base.yaml"],
        args=["--folder", FOLDER, "--max-steps", "{{ params.steps }}"],
        **PROJECT,
    )
    evaluate = TrainJobOperator(
        task_id="evaluate",
        framework="plain",
        command=["python", "-m", "finetune.evaluate", "--folder", FOLDER, "--report", "$(TRAINJOB_RESULT_FILE)"],
        **PROJECT,
    )

    @task(outlets=[MODEL])
    def publish(report: dict, outlet_events=None) -> None:
        if not report["perplexity"] < report["perplexity_before"]:
            raise ValueError(f"The tuned model is no better than the original: {report}")
        outlet_events[MODEL].extra = report

    prepare >> finetune >> evaluate
    publish(evaluate.output)
