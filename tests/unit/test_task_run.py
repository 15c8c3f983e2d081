"""What the operator does with its job, however a try ends."""

from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred
from msgspec.structs import replace

from airflow_provider_trainjobs import errors
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.operators import TrainJobOperator
from tests.harness.mocked_runtime import FAILURE, SUCCESS, MockedRuntime, event, reference
from tests.harness.snapshots import ARGUMENTS, OWNER

RESULT = {"loss": 0.5}


@pytest.fixture
def runtime(mocker):
    return MockedRuntime(mocker)


def operator(**arguments):
    return TrainJobOperator(task_id="train", **ARGUMENTS | {"kubernetes_conn_id": "gpus", "retries": 2} | arguments)


def execute(runtime, task=None, **context):
    task = task or operator()
    return task.execute(runtime.context(task, **context))


def resume(runtime, method, arguments, task=None):
    task = task or operator(deferrable=True)
    return task.resume_execution(method, arguments, runtime.context(task))


def defer(runtime, task=None, **context):
    """Returns the reference that the trigger gets."""
    with pytest.raises(TaskDeferred) as deferred:
        execute(runtime, task or operator(deferrable=True), **context)
    return deferred.value.trigger.job


def interrupt(runtime, state="running", task=None, **context):
    task = task or operator()
    runtime.send_sigterm_during_the_wait(task, state)
    with pytest.raises(errors.TrainJobInterruptedError):
        execute(runtime, task, **context)
    runtime.follow.side_effect, runtime.states["train"] = None, "running"


def run_keys(runtime):
    return [job.record.owner.run_key for job in runtime.backend.created]


def test_a_success_returns_the_result_and_removes_the_job(runtime):
    assert execute(runtime) == RESULT
    assert (len(runtime.backend.created), runtime.backend.jobs) == (1, {})


@pytest.mark.parametrize("goal", ["submitted", "ready"])
def test_a_task_that_does_not_wait_for_the_end_leaves_its_job(runtime, goal):
    job = execute(runtime, operator(wait_until=goal))
    assert (list(runtime.backend.jobs), run_keys(runtime)) == ([job["name"]], [job["run_key"]])


@pytest.mark.parametrize(
    ("state", "arguments", "left"),
    [
        ("running", {}, True),
        ("running", {"retries": 0}, False),
        ("running", {"on_sigterm": "stop"}, False),
        ("up_for_retry", {}, True),
        ("queued", {}, True),
        (None, {}, True),
        ("failed", {}, False),
        ("success", {}, False),
        ("skipped", {}, False),
        ("restarting", {}, False),
    ],
    ids=str,
)
def test_sigterm_leaves_the_job_only_for_a_try_that_will_come(runtime, state, arguments, left):
    interrupt(runtime, state, operator(**arguments))
    assert (len(runtime.backend.created), bool(runtime.backend.jobs)) == (1, left)


@pytest.mark.parametrize("retries", [0, 2])
def test_sigterm_leaves_the_job_if_the_tasks_state_cannot_be_learnt(runtime, retries):
    runtime.failing_state_look_ups = 100
    interrupt(runtime, "failed", operator(retries=retries))
    assert len(runtime.backend.jobs) == 1


def test_sigterm_before_the_task_begins_leaves_no_job(runtime):
    task = operator()
    task.on_kill()
    runtime.send_sigterm_during_the_wait(task, "failed")
    runtime.states["train"] = "failed"
    with pytest.raises(errors.TrainJobInterruptedError):
        execute(runtime, task)
    assert runtime.backend.jobs == {}


def test_a_task_that_is_marked_failed_before_it_defers_removes_its_job(runtime):
    runtime.states["train"] = "failed"
    with pytest.raises(errors.TrainJobInterruptedError, match="cancelled"):
        execute(runtime, operator(deferrable=True))
    assert (len(runtime.backend.created), runtime.backend.jobs) == (1, {})


def test_a_task_defers_if_its_state_cannot_be_learnt(runtime):
    runtime.failing_state_look_ups = 100
    job = defer(runtime)
    assert list(runtime.backend.jobs) == [job["name"]]


@pytest.mark.parametrize("kind", [Kind.UNREACHABLE, Kind.UNAUTHORIZED, Kind.FORBIDDEN, Kind.REFUSED, Kind.UNREADABLE])
def test_trouble_is_logged_and_waited_out_even_on_the_last_try(runtime, mocker, kind):
    log = mocker.patch.object(TrainJobOperator, "log")
    runtime.follow.side_effect = [*[Trouble(kind, "Patches are refused.")] * 30, SUCCESS]
    assert execute(runtime, operator(retries=0)) == RESULT
    assert sum("Patches are refused." in str(call) for call in log.info.call_args_list) == 1


