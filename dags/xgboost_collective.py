"""XGBoost on rows that are split over the nodes."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/xgboost_collective.py").read_text()

with DAG(
    "xgboost_collective",
    # The image needs xgboost 2.1 or later. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="xgboost",
        nodes=2,
        command=["python", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
