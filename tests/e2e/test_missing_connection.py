"""A triggerer starts while the job's connection cannot be looked up."""

import time

import pytest

from tests.harness.dags import (
    SECOND_ATTEMPT_ENDS,
    assert_green,
    finish,
    pods_of,
    shell,
    start,
    training_pods,
    triggers_started,
    uids,
)
from tests.harness.waiting import wait_until


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [10, 390], ids=["briefly", "for_minutes"])
def test_a_deferred_task_waits_for_its_connection_to_come_back(airflow, namespace, seconds):
    body = "TrainJobCompletionSensor(task_id='sensor', job=submit.output, deferrable=True)"
    job = shell(SECOND_ATTEMPT_ENDS)
    run = start(airflow, namespace, body, train={**job, "deferrable": True}, submit={**job, "wait_until": "submitted"})
    watchers = ("train", "sensor")
    pods = {task: training_pods(namespace, run, task) for task in ("train", "submit")}
    for task in watchers:
        run.wait_log(task, ": training")
    with airflow.stopped("triggerer"):
        airflow.api("DELETE", f"connections/{namespace.conn_id}")
    wait_until(lambda: all(triggers_started(run, task) > 1 for task in watchers), "the triggers", 120)
    time.sleep(seconds)
    assert [run.state(task) for task in watchers] == ["deferred", "deferred"], run.report()
    airflow.add_connection(namespace.conn_id, **namespace.connection)
    for task, before in pods.items():
        assert uids(pods_of(namespace, run, task)) == uids(before)
        finish(namespace, before)
    assert_green(run, watchers)
    assert [run.xcom(task) for task in watchers] == [1, 1]
