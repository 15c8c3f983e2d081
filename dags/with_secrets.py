"""Credentials for a job, from an Airflow connection, an Airflow variable and a Secret in the namespace."""

import os

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")

with DAG("with_secrets"):
    TrainJobOperator(
        task_id="train",
        framework="torch",
        image=IMAGE,
        command=["sh", "-c", 'echo "signing in with $STORE_KEY, $HF_TOKEN and a key of ${#WANDB_API_KEY} letters"'],
        secret_env={
            "STORE_KEY": {"connection": "object_store", "field": "password"},
            "HF_TOKEN": {"variable": "hf_token"},
            "WANDB_API_KEY": {"secret": "wandb", "key": "api-key"},
        },
    )
