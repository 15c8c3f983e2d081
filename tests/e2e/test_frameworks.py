"""The real frameworks, doing collective operations across both nodes of the cluster."""

import sys
import textwrap
from pathlib import Path

import pytest

from airflow_provider_trainjobs import Role, TrainJobError, TrainJobFailedError, XGBoost
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.dags import TRAIN
from tests.harness.frameworks import (
    DAGS,
    PATIENCE,
    SCRIPT,
    assert_trained_together,
    example_script,
    installed,
    result_of,
)

slow = pytest.mark.slow
LAUNCH = ["python", "-m", "paddle.distributed.launch", SCRIPT]
PYTHON = ["python", SCRIPT]
# Regression trees only come near the line.
TOLERANCE = {"xgboost_collective": 0.6}


@pytest.fixture
def run_example(airflow, cluster, namespace):
    def run(name, framework, **more):
        preset = layered({**installed(cluster, framework), "kubernetes_conn_id": namespace.conn_id}, more)
        run = airflow.trigger(airflow.add_dag_file(DAGS / f"{name}.py"), {"preset": preset}).wait(timeout=PATIENCE)
        namespace.assert_empty(PATIENCE)
        return run

    return run


@pytest.fixture
def job_of(cluster):
    def arguments(example, folder=None, **more):
        framework = example.partition("_")[0]
        job = {"framework": framework, "nodes": 2, "files": example_script(example), "stall_timeout": PATIENCE}
        return layered({**installed(cluster, folder or framework), **job}, more)

    return arguments


def hosts_in(log):
    return {line.rpartition(" ")[2] for line in log if line.startswith("[node") and " on node-" in line}


def test_the_paddle_example_waits_for_a_late_node_0(run_example):
    late = {"name": "late", "image": TRAIN, "command": ["sh", "-c", "case $(hostname) in *-0) sleep 5; esac"]}
    run = run_example("paddle_collective", "paddle", pod_patch={"spec": {"initContainers": [late]}})
    assert_trained_together(run.xcom("train"))


@slow
@pytest.mark.parametrize("name", ["deepspeed_zero", "tensorflow_workers", "jax_data_parallel", "xgboost_collective"])
def test_the_example_trains_on_both_nodes(run_example, name):
    result = run_example(name, name.partition("_")[0]).xcom("train")
    assert_trained_together(result, tolerance=TOLERANCE.get(name, 0.1))


@slow
def test_paddles_trainers_decide_success_and_the_server_goes(run_example):
    run = run_example("paddle_servers", "paddle2")
    result = run.xcom("train")
    assert result["trainers"] == 2
    assert result["loss"] < result["first_loss"] / 4
    assert hosts_in(run.log("train")) == {"node-1", "node-2"}


@slow
def test_tensorflows_chief_decides_success_and_the_rest_go(run_example):
    run = run_example("tensorflow_servers", "tensorflow")
    assert run.xcom("train")["weights"] == pytest.approx([2, -3], abs=0.01)
    assert run.xcom("train")["device"].startswith("/job:ps/")
    assert hosts_in(line for line in run.log("train") if "evaluator" not in line) == {"node-1", "node-2"}


@slow
@pytest.mark.parametrize(
    ("example", "arguments"),
    [
        ("paddle_collective", {"command": PYTHON, "env": {"PADDLE_DISTRI_BACKEND": "gloo"}}),
        ("paddle_collective", {"args": LAUNCH}),
        ("tensorflow_workers", {"args": PYTHON}),
        ("jax_data_parallel", {"args": PYTHON}),
    ],
    ids=["paddle-without-launcher", "paddle-args", "tensorflow-args", "jax-args"],
)
def test_other_ways_to_start(namespace, job_of, example, arguments):
    job = job_of(example, **arguments)
    assert_trained_together(result_of(namespace, **job))


