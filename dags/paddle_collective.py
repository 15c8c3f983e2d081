"""Data-parallel PaddlePaddle, through its own launcher."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/paddle_collective.py").read_text()

with DAG(
    "paddle_collective",
    # The image needs paddlepaddle. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="paddle",
        nodes=2,
        command=["python", "-m", "paddle.distributed.launch", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
