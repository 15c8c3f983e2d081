"""PyTorch with Horovod. horovodrun needs neither -np nor hosts."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

# The image needs Horovod, PyTorch and OpenSSH. The preset is a name from [trainjobs] presets, or a mapping.
with DAG("horovod_torch", params={"image": "localhost/train:1", "preset": None}, render_template_as_native_obj=True):
    TrainJobOperator(
        task_id="train",
        framework="horovod",
        image="{{ params.image }}",
        preset="{{ params.preset }}",
        nodes=2,
        command=["horovodrun", "python", "$(TRAINJOB_FILES_DIR)/train.py"],
        files={"train.py": (Path(__file__).parent / "training/horovod_regression.py").read_text()},
    )
