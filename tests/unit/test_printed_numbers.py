"""From the lines of a log to curves, and what the task log is told about a line that gives none."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_provider_trainjobs.judge.printed_numbers import read_report
from tests.harness.numbers import read


@pytest.mark.parametrize(
    "line",
    [
        'TRAINJOB_METRICS {"step": 2, "loss": 0.5}',
        '[1,0]<stdout>: 12:00 INFO TRAINJOB_METRICS   {"step":2,"loss":5e-1}\x1b[0m\r',
        'TRAINJOB_METRICS {"step": 2, "loss": 0.5, "done": true, "best": null, "\\ud800": 1}',
        'TRAINJOB_METRICS {"step": "2", "loss": " 0.5"}',
        'TRAINJOB_METRICS: {"step": 2, "loss": .5,}',
        'TRAINJOB_METRICS{"step": 2, "loss": "tensor(0.5000)"}',
        "TRAINJOB_METRICS\t{step: 2, loss: 0.5}",
        "TRAINJOB_METRICS {'step': 2, 'loss': 0.5, 'done': False, 'best': None} and more",
        "TRAINJOB_METRICS {'step': np.int64(2), 'loss': np.float32(0.5)}",
        "TRAINJOB_METRICS {'step': tensor([2]), 'loss': tensor(0.5000, device='cuda:0', grad_fn=<MseLossBackward0>)}",
        "TRAINJOB_METRICS {'step': array(2), 'loss': Array(0.5, dtype=float32)}",
        "TRAINJOB_METRICS {'step': Decimal('2'), 'loss': <tf.Tensor: shape=(), dtype=float32, numpy=0.5>}",
    ],
)
def test_a_report_is_read_as_scripts_print_it(line):
    history, said = read([line])
    saved = msgspec.json.decode(msgspec.json.encode(history), type=type(history))
    assert (saved.progress.step, saved.last_metrics, said) == (2, {"loss": 0.5}, [])


@given(st.dictionaries(st.text("abc /_:,{}()é", min_size=1), st.floats() | st.integers(-(2**53), 2**53), min_size=1))
def test_a_dict_and_its_json_give_the_same_numbers(values):
    for text in (repr(values), json.dumps(values)):
        assert repr(read_report(f"TRAINJOB_METRICS {text}").numbers) == repr({k: float(v) for k, v in values.items()})


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "[1]", "{}", "loss=0.5", "{'loss': 0.5", "{'loss': 0,5}", '{"loss": "0,5"}', '{"loss": "50%"}'),
        *("{'loss': tensor([1., 2.])}", '{"loss": [1, 2]}', '{"loss": {"train": 1}}', '{"loss": 0.1***}'),
        *("[" * 100_000, "{" * 100_000, "{'" + "\\'" * 50_000, "{'loss': " + "1" * 100_000 + "x}"),
    ],
    ids=lambda text: text[:30],
)
def test_a_line_that_is_not_read_changes_nothing_and_is_mentioned_once(text):
    lines = [f"TRAINJOB_METRICS {text}"] * 2
    history, [said] = read(lines)
    assert (history.progress, history.metrics) == (None, {})
    assert "a TRAINJOB_METRICS line was not read" in said
    assert text[:100] in said
    assert read(lines, history=history)[1] == []


def test_a_value_that_is_left_out_is_named():
    history, [said] = read(["TRAINJOB_METRICS {'loss': 1, 'accuracy': tensor([1., 2.])}"])
    assert history.last_metrics == {"loss": 1}
    assert "read only in part, as the value of 'accuracy' is not one number" in said


@pytest.mark.parametrize(
    "line", ["TRAINJOB_METRICS_EVERY=10", "loss=0.5", "", '    print("TRAINJOB_METRICS", json.dumps(numbers))']
)
def test_other_lines_are_no_reports(line):
    history, said = read([line])
    assert (history.metrics, said) == ({}, [])
