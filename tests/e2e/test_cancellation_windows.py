"""A task is marked failed at a moment when nothing of the provider hears of it, or when it cannot act."""

import os
import signal
import threading
import time

import pytest

from tests.harness.dags import held_until_go, pods_of, pods_of_job, shell, start, training_pods, uids
from tests.harness.waiting import wait_until

ENDLESS = shell("sleep 900", nodes=1)


def run_next_task(airflow, namespace):
    """Where a window cannot be closed, the provider's next task in the namespace clears up."""
    start(airflow, namespace, unrelated=shell("true", nodes=1)).wait()


def test_marked_failed_while_the_job_is_being_created(airflow, namespace, proxy):
    created, marked = threading.Event(), threading.Event()

    def hold_the_reply(_):
        created.set()
        marked.wait(60)

    proxy.after(hold_the_reply, "POST", "/jobs")
    run = start(airflow, proxy, train={**ENDLESS, "deferrable": True})
    assert created.wait(120)
    assert namespace.get("jobs")
    run.mark("failed", "train")
    marked.set()
    namespace.assert_empty()


@pytest.mark.slow
def test_marked_failed_just_before_deferring(airflow, namespace, tmp_path):
    body = f"""
        import pathlib, time
        from airflow.sdk.exceptions import TaskDeferred

        class SlowToDefer(TrainJobOperator):
            def execute(self, context):
                try:
                    return super().execute(context)
                except TaskDeferred:
                    pathlib.Path({str(tmp_path / "deferring")!r}).touch()
                    while not pathlib.Path({str(tmp_path / "marked")!r}).exists():
                        time.sleep(0.05)
                    raise

        SlowToDefer(task_id="train", deferrable=True, **{ENDLESS!r})
    """
    run = start(airflow, namespace, body)
    wait_until((tmp_path / "deferring").exists, run.report, 120)
    assert namespace.get("jobs")
    run.mark("failed", "train")
    (tmp_path / "marked").touch()
    run.wait("failed")
    run_next_task(airflow, namespace)
    namespace.assert_empty()


@pytest.mark.slow
def test_marked_failed_between_the_event_and_resuming(airflow, namespace, tmp_path):
    options = {"deferrable": True, **held_until_go(tmp_path)}
    tasks = {"ready": {**ENDLESS, "wait_until": "ready", **options}, "finished": shell("true", nodes=1, **options)}
    run = start(airflow, namespace, **tasks)
    for task in tasks:
        run.wait_task(task, "deferred")
    with airflow.stopped("scheduler"):
        (tmp_path / "go").touch()
        for task in tasks:
            run.wait_task(task, "scheduled")
            run.mark("failed", task)
    run.wait("failed")
    run_next_task(airflow, namespace)
    namespace.assert_empty()


def mark_failed_while_frozen(airflow, namespace, seconds):
    run = start(airflow, namespace, train=ENDLESS)
    run.wait_log("train", ": training")
    with namespace.cluster.frozen_api():
        run.mark("failed", "train")
        time.sleep(seconds)


@pytest.mark.slow
def test_marked_failed_while_the_api_server_is_frozen_briefly(airflow, namespace):
    mark_failed_while_frozen(airflow, namespace, 20)
    namespace.assert_empty(timeout=45)


@pytest.mark.slow
def test_marked_failed_while_the_api_server_is_frozen_until_airflow_kills_the_worker(airflow, namespace):
    mark_failed_while_frozen(airflow, namespace, 75)
    run_next_task(airflow, namespace)
    namespace.assert_empty(timeout=45)


@pytest.mark.slow
def test_the_next_task_removes_only_what_was_abandoned(airflow, namespace):
    handed_on = start(airflow, namespace, submit={**ENDLESS, "wait_until": "submitted"}).wait()
    live = {
        "blocking": ENDLESS,
        "deferred": {**ENDLESS, "deferrable": True},
        "submitted": {**ENDLESS, "wait_until": "submitted"},
        "between_tries": {**ENDLESS, "retries": 1, "retry_delay": 600},
    }
    run = start(airflow, namespace, abandoned=ENDLESS, **live)
    spared = [(handed_on, "submit"), *((run, task) for task in live)]
    before = [uids(training_pods(namespace, *each, nodes=1)) for each in spared]
    jobs = [owner.xcom(task, "trainjob") for owner, task in spared]  # Airflow clears XCom between tries.
    training_pods(namespace, run, "abandoned", nodes=1)
    for task, state in (("abandoned", "failed"), ("between_tries", "up_for_retry")):
        os.kill(run.pid(task), signal.SIGKILL)
        run.wait_task(task, state)
    run_next_task(airflow, namespace)
    wait_until(lambda: not pods_of(namespace, run, "abandoned"), "the abandoned job to go", 30, 1)
    assert [uids(pods_of_job(namespace, job)) for job in jobs] == before
    assert len(namespace.get("jobs")) == len(spared)
