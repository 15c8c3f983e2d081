"""The smallest useful DAG: two nodes train, and the task returns what rank 0 wrote."""

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

with DAG("hello_training"):
    TrainJobOperator(
        task_id="train", framework="torch", image="localhost/train:1", nodes=2,
        files="training/ddp.py", command=["torchrun", "$(TRAINJOB_FILES_DIR)/ddp.py"],
    )
