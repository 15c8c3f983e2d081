"""A trigger's side of a watcher. All triggers log through one pipe, which needs care.

Each read from it costs the triggerer a round of database queries, so all jobs' lines go together, once a second.
A full pipe blocks the triggers' loop, and what is in it when a trigger ends is lost.
"""

import asyncio
from contextlib import suppress
from typing import Any

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.runtime.airflow_internals import unread_log_bytes
from airflow_provider_trainjobs.runtime.task_reporter import TaskReporter

_BACKLOG_BYTES = 32 * 1024
_DRAIN_SECONDS = 10  # Other triggers may keep the pipe from ever being empty.
_JOBS_A_TURN = 100
_SECONDS_A_TURN = 0.02


class TriggerReporter(TaskReporter):
    _next_second = _jobs_due = 0

    def __init__(self, log: Any, ti: Any) -> None:
        super().__init__(log, ti, may_have_history=True)
        self._lines: list[str] = []

    def say(self, line: str) -> None:
        if not self._lines:
            self._flush_next_second()
        self._lines.append(line)

    async def catch_up(self) -> None:
        self._flush()
        await _await_backlog_below(_BACKLOG_BYTES)

    async def save(self, history: History) -> None:
        self._flush()  # the history says how far the log has got
        await super().save(history)

    async def finish(self) -> None:
        self._flush()
        await _await_backlog_below(1)

    def _flush_next_second(self) -> None:
        """In turns, as thousands of jobs logging at one instant would block the loop."""
        loop = asyncio.get_running_loop()
        second = int(loop.time()) + 1
        ahead = self._jobs_due if second == self._next_second else 0
        TriggerReporter._next_second, TriggerReporter._jobs_due = second, ahead + 1
        loop.call_at(second + ahead // _JOBS_A_TURN * _SECONDS_A_TURN, self._flush)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        for line in lines:
            super().say(line)


async def _await_backlog_below(size: int) -> None:
    await asyncio.sleep(0)
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while unread_log_bytes() >= size:  # noqa: ASYNC110 - A socket has no event for having been read.
                await asyncio.sleep(0.005)
