"""Data-parallel training under a bare mpirun. Node 0 launches, and runs ranks too."""

from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobOperator

# The image needs an MPI, mpi4py and OpenSSH. The preset is a name from [trainjobs] presets, or a mapping.
with DAG("mpi_over_ssh", params={"image": "localhost/train:1", "preset": None}, render_template_as_native_obj=True):
    TrainJobOperator(
        task_id="train",
        framework="mpi",
        image="{{ params.image }}",
        nodes=2,
        procs_per_node=2,
        files={"train.py": (Path(__file__).parent / "training/mpi_regression.py").read_text()},
        command=["mpirun", "python", "$(TRAINJOB_FILES_DIR)/train.py"],
        preset="{{ params.preset }}",
    )
