"""PaddlePaddle with two trainers and a parameter server."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import Role, TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/paddle_servers.py").read_text()

with DAG(
    "paddle_servers",
    # The image needs paddlepaddle 2.6. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="paddle",
        nodes=2,
        roles={"ps": Role(nodes=1)},
        command=["python", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
