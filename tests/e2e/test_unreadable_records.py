"""One Job in the namespace has a record that this release cannot read."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_provider_trainjobs import TrainJobHook
from tests.harness.dags import ATTEMPT_AS_RESULT, assert_green, shell, start, training_pods, uids

RECORD = "trainjobs/record"
DAMAGE = {
    "undecodable": lambda record: record[:40],
    "newer_format": lambda record: json.dumps({**json.loads(record), "format": 99}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_that_job_alone_is_reported_and_left_untouched(airflow, namespace, damage):
    # Their run has ended, so the sweep removes whichever of these it can read.
    job = shell("sleep 900", nodes=1, wait_until="submitted")
    ended = start(airflow, namespace, unreadable=job, readable=job).wait()
    names = {task: ended.xcom(task)["name"] for task in ("unreadable", "readable")}
    pods = training_pods(namespace, ended, "unreadable", nodes=1)

    def unreadable_job():
        found = namespace.get("jobs", "--selector", f"trainjobs/job={names['unreadable']}")
        assert found, "The job whose record cannot be read was removed"
        return {key: found[0]["metadata"][key] for key in ("name", "uid", "generation", "labels", "annotations")}

    healthy = unreadable_job()
    record = DAMAGE[damage](healthy["annotations"][RECORD])
    namespace.kubectl("annotate", "job", healthy["name"], "--overwrite", f"{RECORD}={record}")
    before = unreadable_job()

    command = [Path(sys.executable).with_name("trainjobs"), "list", "--kubeconfig", namespace.kubeconfig]
    listed = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert listed.returncode == 0, listed.stderr
    assert all(name in listed.stdout for name in names.values()), listed.stdout
    assert {job["name"] for job in TrainJobHook(namespace.conn_id).list_jobs()} == set(names.values())

    body = "TrainJobSweepOperator(task_id='sweep')"
    run = start(airflow, namespace, body, train=shell(f"sleep 3; {ATTEMPT_AS_RESULT}", deferrable=True))
    assert_green(run, ["sweep", "train"])
    assert run.xcom("train") == 1
    assert unreadable_job() == before
    assert uids(training_pods(namespace, ended, "unreadable", nodes=1)) == uids(pods)
    removed = {finding["job"]: finding["removed"] for finding in run.xcom("sweep")}
    assert (removed.get(names["readable"]), removed.get(names["unreadable"])) == (True, False)
