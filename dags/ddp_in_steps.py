"""Submit, ready, done, delete: for a pipeline that does something while training runs."""

import os
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_provider_trainjobs import (
    TrainJobCompletionSensor,
    TrainJobDeleteOperator,
    TrainJobOperator,
    TrainJobReadySensor,
)

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")
SCRIPT = (Path(__file__).parent / "training/ddp.py").read_text()

with DAG("ddp_in_steps"):

    @task
    def announce(job: dict) -> None:
        print(f"Every node of {job['name']} is training")

    submit = TrainJobOperator(
        task_id="submit",
        framework="torch",
        image=IMAGE,
        nodes=2,
        files={"ddp.py": SCRIPT},
        command=["torchrun", "$(TRAINJOB_FILES_DIR)/ddp.py"],
        wait_until="submitted",
    )
    ready = TrainJobReadySensor(task_id="ready", job=submit.output)
    done = TrainJobCompletionSensor(task_id="done", job=submit.output)
    delete = TrainJobDeleteOperator(task_id="delete", job=submit.output)

    ready >> announce(submit.output)
    ready >> done >> delete.as_teardown(setups=submit)
