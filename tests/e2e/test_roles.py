"""Roles with pods of their own, and helpers that never hold a finished job open."""

import contextlib
import json

import pytest

from airflow_provider_trainjobs import Paddle, Role, TrainJobFailedError
from tests.harness.dags import BUSYBOX, python, shell, start
from tests.harness.frameworks import PATIENCE, result_of, submitted
from tests.harness.waiting import wait_until

ENTRYPOINT = "localhost/entrypoint:1"
SERVE = ["sh", "-c", "echo serving as $TRAINJOB_ROLE $TRAINJOB_ROLE_INDEX; exec sleep 3600"]
REPORT = 'sleep 3; echo "[$TRAINJOB_NODES, $WORLD_SIZE]" >$TRAINJOB_RESULT_FILE'


def running(namespace):
    return [pod["metadata"]["name"] for pod in namespace.pods() if pod["status"]["phase"] in ("Pending", "Running")]


def wait_for_every_pod_to_end(namespace):
    wait_until(lambda: not running(namespace), lambda: f"these to end: {running(namespace)}", PATIENCE, interval=2)


def lines_of(hook, job, rank, last):
    """A node's log, once a line of it holds `last`."""

    def complete():
        lines = hook.logs(job, rank=rank)
        return any(last in line for line in lines) and lines

    hook.wait(job, until="ready")
    return wait_until(complete, f"node {rank} to print {last}", PATIENCE, interval=1)


@pytest.mark.slow
def test_each_role_has_its_own_image_command_resources_and_count(airflow, namespace):
    roles = {
        "master": Role(cpu_per_node="20m"),
        "monitor": Role(image=ENTRYPOINT, command=SERVE, nodes=2, cpu_per_node="30m", memory_per_node="48Mi"),
    }
    job = shell(REPORT.replace("3", "10"), nodes=1, cpu_per_node="10m", roles=roles, log_ranks="all")
    run = start(airflow, namespace, train=job)
    pods = wait_until(lambda: len(pods := namespace.pods()) == 4 and pods, "four pods", PATIENCE, interval=0.5)
    trainers = [pod["spec"]["containers"][0] for pod in pods]
    assert sorted((each["resources"]["limits"]["cpu"], each["image"]) for each in trainers) == [
        ("10m", BUSYBOX),
        ("20m", BUSYBOX),
        ("30m", ENTRYPOINT),
        ("30m", ENTRYPOINT),
    ]
    assert run.wait(timeout=PATIENCE).xcom("train") == [2, 2]
    assert {"[node 2] serving as monitor 0", "[node 3] serving as monitor 1"} <= set(run.log("train"))
    namespace.assert_empty(PATIENCE)


@pytest.mark.local
def test_helpers_in_the_same_job_end_with_nobody_watching(namespace):
    with submitted(namespace, **shell(REPORT, roles={"ps": Role(command=SERVE, nodes=2)})) as (hook, job):
        assert len(namespace.get("jobs")) == 1
        wait_for_every_pod_to_end(namespace)
        assert hook.wait(job) == [2, 2]


@pytest.mark.local
def test_a_failure_in_one_job_stops_the_nodes_of_the_others(namespace):
    roles = {"master": Role(command=SERVE, memory_per_node="64Mi"), "ps": Role(command=SERVE, memory_per_node="48Mi")}
    with submitted(namespace, **shell("sleep 3; exit 3", nodes=1, roles=roles)) as (hook, job):
        assert len(namespace.get("jobs")) == 3
        with pytest.raises(TrainJobFailedError, match="node 1 exited with code 3"):
            hook.wait(job)
        wait_for_every_pod_to_end(namespace)


@pytest.mark.slow
def test_a_helper_with_args_alone_is_stopped_by_whoever_waits(namespace):
    job = {"framework": "torch", "image": ENTRYPOINT, "args": ["sleep", "5"], "grace_period": 1}
    roles = {"ps": Role(args=SERVE, memory_per_node="48Mi")}
    with submitted(namespace, **job, roles=roles) as (hook, job):
        assert len(namespace.get("jobs")) == 2
        hook.wait(job)
        wait_for_every_pod_to_end(namespace)
        assert hook.status(job)["state"] == "succeeded"


