"""The provider is upgraded while jobs of the last release run."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness.dags import SECOND_ATTEMPT_ENDS, pods_of, shell, start, training_pods, triggers_started, uids
from tests.harness.waiting import wait_until

RELEASE = "3d76c68"
ROOT = Path(__file__).resolve().parents[2]
BODY = """
    for mode, submit in dict(poke=for_poke, deferred=for_deferred).items():
        done = TrainJobCompletionSensor(
            task_id=f"sensor_{mode}", job=submit.output, deferrable=mode == "deferred", retries=1
        )
        done >> TrainJobDeleteOperator(task_id=f"delete_{mode}", job=submit.output).as_teardown(setups=submit)

    def package_path():
        return __import__("airflow_provider_trainjobs").__file__

    task(package_path, task_id="code_before")()
    blocking >> task(package_path, task_id="code_after")()
"""


@pytest.fixture
def released_code(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks the released commit, {RELEASE}")
    folder = tmp_path / "released"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.mark.slow
def test_jobs_of_the_last_release_are_taken_over_restarted_and_finished(
    airflow, namespace, restart_with, released_code
):
    restart_with(PYTHONPATH=str(released_code))
    job = shell(SECOND_ATTEMPT_ENDS)
    jobs = {"blocking": {**job, "retries": 1}, "deferred": {**job, "deferrable": True}}
    jobs |= {f"for_{mode}": {**job, "wait_until": "submitted"} for mode in ("poke", "deferred")}
    # The delay keeps the retries from starting before the scheduler has stopped.
    run = start(airflow, namespace, BODY, defaults={"retry_delay": 20}, **jobs)
    in_workers, in_triggerer = ("blocking", "sensor_poke"), ("deferred", "sensor_deferred")
    before = {task: training_pods(namespace, run, task) for task in jobs}
    for task in (*in_workers, *in_triggerer):
        run.wait_log(task, ": training")
    run.wait_task("code_before")
    assert Path(run.xcom("code_before")).is_relative_to(released_code)

    for task in in_workers:
        os.kill(run.pid(task), signal.SIGKILL)
    for task in in_workers:
        run.wait_task(task, "up_for_retry")
    restart_with()
    for task in in_workers:
        run.wait_log(task, ": training", try_number=2)
    wait_until(lambda: all(triggers_started(run, task) > 1 for task in in_triggerer), "the triggers", 120)
    for task, pods in before.items():
        assert uids(pods_of(namespace, run, task)) == uids(pods)
        namespace.delete_pod(pods[1])

    run.wait(timeout=180)
    assert [run.xcom(task) for task in (*in_workers, *in_triggerer)] == [2] * 4
    assert not Path(run.xcom("code_after")).is_relative_to(released_code)
    namespace.assert_empty()
