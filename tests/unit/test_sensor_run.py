"""A sensor fails only on a verdict, and never removes its job."""

import asyncio

import pytest
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSensorTimeout, TaskDeferred
from msgspec.structs import replace

from airflow_provider_trainjobs import errors
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.sensors import TrainJobCompletionSensor, TrainJobReadySensor
from tests.harness.mocked_runtime import FAILURE, SUCCESS, MockedRuntime, event, reference, task_instance

BOTH_SENSORS = pytest.mark.parametrize("kind", [TrainJobReadySensor, TrainJobCompletionSensor])
BOTH_MODES = pytest.mark.parametrize("mode", ["poke", "reschedule"])
REFUSED = Trouble(Kind.FORBIDDEN, "Airflow may not list pods.")


@pytest.fixture
def runtime(mocker):
    runtime = MockedRuntime(mocker)
    runtime.backend.add(detached=True)
    return runtime


def sensor(kind=TrainJobCompletionSensor, **arguments):
    return kind(task_id="train", **{"job": reference()} | arguments)


def execute(runtime, task):
    return task.execute(runtime.context(task))


@BOTH_MODES
@pytest.mark.parametrize(
    ("kind", "goal", "returned"),
    [(TrainJobReadySensor, Goal.READY, None), (TrainJobCompletionSensor, Goal.FINISHED, {"loss": 0.5})],
)
def test_a_sensor_follows_the_job_to_its_goal_and_leaves_it(runtime, mode, kind, goal, returned):
    assert execute(runtime, sensor(kind, mode=mode)) == returned
    assert (runtime.follow.call_args.args[1:3], runtime.backend.deleted) == (("job", goal), [])


@BOTH_SENSORS
@BOTH_MODES
def test_a_verdict_fails_the_sensor_and_leaves_the_job_to_the_teardown(runtime, kind, mode):
    runtime.follow.return_value = FAILURE
    with pytest.raises(errors.TrainJobFailedError, match="node 1 exited"):
        execute(runtime, sensor(kind, mode=mode))
    assert runtime.backend.deleted == []


@BOTH_SENSORS
@BOTH_MODES
def test_a_cancelled_sensor_leaves_the_job(runtime, kind, mode):
    task = sensor(kind, mode=mode)
    runtime.send_sigterm_during_the_wait(task, "failed")
    with pytest.raises(errors.TrainJobInterruptedError, match="left alone"):
        execute(runtime, task)
    assert runtime.backend.deleted == []


def test_a_sensor_that_is_cancelled_before_it_begins_does_not_pass(runtime):
    task = sensor()
    task.on_kill()
    with pytest.raises(errors.TrainJobInterruptedError):
        execute(runtime, task)


@BOTH_SENSORS
def test_a_cancelled_deferred_sensor_leaves_the_job(runtime, kind):
    with pytest.raises(TaskDeferred) as deferred:
        execute(runtime, sensor(kind, deferrable=True))
    trigger = deferred.value.trigger
    trigger.task_instance, runtime.states["train"] = task_instance(), "failed"
    asyncio.run(trigger.on_kill())
    assert runtime.backend.deleted == []


def test_a_poking_sensor_waits_out_trouble(runtime):
    runtime.failing_connection_look_ups, runtime.follow.side_effect = 30, [REFUSED, SUCCESS]
    assert execute(runtime, sensor()) == {"loss": 0.5}
    assert runtime.seconds_slept > 360


@pytest.mark.parametrize(
    ("failing_look_ups", "answer"),
    [(0, Outcome(pending=True)), (0, REFUSED), (1, SUCCESS)],
    ids=["the job runs", "the cluster refuses", "the connection look-up fails"],
)
def test_a_rescheduling_sensor_tries_again_later(runtime, failing_look_ups, answer):
    runtime.failing_connection_look_ups, runtime.follow.side_effect = failing_look_ups, [answer]
    with pytest.raises(AirflowRescheduleException):
        execute(runtime, sensor(mode="reschedule"))


def test_a_sensor_that_times_out_leaves_the_job(runtime):
    async def wait(*args, **kwargs):
        await asyncio.Event().wait()

    runtime.follow.side_effect = wait
    with pytest.raises(AirflowSensorTimeout):
        execute(runtime, sensor(timeout=0))
    assert runtime.backend.deleted == []


def test_after_a_failed_trigger_the_sensor_waits_in_the_worker(runtime):
    task = sensor(deferrable=True)
    assert task.resume_execution("__fail__", {"error": "Trigger failure"}, runtime.context(task)) == {"loss": 0.5}


def test_a_deferral_that_times_out_fails_the_sensor(runtime):
    task = sensor(deferrable=True)
    with pytest.raises(AirflowSensorTimeout):
        task.resume_execution("__fail__", {"error": "Trigger timeout"}, runtime.context(task))


def test_a_deferred_sensor_returns_the_result_in_its_event(runtime):
    task = sensor(deferrable=True)
    assert task.execute_complete(runtime.context(task), event(reference(), SUCCESS)) == {"loss": 0.5}


@pytest.mark.parametrize(
    "stale",
    [
        pytest.param(event(reference("other"), SUCCESS), id="another job"),
        pytest.param(event(reference(), Outcome(), goal="ready"), id="the other sensor's goal"),
        pytest.param(event(reference(), replace(FAILURE, undecided=True)), id="the first release's trigger gave up"),
    ],
)
def test_an_event_with_no_news_of_the_job_defers_again(runtime, stale):
    task = sensor(deferrable=True)
    with pytest.raises(TaskDeferred) as deferred:
        task.execute_complete(runtime.context(task), stale)
    assert deferred.value.trigger.job == reference()


@pytest.mark.parametrize("job", [None, "job", reference() | {"format": 2}], ids=["none", "a name", "a later format"])
def test_a_wrong_reference_is_invalid(runtime, job):
    with pytest.raises(errors.TrainJobInvalidError, match="job: "):
        execute(runtime, sensor(job=job))
