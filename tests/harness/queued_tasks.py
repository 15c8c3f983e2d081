"""Many real deferred tasks at little cost: their Jobs wait in a queue that never admits them, so they have no pods."""

import os
import signal
import time

from tests.harness.dags import shell, start
from tests.harness.waiting import wait_until


def task_count(default):
    return int(os.environ.get("TRAINJOBS_TEST_TASKS", default))


def start_mapped(airflow, namespace, job, count):
    """Start `count` copies of the deferred task "train", and return once all have deferred."""
    body = f"""
        TrainJobOperator.partial(task_id="train", deferrable=True, **{job!r}).expand(
            env=[{{"COPY": copy}} for copy in range({count})]
        )
    """
    run = start(airflow, namespace, body, dag={"max_active_tasks": count})

    def states():
        return [task["state"] for task in run.tasks()]

    wait_until(lambda: states() == ["deferred"] * count, lambda: f"all to defer: {states()}", 60 + 10 * count, 2)
    return run


def start_queued(airflow, namespace, count):
    """Return the run once the triggerer watches every job."""
    run = start_mapped(airflow, namespace, shell("true", kueue_queue="never"), count)
    for index in range(count):
        run.wait_log("train", ": queued", map_index=index)
    assert len(job_names(namespace)) == count
    return run


def job_names(namespace):
    return namespace.kubectl("get", "jobs", "--output", "name").split()


def cancel(run, namespace, *, kill_triggerer, patience):
    """Mark the run failed. Return the seconds until no Job is left or `patience` ends, and the Jobs left then."""
    began = time.monotonic()
    run.mark("failed")
    if kill_triggerer:
        time.sleep(2)
        run.airflow.stop("triggerer", signal.SIGKILL)
        run.airflow.services.start("triggerer")
    while (left := job_names(namespace)) and time.monotonic() < began + patience:
        time.sleep(1)
    return time.monotonic() - began, left
