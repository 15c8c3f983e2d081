"""Which node broke an attempt, and how long to wait for better evidence."""

import msgspec
import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.backends import views
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.restarts import restarts_after
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind
from airflow_provider_trainjobs.model.record import Seen
from tests.harness.snapshots import EVICTED, exited, job, reported, snapshot, told_to_stop, training

JOB = job()
PEER_LOST = ["RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 10000ms for recv operation"]
OWN_ERROR = ["KeyError: 'label'"]
SURVIVOR = reported(0, 1, at=100)
NODE_MONITOR_SECONDS = 50  # Kubernetes takes this long to notice a lost machine.


def blamed(*pods, tails=(PEER_LOST,), now=101, leader=JOB, **changes):
    """The tails are by rank."""
    attempt = snapshot(leader, *pods, **changes).latest_attempt()
    return blame(attempt, {f"uid-{rank}": tail for rank, tail in enumerate(tails)}, None, now)


def is_restarted(diagnosis):
    return restarts_after(diagnosis, snapshot(JOB).latest_attempt(), 200) == 1


@pytest.mark.parametrize("tail", [[], None], ids=["its log is quiet", "its log does not answer"])
@pytest.mark.parametrize("deleted_at", [None, 101])
def test_when_only_a_bystander_has_failed_the_silent_node_is_waited_for(tail, deleted_at):
    silent = training(1, deleted_at=deleted_at)
    found = blamed(SURVIVOR, silent, tails=(PEER_LOST, tail))
    assert found.patience_seconds > silent.grace_period + NODE_MONITOR_SECONDS


def test_an_error_that_follows_the_loss_of_a_peer_does_not_end_the_wait():
    found = blamed(SURVIVOR, training(1), tails=([*PEER_LOST, "ValueError: training failed"], []))
    assert found.patience_seconds > NODE_MONITOR_SECONDS


@pytest.mark.parametrize(
    ("survivor", "changes", "halted"),
    [
        pytest.param(SURVIVOR, {}, ["job"], id="nothing else stops it"),
        pytest.param(SURVIVOR, {"failure": "BackoffLimitExceeded"}, [], id="Kubernetes stops it"),
        pytest.param(SURVIVOR, {"halted": True}, [], id="it was halted"),
        pytest.param(replace(SURVIVOR, finished=False), {}, [], id="halting would delete the failed pod"),
    ],
)
def test_the_silent_node_is_asked_to_stop(survivor, changes, halted):
    assert [each.job for each in blamed(survivor, training(1), **changes).to_halt] == halted


@pytest.mark.parametrize(
    ("lost", "now"),
    [
        pytest.param(training(1, deleted_at=101, unreachable=True), 150, id="marked unreachable"),
        pytest.param(training(1, deleted_at=101), 170, id="long past its grace period"),
    ],
)
@pytest.mark.parametrize("tail", [PEER_LOST, [*PEER_LOST, "ValueError: training failed"], []])
def test_a_lost_machine_is_named_and_the_group_restarts(lost, now, tail):
    found = blamed(SURVIVOR, lost, tails=(tail, None), now=now)
    assert (found.diagnosis.summary, found.patience_seconds) == ("node 1 was lost.", 0)
    assert "host-1" in found.diagnosis.text()
    assert is_restarted(found.diagnosis)


def test_a_silent_node_that_answers_with_an_error_is_the_culprit():
    found = blamed(SURVIVOR, told_to_stop(1, at=102, deleted_at=102), tails=(PEER_LOST, OWN_ERROR), now=104)
    assert (found.diagnosis.kind, found.diagnosis.rank, found.patience_seconds) == (Kind.EXITED, 1, 0)
    assert not is_restarted(found.diagnosis)


def test_a_silent_node_that_answers_with_no_error_is_the_one_that_was_waited_for():
    found = blamed(SURVIVOR, told_to_stop(1, at=102, deleted_at=102), now=104)
    assert (found.diagnosis.kind, found.diagnosis.rank, found.patience_seconds) == (Kind.STALLED, 1, 0)


def test_a_connection_that_broke_with_no_error_anywhere_points_to_the_network():
    tails = (["RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer"],)
    found = blamed(SURVIVOR, told_to_stop(1, at=102, deleted_at=102), tails=tails, now=104)
    assert (found.diagnosis.kind, found.patience_seconds) == (Kind.EXITED, 0)
    assert "check the network" in found.diagnosis.remedy


def test_an_error_of_a_nodes_own_is_reported_without_a_long_wait():
    found = blamed(SURVIVOR, training(1), tails=(OWN_ERROR, []))
    assert (found.diagnosis.rank, found.diagnosis.last_lines) == (0, tuple(OWN_ERROR))
    assert found.patience_seconds < 2
    assert not is_restarted(found.diagnosis)


