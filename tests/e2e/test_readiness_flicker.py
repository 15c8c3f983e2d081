"""A job that has trained for longer than its startup_timeout stops being ready for a moment."""

import time

import pytest

from tests.harness.dags import (
    ATTEMPT_AS_RESULT,
    UNTIL_GO,
    assert_green,
    both_modes,
    machine_by_rank,
    pods_of,
    pods_of_job,
    shared_folder,
    shell,
    start,
    training_pods,
    triggers_started,
    uids,
)
from tests.harness.frameworks import submitted
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.slow
STARTUP_SECONDS = 25
FLICKER_SECONDS = 7
CHECK = ["sh", "-c", "[ $JOB_COMPLETION_INDEX = 0 ] || [ ! -e /out/unready ]"]
PROBE = {"exec": {"command": CHECK}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1}
PROBED = {"pod_patch": {"spec": {"containers": [{"name": "trainer", "readinessProbe": PROBE}]}}}


def train_past_the_timeout(airflow, namespace, folder, arguments):
    job = shell(UNTIL_GO + ATTEMPT_AS_RESULT, startup_timeout=STARTUP_SECONDS, **shared_folder(folder), **arguments)
    tasks = both_modes(train=job)
    run = start(airflow, namespace, **tasks)
    pods = {task: training_pods(namespace, run, task) for task in tasks}
    time.sleep(STARTUP_SECONDS + 2)
    return run, pods


def assert_trains_on(namespace, run, pods, folder):
    for task, before in pods.items():
        assert uids(pods_of(namespace, run, task)) == uids(before), run.report()
    (folder / "go").touch()
    assert_green(run, pods)
    assert [run.xcom(task) for task in pods] == [1, 1]
    namespace.assert_empty()


def test_a_kubelet_restart_does_not_stop_the_job(airflow, namespace, tmp_path):
    run, pods = train_past_the_timeout(airflow, namespace, tmp_path, machine_by_rank())
    for machine in {each[1]["spec"]["nodeName"] for each in pods.values()}:
        namespace.cluster.restart_kubelet(machine)
    time.sleep(15)  # for the new kubelet to report its pods and probe them again
    assert_trains_on(namespace, run, pods, tmp_path)


@pytest.mark.parametrize("triggerer", ["running", "restarted"])
def test_a_failing_readiness_probe_does_not_stop_the_job(airflow, namespace, tmp_path, triggerer):
    run, pods = train_past_the_timeout(airflow, namespace, tmp_path, PROBED)

    def ready_pods():
        return sum(pod["status"]["containerStatuses"][0]["ready"] for pod in namespace.pods())

    if triggerer == "restarted":
        airflow.stop("triggerer")
    (tmp_path / "unready").touch()
    wait_until(lambda: ready_pods() <= 2, "the probes to fail")
    if triggerer == "restarted":
        airflow.start("triggerer")
        wait_until(lambda: triggers_started(run, "train_deferred") > 1, "the trigger", 120)
    time.sleep(FLICKER_SECONDS)
    (tmp_path / "unready").unlink()
    assert_trains_on(namespace, run, pods, tmp_path)


def test_a_drain_cannot_take_a_node_that_trains_but_is_not_ready(namespace, tmp_path):
    (tmp_path / "unready").touch()
    arguments = shell(UNTIL_GO + ATTEMPT_AS_RESULT, **shared_folder(tmp_path), **PROBED)
    with submitted(namespace, **arguments) as (hook, job):
        hook.wait(job, until="ready")
        for pod in pods_of_job(namespace, job).values():
            with pytest.raises(RuntimeError, match="disruption budget"):
                namespace.evict(pod)
        (tmp_path / "go").touch()
        assert hook.wait(job) == 1
