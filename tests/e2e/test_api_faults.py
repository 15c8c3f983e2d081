"""The API server misbehaves, credentials expire, rights are missing, and names are taken."""

import json
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from kubernetes.client import Configuration

from airflow_provider_trainjobs import (
    TrainJobAccessError,
    TrainJobConnectionError,
    TrainJobHook,
    TrainJobStartupError,
)
from airflow_provider_trainjobs.model.identity import Owner
from tests.harness.dags import UNTIL_TOLD, both_modes, failure, finish, shell, start, training_pods
from tests.harness.namespace import ACCOUNT
from tests.harness.proxy import FOLLOW, WATCH
from tests.harness.waiting import wait_until

RESULT = "echo 7 >$TRAINJOB_RESULT_FILE"


def created_jobs(proxy):
    return sum(request.status == 201 for request in proxy.seen("POST", "/jobs"))


def test_passing_faults_give_one_job_which_finishes(airflow, namespace, proxy):
    for path in ("/jobs", "/configmaps", "/secrets"):
        proxy.answer(409, "POST", path, times=2, reason="Conflict")
        proxy.answer(429, "POST", path, times=2, retry_after=1)
        proxy.answer(503, "POST", path, times=2)
        proxy.drop_reply("POST", path, times=2)
    proxy.expire_watch(times=4)
    for refusal in (400, 403, 404):  # as from a load balancer on the way
        proxy.answer(refusal, "GET", WATCH, times=2)
    proxy.answer(403, "GET", times=2, message='User "system:anonymous" cannot list resource "pods"')
    proxy.answer(409, "DELETE", times=4)
    for method in ("GET", "PATCH", "DELETE"):
        proxy.answer(500, method, times=4)
    proxy.drop_reply("DELETE", times=2)
    airflow.add_variable("api_faults_token", "some value")
    tasks = both_modes(train=shell(RESULT, secret_env={"TOKEN": {"variable": "api_faults_token"}}))
    run = start(airflow, proxy, **tasks).wait()
    assert [run.xcom(task) for task in tasks] == [7, 7]
    assert created_jobs(proxy) == 2
    namespace.assert_empty()


@pytest.mark.slow
def test_cut_log_streams_lose_and_repeat_nothing(airflow, namespace, proxy):
    proxy.cut_after(20_000, "GET", FOLLOW, times=None)
    script = "for part in 0 1 2 3 4; do seq ${part}001 $((part + 1))000; sleep 0.7; done"
    tasks = both_modes(train=shell(script, nodes=3, log_ranks="all"))
    run = start(airflow, proxy, **tasks).wait(timeout=180)
    assert sum(request.fault == "cut" for request in proxy.requests) > 12
    for task in tasks:
        log = run.log(task)
        for rank in range(3):
            lines = [line[9:] for line in log if line.startswith(f"[node {rank}] ")]
            assert lines == [str(number) for number in range(1, 5001)]


@pytest.mark.slow
def test_five_minutes_of_silence_are_neither_a_failure_nor_a_stall(airflow, namespace, proxy):
    talking = "until [ -e /trainjob/scratch/go ]; do echo tick; sleep 2; done; "
    tasks = both_modes(
        goes_on=shell(talking + RESULT, nodes=1, stall_timeout=30, startup_timeout=60),
        ends_meanwhile=shell(UNTIL_TOLD + RESULT, nodes=1),
    )
    run = start(airflow, proxy, **tasks)
    pods = {task: training_pods(namespace, run, task, nodes=1) for task in tasks}
    for task in tasks:
        run.wait_log(task, ": training")
    silence = proxy.silence()
    late = start(airflow, proxy, submitted_meanwhile=shell(RESULT, nodes=1))
    for task in ("ends_meanwhile_blocking", "ends_meanwhile_deferred"):
        finish(namespace, pods[task])
    time.sleep(300)
    assert {task["state"] for task in run.tasks()} == {"running", "deferred"}
    silence.remove()
    for task in ("goes_on_blocking", "goes_on_deferred"):
        finish(namespace, pods[task])
    run.wait(timeout=180)
    assert [run.xcom(task) for task in tasks] == [7] * 4
    assert late.wait().xcom("submitted_meanwhile") == 7
    assert any("Waiting for the API server" in line for line in late.log("submitted_meanwhile"))
    assert created_jobs(proxy) == 5
    namespace.assert_empty()


