"""A Kubeflow PyTorchJob, on a cluster without Kubeflow."""

import os

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")  # any image with PyTorch

with DAG("from_kubeflow", params={"steps": 100}):
    TrainJobOperator(task_id="train", manifest="manifests/pytorchjob.yaml", image=IMAGE, files="training/ddp.py")
