"""Ray Train on a Ray cluster that lives as long as the task."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/ray_train.py").read_text()

with DAG(
    "ray_train",
    # The image needs torch and ray[train] 2.52 or later.
    # The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="ray",
        nodes=2,
        cpu_per_node=1,
        command=["python", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