@pytest.mark.slow
def test_a_swallowed_watch_is_noticed(namespace, proxy):
    hook = TrainJobHook(proxy.conn_id)
    job = hook.submit("swallowed", **shell("sleep 5;" + RESULT, nodes=1))
    proxy.silence("GET", WATCH, times=2)
    proxy.expire_watch(times=2)
    assert hook.wait(job) == 7


def with_exec_plugin(proxy, token_file):
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    program = f"import json; print(json.dumps({{**{credential}, 'status': {{'token': open('{token_file}').read()}}}}))"
    plugin = {"apiVersion": credential["apiVersion"], "command": sys.executable, "args": ["-c", program]}
    return proxy.kubeconfig_for({"exec": plugin})


def test_every_form_of_connection_works_in_both_modes(airflow, namespace, proxy, add_connection, tmp_path):
    token = tmp_path / "token"
    token.write_text("token-0")
    proxy.accepted_tokens = {"token-0"}
    config = json.loads(namespace.kubeconfig.read_text())
    decoy = {"name": "decoy", "context": {"cluster": "none", "user": "none"}}
    several = {**config, "contexts": [decoy, *config["contexts"]], "current-context": "decoy"}
    forms = {
        "text": {"extra__kubernetes__kube_config": json.dumps(several), "cluster_context": "test"},
        "plugin": {"kube_config_path": str(with_exec_plugin(proxy, token))},
    }
    tasks = {}
    for form, extra in forms.items():
        add_connection(f"{namespace.conn_id}_{form}", conn_type="kubernetes", extra=extra)
        job = shell(UNTIL_TOLD + "echo over;" + RESULT, nodes=1, kubernetes_conn_id=f"{namespace.conn_id}_{form}")
        tasks |= both_modes(**{form: job})
    run = start(airflow, namespace, **tasks)
    pods = [training_pods(namespace, run, task, nodes=1) for task in tasks]
    for generation in range(1, 5):
        token.write_text(f"token-{generation}")
        proxy.accepted_tokens = {f"token-{generation}"}
        proxy.cut_streams()
        wait_until(lambda: proxy.requests[-1].token in proxy.accepted_tokens, "a new token")
    for each in pods:
        finish(namespace, each)
    run.wait()
    for task in tasks:
        assert (run.xcom(task), run.xcom(task, "trainjob")["namespace"]) == (7, namespace.name)
        assert "[node 0] over" in run.log(task)
    namespace.assert_empty()


@pytest.mark.slow
def test_credentials_that_stay_refused_end_in_a_clear_error(namespace, proxy):
    hook = TrainJobHook(proxy.conn_id)
    job = hook.submit("locked-out", **shell("sleep 600", nodes=1))
    proxy.accepted_tokens = set()
    with pytest.raises(TrainJobConnectionError, match="refuses the credentials"):
        hook.wait(job)
    assert len(namespace.pods()) == 1


@pytest.mark.slow
def test_a_pod_reaches_its_own_cluster_with_its_service_account(namespace):
    hook = TrainJobHook(namespace.conn_id)
    folders = [sysconfig.get_path("purelib"), str(Path(__file__).resolve().parents[2])]
    job = hook.submit(
        "inside",
        framework="torch",
        image="localhost/python:1",
        command=["python3", "-c", "from airflow_provider_trainjobs.cli import main; main(['list'])"],
        env={"PYTHONPATH": ":".join(folders)},
        volumes={folder: {"hostPath": {"path": folder}} for folder in folders},
        service_account_name=ACCOUNT,
        pod_patch={"spec": {"automountServiceAccountToken": True}},
    )
    hook.wait(job)
    assert any(job["name"] in line for line in hook.logs(job))


