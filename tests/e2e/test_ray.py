"""The real Ray, inside the cluster's pods or a network namespace of its own: it can reach nothing else."""

import io
import json
import os
import re
import subprocess
import sys
import textwrap
import time
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from airflow_provider_trainjobs import (
    Ray,
    Role,
    TrainJobDisruptedError,
    TrainJobError,
    TrainJobFailedError,
    TrainJobOutOfMemoryError,
    TrainJobStalledError,
    TrainJobStartupError,
)
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.dags import BUSYBOX, TRAIN, dag_source, pods_of_job, shared_folder
from tests.harness.frameworks import DAGS, PATIENCE, SCRIPT, assert_trained_together, installed, result_of, submitted
from tests.harness.package_index import index_for_pods, with_installer
from tests.harness.waiting import wait_until

slow = pytest.mark.slow
GIB = 2**30
PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ray.init()
NODES = {node["NodeName"]: node for node in ray.nodes()}

def on(rank, target, **options):
    place = NodeAffinitySchedulingStrategy(NODES[f"node-{rank}"]["NodeID"], soft=False)
    return ray.remote(target).options(scheduling_strategy=place, **options)

def finish(result):
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps(result))
"""


def driver(script, **arguments):
    files = {"train.py": PRELUDE + textwrap.dedent(script)}
    return layered({"framework": "ray", "nodes": 2, "files": files, "command": ["python", SCRIPT]}, arguments)


@pytest.fixture
def job_of(cluster):
    return lambda script, **arguments: layered(installed(cluster, "ray"), driver(script, **arguments))


def test_an_image_without_ray_is_told_so(namespace):
    with pytest.raises(TrainJobError, match=r'cannot start: \S+/python3 has no Ray. Add "ray" to `requirements`'):
        result_of(namespace, framework="ray", image=TRAIN, nodes=2, command=["true"])
    with pytest.raises(TrainJobError, match="cannot start: Ray needs python3, which this image lacks"):
        result_of(namespace, name="other", framework="ray", image=BUSYBOX, nodes=2, command=["true"])


@slow
def test_the_example_runs_ray_train_on_both_nodes(airflow, cluster, namespace):
    preset = {**installed(cluster, "ray"), "kubernetes_conn_id": namespace.conn_id}
    run = airflow.trigger(airflow.add_dag_file(DAGS / "ray_train.py"), {"preset": preset}).wait(timeout=PATIENCE)
    assert_trained_together(run.xcom("train"))
    assert run.xcom("train", "trainjob_metrics")["loss"] < 0.01
    namespace.assert_empty()


@slow
def test_a_bare_init_finds_each_pods_own_resources_once_a_late_node_has_joined(namespace, job_of):
    script = """
        import helper
        ranks = ray.get([on(rank, helper.rank, num_cpus=0).remote() for rank in range(3)])
        offers = [NODES[f"node-{rank}"]["Resources"] for rank in range(3)]
        sizes = [[has.get("CPU", 0), has.get("GPU", 0), has["memory"] + has["object_store_memory"]] for has in offers]
        finish({"ranks": ranks, "sizes": sizes})
    """
    namespace.cluster.add_resource("example.com/ray-gpu", 8)
    job = job_of(script, nodes=1, cpu_per_node="900m", memory_per_node="2Gi", gpus_per_node=2)
    job["files"]["helper.py"] = "import os\ndef rank(): return int(os.environ['TRAINJOB_NODE_RANK'])"
    job["files"]["slowly"] = '#!/bin/sh\n[ "$TRAINJOB_NODE_RANK" != 2 ] || sleep 8\nexec "$@"'
    job["framework"] = Ray(python=["/trainjob/files/slowly", "python"])
    job["gpu_resource"] = "example.com/ray-gpu"
    job["roles"] = {"head": Role(memory_per_node="3Gi"), "loader": Role(cpu_per_node="1100m", memory_per_node="1Gi")}
    assert result_of(namespace, **job) == {
        "ranks": [0, 1, 2],
        "sizes": [[0, 0, 3 * GIB], [1, 2, 2 * GIB], [2, 0, GIB]],
    }
    namespace.assert_empty()


@slow
def test_the_jobs_own_ray_demands_the_token_in_its_secret(namespace, job_of):
    script = """
        def attempt(**variables):
            env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
            command = [sys.executable, "-c", "import ray; ray.init()"]
            done = subprocess.run(command, env=env | variables, capture_output=True)
            return done.returncode and done.stderr.decode().splitlines()[-1]

        token = Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
        finish({
            "right": attempt(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token),
            "wrong": attempt(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="0" * 64),
            "none": attempt(RAY_AUTH_MODE="disabled"),
        })
    """
    with submitted(namespace, **job_of(script, nodes=1)) as (hook, job):
        assert list(namespace.get("secrets", "--selector", "trainjobs/job")[0]["data"]) == ["file-ray-token"]
        result = hook.wait(job)
    assert result["right"] == 0
    assert "AuthenticationError" in result["wrong"]
    assert "AuthenticationError" in result["none"]


@slow
def test_any_user_on_a_read_only_root_can_run_and_cancel_tasks(namespace, job_of):
    script = """
        def wait():
            while True:
                time.sleep(0.1)

        user = ray.get(on(1, lambda: os.getuid()).remote())
        waiting = on(1, wait).remote()
        time.sleep(2)
        ray.cancel(waiting)
        try:
            ray.get(waiting, timeout=30)
        except ray.exceptions.TaskCancelledError:
            finish(user)
    """
    read_only = {"spec": {"containers": [{"name": "trainer", "securityContext": {"readOnlyRootFilesystem": True}}]}}
    assert result_of(namespace, **job_of(script, user_id=54321, pod_patch=read_only)) == 54321


@slow
def test_the_drivers_exit_decides(namespace, job_of):
    script = """
        def load():
            raise ValueError("the shard is corrupt")

        ray.get(on(1, load).remote())
    """
    with pytest.raises(TrainJobFailedError, match=r"(?s)node 0 exited with code 1.*ValueError: the shard is corrupt"):
        result_of(namespace, **job_of(script))
    namespace.assert_empty()


@slow
@pytest.mark.parametrize("stop", ["ray stop", "ray stop --force"])
def test_a_command_that_stops_ray_itself_has_still_succeeded(namespace, job_of, stop):
    command = ["sh", "-c", f"python {SCRIPT} && {stop} && sleep 5"]
    assert result_of(namespace, **job_of("finish(os.environ['TRAINJOB_ATTEMPT'])", command=command)) == "1"


@slow
def test_a_deleted_worker_restarts_the_group_and_serves_a_last_checkpoint(namespace, job_of, tmp_path):
    script = """
        class Model:
            def weights(self):
                return "from node " + os.environ["TRAINJOB_NODE_RANK"]

        if os.environ["TRAINJOB_ATTEMPT"] == "1":
            model, stopped = on(1, Model).remote(), []
            signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
            ray.get(model.weights.remote())
            Path("/out/training").touch()
            while not stopped:
                time.sleep(0.1)
            time.sleep(3)
            Path("/out/checkpoint").write_text(ray.get(model.weights.remote()))
        else:
            finish([os.environ["TRAINJOB_ATTEMPT"], len(NODES), Path("/out/checkpoint").read_text()])
    """
    with submitted(namespace, **job_of(script, **shared_folder(tmp_path))) as (hook, job):
        hook.wait(job, until="ready")
        wait_until((tmp_path / "training").exists, "the driver", timeout=120)
        namespace.delete_pod(pods_of_job(namespace, job)[1])
        deleted_at = time.monotonic()
        assert hook.wait(job) == ["2", 2, "from node 1"]
        assert time.monotonic() - deleted_at < 100, "A pod has waited out its grace period"


@slow
@pytest.mark.parametrize(
    ("rank", "program", "signal"),
    [(1, "raylet", "SIGKILL"), (1, "raylet", "SIGSTOP"), (0, "gcs_server", "SIGKILL")],
    ids=["killed-worker", "frozen-worker", "killed-head"],
)
def test_a_node_that_ray_loses_is_a_disruption(namespace, job_of, rank, program, signal):
    script = f"""
        def strike():
            import psutil
            [server] = [each for each in psutil.Process().parent().parent().children() if each.name() == "{program}"]
            server.send_signal(signal.{signal})

        fault = on({rank}, strike, max_retries=0).remote()
        time.sleep(600)
    """
    impatient = {"RAY_health_check_timeout_ms": 2000, "RAY_health_check_period_ms": 500}
    with pytest.raises(TrainJobDisruptedError, match=f"Ray lost node {rank}"):
        result_of(namespace, **job_of(script, max_restarts=0, env=impatient))


@slow
def test_a_worker_that_dies_under_its_actor_restarts_the_group(namespace, job_of):
    script = """
        class Model:
            def step(self):
                if os.environ["TRAINJOB_ATTEMPT"] == "1":
                    os.kill(os.getppid(), signal.SIGKILL)
                    time.sleep(600)
                return os.environ["TRAINJOB_ATTEMPT"]

        finish(ray.get(on(1, Model).remote().step.remote()))
    """
    assert result_of(namespace, **job_of(script)) == "2"


@slow
@pytest.mark.parametrize("pause", [0, 0.1], ids=["by-the-kernel", "by-ray"])
def test_a_worker_that_runs_out_of_memory_is_named(namespace, job_of, pause):
    script = f"""
        def load():
            held = []
            while True:
                held.append(b"x" * 2**23)
                time.sleep({pause})

        ray.get(on(1, load, max_retries=0).remote())
    """
    env = {} if pause else {"RAY_memory_monitor_refresh_ms": 0}
    with pytest.raises(TrainJobOutOfMemoryError, match=r"(?s)node 1 ran out of memory.*limit 1Gi"):
        result_of(namespace, **job_of(script, memory_per_node="1Gi", env=env))


@slow
def test_a_hang_in_ray_train_names_the_rank_and_none_of_rays_own_processes(cluster, namespace, job_of):
    script = """
        import ray.train.torch, torch

        def wait_for_shard():
            time.sleep(120)

        def train():
            print("training")
            if os.environ["TRAINJOB_NODE_RANK"] == "1":
                wait_for_shard()
            torch.distributed.barrier()

        scaling = ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
        ray.train.torch.TorchTrainer(train, scaling_config=scaling).fit()
    """
    packages = "/ray/site-packages"  # The path is what tells a library's frames from the user's.
    library = {
        "volumes": {packages: {"hostPath": {"path": cluster.framework_env("ray")}}},
        "env": {"PYTHONPATH": packages},
    }
    with pytest.raises(TrainJobStalledError, match=r"s: rank \d on node 1 is in wait_for_shard") as caught:
        result_of(namespace, **job_of(script, stall_timeout=25, **library))
    assert not re.search("ray_node|log_monitor|agent|dashboard|main_loop", str(caught.value))


@slow
@pytest.mark.parametrize(("rank", "awaited"), [(0, "Ray's head on node 0"), (1, "node 1 to join Ray")])
def test_a_node_whose_ray_never_comes_up_is_named(namespace, job_of, rank, awaited):
    job = job_of("", framework=Ray(python=["/trainjob/files/hang", "python"]), startup_timeout=20)
    job["files"]["hang"] = f'#!/bin/sh\n[ "$TRAINJOB_NODE_RANK" != {rank} ] || exec sleep 600\nexec "$@"'
    with pytest.raises(TrainJobStartupError, match=f"gave up after 23 s of waiting for {awaited}"):
        result_of(namespace, **job)


@slow
def test_an_option_that_ray_refuses_is_quoted(namespace, job_of):
    job = job_of("", framework=Ray(head_options=["--no-such-option=it's $HOME"]))
    with pytest.raises(TrainJobError, match=r"node 0 cannot start: `ray start` failed .*--no-such-option"):
        result_of(namespace, **job)


@slow
def test_a_function_sends_the_dag_files_own_functions_to_the_workers(airflow, cluster, namespace):
    body = f"""
    import os

    def where():
        return int(os.environ["TRAINJOB_NODE_RANK"])

    @task.trainjob(framework="ray", nodes=2, kubernetes_conn_id={namespace.conn_id!r}, **{installed(cluster, "ray")!r})
    def spread():
        import ray

        ray.init()
        places = [{{"node:" + node["NodeManagerAddress"]: 0.01}} for node in ray.nodes()]
        return sorted(ray.get([ray.remote(lambda: where()).options(resources=each).remote() for each in places]))

    spread()
    """
    run = airflow.trigger(airflow.add_dag(dag_source(body))).wait(timeout=PATIENCE)
    assert run.xcom("spread") == [0, 1]


def wheels_of(folder):
    """Packs the installed Ray again, because a fresh one would ask the clouds' metadata addresses where it runs."""
    for package in metadata.distributions(path=[folder]):
        if package.name in ("pyarrow", "pandas"):  # Only Ray Train needs these, and they are large.
            continue
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for file in package.files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    archive.write(file.locate(), file)
        yield f"{package.name.replace('-', '_')}-{package.version}-py3-none-any.whl", content.getvalue()