@pytest.mark.parametrize("code", [0, 3])
def test_whoever_waits_for_a_submitted_job_stops_what_is_left_of_it(namespace, code):
    roles = {"ps": Role(command=SERVE, memory_per_node="48Mi")}
    arguments = shell(f"echo 1 >$TRAINJOB_RESULT_FILE; exit {code}", nodes=1, roles=roles)
    with submitted(namespace, **arguments) as (hook, job):
        for _ in range(2):  # the verdict outlasts the stop
            with pytest.raises(TrainJobFailedError, match="node 0 exited") if code else contextlib.nullcontext():
                assert hook.wait(job) == 1
            assert [each["spec"]["activeDeadlineSeconds"] for each in namespace.get("jobs")[1:]] == [1]
            wait_for_every_pod_to_end(namespace)


@pytest.mark.local
def test_a_helper_that_crashes_fails_the_job(namespace):
    roles = {"ps": Role(command=["sh", "-c", "sleep 2; exit 5"], memory_per_node="48Mi")}
    with pytest.raises(TrainJobFailedError, match="exited with code 5"):
        result_of(namespace, **shell("exec sleep 3600", nodes=1, roles=roles))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "total"),
    [({"launcher": "torchrun", "procs_per_node": 2}, 4), ({"procs_per_node": "auto", "cpu_per_node": "500m"}, 2)],
)
def test_the_world_counts_processes_and_leaves_helpers_out(namespace, arguments, total):
    script = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(ones := torch.ones(1))
        if dist.get_rank() == 0:
            print(int(ones), file=open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
        dist.destroy_process_group()
    """
    assert result_of(namespace, **python(script, roles={"monitor": Role(command=SERVE)}, **arguments)) == total


@pytest.mark.parametrize("wrapped", [True, False], ids=["command", "args"])
def test_tensorflow_keeps_the_evaluator_out_of_the_cluster(namespace, wrapped):
    words = ["sh", "-c", "echo $TF_CONFIG; exec sleep 3600"]
    roles = {"chief": Role(), "ps": Role(nodes=2), "evaluator": Role()}
    arguments = {"command" if wrapped else "args": words, "image": ENTRYPOINT, "roles": roles, "grace_period": 1}
    with submitted(namespace, framework="tensorflow", **arguments) as (hook, job):
        configs = [json.loads(lines_of(hook, job, rank, "cluster")[-1]) for rank in range(5)]
    tasks = [(config["task"]["type"], config["task"]["index"]) for config in configs]
    assert tasks == [("chief", 0), ("worker", 0), ("ps", 0), ("ps", 1), ("evaluator", 0)]
    for config in configs:
        assert {name: len(set(hosts)) for name, hosts in config["cluster"].items()} == {
            "chief": 1,
            "worker": 1,
            "ps": 2,
        }
        assert config["cluster"]["ps"] == configs[0]["cluster"]["ps"]


def test_legacy_paddle_nodes_reach_each_other_on_every_port(namespace):
    script = """
        last=$((CONF_PADDLE_PORT + CONF_PADDLE_PORTS_NUM + CONF_PADDLE_PORTS_NUM_SPARSE - 1))
        for port in $(seq $CONF_PADDLE_PORT $last); do nc -ll -p $port -e echo $PADDLE_TRAINER_ID:$port & done
        for host in $(echo $PADDLE_PSERVERS | tr , ' '); do for port in $(seq $CONF_PADDLE_PORT $last); do
            until answer=$(sleep 0.2 | nc $host $port) && [ "$answer" ]; do sleep 0.2; done; answers="$answers $answer"
        done; done
        echo "trainers $TRAINER_COUNT $CONF_PADDLE_GRADIENT_NUM in $JOB_NAMESPACE as $JOB_NAME:$answers"
        exec sleep 3600
    """
    framework = Paddle(mode="legacy", dense_ports=2, sparse_ports=1)
    with submitted(namespace, **shell(script, framework=framework, grace_period=1)) as (hook, job):
        name = namespace.get("jobs")[0]["metadata"]["name"]
        expected = f"trainers 2 2 in {namespace.name} as {name}: 0:7164 0:7165 0:7166 1:7164 1:7165 1:7166"
        assert [lines_of(hook, job, rank, "trainers")[-1] for rank in (0, 1)] == [expected] * 2
