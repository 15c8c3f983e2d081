"""What goes into a history: reported numbers, and the accounting over attempts."""

from types import SimpleNamespace

import msgspec
import pytest

from airflow_provider_trainjobs.judge import curves, timeline
from airflow_provider_trainjobs.judge.goodput import goodput
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.history import Accounting, History, State
from airflow_provider_trainjobs.model.outcome import Outcome
from airflow_provider_trainjobs.model.snapshot import Exit, PodView


@pytest.fixture
def history():
    return History(job="space/job", accounting=Accounting())


def report(history, at=0, **values):
    curves.report(history, values, at)


def log(history, at=0, **values):
    """As Trainer or Lightning does."""
    curves.report(history, values, at, from_library=True)


def attempt(number, at, nodes=2, name="pod", **fields):
    """Nodes of 8 GPUs that are created `at`, placed 10 s later and train from 30 s."""
    times = {"created_at": at, "scheduled_at": at + 10, "at_gate_since": at + 20, "ready_at": at + 30, **fields}
    pods = {r: PodView(name=f"{name}-{r}", uid="", job="job", attempt=number, rank=r, **times) for r in range(nodes)}
    record = SimpleNamespace(role_by_rank=[SimpleNamespace(name="node", gpus=8)] * nodes, min_nodes=None)
    leader = SimpleNamespace(attempt=number, created_at=at)
    return SimpleNamespace(leader=leader, record=record, members=pods, pods=list(pods.values()))


def test_a_long_curve_is_thinned_evenly_and_keeps_both_ends(history):
    for step in range(1, 10_001):
        report(history, step=step, loss=step)
    series = history.metrics["loss"]
    assert curves.MAX_POINTS / 2 <= len(series.points) <= curves.MAX_POINTS
    assert [step for step, _ in series.points] == list(range(1, 10_001, series.stride))
    assert series.last == (10_000, 10_000)


def test_only_so_many_names_are_kept(history):
    report(history, **{f"number{index}": index for index in range(100)})
    assert len(history.metrics) == curves.MAX_SERIES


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


def test_accelerator_time_is_split_into_waiting_and_training(history):
    timeline.observe(history, attempt(1, 100), 130)
    assert timeline.end_attempt(history, 230, Diagnosis(Kind.DISRUPTED, "gone."), restarted=True)
    assert not timeline.end_attempt(history, 240)
    timeline.observe(history, attempt(2, 300, exit=Exit("trainer", 0, at=380), finished=True), 390)
    timeline.end_attempt(history, 390)
    books = history.accounting
    assert books.gpu_seconds_waiting == 16 * 2 * 20
    assert (books.gpu_seconds_training, books.restarts) == (16 * 150, {"disrupted": 1})


def test_replaced_pods_count_with_their_attempt(history):
    timeline.observe(history, attempt(1, 100), 130)
    timeline.observe(history, attempt(1, 200, name="replacement"), 200)
    timeline.end_attempt(history, 300, Diagnosis(Kind.EXITED, "ended."))
    assert history.accounting.gpu_seconds_training == 16 * (70 + 70)


def test_many_restarts_of_a_large_job_stay_bounded_and_fully_booked(history):
    for number in range(1, 61):
        timeline.observe(history, attempt(number, number * 100, nodes=256), number * 100 + 30)
        timeline.end_attempt(history, number * 100 + 40, restarted=True)
    assert len(history.attempts) == timeline.MAX_ATTEMPTS
    assert sum(len(one.nodes) for one in history.attempts[:-1]) == timeline.MAX_NODE_ROWS
    assert history.accounting.gpu_seconds_training == 60 * 256 * 8 * 10


def test_time_is_booked_to_the_state_that_the_job_was_in(history):
    for now, state in [(100, State.QUEUED), (110, State.TRAINING), (105, State.TRAINING), (150, State.FAILED)]:
        timeline.advance(history, now)
        history.state = state
    timeline.advance(history, 900)
    assert history.accounting.seconds == {State.QUEUED: 10, State.TRAINING: 40}


def train(history, number, created_at, steps, seconds_a_step, every=1):
    """The first step begins 30 s after the attempt was created. Returns when the last was reported."""
    timeline.observe(history, attempt(number, created_at), created_at)
    for done, step in enumerate(steps, 1):
        at = created_at + 30 + done * seconds_a_step
        if step % every == 0:
            report(history, at=at, step=step)
    return at


@pytest.mark.parametrize("every", [1, 10])
def test_an_eviction_loses_the_restart_and_the_steps_done_twice(history, every):
    evicted_at = train(history, 1, 1000, range(1, 901), 36, every)
    timeline.end_attempt(history, evicted_at + 5, Diagnosis(Kind.DISRUPTED, "evicted."), restarted=True)
    ended_at = train(history, 2, evicted_at + 60, range(891, 1001), 36, every)
    timeline.end_attempt(history, ended_at)
    found = goodput(history, ended_at + 999)
    assert msgspec.structs.astuple(found) == pytest.approx((36_000, 40, 0, 60, 360))
    assert 1 - found.share == pytest.approx(0.0126, abs=0.0001)


