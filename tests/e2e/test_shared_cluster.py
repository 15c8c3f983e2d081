"""Backfills, quotas, queues and size."""

import json
import secrets
import time

import pytest

from airflow_provider_trainjobs import TrainJobHook, TrainJobInvalidError
from tests.harness.dags import (
    UNTIL_TOLD,
    Code,
    backfill,
    both_modes,
    dag_source,
    failure,
    finish,
    shell,
    start,
    training_pods,
)
from tests.harness.waiting import wait_until

ROOM_FOR_FOUR = {"quota": {"pods": 4}}


@pytest.fixture
def devices(cluster):
    """Arguments for pods of which the nodes take two each."""
    name = f"example.com/device-{secrets.token_hex(3)}"
    cluster.add_resource(name, 2)
    return {"gpu_resource": name, "gpus_per_node": 1}


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["quota", "nodes"])
def test_a_backfill_of_ten_runs_fits_through_room_for_one(airflow, make_namespace, devices, limit):
    namespace = make_namespace(ROOM_FOR_FOUR if limit == "quota" else None)
    job = shell("sleep 1", nodes=3, startup_timeout=60, deferrable=True, **(devices if limit == "nodes" else {}))
    body = f"TrainJobOperator(task_id='train', kubernetes_conn_id={namespace.conn_id!r}, **{job!r})"
    schedule = {"schedule": "@daily", "start_date": Code("__import__('pendulum').datetime(2026, 1, 1)")}
    runs = backfill(airflow, airflow.add_dag(dag_source(body, **schedule)))
    assert len(runs) == 10
    for run in runs:
        assert run.wait(timeout=400).task("train")["try_number"] == 1
    assert sum(any(": queued, " in line for line in run.log("train")) for run in runs) >= 5
    namespace.assert_empty()


@pytest.mark.namespace(values=ROOM_FOR_FOUR)
@pytest.mark.slow
def test_jobs_wait_for_quota_in_order_and_hold_no_pods(airflow, namespace):
    first = start(airflow, namespace, train=shell(UNTIL_TOLD, nodes=3), too_big=shell("true", nodes=5, retries=2))
    assert "it can never fit: it needs 5 pods, and quota trainjobs allows 4" in failure(first, "too_big")
    assert first.task("too_big")["try_number"] == 1
    pods = training_pods(namespace, first, "train", nodes=3)
    waiting = []
    for deferrable in (False, True):
        job = shell("date +%s >$TRAINJOB_RESULT_FILE; sleep 1", nodes=3, startup_timeout=15, deferrable=deferrable)
        waiting.append(start(airflow, namespace, train=job))
        waiting[-1].wait_log("train", "holding no pods while it waits for room in quota trainjobs")
    time.sleep(15)  # past startup_timeout
    assert len(namespace.pods()) == 3
    finish(namespace, pods)
    assert waiting[0].wait().xcom("train") < waiting[1].wait().xcom("train")
    namespace.assert_empty()


@pytest.mark.parametrize("limit", ["nodes", "quota"])
@pytest.mark.slow
def test_a_restarted_job_keeps_its_place_ahead_of_one_that_waits(airflow, make_namespace, devices, limit):
    namespace = make_namespace(ROOM_FOR_FOUR if limit == "quota" else None)
    size = {"nodes": 3, "deferrable": True, **(devices if limit == "nodes" else {})}
    began = "date +%s >$TRAINJOB_RESULT_FILE; "
    first = start(airflow, namespace, train=shell(f"{began}[ $TRAINJOB_ATTEMPT != 1 ] || sleep 600", **size))
    pods = training_pods(namespace, first, "train", nodes=3)
    second = start(airflow, namespace, train=shell(f"{began}sleep 5", **{**size, "nodes": 2}))
    second.wait_log("train", ": queued, ")
    namespace.delete_pod(pods[1])
    assert first.wait().xcom("train") <= second.wait().xcom("train")


@pytest.mark.slow
def test_a_partly_placed_group_lets_go_and_tries_again(airflow, namespace, devices):
    hook = TrainJobHook(namespace.conn_id)
    squatter = hook.submit("squatter", **shell("sleep 600", nodes=2, **devices))
    run = start(airflow, namespace, train=shell("sleep 2", nodes=3, placement_timeout=5, deferrable=True, **devices))
    run.wait_log("train", "waiting for room: 0/2 nodes are available: 2 Insufficient example.com/device")
    run.wait_log("train", "holding no pods")
    hook.delete(squatter)
    assert run.wait().task("train")["try_number"] == 1
    books = json.loads(run.xcom("train", "trainjob_history"))["accounting"]
    assert books["restarts"] == {}
    assert books["gpu_seconds_training"] >= 3 * 2
    assert books["gpu_seconds_waiting"] >= 2 * 4
    assert books["seconds"]["queued"] >= 5
    namespace.assert_empty()