@slow
def test_ray_comes_from_requirements_and_its_workers_import_the_workdir(cluster, namespace, tmp_path):
    project = tmp_path / "project"
    for name in ("src/library.py", "scripts/sibling.py"):
        (project / name).parent.mkdir(parents=True)
        (project / name).write_text("import os\ndef where(): return [os.environ['TRAINJOB_NODE_RANK'], os.getcwd()]")
    script = "import library, sibling\nfinish(ray.get([on(1, each.where).remote() for each in (library, sibling)]))"
    (project / "scripts/train.py").write_text(PRELUDE + script)
    with index_for_pods(wheels_of(cluster.framework_env("ray"))) as index:
        job = {
            "framework": "ray",
            "image": TRAIN,
            "nodes": 2,
            "user_id": 54321,
            "workdir": str(project),
            "requirements": ["ray"],
            "command": ["python3", "scripts/train.py"],
            "env": {"PIP_INDEX_URL": index.url},
        }
        found = result_of(namespace, **layered(job, with_installer("uv", tmp_path)))
    assert found == [["1", "/trainjob/scratch/workdir"]] * 2


@slow
def test_the_local_backend_leaves_no_process_behind(cluster, tmp_path):
    script = "finish(ray.get([on(rank, lambda: os.environ['TRAINJOB_NODE_RANK']).remote() for rank in (0, 1)]))"
    env = {"PYTHONPATH": cluster.framework_env("ray")}
    job = driver(script, image=TRAIN, env=env, command=["python3.11", SCRIPT])
    program = f"""
        import json, psutil, time
        from tests.harness.frameworks import result_of

        result = result_of(None, **{job!r})
        time.sleep(2)
        names = [each.name() for each in psutil.process_iter() if each.status() != psutil.STATUS_ZOMBIE]
        print(json.dumps([result, names]))
    """
    isolated = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    done = subprocess.run(
        [*isolated, sys.executable, "-c", textwrap.dedent(program)],
        env={**os.environ, "TRAINJOBS_LOCAL_DIR": str(tmp_path)},
        cwd=DAGS.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [["0", "1"], ["sh", Path(sys.executable).name]]
