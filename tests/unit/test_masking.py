"""Secrets are hidden from logs, states, diagnoses, results and the stored history."""

import asyncio
import base64
import json

import msgspec
import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.masking import Mask, mask_for
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.record import Ending, secret_key
from airflow_provider_trainjobs.pod.url_secrets import hider
from tests.harness.snapshots import job, snapshot, training

SECRET = "hunter2-token"
AWKWARD = 'pa"ss\\wörd'
QUOTING = Diagnosis(Kind.DISRUPTED, f"it saw {SECRET}.", (f"kubelet: {SECRET}",), rank=0, last_lines=(SECRET,))
JOB = job()


@pytest.mark.parametrize(
    ("secrets", "text", "shown"),
    [
        pytest.param([SECRET], f"a {SECRET} b {SECRET}", "a *** b ***", id="each time"),
        pytest.param([AWKWARD], json.dumps(AWKWARD), '"***"', id="as JSON"),
        pytest.param([AWKWARD], repr(AWKWARD), "'***'", id="as Python prints it"),
        pytest.param(["first line\nsecond line"], "got second line", "got ***", id="one of its lines"),
        pytest.param([f" {SECRET}\n"], SECRET, "***", id="stripped"),
        pytest.param(["hunter2", SECRET], SECRET, "***", id="one begins another"),
        pytest.param(["a.c+d"], "abccd a.c+d", "abccd ***", id="not as a pattern"),
        pytest.param(["abc", ""], "abc", "abc", id="too short"),
        pytest.param([], "text", "text", id="no secrets"),
    ],
)
def test_text(secrets, text, shown):
    assert Mask(secrets).text(text) == shown


@pytest.mark.parametrize(
    ("secret", "result", "shown"),
    [
        ("123456", 123456, "***"),
        ("123456", 123456.0, "***"),
        ("123456", "pin 123456", "pin ***"),
        ("-12.75", -12.75, "***"),
        ("12345678901234567890123", 12345678901234567890123, "***"),
        ("123456", {"a": [{"b": 123456}, 7]}, {"a": [{"b": "***"}, 7]}),
        ("123456", [0.1234567, 91234567], [0.1234567, 91234567]),
        ("0001", [True, None], [True, None]),
        (SECRET, {SECRET: 1}, {"***": 1}),
    ],
)
def test_results(secret, result, shown):
    assert Mask([secret]).result(result) == shown


def test_a_diagnosis_keeps_all_but_the_secret():
    expected = replace(QUOTING, summary="it saw ***.", details=("kubelet: ***",), last_lines=("***",))
    assert Mask([SECRET]).diagnosis(QUOTING) == expected


def mask_of(mocker, source, stored):
    """Airflow's value has changed since the job was submitted."""
    attempt = snapshot(JOB, record=replace(JOB.record, secret_sources={"TOKEN": source})).latest_attempt()
    backend = mocker.Mock(secret_data=mocker.AsyncMock(side_effect=[stored]))
    return asyncio.run(mask_for(backend, attempt, mocker.AsyncMock(return_value="rotated")))


STORED = {secret_key("TOKEN"): base64.b64encode(SECRET.encode()).decode()}


@pytest.mark.parametrize(
    ("stored", "hidden"),
    [(STORED, SECRET), ({}, "rotated"), (Trouble(Kind.FORBIDDEN, "No."), "rotated"), (TimeoutError(), "rotated")],
    ids=["readable", "gone", "refused", "no answer"],
)
def test_values_come_from_the_jobs_secret_or_else_from_airflow(mocker, stored, hidden):
    assert mask_of(mocker, {"variable": "token"}, stored).text(hidden) == "***"


@pytest.mark.parametrize(("field", "in_result"), [("host", SECRET), ("login", SECRET), ("password", "***")])
def test_a_host_or_login_is_hidden_from_logs_but_not_from_results(mocker, field, in_result):
    mask = mask_of(mocker, {"connection": "db", "field": field}, STORED)
    assert (mask.text(SECRET), mask.result(SECRET)) == ("***", in_result)