@pytest.mark.parametrize(
    ("fields", "summary", "waits"),
    [
        pytest.param({"finished": False}, "node 1 was told to stop.", True, id="the reason may still show"),
        pytest.param({}, "node 1 was told to stop.", False, id="no reason has shown"),
        pytest.param({"disruption": "TerminationByKubelet: shutdown"}, "node 1 was disrupted.", False, id="it has"),
    ],
)
def test_a_node_that_was_told_to_stop_first_is_the_cause_before_kubernetes_says_why(fields, summary, waits):
    found = blamed(SURVIVOR, told_to_stop(1, at=98, **fields))
    assert (found.diagnosis.summary, found.patience_seconds > 0) == (summary, waits)
    assert is_restarted(found.diagnosis)


@pytest.mark.parametrize("disruption", ["", EVICTED])
def test_a_node_that_was_stopped_after_a_crash_is_not_the_cause(disruption):
    stopped = told_to_stop(1, at=103, deleted_at=103, disruption=disruption)
    diagnosis = blamed(SURVIVOR, stopped, tails=(OWN_ERROR, []), now=105).diagnosis
    assert (diagnosis.kind, diagnosis.rank) == (Kind.EXITED, 0)


@pytest.mark.parametrize(("reason", "code"), [("Unknown", 255), ("ContainerStatusUnknown", 137)])
def test_a_reboot_is_a_disruption_and_not_a_crash(reason, code):
    terminated = {"reason": reason, "exitCode": code, "finishedAt": "1970-01-01T00:03:00Z"}
    labels = {identity.ATTEMPT_LABEL: "job-a1", identity.FIRST_RANK_LABEL: "1"}
    status = {"phase": "Failed", "containerStatuses": [{"name": "trainer", "state": {"terminated": terminated}}]}
    rebooted = views.pod_view(msgspec.convert({"metadata": {"labels": labels}, "status": status}, views.Resource))
    diagnosis = blamed(SURVIVOR, rebooted, now=181).diagnosis
    assert diagnosis.rank == 1
    assert "reboot" in diagnosis.text()
    assert is_restarted(diagnosis)


def test_a_failed_node_whose_log_is_unreadable_may_be_a_bystander():
    assert blamed(SURVIVOR, training(1), tails=(None, [])).patience_seconds > NODE_MONITOR_SECONDS


def test_a_readable_error_is_preferred_to_an_earlier_exit_with_an_unreadable_log():
    assert blamed(SURVIVOR, reported(1, 1, at=101), tails=(None, OWN_ERROR)).diagnosis.rank == 1


@pytest.mark.parametrize(("gone", "waits"), [(False, True), (True, False)])
def test_an_unreadable_log_is_waited_for_briefly_and_only_while_its_pod_exists(gone, waits):
    found = blamed(SURVIVOR, reported(1, 3, at=101, gone=gone), tails=(PEER_LOST, None))
    assert (found.diagnosis.rank, found.diagnosis.exit_code, found.patience_seconds > 0) == (1, 3, waits)
    assert found.patience_seconds < NODE_MONITOR_SECONDS


@pytest.mark.parametrize(
    ("pods", "changes"),
    [
        pytest.param([training(0)], {"seen": Seen(pods_until=1, past_gate="0-1")}, id="it was seen to train"),
        pytest.param([SURVIVOR], {"failure": "BackoffLimitExceeded"}, id="its peer has lost it"),
        pytest.param(
            [exited(0, 0)], {"leader": job(command=None, args=["a"]), "completed_indexes": "0-1"}, id="args alone"
        ),
    ],
)
def test_a_vanished_pod_is_named_and_the_group_restarts(pods, changes):
    diagnosis = blamed(*pods, **changes).diagnosis
    assert diagnosis.summary == "node 1 disappeared."
    assert is_restarted(diagnosis)


def test_a_pod_that_vanished_after_a_crash_does_not_excuse_it():
    seen = Seen(pods_until=1, past_gate="0-1")
    diagnosis = blamed(SURVIVOR, tails=(OWN_ERROR,), seen=seen, failure="BackoffLimitExceeded").diagnosis
    assert (diagnosis.kind, diagnosis.rank) == (Kind.EXITED, 0)


def test_a_node_that_an_elastic_job_has_outlived_does_not_excuse_a_crash():
    pods = (SURVIVOR, training(1), training(2, deleted_at=10, unreachable=True))
    diagnosis = blamed(*pods, tails=(OWN_ERROR, [], None), leader=job(nodes=(2, 3))).diagnosis
    assert (diagnosis.kind, diagnosis.rank) == (Kind.EXITED, 0)
