"""The entry script's marks in a pod's log."""

import asyncio

from airflow_provider_trainjobs.lifecycle.logs.lines import lines_of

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


def test_text_that_resembles_a_mark_stays_text():
    lines = ["see trainjob-log/1", "trainjob-end/1 is a mark", "trainjob-result/1 holds hex"]
    assert shown(*lines) == lines