def test_a_script_that_does_not_resume_loses_all_its_earlier_attempts(history):
    stuck_at = train(history, 1, 1000, range(1, 51), 2)
    timeline.end_attempt(history, stuck_at + 300, Diagnosis(Kind.STALLED, "silent."), restarted=True)
    timeline.observe(history, attempt(2, stuck_at + 300), stuck_at + 300)
    timeline.end_attempt(history, stuck_at + 320, Diagnosis(Kind.DISRUPTED, "evicted."), restarted=True)
    now = train(history, 3, stuck_at + 320, range(1, 21), 2)
    assert msgspec.structs.astuple(goodput(history, now)) == pytest.approx((40, 50, 300, 0, 100))


def test_without_steps_goodput_is_unknown(history):
    timeline.observe(history, attempt(1, 100), 130)
    report(history, at=140, loss=1)
    assert goodput(history, 200) is None
    assert "Goodput: unknown, as the job reported no steps." in timeline.summary(Outcome(accounting=Accounting()))


def test_a_number_that_stops_being_finite_is_news_once_and_is_in_the_last_lines(history):
    news = []
    for step, loss in enumerate([1, float("nan"), float("nan"), 1, float("inf")]):
        report(history, step=step, loss=loss)
        news.append(curves.newly_not_finite(history))
    assert news == [{}, {"loss": 1}, {}, {}, {}]
    outcome = Outcome(accounting=history.accounting, not_finite_since=history.not_finite_since)
    assert timeline.summary(outcome)[-1] == "loss has not been finite since step 4."


def test_the_time_of_a_hang_is_lost_while_it_lasts(history):
    stuck_at = train(history, 1, 1000, range(1, 61), 10)
    history.notice = Diagnosis(Kind.STALLED, "rank 1 is in load.")
    assert goodput(history, stuck_at + 36_000).silent == 36_000


def test_an_elastic_job_that_goes_back_within_an_attempt_does_steps_twice(history):
    lost_at = train(history, 1, 1000, range(1, 901), 1)
    history.is_elastic = True
    for step in range(101, 1001):
        report(history, at=lost_at + 600 + step, step=step)
    assert msgspec.structs.astuple(goodput(history, lost_at + 1600)) == pytest.approx((1000, 720, 0, 0, 800))


@pytest.mark.parametrize("script_is_first", [True, False])
def test_a_script_that_counts_epochs_and_its_library_each_keep_their_own_steps(history, script_is_first):
    timeline.observe(history, attempt(1, 100), 130)
    history.is_elastic = True
    if script_is_first:
        report(history, step=0, loss=9)
    for epoch in (1, 2, 3):
        log(history, step=100 * epoch, total_steps=500, loss=0.5, rate=epoch)
        report(history, step=epoch, loss=9 - epoch)
    assert history.metrics["loss"].points == [(0, 9)] * script_is_first + [(1, 8), (2, 7), (3, 6)]
    assert history.metrics["rate"].points == [(100, 1), (200, 2), (300, 3)]
    assert (history.leading_progress.step, history.leading_progress.total_steps) == (300, 500)
    [only] = history.attempts
    assert (only.steps.first, only.steps.last, only.earlier_rounds) == (100, 300, [])


def test_a_script_with_a_total_of_its_own_keeps_the_progress(history):
    timeline.observe(history, attempt(1, 100), 130)
    for fold in (1, 2):
        log(history, step=100, total_steps=100)
        report(history, step=fold, total_steps=5)
    assert (history.leading_progress.step, history.leading_progress.total_steps) == (2, 5)
    assert history.attempts[0].steps.last == 2


def test_a_librarys_many_numbers_leave_room_for_the_scripts(history):
    log(history, step=1, **{f"number{index}": index for index in range(100)})
    report(history, mine=1)
    assert (len(history.metrics), history.last_metrics["mine"]) == (curves.MAX_LIBRARY_SERIES + 1, 1)


def test_an_evaluation_outside_the_training_never_undoes_a_curve(history):
    timeline.observe(history, attempt(1, 100), 130)
    log(history, at=131, eval_loss=9)
    log(history, at=140, step=10, eval_loss=8)
    timeline.observe(history, attempt(2, 200), 200)
    log(history, at=231, eval_loss=9)
    log(history, at=240, step=20)
    log(history, at=250, eval_loss=7)
    assert history.metrics["eval_loss"].points == [(0, 9), (10, 8), (20, 7)]
