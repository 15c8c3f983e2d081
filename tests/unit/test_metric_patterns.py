"""metric_patterns: what is refused, what is read, and that no pattern holds the event loop up."""

import asyncio
import random

import pytest

from airflow_provider_trainjobs.judge import curves
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.validate import plan_job
from tests.harness.numbers import read, read_in_this_loop
from tests.harness.snapshots import ARGUMENTS

LOSS = {"loss": r"\bloss=(\S+)"}


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [
        (r"loss=(\S+)", "metric_patterns: must be a dict, such as"),
        ({"loss": "loss=("}, "metric_patterns.loss: is not a regular expression of RE2: missing )"),
        ({"loss": r"(?<!val_)loss=(\S+)"}, "no look-around"),
        ({"loss": r"loss=\S+"}, "has 0 groups"),
        ({"loss": r"loss=(\d+(\.\d+)?)"}, "has 2 groups"),
        ({"loss": "\bloss=(.+)"}, "raw string"),
        ({"loss": r"(\S{900})"}, "too complex"),
        ({"loss": "a" * 1001}, "over 1,000 characters"),
        ({"loss": "(\ud800)"}, "metric_patterns.loss: "),
        ({"": "(.)"}, "to name a curve"),
        ({f"loss{index}": "(.)" for index in range(17)}, "names 17 curves, and a job has at most 16"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_pattern_is_refused_by_name(patterns, problem, capfd):
    with pytest.raises(Problem) as raised:
        plan_job({**ARGUMENTS, "metric_patterns": patterns}, Site())
    assert problem in "\n".join(raised.value.diagnosis.details)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "line",
    [
        "loss=0.5",
        "val_loss=9 loss=5e-1, accuracy=1",
        "100%|██████████| 10/10 [00:01<00:00,  9.1it/s, loss=0.5]",
        "It ended with loss=0.5.",
        "loss='0.5'",
        "loss=tensor(0.5000, grad_fn=<MseLossBackward0>)",
        "loss=np.float32(0.5)",
        "é" * 8000 + " loss=.5",
    ],
    ids=lambda line: line[-30:],
)
def test_a_group_gives_the_number_that_it_begins_with(line):
    history, said = read([line], LOSS)
    assert (history.last_metrics, said) == ({"loss": 0.5}, [])


@pytest.mark.parametrize("text", ["n/a", "1,234.5", "0,5", "1.2k", "12:30", "0.1***", "1.2.3", "info"])
def test_a_group_that_is_no_number_is_mentioned_once(text):
    history, [said] = read([f"loss={text}"] * 3, LOSS)
    assert history.metrics == {}
    assert f"the pattern for loss found {text!r}, which is no number" in said


def test_the_step_and_the_total_may_stand_on_lines_of_their_own():
    patterns = {**LOSS, "step": r"Epoch (\d+)/", "total_steps": r"Epoch \d+/(\d+)", "accuracy": r"acc=(\S+)"}
    history, _ = read(["Epoch 1/5", "loss=2", "Epoch 2/5", "loss=1", "done"], patterns)
    assert history.metrics["loss"].points == [(1, 2), (2, 1)]
    assert (history.progress.step, history.progress.total_steps) == (2, 5)
    assert curves.never_reported(history, patterns) == ["accuracy"]


def test_a_line_that_is_a_report_too_counts_once_and_the_hooks_are_not_searched():
    lines = ['TRAINJOB_METRICS {"loss": 2}', 'trainjob-curves/1 {"loss": 9, "step": 7}', '{"loss": 1}']
    history, _ = read(lines, {"loss": r'"loss": (\S+)'})
    assert history.metrics["loss"].points == [(1, 2), (2, 1)]


def test_a_recorded_pattern_that_this_release_refuses_is_left_out():
    history, [said] = read(["loss=1"], {"other": "(", **LOSS})
    assert history.last_metrics == {"loss": 1}
    assert "the pattern for other is left out" in said


def test_a_pattern_that_would_backtrack_for_ever_ends():
    history, _ = read(["1" * 8000, "11 loss"], {"loss": r"^((?:\d+)+) loss"})
    assert history.last_metrics == {"loss": 11}


def test_the_event_loop_runs_on_during_a_slow_search():
    line = "".join(random.Random(0).choices("01", k=8000)) + "="

    async def turns_meanwhile():
        reading = asyncio.create_task(read_in_this_loop([line], {"slow": "[01]*1[01]{900}([01]{50})="}))
        turns = 0
        while not reading.done():
            await asyncio.sleep(0)
            turns += 1
        return turns

    assert asyncio.run(turns_meanwhile()) > 10