def test_a_verdict_removes_the_job_although_retries_are_left(runtime):
    runtime.follow.return_value = FAILURE
    with pytest.raises(errors.TrainJobFailedError, match="node 1 exited"):
        execute(runtime)
    assert runtime.backend.jobs == {}


@pytest.mark.parametrize(
    ("error", "retries", "left"),
    [(RuntimeError, 2, True), (RuntimeError, 0, False), (AirflowTaskTimeout, 2, False)],
)
def test_an_error_in_the_worker_is_no_verdict_but_a_timeout_ends_the_job(runtime, error, retries, left):
    runtime.follow.side_effect = error
    with pytest.raises(error):
        execute(runtime, operator(retries=retries))
    assert bool(runtime.backend.jobs) is left


def test_a_removal_that_is_refused_does_not_fail_a_success(runtime):
    job = defer(runtime)
    runtime.backend.troubles = [Trouble(Kind.FORBIDDEN, "No.")]
    assert resume(runtime, "execute_complete", {"event": event(job, SUCCESS)}) == RESULT
    assert list(runtime.backend.jobs) == [job["name"]]


@pytest.mark.parametrize("retries", [0, 1, 2, 5])
def test_a_retry_takes_over_the_job_whatever_retries_has_become(runtime, retries):
    interrupt(runtime)
    assert execute(runtime, operator(retries=retries), try_number=2, max_tries=2) == RESULT
    assert len(runtime.backend.created) == 1


@pytest.mark.parametrize("retries", [0, 1, 2, 5])
def test_a_retry_after_a_failure_has_the_same_run_key_whatever_retries_has_become(runtime, retries):
    runtime.follow.side_effect = [FAILURE, SUCCESS]
    with pytest.raises(errors.TrainJobFailedError):
        execute(runtime)
    execute(runtime, operator(retries=retries), try_number=2, max_tries=2)
    first, second = run_keys(runtime)
    assert first == second


@pytest.mark.parametrize(
    ("retries", "context"),
    [
        pytest.param(2, {"max_tries": 3}, id="the task"),
        pytest.param(5, {"max_tries": 6}, id="with retries raised"),
        pytest.param(0, {"max_tries": 1}, id="with retries lowered"),
        pytest.param(1, {"max_tries": 2, "clears_of_run": 1}, id="the run, with max_tries as it was"),
    ],
)
def test_a_clear_trains_again_under_a_new_run_key(runtime, retries, context):
    execute(runtime)
    execute(runtime, operator(retries=retries), try_number=2, **context)
    first, second = run_keys(runtime)
    assert first != second


def said(task):
    return "\n".join(call.args[-1] for call in task.log.info.call_args_list)


@pytest.mark.parametrize("keeps_state", [True, False])
def test_the_log_has_the_run_key_and_the_try_after_a_clear_says_that_it_starts_afresh(runtime, mocker, keeps_state):
    mocker.patch.object(TrainJobOperator, "log", new_callable=mocker.Mock)
    runtime.follow.return_value = FAILURE
    logs = []
    for try_number, max_tries in [(1, 2), (2, 2), (3, 4), (4, 4)]:
        TrainJobOperator.log.reset_mock()
        if try_number == 3 and not keeps_state:
            runtime.store.clear()
        with pytest.raises(errors.TrainJobFailedError):
            execute(runtime, try_number=try_number, max_tries=max_tries)
        logs.append(said(TrainJobOperator))
    keys = run_keys(runtime)
    assert [f"($TRAINJOB_RUN_KEY) is {key}." in log for key, log in zip(keys, logs, strict=True)] == [True] * 4
    assert ["starts afresh" in log for log in logs] == [False, False, True, False]


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
def test_a_retry_that_only_returns_the_result_hands_the_run_key_on_too(runtime, is_of_an_earlier_release):
    execute(runtime)
    if is_of_an_earlier_release:
        del runtime.store["trainjob"]["job"]["run_key"]
    context = runtime.context(task := operator(), try_number=2)
    task.execute(context)
    pushed = dict(call.args for call in context["ti"].xcom_push.call_args_list)
    assert [pushed["trainjob"]["run_key"]] == run_keys(runtime)


def test_a_clear_replaces_a_job_that_still_runs(runtime):
    old = defer(runtime)
    new = defer(runtime, try_number=2, max_tries=3)
    assert (runtime.backend.deleted, list(runtime.backend.jobs)) == ([old["name"]], [new["name"]])


def test_a_retry_after_a_success_returns_its_result_without_training_again(runtime):
    execute(runtime)
    assert execute(runtime, try_number=2) == RESULT
    assert (len(runtime.backend.created), runtime.follow.call_count) == (1, 1)


INVALID = [{"nodes": 0}, {"preset": "gone"}, {"namespace": "Not Valid"}, {"backend": "other"}]


