"""What goes into a history: reported numbers, and the accounting over attempts."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import Accounting, History, State
from airflow_provider_trainjobs.model.snapshot import Exit, PodView


@pytest.fixture
def history():
    return History(job="space/job", accounting=Accounting())


def report(history, at=0, **values):
    return timeline.report(history, f"TRAINJOB_METRICS {json.dumps(values)}", at)


def attempt(number, at, nodes=2, name="pod", **fields):
    """Nodes of 8 GPUs that are created `at`, placed 10 s later and train from 30 s."""
    times = {"created_at": at, "scheduled_at": at + 10, "at_gate_since": at + 20, "ready_at": at + 30, **fields}
    pods = {r: PodView(name=f"{name}-{r}", uid="", job="job", attempt=number, rank=r, **times) for r in range(nodes)}
    record = SimpleNamespace(role_by_rank=[SimpleNamespace(name="node", gpus=8)] * nodes)
    return SimpleNamespace(leader=SimpleNamespace(attempt=number), record=record, members=pods)


@pytest.mark.parametrize(
    "line",
    [
        'TRAINJOB_METRICS {"step": 2, "loss": 0.5}',
        '[1,0]<stdout>: 12:00 INFO TRAINJOB_METRICS   {"step":2,"loss":5e-1}\x1b[0m\r',
        'TRAINJOB_METRICS {"step": 2, "loss": 0.5, "name": "x", "done": true, "list": [1], "\\ud800": 1}',
    ],
)
def test_a_report_is_read_amid_other_text(history, line):
    assert timeline.report(history, line, 0)
    saved = msgspec.json.decode(msgspec.json.encode(history), type=History)
    assert (saved.progress.step, saved.last_metrics) == (2, {"loss": 0.5})


@pytest.mark.parametrize("text", ["", "{", "[1]", "{}", "{'loss': 1}", '{"loss": "1"}', "[" * 100_000], ids=len)
def test_anything_else_changes_nothing(history, text):
    assert not timeline.report(history, f"TRAINJOB_METRICS {text}", 0)
    assert (history.progress, history.metrics) == (None, {})


def test_a_long_curve_is_thinned_evenly_and_keeps_both_ends(history):
    for step in range(1, 10_001):
        report(history, step=step, loss=step)
    series = history.metrics["loss"]
    assert timeline.MAX_POINTS / 2 <= len(series.points) <= timeline.MAX_POINTS
    assert [step for step, _ in series.points] == list(range(1, 10_001, series.stride))
    assert series.last == (10_000, 10_000)


def test_only_so_many_names_are_kept(history):
    report(history, **{f"number{index}": index for index in range(100)})
    assert len(history.metrics) == timeline.MAX_SERIES


def test_going_back_to_a_checkpoint_replaces_the_curve_from_there(history):
    for step, loss in [(1, 9), (2, 8), (3, 7), (2, 5)]:
        report(history, step=step, loss=loss)
    assert history.metrics["loss"].points == [(1, 9), (2, 5)]


def test_a_loss_that_ends_as_nan_is_not_passed_off_as_its_last_good_value(history):
    for step, loss in enumerate([1, float("nan"), float("inf")]):
        report(history, step=step, loss=loss, rate=2)
    assert (history.last_metrics, history.metrics["loss"].not_finite_since) == ({"rate": 2}, 1)
    report(history, step=3, loss=0.5)
    assert history.last_metrics == {"loss": 0.5, "rate": 2}


def test_reports_are_counted_until_one_names_a_step(history):
    steps = []
    for values in ({"loss": 1}, {"loss": 1}, {"step": 200}, {"accuracy": 1}):
        report(history, **values)
        steps.append(history.progress.step)
    assert steps == [1, 2, 200, 200]


def test_the_pace_is_that_of_the_present_attempt(history):
    timeline.observe(history, attempt(1, 100), 130)
    report(history, at=130, step=0, total_steps=100)
    assert history.progress.seconds_remaining is None
    report(history, at=140, step=10)
    assert history.progress.seconds_remaining == 90
    timeline.observe(history, attempt(2, 1000), 1000)
    report(history, at=1030, step=20)
    report(history, at=1050, step=30)
    assert history.progress.seconds_remaining == 140


def test_accelerator_time_is_split_into_waiting_failed_and_useful(history):
    timeline.observe(history, attempt(1, 100), 130)
    assert timeline.end_attempt(history, 230, Diagnosis(Kind.DISRUPTED, "gone."), restarted=True)
    assert not timeline.end_attempt(history, 240)
    timeline.observe(history, attempt(2, 300, exit=Exit("trainer", 0, at=380), finished=True), 390)
    timeline.end_attempt(history, 390)
    books = history.accounting
    assert (books.gpu_seconds_waiting, books.gpu_seconds_failed) == (16 * 2 * 20, 16 * 100)
    assert (books.gpu_seconds_training, books.restarts) == (16 * 150, {"disrupted": 1})


@pytest.mark.parametrize(("kind", "failed"), [(Kind.EXITED, 16 * (70 + 70)), (Kind.SKIP_EXIT, 0)])
def test_replaced_pods_count_with_their_attempt_and_a_skip_is_no_failure(history, kind, failed):
    timeline.observe(history, attempt(1, 100), 130)
    timeline.observe(history, attempt(1, 200, name="replacement"), 200)
    timeline.end_attempt(history, 300, Diagnosis(kind, "ended."))
    assert history.accounting.gpu_seconds_failed == failed


def test_many_restarts_of_a_large_job_stay_bounded_and_fully_booked(history):
    for number in range(1, 61):
        timeline.observe(history, attempt(number, number * 100, nodes=256), number * 100 + 30)
        timeline.end_attempt(history, number * 100 + 40, restarted=True)
    assert len(history.attempts) == timeline.MAX_ATTEMPTS
    assert sum(len(one.nodes) for one in history.attempts[:-1]) == timeline.MAX_NODE_ROWS
    assert history.accounting.gpu_seconds_failed == 60 * 256 * 8 * 10


def test_time_is_booked_to_the_state_that_the_job_was_in(history):
    for now, state in [(100, State.QUEUED), (110, State.TRAINING), (105, State.TRAINING), (150, State.FAILED)]:
        timeline.advance(history, now)
        history.state = state
    timeline.advance(history, 900)
    assert history.accounting.seconds == {State.QUEUED: 10, State.TRAINING: 40}