def test_the_clients_process_wide_configuration_is_untouched(namespace):
    before = Configuration.get_default_copy().host
    assert TrainJobHook(namespace.conn_id).list_jobs() == []
    assert Configuration.get_default_copy().host == before != namespace.cluster.endpoint["server"]


@pytest.mark.slow
def test_a_missing_right_is_named_and_leaves_nothing(airflow, make_namespace):
    lacking = {"poddisruptionbudgets": "create", "pods": "watch", "pods/log": "get", "events": "list"}
    spaces = {resource: make_namespace() for resource in lacking}
    for resource, verb in lacking.items():
        spaces[resource].revoke(resource, verb)
    slow_start = {
        "spec": {"initContainers": [{"name": "i", "image": "localhost/busybox:1", "command": ["sleep", "7"]}]}
    }
    tasks = {
        resource.replace("/", "_"): shell("sleep 3", kubernetes_conn_id=space.conn_id, pod_patch=slow_start)
        for resource, space in spaces.items()
    }
    run = start(airflow, spaces["pods"], **tasks)
    named = "TrainJobAccessError: Airflow's Kubernetes identity lacks the right to create poddisruptionbudgets."
    assert named in failure(run, "poddisruptionbudgets")
    # A job that could be created is not lost to a right that only its watcher lacks.
    for resource in ("pods", "pods/log", "events"):
        run.wait_task(task := resource.replace("/", "_"))
        assert any(f"right to {lacking[resource]} {resource}" in line for line in run.log(task))
    for space in spaces.values():
        space.assert_empty()
    with pytest.raises(TrainJobAccessError, match="create poddisruptionbudgets"):
        TrainJobHook(spaces["poddisruptionbudgets"].conn_id).submit("refused", **shell("true"))
    spaces["poddisruptionbudgets"].assert_empty()


@pytest.mark.parametrize("kind", ["ConfigMap", "Job"])
def test_someone_elses_object_of_that_name_is_left_alone(namespace, kind):
    name = Owner("", "", "taken", "").job_name(1)
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "localhost/busybox:1"}]}
    content = {
        "ConfigMap": {"apiVersion": "v1", "data": {"mine": "yes"}},
        "Job": {"apiVersion": "batch/v1", "spec": {"suspend": True, "template": {"spec": pod}}},
    }
    namespace.create({"kind": kind, "metadata": {"name": f"{name}-a1"}, **content[kind]})
    before = json.loads(namespace.kubectl("get", kind, f"{name}-a1", "--output", "json"))
    hook = TrainJobHook(namespace.conn_id)
    with pytest.raises(TrainJobStartupError, match="belongs to someone else"):
        hook.submit("taken", **shell("true"))
    hook.delete(name)
    wait_until(lambda: namespace.leftovers() == [f"{kind}/{name}-a1"], lambda: namespace.leftovers())
    after = json.loads(namespace.kubectl("get", kind, f"{name}-a1", "--output", "json"))
    for key in ("uid", "generation", "ownerReferences", "labels"):
        assert after["metadata"].get(key) == before["metadata"].get(key)
    assert after.get("data") == before.get("data")


def test_two_airflows_with_the_same_dag_keep_apart(namespace, monkeypatch):
    hook, jobs = TrainJobHook(namespace.conn_id), []
    for installation in ("staging", "production", "production"):
        monkeypatch.setenv("AIRFLOW__TRAINJOBS__INSTALLATION_ID", installation)
        jobs.append(hook.submit("same", **shell("sleep 600", nodes=1))["name"])
    assert jobs[0] != jobs[1] == jobs[2]
    assert len(namespace.pods()) == 2