@slow
@pytest.mark.parametrize(
    ("example", "command"),
    [
        ("paddle_collective", LAUNCH),
        ("deepspeed_zero", ["sh", "-c", f"deepspeed {SCRIPT}"]),
        ("tensorflow_workers", PYTHON),
        ("jax_data_parallel", PYTHON),
        ("xgboost_collective", PYTHON),
    ],
    ids=["paddle", "deepspeed", "tensorflow", "jax", "xgboost"],
)
def test_the_local_backend(job_of, example, command):
    job = job_of(example, command=command, env={"NODE_NAME": "here"})
    job["env"]["PATH"] = f"{job['env']['PYTHONPATH']}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    del job["volumes"], job["pod_patch"]
    assert_trained_together(result_of(None, **job), ["here"] * 2, TOLERANCE.get(example, 0.1))


@slow
def test_paddles_launcher_starts_one_server_or_trainer_in_each_pod(namespace, job_of):
    # Addresses are the cluster's choice, so every neighbour is written here as a lookalike would be: in octal.
    script = rf"""
        for name in PADDLE_SERVERS_ENDPOINTS PADDLE_TRAINERS_ENDPOINTS; do
            export $name=$(printenv $name | sed -E "s/(^|,)10[.]/\\1012./g; s/012.${{POD_IP#10.}}:/$POD_IP:/")
        done
        case $PADDLE_SERVERS_ENDPOINTS in *012.*) exec {" ".join(LAUNCH)} ;; *) exit 1 ;; esac
    """
    job = job_of("paddle_servers", "paddle2", command=["sh", "-c", script], roles={"ps": Role(nodes=2)})
    result = result_of(namespace, **job)
    assert result["trainers"] == 2
    assert result["loss"] < result["first_loss"] / 4


@slow
def test_deepspeed_by_its_full_path_with_two_processes_a_node(namespace, job_of):
    job = job_of("deepspeed_zero", procs_per_node=2)
    job["command"] = [f"{job['env']['PYTHONPATH']}/bin/deepspeed", SCRIPT]
    assert_trained_together(result_of(namespace, **job), ["node-1", "node-2"] * 2)


@slow
def test_a_deepspeed_launcher_without_our_flags_fails_rather_than_train_alone(namespace, job_of):
    job = job_of("deepspeed_zero")
    folder = job["env"]["PYTHONPATH"]
    # Its ssh is one that only fails, so nothing is dialled.
    job["files"]["ssh"] = "#!/bin/sh\nexit 255\n"
    job["command"] = ["sh", "-c", f"PATH=$TRAINJOB_FILES_DIR:$PATH {folder}/bin/deepspeed {SCRIPT}"]
    with pytest.raises(TrainJobFailedError, match="Using hostfile at /job/hostfile"):
        result_of(namespace, **job)


@slow
def test_xgboosts_tracker_outlives_a_master_that_finishes_first(namespace, job_of):
    job = job_of("xgboost_collective", nodes=1, command=PYTHON, roles={"master": Role(memory_per_node="1Gi")})
    job["files"]["train.py"] = job["files"]["train.py"].replace(
        "\nif rank == 0:", "    __import__('time').sleep(15 * rank)\nif rank == 0:"
    )
    assert_trained_together(result_of(namespace, **job), tolerance=TOLERANCE["xgboost_collective"])


@slow
def test_an_xgboost_script_may_start_its_own_tracker(namespace, job_of):
    own = """
        import os, time, xgboost.tracker
        if os.environ["RANK"] == "0":
            size, port = int(os.environ["WORLD_SIZE"]), int(os.environ["MASTER_PORT"])
            tracker = xgboost.tracker.RabitTracker(size, os.environ["TRAINJOB_POD_IP"], port, sortby="task")
            tracker.start()
        else:
            time.sleep(5)
    """
    job = job_of("xgboost_collective", framework=XGBoost(start_tracker=False), args=PYTHON)
    job["files"]["train.py"] = f"{textwrap.dedent(own)}{job['files']['train.py']}    tracker.wait_for()\n"
    assert_trained_together(result_of(namespace, **job), tolerance=TOLERANCE["xgboost_collective"])


@slow
def test_an_image_without_xgboost_is_told_so(namespace):
    with pytest.raises(TrainJobError, match=r"tracker did not start: python3 needs xgboost 2\.1"):
        result_of(namespace, framework="xgboost", image=TRAIN, nodes=2, command=["true"])
