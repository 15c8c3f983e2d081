"""The submit, ready, done, delete form, in every mode of the sensors, on both backends."""

import pytest

from tests.harness.dags import UNTIL_TOLD, failure, finish, pods_of, shell, start, training_pods

SENSOR_MODES = {"poke": {}, "reschedule": {"mode": "reschedule", "poke_interval": 1}, "deferred": {"deferrable": True}}
RESULT = "echo working; echo 7 >$TRAINJOB_RESULT_FILE"


def sensors(**options):
    lines = ["delete = TrainJobDeleteOperator(task_id='delete', job=submit.output).as_teardown(setups=submit)"]
    for mode, arguments in SENSOR_MODES.items():
        for kind, name in (("Ready", "ready"), ("Completion", "done")):
            given = {"task_id": f"{name}_{mode}", **arguments, **options}
            lines.append(f"TrainJob{kind}Sensor(job=submit.output, **{given!r}) >> delete")
    return "\n".join(lines)


@pytest.mark.local
def test_sensors_follow_a_healthy_job(airflow, namespace):
    run = start(airflow, namespace, sensors(), submit=shell(UNTIL_TOLD + RESULT, wait_until="submitted"))
    for mode in SENSOR_MODES:
        run.wait_task(f"ready_{mode}")
        assert run.state(f"done_{mode}") != "success"
    finish(namespace, training_pods(namespace, run, "submit"))
    run.wait()
    for mode in SENSOR_MODES:
        assert run.xcom(f"done_{mode}") == 7
        assert run.log(f"done_{mode}").count("[node 0] working") == 1
    assert not namespace.leftovers()


def test_sensors_fail_on_a_dead_job_and_the_teardown_removes_it(airflow, namespace):
    crash = {"name": "fetch", "image": "localhost/busybox:1", "command": ["sh", "-c", "echo no data; exit 3"]}
    job = shell("true", wait_until="submitted", pod_patch={"spec": {"initContainers": [crash]}})
    run = start(airflow, namespace, sensors(), submit=job).wait("failed")
    for task in (f"{name}_{mode}" for name in ("ready", "done") for mode in SENSOR_MODES):
        end = failure(run, task)
        assert "exited with code 3 in init container fetch" in end
        assert "no data" in end
    assert run.state("delete") == "success"
    assert not namespace.leftovers()


@pytest.mark.slow
@pytest.mark.local
def test_a_sensor_that_times_out_or_is_cancelled_leaves_the_job_alone(airflow, namespace):
    body = """
        delete = TrainJobDeleteOperator(task_id="delete", job=submit.output).as_teardown(setups=submit)
        for name, options in dict(
            late_poke=dict(timeout=2), late_deferred=dict(timeout=2, deferrable=True),
            cancelled_poke={}, cancelled_deferred=dict(deferrable=True), last=dict(deferrable=True),
        ).items():
            TrainJobCompletionSensor(task_id=name, job=submit.output, **options) >> delete
    """
    run = start(airflow, namespace, body, submit=shell(UNTIL_TOLD, wait_until="ready"))
    before = training_pods(namespace, run, "submit")
    for mode in ("poke", "deferred"):
        run.wait_log(f"cancelled_{mode}", ": training")
        run.mark("failed", f"cancelled_{mode}")
        assert "AirflowSensorTimeout" in failure(run, f"late_{mode}")
    run.wait_log("cancelled_poke", "left alone")
    run.wait_log("cancelled_deferred", "trigger completed")
    assert {rank: pod["metadata"]["uid"] for rank, pod in pods_of(namespace, run, "submit").items()} == {
        rank: pod["metadata"]["uid"] for rank, pod in before.items()
    }
    run.mark("failed", "last")
    run.wait("failed")
    assert run.state("delete") == "success"
    assert not namespace.leftovers()


def test_the_local_backend_serves_the_same_operators_and_sensors(airflow):
    restarts_once = "[ $TRAINJOB_ATTEMPT = 2 ] || exit 75; echo $TRAINJOB_ATTEMPT >$TRAINJOB_RESULT_FILE"
    run = start(
        airflow,
        None,
        sensors(),
        submit=shell(RESULT, wait_until="submitted"),
        restarted=shell(restarts_once, restart_exit_codes=[75], deferrable=True),
        broken=shell("[ $TRAINJOB_NODE_RANK = 0 ] && sleep 600; echo my fault; exit 5"),
    ).wait("failed")
    assert [task["task_id"] for task in run.tasks() if task["state"] != "success"] == ["broken"], run.report()
    assert [run.xcom(f"done_{mode}") for mode in SENSOR_MODES] == [7, 7, 7]
    assert run.xcom("restarted") == 2
    assert "node 1 exited with code 5" in failure(run, "broken")
