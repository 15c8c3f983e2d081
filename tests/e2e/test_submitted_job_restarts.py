"""A job that was only submitted loses a pod, and whoever waits for it restarts the group."""

import pytest

from tests.harness.dags import (
    SECOND_ATTEMPT_ENDS,
    UNTIL_TOLD,
    assert_green,
    error_of,
    held_until_go,
    pods_of,
    shell,
    start,
    training_pods,
)
from tests.harness.waiting import wait_until

SENSOR_MODES = {"poke": {}, "reschedule": {"mode": "reschedule", "poke_interval": 5}, "deferred": {"deferrable": True}}
HOOK = """
@task
def wait_hook(job):
    return TrainJobHook().wait(job)

wait_hook(for_hook.output)
"""


def sensor(kind, task_id, job, mode, **options):
    arguments = {"task_id": task_id, **SENSOR_MODES[mode], **options}
    return f"TrainJob{kind}Sensor(job={job}.output, **{arguments!r})\n"


def submitted(script, **arguments):
    return shell(script, wait_until="submitted", **arguments)


def wait_for_watchers(run, tasks):
    for task in tasks:
        run.wait_task(task, "up_for_reschedule" if "reschedule" in task else {"running", "deferred"})


def attempts(namespace):
    return sorted(job["metadata"]["labels"]["trainjobs/attempt"].rpartition("-a")[2] for job in namespace.get("jobs"))


@pytest.mark.local
@pytest.mark.slow
def test_a_completion_sensor_or_the_hook_restarts_the_group_once(airflow, namespace):
    # With one restart allowed, a loss that two watchers both count fails the job.
    jobs = {f"for_{name}": submitted(SECOND_ATTEMPT_ENDS, max_restarts=1) for name in (*SENSOR_MODES, "hook", "two")}
    sensors = {f"wait_{mode}": (f"for_{mode}", mode) for mode in SENSOR_MODES}
    sensors |= {f"shared_{mode}": ("for_two", mode) for mode in ("poke", "deferred")}
    body = "".join(sensor("Completion", task, job, mode) for task, (job, mode) in sensors.items()) + HOOK
    run = start(airflow, namespace, body, **jobs)
    watchers = [*sensors, "wait_hook"]
    pods = [training_pods(namespace, run, job) for job in jobs]
    wait_for_watchers(run, watchers)
    for each in pods:
        namespace.delete_pod(each[1])
    assert_green(run, watchers)
    assert {task: run.xcom(task) for task in watchers} == dict.fromkeys(watchers, 2)
    assert attempts(namespace) == ["2"] * len(jobs)


@pytest.mark.slow
def test_a_ready_sensor_restarts_the_group_once(airflow, namespace, tmp_path):
    jobs = {f"for_{mode}": submitted(UNTIL_TOLD, max_restarts=1, **held_until_go(tmp_path)) for mode in SENSOR_MODES}
    body = "".join(sensor("Ready", f"wait_{mode}", f"for_{mode}", mode) for mode in SENSOR_MODES)
    run = start(airflow, namespace, body, **jobs)
    watchers = [f"wait_{mode}" for mode in SENSOR_MODES]
    wait_for_watchers(run, watchers)
    for job in jobs:
        namespace.delete_pod(pods_of(namespace, run, job)[1])
    wait_until(
        lambda: attempts(namespace) == ["2"] * len(jobs) or "failed" in map(run.state, watchers), run.report, 120, 1
    )
    (tmp_path / "go").touch()
    assert_green(run, watchers)
    for job in jobs:
        training_pods(namespace, run, job, attempt=2)
    assert attempts(namespace) == ["2"] * len(jobs)


@pytest.mark.slow
def test_a_sensors_retry_gives_the_same_cause(airflow, namespace):
    modes = ("poke", "deferred")
    jobs = {f"for_{mode}": submitted(UNTIL_TOLD, max_restarts=0) for mode in modes}
    body = "".join(sensor("Completion", mode, f"for_{mode}", mode, retries=1) for mode in modes)
    # By the retry, the deleted pod has gone.
    run = start(airflow, namespace, body, defaults={"retry_delay": 15}, **jobs)
    for mode in modes:
        run.wait_log(mode, ": training")
        namespace.delete_pod(training_pods(namespace, run, f"for_{mode}")[1])
    for mode in modes:
        run.wait_task(mode, "failed", try_number=2)
        first, second = (error_of(run, mode, number).splitlines()[0] for number in (1, 2))
        assert "node 1 was deleted" in first
        assert second == first
