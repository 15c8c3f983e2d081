"""The entry script's marks in a pod's log."""

import asyncio
from types import SimpleNamespace

import pytest

from airflow_provider_trainjobs.lifecycle.logs.end_marks import EndMarks
from airflow_provider_trainjobs.lifecycle.logs.lines import last_lines, lines_of
from airflow_provider_trainjobs.model.snapshot import PodView, Snapshot

POD = PodView(name="job-a2-1-abcde", uid="uid", job="job", attempt=2, rank=1, created_at=0)
NOTE = "trainjob/1 began=1 ended=2 stopped= oom_kills=0 result=2"


def end(stream, node="job-a2/1", result="42"):
    return f"trainjob-end/1 {node} {stream} {NOTE} hex={result.encode().hex()}"


def shown(*lines):
    async def chunks():
        yield "".join(f"2027-01-01T00:00:00Z {line}\n" for line in lines).encode()

    async def read():
        return [text async for _, text in lines_of(chunks(), str)]

    return asyncio.run(read())


def test_marks_are_taken_out_and_the_words_before_them_stay():
    lines = ["trainjob-log/1", "", "50%\r100%trainjob-result/1 7b7d", f"no newline{end('out')}", end("err")]
    assert shown(*lines) == ["", "100%", "no newline"]


def test_the_hooks_reports_leave_the_log_as_it_would_have_been():
    report = 'trainjob-curves/1 {"loss": 0.5}'
    before = [
        "",
        "\r 50%|##  |",
        "[default0]:",
        "[1,0]<stderr>:",
        "\x1b[36m(RayTrainWorker pid=7)\x1b[0m ",
        "Saving...",
    ]
    assert shown(*(text + report for text in before)) == ["Saving..."]


@pytest.mark.parametrize(("count", "expected"), [(1, ["two"]), (5, ["one", "two"])])
def test_the_last_lines_are_found_behind_any_number_of_the_hooks_reports(count, expected):
    lines = ["one", "two", *['trainjob-curves/1 {"step": 1}'] * 5000]

    async def read(tail):
        yield "".join(f"2027-01-01T00:00:00Z {line}\n" for line in lines[-tail:]).encode()

    assert asyncio.run(last_lines(read, count, str)) == expected


def test_text_that_resembles_a_mark_stays_text():
    lines = ["see trainjob-log/1", "trainjob-end/1 is a mark", "trainjob-result/1 holds hex", "trainjob-curves/1 {"]
    assert shown(*lines) == lines


@pytest.mark.parametrize(
    ("lines", "ended"),
    [
        ([end("out"), end("err")], True),
        ([end("out"), end("out")], False),
        ([end("out", "job-a1/1"), end("err", "job-a1/1")], False),
        ([end("out", "job-a2/0"), end("err", "job-a2/0")], False),
        ([end("out", result=""), end("err", result="")], False),
    ],
    ids=["both streams", "one stream twice", "an earlier attempt's", "another node's", "without its result"],
)
def test_a_node_has_ended_when_both_its_streams_say_so(lines, ended):
    marks = EndMarks(SimpleNamespace(now=lambda: 5), lambda: None)
    for line in lines:
        marks.hear(POD, line)
    ahead = marks.added_to(Snapshot([], [POD]))
    assert (ahead and ahead.pods[0].exit.message) == (f"{NOTE}\n42" if ended else None)
