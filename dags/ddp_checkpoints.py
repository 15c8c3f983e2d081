"""Checkpoints on a claim: one training hands its folder to a later task, and another resumes over a clear."""

import os

from airflow.sdk import DAG, task

from airflow_provider_trainjobs import TrainJobOperator

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")  # any image with PyTorch
DDP = {
    "framework": "torch",
    "image": IMAGE,
    "nodes": 2,
    "files": "training/ddp.py",
    "volumes": {"/checkpoints": "{{ params.claim }}"},
    "command": ["torchrun", "$(TRAINJOB_FILES_DIR)/ddp.py", "--checkpoints", "/checkpoints"],
}

with DAG("ddp_checkpoints", params={"claim": "checkpoints"}):

    @task
    def folder_of(job: dict) -> str:
        return f"/checkpoints/{job['run_key']}"

    train = TrainJobOperator(task_id="train", **DDP)
    folder = folder_of(train.output["trainjob"])

    @task.trainjob(framework="plain", image=IMAGE, volumes=DDP["volumes"])
    def saved_step(folder: str) -> int:
        import torch

        return torch.load(f"{folder}/last.pt")["step"]

    saved_step(folder)

    name = "{{ ti.dag_id }}/{{ ti.run_id }}/{{ ti.task_id }}/{{ ti.map_index }}"
    TrainJobOperator(task_id="resumable", args=["--name", name], **DDP)
