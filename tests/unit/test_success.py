"""A healthy job is never called failed, and an unfinished one is never called a success."""

import json
from itertools import permutations

import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.judge import success
from airflow_provider_trainjobs.judge.verdict import judge
from airflow_provider_trainjobs.model import record
from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.record import Seen
from airflow_provider_trainjobs.model.snapshot import Snapshot
from tests.harness.snapshots import (
    EVICTED,
    FAILED,
    RESTARTING,
    exited,
    job,
    job_manifest,
    pod,
    reported,
    snapshot,
    told_to_stop,
    training,
    view_of,
)

DAYS_LATER = 3 * 24 * 3600
FIXED, ELASTIC, ARGS_ALONE = job(), job(nodes=(2, 3)), job(command=None, args=["a"])
FIRST_RELEASE_ELASTIC = replace(ELASTIC, record=replace(ELASTIC.record, reports_rounds=False))
BOTH_SEEN = Seen(pods_until=1, past_gate="0-1")
OF_TWO, OF_THREE = "round=29501/2", "round=29500/3"


def state(leader, *pods, now=200, **changes):
    return judge(snapshot(leader, *pods, **changes), now).state


def news(leader, *pods, **changes):
    return success.news_to_record(snapshot(leader, *pods, **changes).latest_attempt())


def test_a_watcher_remembers_that_a_node_has_started():
    flickering = training(1, past_gate=False).after(training(1))
    assert state(FIXED, training(0), flickering, now=DAYS_LATER) is State.TRAINING


def test_a_later_watcher_learns_from_the_annotation_that_the_nodes_have_started():
    seen = news(FIXED, training(0), training(1))
    flickering = [training(rank, past_gate=False) for rank in (0, 1)]
    assert state(FIXED, *flickering, now=DAYS_LATER, seen=seen) is State.TRAINING
    assert news(FIXED, *flickering, seen=seen) is None


@pytest.mark.parametrize("leader", [FIXED, ELASTIC, ARGS_ALONE], ids=["fixed", "elastic", "args alone"])
@pytest.mark.parametrize("started", [(True, False), (False, True), (False, False)])
def test_running_nodes_never_time_out_even_if_nobody_saw_them_start(leader, started):
    pods = [training(rank, past_gate=each) for rank, each in enumerate(started)]
    assert state(leader, *pods, now=DAYS_LATER) is State.STARTING


def test_a_node_that_never_ran_does_time_out():
    verdict = judge(snapshot(FIXED, training(0, past_gate=False), pod(1)), DAYS_LATER)
    assert (verdict.state, verdict.diagnosis.kind) == (State.FAILED, Kind.STARTUP_TIMEOUT)


def test_a_later_watcher_misses_a_node_that_was_seen():
    assert state(FIXED, training(0), seen=BOTH_SEEN) is State.FAILED


@pytest.mark.parametrize(
    ("pods", "changes", "expected"),
    [
        pytest.param([], {"suspended": True}, State.QUEUED, id="suspended"),
        pytest.param([], {"resuming": True}, State.STARTING, id="resuming"),
        pytest.param([], {"started_at": 190}, State.STARTING, id="resumed, with no pod yet"),
        pytest.param(
            [told_to_stop(rank, deleted_at=100) for rank in (0, 1)],
            {"started_at": 190},
            State.STARTING,
            id="resumed, with the old pods still listed",
        ),
        pytest.param(
            [training(rank, created_at=191, past_gate=False) for rank in (0, 1)],
            {"started_at": 190},
            State.STARTING,
            id="resumed, with new pods at the gate",
        ),
        pytest.param([reported(0, 0)], {"suspended": True}, State.FAILED, id="suspended after one node had finished"),
    ],
)
def test_what_was_seen_before_a_suspension_says_nothing_of_later_pods(pods, changes, expected):
    assert state(FIXED, *pods, seen=BOTH_SEEN, **changes) is expected


def test_pods_that_start_after_a_suspension_are_recorded_anew():
    pods = [training(rank, created_at=191) for rank in (0, 1)]
    assert news(FIXED, *pods, seen=BOTH_SEEN, started_at=190) == Seen(pods_until=191, past_gate="0-1")


def test_an_elastic_replacement_has_to_pass_the_gate_itself():
    old, new = told_to_stop(1, deleted_at=100), training(1, uid="new", created_at=150)
    assert state(ELASTIC, training(0), old, replace(new, past_gate=False), seen=BOTH_SEEN) is State.STARTING
    seen = news(ELASTIC, training(0), old, new, seen=BOTH_SEEN)
    assert state(ELASTIC, training(0), replace(new, past_gate=False), seen=seen) is State.TRAINING


