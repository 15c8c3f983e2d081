"""MPI in an image without sshd, from a small launcher of its own. Install the chart with execTransport=true."""

import os
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import Mpi, TrainJobOperator

KUBECTL = os.environ.get("TRAINJOBS_EXAMPLE_KUBECTL_IMAGE", "localhost/kubectl:1")  # any image with sh and kubectl

with DAG("mpi_over_exec", params={"image": "localhost/train:1", "preset": None}, render_template_as_native_obj=True):
    TrainJobOperator(
        task_id="train",
        framework=Mpi(transport="exec", kubectl_image=KUBECTL, separate_launcher=True),
        nodes=2,
        command=["mpirun", "python", "$(TRAINJOB_FILES_DIR)/train.py"],
        files={"train.py": (Path(__file__).parent / "training/mpi_regression.py").read_text()},
        preset="{{ params.preset }}",
        image="{{ params.image }}",
    )
