"""TensorFlow's ParameterServerStrategy, with a chief, workers, a server and an evaluator."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import Role, TrainJobOperator

SCRIPT = (Path(__file__).parent / "training/tensorflow_servers.py").read_text()

with DAG(
    "tensorflow_servers",
    # The image needs tensorflow. The preset is a name in [trainjobs] presets, or a mapping of arguments.
    params={"image": "localhost/train:1", "preset": None},
    render_template_as_native_obj=True,
):
    TrainJobOperator(
        task_id="train",
        framework="tensorflow",
        nodes=1,
        roles={"chief": Role(), "ps": Role(nodes=1), "evaluator": Role()},
        command=["python", "$(TRAINJOB_FILES_DIR)/train.py"],
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        files={"train.py": SCRIPT},
    )