@pytest.mark.parametrize(
    ("pods", "counted", "expected"),
    [
        pytest.param([reported(0, 0), reported(1, 0)], "", State.SUCCEEDED, id="both finished"),
        pytest.param([], "0-1", State.SUCCEEDED, id="both counted and collected"),
        pytest.param([reported(0, 0), training(1)], "0", State.TRAINING, id="one still works"),
        pytest.param([reported(0, 0), reported(1, 1)], "0", State.FAILED, id="one failed"),
        pytest.param([reported(0, 0), told_to_stop(1)], "0", State.FAILED, id="one was told to stop"),
    ],
)
def test_success_takes_every_node(pods, counted, expected):
    assert state(FIXED, *pods, completed_indexes=counted) is expected


@pytest.mark.parametrize(
    ("pods", "seen", "expected"),
    [
        pytest.param([exited(0, 0), exited(1, 0)], Seen(), State.SUCCEEDED, id="both seen to finish"),
        pytest.param([exited(0, 0)], Seen(), State.FAILED, id="one gone unseen"),
        pytest.param([], Seen(), State.FAILED, id="both gone unseen"),
        pytest.param([exited(0, 0)], BOTH_SEEN, State.FAILED, id="one gone, seen only to train"),
        pytest.param([exited(0, 0), exited(1, 0, deleted_at=99)], Seen(), State.FAILED, id="one deleted"),
        pytest.param([exited(0, 0), exited(1, 0, disruption=EVICTED)], Seen(), State.FAILED, id="one evicted"),
        pytest.param([], Seen(succeeded=True), State.SUCCEEDED, id="another watcher saw the success"),
    ],
)
def test_with_args_alone_the_jobs_own_count_proves_nothing(pods, seen, expected):
    assert state(ARGS_ALONE, *pods, completed_indexes="0-1", seen=seen) is expected


def test_with_args_alone_a_node_that_was_seen_to_finish_may_be_collected():
    seen = news(ARGS_ALONE, training(0), exited(1, 0))
    assert state(ARGS_ALONE, training(0), completed_indexes="1", seen=seen) is State.TRAINING
    assert state(ARGS_ALONE, exited(0, 0), completed_indexes="0-1", seen=seen) is State.SUCCEEDED


@pytest.mark.parametrize(("leader", "needed"), [(FIXED, False), (ARGS_ALONE, True), (ELASTIC, True)])
def test_a_success_is_recorded_where_the_job_alone_would_not_prove_it(leader, needed):
    assert success.needs_recording(snapshot(leader).latest_attempt()) is needed


def elastic_states(ends, order):
    """The state after each node's end has been seen, by the ranks seen so far."""
    seen_so_far = [frozenset(order[:count]) for count in (1, 2, 3)]
    return {
        seen: state(ELASTIC, *(end if end.rank in seen else training(end.rank) for end in ends)) for seen in seen_so_far
    }


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize(
    ("says", "third", "deciding"),
    [
        pytest.param(OF_THREE, reported(2, 0, says=OF_THREE), {0, 1, 2}, id="all in the last round"),
        pytest.param(OF_TWO, reported(2, 0, says="spare=1"), {0, 1}, id="a spare that failed"),
        pytest.param(OF_TWO, reported(2, 0, says="spare=0"), {0, 1}, id="a spare that gave up"),
    ],
)
def test_an_elastic_job_succeeds_once_its_last_round_has_finished(says, third, deciding, order):
    states = elastic_states([reported(0, 0, says=says), reported(1, 0, says=says), third], order)
    assert {seen: each is State.SUCCEEDED for seen, each in states.items()} == {
        seen: seen >= deciding for seen in states
    }
    assert State.FAILED not in states.values()


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize(
    ("says", "second", "third"),
    [
        pytest.param(OF_THREE, reported(1, 1, says=OF_THREE), reported(2, 0, says=OF_THREE), id="one raises"),
        pytest.param(OF_THREE, told_to_stop(1, deleted_at=100), reported(2, 0, says=OF_THREE), id="one is deleted"),
        pytest.param(OF_THREE, exited(1, 137), reported(2, 0, says=OF_THREE), id="one is killed"),
        pytest.param(OF_TWO, reported(1, 1, says=OF_TWO), reported(2, 0, says="spare=0"), id="beside a spare"),
        pytest.param(OF_TWO, told_to_stop(1), reported(2, 0, says="round=29400/2"), id="beside an earlier round"),
    ],
)
def test_an_elastic_job_fails_if_a_node_of_its_last_round_does_not_finish(says, second, third, order):
    states = list(elastic_states([reported(0, 0, says=says), second, third], order).values())
    assert State.SUCCEEDED not in states
    assert states[-1] is State.FAILED


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        pytest.param([training(0), training(1), told_to_stop(2, deleted_at=100)], State.TRAINING, id="one has left"),
        pytest.param([training(0), training(1), pod(2, scheduled_at=None)], State.TRAINING, id="one has no room"),
        pytest.param([told_to_stop(0, deleted_at=100), training(1), training(2)], State.FAILED, id="node 0 has left"),
        pytest.param(
            [training(0), reported(1, 0, says="spare=1"), reported(2, 0, says="spare=1")],
            State.FAILED,
            id="too few could join",
        ),
        pytest.param(
            [reported(0, 0, says=OF_TWO), reported(1, 0, says=OF_TWO), told_to_stop(2, at=50, deleted_at=50)],
            State.SUCCEEDED,
            id="finished without one that left",
        ),
        pytest.param([reported(0, 0), reported(1, 0), training(2)], State.TRAINING, id="no rounds, and one works"),
        pytest.param([reported(0, 0), reported(1, 0), pod(2)], State.SUCCEEDED, id="no rounds, and one never ran"),
        pytest.param([reported(0, 0), reported(1, 0), told_to_stop(2)], State.FAILED, id="no rounds, and one stopped"),
    ],
)
def test_which_nodes_an_elastic_job_can_do_without(pods, expected):
    assert state(ELASTIC, *pods) is expected


