"""The policy that says whether to leave, keep or remove a job."""

import pytest

from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import MISSING, NO_STATE, Fate, Situation, TaskState, decide
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.record import Seen
from airflow_provider_trainjobs.model.snapshot import Snapshot
from tests.harness.snapshots import FAILED, RESTARTING, job, snapshot

LEAVE, KEEP, REMOVE = Fate.LEAVE, Fate.KEEP, Fate.REMOVE
UNKNOWN, CONTINUING, ENDING, ENDED = TaskState.UNKNOWN, TaskState.CONTINUING, TaskState.ENDING, TaskState.ENDED
PLAIN, KEEPABLE = job(), job(keep_failed_for=600)
JOBS = {
    "running": snapshot(PLAIN),
    "failed": snapshot(PLAIN, ending=FAILED),
    "failed, to be kept": snapshot(KEEPABLE, ending=FAILED),
    "kept": snapshot(KEEPABLE, ending=FAILED, kept=True),
    "of a later try": snapshot(PLAIN, try_number=9),
    "unreadable": snapshot(PLAIN, record=None, unreadable="has format 2"),
    "not looked at": Snapshot(),
}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("task", [UNKNOWN, CONTINUING])
def test_any_job_is_left_unless_its_task_is_known_to_end(task, name):
    situations = [Situation(task, decided, retries, 1) for decided in (False, True) for retries in (False, True)]
    assert {decide(situation, JOBS[name]) for situation in situations} == {LEAVE}


@pytest.mark.parametrize(
    ("task", "decided", "retries_left", "fate"),
    [
        (ENDING, False, True, LEAVE),
        (ENDING, False, False, REMOVE),
        (ENDING, True, True, REMOVE),
        (ENDING, True, False, REMOVE),
        (ENDED, False, True, REMOVE),
        (ENDED, False, False, REMOVE),
        (ENDED, True, True, REMOVE),
        (ENDED, True, False, REMOVE),
    ],
)
@pytest.mark.parametrize("name", ["running", "not looked at"])
def test_only_a_job_without_a_verdict_is_left_for_a_retry(name, task, decided, retries_left, fate):
    assert decide(Situation(task, decided, retries_left), JOBS[name]) is fate


@pytest.mark.parametrize(
    ("asking_try", "owning_try", "fate"), [(1, 2, LEAVE), (2, 2, REMOVE), (3, 2, REMOVE), (None, 2, REMOVE)]
)
def test_a_try_has_no_say_over_the_job_of_a_later_try(asking_try, owning_try, fate):
    assert decide(Situation(ENDED, try_number=asking_try), snapshot(PLAIN, try_number=owning_try)) is fate


@pytest.mark.parametrize(
    ("seen", "can_expire", "fate"),
    [
        pytest.param(JOBS["failed, to be kept"], True, KEEP, id="failed"),
        pytest.param(JOBS["failed"], True, REMOVE, id="without keep_failed_for"),
        pytest.param(JOBS["failed, to be kept"], False, REMOVE, id="on a backend where nothing expires"),
        pytest.param(snapshot(KEEPABLE, ending=FAILED, suspended=True), True, REMOVE, id="suspended"),
        pytest.param(snapshot(KEEPABLE), True, REMOVE, id="still running"),
        pytest.param(snapshot(KEEPABLE, ending=RESTARTING), True, REMOVE, id="restarting"),
        pytest.param(snapshot(KEEPABLE, seen=Seen(succeeded=True)), True, REMOVE, id="succeeded"),
        pytest.param(JOBS["kept"], True, LEAVE, id="kept already"),
    ],
)
@pytest.mark.parametrize("situation", [Situation(ENDED), Situation(ENDING, decided=True, retries_left=True)])
def test_only_a_failed_job_that_will_expire_is_kept(situation, seen, can_expire, fate):
    assert decide(situation, seen, can_expire=can_expire) is fate


@pytest.mark.parametrize("task", TaskState)
def test_a_job_with_an_unreadable_record_is_left(task):
    assert decide(Situation(task, decided=True), JOBS["unreadable"]) is LEAVE


@pytest.mark.parametrize("name", JOBS)
def test_an_ordered_deletion_removes_any_job(name):
    assert decide(cleanup.DELETION_ORDERED, JOBS[name]) is REMOVE


@pytest.mark.parametrize(
    ("state", "in_a_sweep", "after_sigterm", "after_trigger_kill"),
    [
        (None, UNKNOWN, UNKNOWN, UNKNOWN),
        (MISSING, UNKNOWN, ENDED, ENDED),
        (NO_STATE, CONTINUING, CONTINUING, ENDED),
        ("running", CONTINUING, ENDING, CONTINUING),
        ("deferred", CONTINUING, CONTINUING, CONTINUING),
        ("up_for_retry", CONTINUING, CONTINUING, CONTINUING),
        ("up_for_reschedule", CONTINUING, CONTINUING, CONTINUING),
        ("a_state_of_a_later_airflow", CONTINUING, CONTINUING, CONTINUING),
        ("success", ENDED, ENDED, ENDED),
        ("failed", ENDED, ENDED, ENDED),
        ("skipped", ENDED, ENDED, ENDED),
        ("upstream_failed", ENDED, ENDED, ENDED),
        ("removed", ENDED, ENDED, ENDED),
        ("restarting", ENDED, ENDED, ENDED),
    ],
)
def test_what_airflows_states_mean(state, in_a_sweep, after_sigterm, after_trigger_kill):
    assert cleanup.state_of_task(state) is in_a_sweep
    assert cleanup.state_after_sigterm(state) is after_sigterm
    assert cleanup.state_after_trigger_kill(state, Goal.FINISHED) is after_trigger_kill


@pytest.mark.parametrize("state", ["scheduled", "queued"])
def test_a_task_that_is_about_to_run_may_come_back_to_its_job(state):
    assert cleanup.state_of_task(state) is CONTINUING
    assert cleanup.state_after_sigterm(state) is CONTINUING
    assert cleanup.state_after_trigger_kill(state, Goal.READY) is CONTINUING


@pytest.mark.parametrize(("state", "meaning"), [("success", CONTINUING), ("failed", ENDED), (None, UNKNOWN)])
def test_a_task_that_only_submits_does_not_give_up_its_job_by_succeeding(state, meaning):
    assert cleanup.state_of_task(state, submit_only=True) is meaning