def suspend(namespace, job, suspended):
    namespace.kubectl("patch", "job", f"{job['name']}-a1", "--patch", json.dumps({"spec": {"suspend": suspended}}))


@pytest.mark.slow
def test_a_suspended_job_is_queued_not_failed(airflow, namespace):
    job = shell(UNTIL_TOLD, kueue_queue="by-hand", startup_timeout=20, max_restarts=0)
    tasks = both_modes(train={**job, "outlets": Code("[__import__('airflow.sdk').sdk.Asset('suspended-model')]")})
    run = start(airflow, namespace, **tasks)
    for task in tasks:
        run.wait_log(task, "waiting for Kueue to admit it from queue by-hand")
    jobs = [run.xcom(task, "trainjob") for task in tasks]
    for rest in (21, 0):  # first past startup_timeout, then in the middle of the run
        wait_until(lambda: not namespace.pods(), "no pods")
        time.sleep(rest)
        for each in jobs:
            suspend(namespace, each, False)
        pods = [training_pods(namespace, run, task) for task in tasks]
        for each in jobs if rest else ():
            suspend(namespace, each, True)
    for each in pods:
        finish(namespace, each)
    run.wait()
    events = airflow.api("GET", "assets/events", params={"source_dag_id": run.dag_id})["asset_events"]
    assert {event["source_task_id"] for event in events} == set(tasks)
    namespace.assert_empty()


def test_the_api_server_accepts_a_job_of_1024_nodes(namespace):
    hook = TrainJobHook(namespace.conn_id)
    job = hook.submit("x" * 200, **shell("true", nodes=1024, kueue_queue="never"))
    [stored] = namespace.get("jobs")
    assert stored["spec"]["completions"] == 1024
    [hostfile] = [each["data"]["hostfile"] for each in namespace.get("configmaps", "--selector", "trainjobs/job")]
    assert len(hostfile.splitlines()) == 1024
    # The last pod as the controller would make it, with the longest addresses that there are.
    pod = stored["spec"]["template"]
    pod["metadata"]["annotations"]["trainjobs/peers"] = " ".join([":".join(["ffff"] * 8)] * 1024)
    pod["metadata"]["name"] = pod["spec"]["hostname"] = f"{stored['metadata']['name']}-1023"
    manifest = json.dumps({"apiVersion": "v1", "kind": "Pod", **pod})
    assert "server dry run" in namespace.kubectl("create", "--dry-run=server", "--filename", "-", input=manifest)
    hook.delete(job)
    with pytest.raises(TrainJobInvalidError, match="from 1 to 4096"):
        hook.submit("huge", **shell("true", nodes=4097))
    namespace.assert_empty()


@pytest.mark.slow
def test_a_hundred_pods_start_and_meet(namespace):
    script = """
        cd $TRAINJOB_DIR/scratch
        if [ $TRAINJOB_NODE_RANK = 0 ]; then
          : >heard; nc -ll -p $MASTER_PORT -e sh -c 'read -r rank; echo $rank >>heard; echo ok' &
          until [ $(sort -u heard | wc -l) = 99 ]; do sleep 1; done
          sleep 2; sort -u $TRAINJOB_HOSTFILE | wc -l >$TRAINJOB_RESULT_FILE
        else
          until echo $TRAINJOB_NODE_RANK | nc $MASTER_ADDR $MASTER_PORT | grep -q ok; do sleep 1; done
        fi
    """
    hook = TrainJobHook(namespace.conn_id)
    job = hook.submit("hundred", **shell(script, nodes=100))
    assert hook.wait(job) == 100
    hook.delete(job)
    namespace.assert_empty()


def test_the_api_is_asked_little(namespace):
    hook = TrainJobHook(namespace.conn_id)
    job = hook.submit("frugal", **shell("sleep 8", nodes=2))
    before = len(namespace.audit())
    hook.wait(job)
    requests = [each["requestURI"] for each in namespace.audit()[before:]]
    of_the_log = [each for each in requests if "/log?" in each]
    # Four lists, two watches, six for a slow start, two introductions and two records. No polling.
    assert len(requests) - len(of_the_log) <= 16, requests
    # The stream is opened again at doubling intervals, until the kubelet reports the exit.
    assert len(of_the_log) <= 8, requests
