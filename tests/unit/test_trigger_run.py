"""What the trigger reports, and what becomes of its job when it is killed."""

import asyncio

import msgspec
import pytest

from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.record import Claim
from airflow_provider_trainjobs.runtime.airflow_calls import ask_together
from airflow_provider_trainjobs.triggers import TrainJobTrigger
from tests.harness.mocked_runtime import FAILURE, SUCCESS, MockedRuntime, task_instance


@pytest.fixture
def runtime(mocker):
    return MockedRuntime(mocker)


def trigger_for(job, goal="finished", try_number=1, map_index=-1):
    trigger = TrainJobTrigger(job, goal, try_number)
    trigger.task_instance = task_instance(map_index)
    return trigger


def outcome_of(trigger):
    async def events():
        return [event async for event in trigger.run()]

    [event] = asyncio.run(events())
    return msgspec.json.decode(event.payload["outcome"], type=Outcome)


@pytest.mark.parametrize("outcome", [SUCCESS, FAILURE])
def test_the_event_carries_the_outcome_and_the_job_is_left_to_the_task(runtime, outcome):
    runtime.follow.return_value, runtime.states["train"] = outcome, "scheduled"
    trigger = trigger_for(runtime.backend.add())
    assert outcome_of(trigger) == outcome
    asyncio.run(trigger.on_kill())
    assert runtime.backend.deleted == []


def test_a_restored_trigger_claims_the_job_with_its_try_and_deadline(runtime):
    _, arguments = TrainJobTrigger(runtime.backend.add(), "finished", 2, deadline=500).serialize()
    outcome_of(TrainJobTrigger(**arguments))
    assert runtime.follow.call_args.kwargs["claim"] == Claim(2, 500)


def test_the_trigger_keeps_waiting_while_connection_look_ups_fail(runtime):
    runtime.failing_connection_look_ups = 30
    assert outcome_of(trigger_for(runtime.backend.add())) == SUCCESS
    assert runtime.seconds_slept > 360


def test_refused_credentials_are_read_again(runtime):
    runtime.follow.side_effect = [Trouble(Kind.UNAUTHORIZED, "The token has expired."), SUCCESS]
    assert outcome_of(trigger_for(runtime.backend.add())) == SUCCESS
    assert runtime.connection_look_up.call_count == 2


@pytest.mark.parametrize(
    ("state", "goal", "removed"),
    [
        ("failed", "finished", True),
        ("failed", "ready", True),
        ("success", "finished", True),
        ("skipped", "finished", True),
        ("restarting", "finished", True),
        (None, "finished", True),
        ("deferred", "finished", False),
        ("running", "finished", False),
        ("up_for_retry", "finished", False),
        ("scheduled", "ready", False),
        ("queued", "ready", False),
        ("success", "ready", False),
    ],
)
def test_on_kill_removes_only_the_job_of_a_cancelled_or_cleared_task(runtime, state, goal, removed):
    runtime.states["train"] = state
    asyncio.run(trigger_for(runtime.backend.add(), goal).on_kill())
    assert runtime.backend.deleted == ["job"] * removed


@pytest.mark.parametrize(("later", "removed"), [("running", False), ("deferred", False), ("queued", True)])
def test_on_kill_gives_a_woken_task_time_to_come_back_to_its_job(runtime, later, removed):
    states = iter(["scheduled", "queued"])
    runtime.state_look_up.side_effect = lambda *args, **kwargs: {"run": {"train": next(states, later)}}
    asyncio.run(trigger_for(runtime.backend.add()).on_kill())
    assert runtime.backend.deleted == ["job"] * removed


def test_on_kill_removes_the_job_of_a_deleted_run(runtime):
    runtime.states.clear()
    asyncio.run(trigger_for(runtime.backend.add()).on_kill())
    assert runtime.backend.deleted == ["job"]


def test_on_kill_leaves_the_job_of_a_later_try(runtime):
    runtime.states["train"] = "failed"
    asyncio.run(trigger_for(runtime.backend.add(try_number=2)).on_kill())
    assert runtime.backend.deleted == []


@pytest.mark.parametrize(
    ("state", "failures", "removed"), [("failed", 40, True), ("deferred", 40, False), ("failed", 10**6, False)]
)
def test_a_failed_look_up_of_the_state_is_repeated_and_is_no_cancel(runtime, state, failures, removed):
    runtime.states["train"], runtime.failing_state_look_ups = state, failures
    asyncio.run(trigger_for(runtime.backend.add()).on_kill())
    assert runtime.backend.deleted == ["job"] * removed
    assert runtime.seconds_slept > 360


def test_a_removal_waits_out_trouble(runtime):
    runtime.states["train"], runtime.failing_connection_look_ups = "failed", 5
    runtime.backend.troubles = [Trouble(Kind.UNREACHABLE, "The API server is silent.")] * 5
    asyncio.run(trigger_for(runtime.backend.add()).on_kill())
    assert runtime.backend.deleted == ["job"]


def test_a_removal_goes_on_after_airflow_gives_up_on_on_kill(runtime):
    runtime.states["train"] = "failed"

    async def give_up():
        killing = asyncio.create_task(trigger_for(runtime.backend.add()).on_kill())
        await asyncio.sleep(0)
        killing.cancel()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
        return killing.cancelled()

    assert asyncio.run(give_up())
    assert runtime.backend.deleted == ["job"]


def test_many_on_kills_share_few_look_ups_and_each_goes_by_its_own_task(runtime):
    runtime.states = {f"train_{index}": "failed" if index else "deferred" for index in range(450)}
    triggers = [trigger_for(runtime.backend.add(f"job-{index}"), map_index=index) for index in range(450)]

    async def kill_all():
        await asyncio.gather(*(trigger.on_kill() for trigger in triggers))

    asyncio.run(kill_all())
    assert list(runtime.backend.jobs) == ["job-0"]
    assert runtime.state_look_up.call_count + runtime.connection_look_up.call_count <= 20


def test_only_callers_with_the_same_subject_share_a_call(mocker):
    look_up = mocker.Mock(side_effect=lambda subject, *items: (subject, set(items)))

    async def ask():
        return await asyncio.gather(*(ask_together(look_up, *each) for each in [("a", 1), ("b", 2), ("a", 3)]))

    assert asyncio.run(ask()) == [("a", {1, 3}), ("b", {2}), ("a", {1, 3})]
    assert look_up.call_count == 2


def test_a_shared_calls_error_reaches_each_caller_and_is_not_remembered(mocker):
    error = ConnectionError()
    look_up = mocker.Mock(side_effect=[error, "answer"])

    async def ask():
        first = await asyncio.gather(ask_together(look_up, "a"), ask_together(look_up, "a"), return_exceptions=True)
        return first, await ask_together(look_up, "a")

    assert asyncio.run(ask()) == ([error, error], "answer")


def test_a_cancelled_caller_does_not_cancel_the_shared_call():
    async def ask():
        cancelled, other = (asyncio.create_task(ask_together(str.upper, "a")) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await other

    assert asyncio.run(ask()) == "A"