@pytest.mark.parametrize("arguments", INVALID, ids=str)
def test_a_retry_whose_arguments_have_become_invalid_still_takes_over(runtime, arguments):
    interrupt(runtime)
    assert execute(runtime, operator(**arguments), try_number=2) == RESULT
    assert len(runtime.backend.created) == 1


@pytest.mark.parametrize("arguments", INVALID, ids=str)
def test_invalid_arguments_fail_a_task_that_has_no_job(runtime, arguments):
    with pytest.raises(errors.TrainJobInvalidError):
        execute(runtime, operator(**arguments))
    assert runtime.backend.created == []


def test_a_retry_waits_while_connection_look_ups_fail(runtime):
    interrupt(runtime)
    runtime.failing_connection_look_ups = 30
    assert execute(runtime, try_number=2) == RESULT
    assert runtime.seconds_slept > 360
    assert len(runtime.backend.created) == 1


@pytest.mark.parametrize("conn_id", ["gpus", None])
def test_an_outage_of_airflow_is_not_taken_for_a_missing_connection(runtime, conn_id):
    runtime.failing_connection_look_ups = 1
    with pytest.raises(errors.TrainJobConnectionError, match="did not answer"):
        execute(runtime, operator(kubernetes_conn_id=conn_id))
    runtime.connect.assert_not_called()


def test_a_deferred_success_always_says_so(runtime, mocker):
    job = defer(runtime)
    log = mocker.patch.object(TrainJobOperator, "log")
    assert resume(runtime, "execute_complete", {"event": event(job, SUCCESS)}) == RESULT
    log.info.assert_any_call("%s", f"Job ns/{job['name']}: succeeded")
    assert runtime.backend.jobs == {}


@pytest.mark.parametrize(
    "make_event",
    [
        pytest.param(lambda job: event(reference("other"), SUCCESS), id="another job's success"),
        pytest.param(lambda job: event(reference("other"), FAILURE), id="another job's failure"),
        pytest.param(lambda job: event(job, Outcome(), goal="ready"), id="another goal"),
        pytest.param(
            lambda job: {"job": job, "outcome": event(job, replace(FAILURE, undecided=True))["outcome"]},
            id="the first release's trigger gave up",
        ),
    ],
)
def test_an_event_with_no_news_of_the_job_defers_again(runtime, make_event):
    job = defer(runtime)
    with pytest.raises(TaskDeferred) as deferred:
        resume(runtime, "execute_complete", {"event": make_event(job)})
    assert (deferred.value.trigger.job, runtime.backend.deleted) == (job, [])


def test_sigterm_between_the_event_and_its_handling_removes_the_job(runtime):
    job, task = defer(runtime), operator(deferrable=True)
    runtime.states["train"] = "failed"
    task.on_kill()
    with pytest.raises(errors.TrainJobInterruptedError):
        resume(runtime, "execute_complete", {"event": event(job, Outcome())}, task)
    assert runtime.backend.jobs == {}


def test_after_a_failed_trigger_the_task_waits_in_the_worker(runtime):
    job = defer(runtime)
    assert resume(runtime, "__fail__", {"error": "Trigger failure"}) == RESULT
    assert (runtime.follow.call_args.args[1], len(runtime.backend.created)) == (job["name"], 1)


def test_a_deferral_that_times_out_removes_the_job(runtime):
    defer(runtime, operator(deferrable=True, execution_timeout=timedelta(hours=1)))
    with pytest.raises(errors.TrainJobTimeoutError):
        resume(runtime, "__fail__", {"error": "Trigger timeout"})
    assert runtime.backend.jobs == {}


@pytest.mark.parametrize(
    ("states", "arguments", "removed"),
    [
        pytest.param({"other": "failed"}, {}, True, id="failed"),
        pytest.param({"other": "success"}, {}, True, id="marked success"),
        pytest.param({"other": "failed"}, {"detached": True}, True, id="failed while submitting"),
        pytest.param({"other": "success"}, {"detached": True}, False, id="submitted"),
        pytest.param({"other": "deferred"}, {}, False, id="deferred"),
        pytest.param({"other": "up_for_retry"}, {}, False, id="up for retry"),
        pytest.param({}, {}, False, id="unknown to Airflow"),
        pytest.param(
            {"other": "failed"}, {"owner": replace(OWNER, task_id="other", installation="b")}, False, id="not ours"
        ),
    ],
)
def test_a_task_clears_up_after_tasks_that_have_ended(runtime, states, arguments, removed):
    runtime.backend.add("left", **{"owner": replace(OWNER, task_id="other")} | arguments)
    runtime.states |= states
    defer(runtime)
    assert runtime.backend.deleted == ["left"] * removed


def test_clearing_up_removes_nothing_while_states_cannot_be_learnt(runtime):
    runtime.backend.add("left", owner=replace(OWNER, task_id="other"))
    runtime.states["other"], runtime.failing_state_look_ups = "failed", 100
    defer(runtime)
    assert runtime.backend.deleted == []