def test_the_jobs_own_count_does_not_prove_an_elastic_success():
    assert state(ELASTIC, completed_indexes="0-2") is State.FAILED


def test_without_rounds_a_node_that_trained_and_vanished_has_not_finished():
    assert state(ELASTIC, reported(0, 0), reported(1, 0), seen=Seen(pods_until=1, past_gate="0-2")) is State.FAILED


def test_a_spare_is_stopped_after_the_success():
    seen = snapshot(ELASTIC, reported(0, 0, says=OF_TWO), reported(1, 0, says=OF_TWO), training(2))
    assert success.jobs_left_running(seen.latest_attempt()) == [ELASTIC]


@pytest.mark.parametrize(
    ("pods", "counted", "expected"),
    [
        pytest.param([training(0), training(1), told_to_stop(2, deleted_at=100)], "", State.TRAINING, id="one left"),
        pytest.param([training(0), reported(1, 0), reported(2, 0)], "1-2", State.TRAINING, id="node 0 works"),
        pytest.param(
            [reported(0, 0), told_to_stop(1, deleted_at=101), told_to_stop(2, deleted_at=101)],
            "0",
            State.SUCCEEDED,
            id="Kubernetes stopped the rest",
        ),
        pytest.param([], "0", State.SUCCEEDED, id="collected"),
        pytest.param([reported(0, 1), reported(1, 0), reported(2, 0)], "1-2", State.FAILED, id="node 0 failed"),
    ],
)
def test_an_elastic_job_of_the_first_release_ends_with_node_0(pods, counted, expected):
    assert state(FIRST_RELEASE_ELASTIC, *pods, completed_indexes=counted) is expected


@pytest.mark.parametrize(("ending", "expected"), [(FAILED, State.FAILED), (RESTARTING, State.RESTARTING)])
def test_why_an_attempt_ended_outlives_its_pods(ending, expected):
    verdict = judge(snapshot(FIXED, ending=ending, completed_indexes="0-1"), 200)
    assert (verdict.state, verdict.diagnosis) == (expected, ending.diagnosis)


def annotated(name, value):
    manifest = job_manifest()
    manifest["metadata"]["annotations"][name] = value
    return view_of(manifest)


WRITTEN = json.loads(job_manifest()["metadata"]["annotations"][record.RECORD])


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        pytest.param(record.RECORD, "{", "cannot be read", id="not JSON"),
        pytest.param(record.RECORD, "{}", "cannot be read", id="no fields"),
        pytest.param(record.RECORD, json.dumps(WRITTEN | {"roles": 3}), "cannot be read", id="a wrong type"),
        pytest.param(record.RECORD, json.dumps(WRITTEN | {"format": 2}), "has format 2", id="a later format"),
        pytest.param(record.RECORD, '{"format": 2}', "has format 2", id="a later format with other fields"),
        pytest.param(record.ENDING, '{"diagnosis": {"kind": "new", "summary": ""}}', "cannot be read", id="a new kind"),
        pytest.param(record.SEEN, "[]", "cannot be read", id="what was seen"),
        pytest.param(record.TRY_NUMBER, "one", "cannot be read", id="the try"),
    ],
)
def test_an_unreadable_job_alone_is_reported_and_gets_no_verdict(name, value, reason):
    jobs = Snapshot([annotated(name, value), job(name="other")]).by_job()
    verdict = judge(jobs["job"], DAYS_LATER)
    assert (verdict.state, verdict.diagnosis) == (State.UNREADABLE, None)
    assert reason in verdict.detail
    assert judge(jobs["other"], 2).state is State.STARTING


def test_a_record_with_an_unknown_field_is_read():
    assert annotated(record.RECORD, json.dumps(WRITTEN | {"added_later": 1})).record == FIXED.record


def test_a_record_that_does_not_mention_rounds_is_of_the_first_release():
    written = {name: value for name, value in WRITTEN.items() if name != "reports_rounds"}
    assert annotated(record.RECORD, json.dumps(written)).record.reports_rounds is False
