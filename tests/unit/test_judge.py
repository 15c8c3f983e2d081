"""Verdicts on situations that are hard to stage on a cluster."""

import msgspec
import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.judge import queueing
from airflow_provider_trainjobs.judge.blame import blame, restarts_after
from airflow_provider_trainjobs.judge.verdict import judge
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.snapshot import EventView, Exit, Line, PodView, Snapshot, Surroundings
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job

PEER_LOST = ["RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [10.0.0.2]:1"]
NO_ROOM = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."


def job(name="job", submitted_at=0, **changes):
    spec, plan = plan_job({"framework": "torch", "image": "i", "command": ["c"], "nodes": 2}, Site())
    manifest = render(Submission(spec, plan, Owner("a", "d", "t", "r")), name, "ns", submitted_at)[0]
    return replace(views.job_view(msgspec.convert(manifest, views.Resource)), uid=name, started_at=1, **changes)


def pod(rank, **fields):
    place = {"name": f"pod-{rank}", "uid": f"uid-{rank}", "job": "job", "attempt": 1, "rank": rank}
    return PodView(**{**place, "created_at": 1, "scheduled_at": 1, **fields})


def ended(rank, code, at, **fields):
    return pod(rank, exit=Exit("trainer", code, at=at), finished=True, running_since=2, **fields)


def snapshot(*pods, leader=None, events=(), line=()):
    return Snapshot([leader or job()], pods, Surroundings(Line(line), events=events))


def test_a_bystander_that_exits_first_is_not_blamed():
    attempt = snapshot(ended(0, 1, at=10), ended(1, 1, at=11)).latest_attempt()
    diagnosis = blame(attempt, {"uid-0": PEER_LOST, "uid-1": ["KeyError: 'label'"]}, None, 12).diagnosis
    assert (diagnosis.rank, diagnosis.last_lines) == (1, ("KeyError: 'label'",))


def test_a_culprit_that_is_slow_to_exit_is_still_blamed():
    attempt = snapshot(ended(0, 1, at=10), pod(1, running_since=2, deleted_at=12)).latest_attempt()
    assert blame(attempt, {"uid-0": PEER_LOST, "uid-1": ["KeyError: 'label'"]}, None, 12).diagnosis.rank == 1


@pytest.mark.parametrize(("tail", "kind"), [(PEER_LOST, Kind.DISRUPTED), (["KeyError: 1"], Kind.EXITED)])
def test_a_deletion_in_the_same_second_as_a_failure_is_judged_by_the_log(tail, kind):
    attempt = snapshot(ended(0, 1, at=10), pod(1, running_since=2, deleted_at=10)).latest_attempt()
    assert blame(attempt, {"uid-0": tail}, None, 12).diagnosis.kind is kind


def test_an_evicted_entrypoint_that_exits_0_has_not_succeeded():
    pods = (ended(0, 0, at=10), ended(1, 0, at=10, deleted_at=9, disruption="EvictionByEvictionAPI"))
    assert judge(snapshot(*pods, leader=job(completed_indexes="0-1")), 11).state is State.FAILED


@pytest.mark.parametrize(
    ("cause", "fails_at"), [("429 Too Many Requests: toomanyrequests", 902), ("pull access denied", 17)]
)
def test_a_throttled_pull_waits_and_a_refused_one_does_not(cause, fails_at):
    seen = snapshot(*(pod(rank, waiting_reason="ErrImagePull", waiting_message=cause) for rank in (0, 1)))
    assert judge(seen, fails_at - 2).state is State.STARTING
    assert cause in judge(seen, fails_at - 2).detail
    assert judge(seen, fails_at).state is State.FAILED


def test_waiting_for_room_never_times_out():
    seen = snapshot(*(pod(rank, scheduled_at=None, unschedulable=NO_ROOM) for rank in (0, 1)))
    assert judge(seen, 10**6).state is State.QUEUED


def test_the_restart_count_starts_over_after_an_hour_of_training():
    attempt = snapshot(pod(0, running_since=2), leader=job(restarts=3)).latest_attempt()
    disrupted = Diagnosis(Kind.DISRUPTED, "")
    assert (restarts_after(disrupted, attempt, 3000), restarts_after(disrupted, attempt, 4000)) == (None, 1)


@pytest.mark.parametrize(
    ("events", "line", "lets_go_at"),
    [
        ((), (), 61),
        ([EventView("e", "uid-1", "TriggeredScaleUp", "", 5, 5)], (), 901),
        ((), [job("older", submitted_at=-5, waiting=True)], 2),
    ],
    ids=["alone", "autoscaler", "behind an older job"],
)
def test_how_long_a_partly_placed_group_holds_its_pods(events, line, lets_go_at):
    seen = snapshot(pod(0), pod(1, scheduled_at=None, unschedulable=NO_ROOM), events=events, line=line)
    holds = [
        now for now in range(2, 1000) if queueing.next_move(seen.latest_attempt(), seen.surroundings, now, 0).hold_until
    ]
    assert holds[0] == lets_go_at
