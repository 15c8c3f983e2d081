"""Data-parallel JAX."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/jax_data_parallel.py").read_text()

with DAG(
    "jax_data_parallel",
    # The image needs jax. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="jax",
        nodes=2,
        command=["python", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