RESTART = Ending(QUOTING, restarts=1)
SECOND_ATTEMPT = snapshot(JOB, attempt=2, previous_ending=RESTART).latest_attempt()
REPORTS = {
    "a line": lambda keeper: keeper.say(SECRET),
    "trouble": lambda keeper: keeper.mention(f"The webhook refuses {SECRET}."),
    "a state's detail": lambda keeper: keeper.enter(State.STARTING, f"cannot mount {SECRET}", 10),
    "a node's output": lambda keeper: keeper.output(training(0), "2026-01-01T00:00:00Z", SECRET, shown=True),
    "a restart": lambda keeper: keeper.restarting(RESTART, 3, 10),
    "another watcher's restart": lambda keeper: keeper.observe(SECOND_ATTEMPT, 10),
    "a failure": lambda keeper: keeper.end(QUOTING, 10),
}


def kept(mocker, report):
    """Returns the log, the saved history and what the report returned."""
    reporter = mocker.Mock(load=mocker.AsyncMock(return_value=None), save=mocker.AsyncMock())

    async def watch():
        async with HistoryKeeper.open(reporter, "ns/job") as keeper:
            keeper.mask = Mask([SECRET])
            keeper.observe(snapshot(JOB, training(0), training(1)).latest_attempt(), 5)
            return report(keeper)

    returned = asyncio.run(watch())
    return "\n".join(call.args[0] for call in reporter.say.call_args_list), reporter.save.call_args.args[0], returned


@pytest.mark.parametrize("name", REPORTS)
def test_nothing_that_a_watcher_reports_shows_the_secret(mocker, name):
    log, history, _ = kept(mocker, REPORTS[name])
    assert "***" in log
    assert SECRET not in log + msgspec.json.encode(history).decode()


def test_the_tasks_error_and_the_history_get_the_same_masked_diagnosis(mocker):
    _, history, returned = kept(mocker, REPORTS["a failure"])
    assert returned == history.diagnosis == history.attempts[0].diagnosis == Mask([SECRET]).diagnosis(QUOTING)


@pytest.mark.parametrize("hiding", [lambda url: Mask([url]).text, lambda url: hider([], [url])], ids=["task", "pod"])
@pytest.mark.parametrize(
    ("url", "text", "shown"),
    [
        (
            "http://host/TOKEN/org/simple/",
            "403 for http://host/TOKEN/org/files/a",
            "403 for http://***/files/a",
        ),
        ("http://host/org/word/simple/", "http://host/org/word/a", "http://***/a"),
        ("http://host/word/org/simple/", "Retrying /word/org/simple/a/", "Retrying ***/a/"),
        ("https://host/x7Kq92LmZp/simple", "https://cdn/x7Kq92LmZp/a", "https://cdn/***/a"),
        ("https://host/simple?key=word&sig=a8%2Fk29Zq1", "a?key=word a8/k29Zq1", "a?*** ***"),
        ("https://a/simple https://b/x7Kq92LmZp/simple", "got x7Kq92LmZp", "got ***"),
        ("https://me:x7Kq92LmZp@host/simple", "got x7Kq92LmZp", "got ***"),
        ("https://host/my-packages/cu121/12345678/simple/", "a simple my-packages cu121 12345678 /simple/", None),
        ("s3://bucket/x7Kq92LmZp/data", "s3://bucket/x7Kq92LmZp/model", None),
        ("http://[broken/simple", "simple", None),
    ],
)
def test_the_parts_of_a_secret_url(hiding, url, text, shown):
    assert hiding(url)(text) == (shown or text)


def test_a_result_loses_a_urls_token_and_keeps_its_words():
    mask = Mask(["https://host/models/x7Kq92LmZp"])
    assert mask.result(["https://host/models/best.pt", "x7Kq92LmZp"]) == ["https://host/models/best.pt", "***"]
