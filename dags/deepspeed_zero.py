"""DeepSpeed's ZeRO, through its own launcher and without ssh."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/deepspeed_zero.py").read_text()

with DAG(
    "deepspeed_zero",
    # The image needs deepspeed. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="deepspeed",
        nodes=2,
        command=["deepspeed", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
