"""Other systems' manifests, on a cluster that has none of their CRDs."""

import json
from pathlib import Path

import pytest

from airflow_provider_trainjobs import TrainJobHook, cli
from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from tests.harness.dags import BUSYBOX, failure, start

MANIFESTS = Path(__file__).resolve().parents[1] / "manifests"
NO_GLUSTER = {"volumes": {"/data": {"emptyDir": {}}}}


def submit(namespace, name, **own):
    arguments = assemble({}, {"manifest": f"{name}.yaml", **own}, Origin([MANIFESTS])).arguments
    hook = TrainJobHook(namespace.conn_id)
    return hook, hook.submit(name, **arguments)


def results(namespace, **manifests):
    jobs = {name: submit(namespace, name.replace("_", "-"), **own) for name, own in manifests.items()}
    return {name: hook.wait(job) for name, (hook, job) in jobs.items()}


def test_the_api_server_accepts_every_kind(namespace, capsys):
    objects = []
    for path in sorted(MANIFESTS.glob("*.yaml")):
        options = ["--set", f"volumes={json.dumps(NO_GLUSTER['volumes'])}", "-n", namespace.name, "-o", "json"]
        assert cli.main(["render", str(path), *options]) == 0
        objects += json.loads(capsys.readouterr().out)["items"]
    body = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    answer = namespace.kubectl("create", "--dry-run=server", "--validate=strict", "--filename", "-", input=body)
    assert answer.count("(server dry run)") == len(objects)


def test_the_code_sees_what_its_old_operator_gave_it(namespace):
    hook, job = submit(namespace, "pytorch")
    seen = results(
        namespace,
        tensorflow={},
        xgboost={},
        jax={},
        trainjob={},
        paddle_operator={},
        paddle_job={**NO_GLUSTER, "gpus_per_node": 0, "nodes": 3},
    )
    assert hook.wait(job) == "0 of 3, port 23456, 3.10"
    assert [hook.logs(job, rank=rank)[-1] for rank in (1, 2)] == ["1 of 3, port 23456", "2 of 3, port 23456"]
    config = seen.pop("tensorflow")
    assert config["task"] == {"type": "chief", "index": 0}
    assert {role: len(hosts) for role, hosts in config["cluster"].items()} == {"chief": 1, "worker": 2, "ps": 1}
    assert seen == {
        "xgboost": "0 of 3, port 9991, 2 workers",
        "jax": "0 of 2, port 6666",
        "trainjob": "0 of 2, 3 each",
        "paddle_operator": "first 0 of 2, gloo 1",
        "paddle_job": "3 7200",
    }


@pytest.mark.slow
def test_own_runtimes_run_and_node_0s_old_name_reaches_it(namespace):
    seen = results(namespace, own_torch={}, own_mpi={}, indexed={})
    assert seen == {"own_torch": "0 of 3, 2 each, job runtime", "own_mpi": [4, 2, "job"], "indexed": "hello from 1"}


def test_an_mpijob_and_the_horovod_charts_values_run(namespace):
    assert results(namespace, mpi={}, horovod_values={}) == {"mpi": {"ranks": 4, "hosts": 2}, "horovod_values": 2}


@pytest.mark.slow
def test_an_elastic_pytorchjob_runs_at_a_fixed_size_and_in_a_range(namespace):
    assert results(namespace, pytorch_elastic={}) == {"pytorch_elastic": 2}
    hook = TrainJobHook(namespace.conn_id)
    hook.delete(hook.list_jobs()[0]["name"])
    assert results(namespace, pytorch_elastic={"nodes": (2, 3)})["pytorch_elastic"] in (2, 3)


@pytest.mark.slow
def test_a_paddlejob_runs(cluster, namespace):
    folder = cluster.framework_env("paddle")
    script = """
import json, os, paddle, paddle.distributed as dist
dist.init_parallel_env()
total = paddle.to_tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
json.dump(total.item(), open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
"""
    own = {
        "files": {"sums.py": script},
        "env": {"PYTHONPATH": folder},
        "volumes": {folder: {"hostPath": {"path": folder}}},
    }
    assert results(namespace, paddle=own) == {"paddle": 3}


@pytest.mark.slow
def test_a_deferral_that_times_out_removes_the_job_though_its_manifest_has_gone(
    airflow, namespace, add_connection, tmp_path
):
    # Only the manifest knows the namespace.
    add_connection(
        namespace.conn_id, conn_type="kubernetes", extra={**namespace.connection["extra"], "namespace": "other"}
    )
    container = {"name": "main", "image": BUSYBOX, "command": ["sleep", "600"]}
    spec = {"activeDeadlineSeconds": 10, "template": {"spec": {"containers": [container]}}}
    manifest = tmp_path / "job.json"
    manifest.write_text(
        json.dumps({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": namespace.name}, "spec": spec})
    )
    airflow.stop("triggerer")
    run = start(airflow, namespace, train={"manifest": str(manifest), "deferrable": True, "grace_period": 1})
    run.wait_task("train", "deferred", timeout=240)
    manifest.unlink()
    assert "TrainJobTimeoutError" in failure(run, "train")
    namespace.assert_empty()
