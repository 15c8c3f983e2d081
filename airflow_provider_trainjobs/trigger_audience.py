"""A trigger's side of a watcher. All triggers log through one pipe, which needs care.

Each read from it costs the triggerer a round of database queries, so all jobs' lines go together, once a second.
A full pipe blocks the triggers' loop, and what is in it when a trigger ends is lost.
"""

import asyncio
import time
from typing import Any

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.task_audience import TaskAudience

_SECONDS_A_LINE = 0.0004
_JOBS_A_TURN = 100
_SECONDS_A_TURN = 0.02


class TriggerAudience(TaskAudience):
    # Estimates for the whole process: when the pipe is empty as a rule, and when it is even on a busy machine.
    _empty_at = _surely_empty_at = 0.0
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
        await asyncio.sleep(self._empty_at - time.monotonic())

    async def save(self, history: History) -> None:
        self._flush()  # the history says how far the log has got
        await super().save(history)

    async def finish(self) -> None:
        self._flush()
        await asyncio.sleep(self._surely_empty_at - time.monotonic())

    def _flush_next_second(self) -> None:
        """In turns, as thousands of jobs logging at one instant would block the loop."""
        loop = asyncio.get_running_loop()
        second = int(loop.time()) + 1
        ahead = self._jobs_due if second == self._next_second else 0
        TriggerAudience._next_second, TriggerAudience._jobs_due = second, ahead + 1
        loop.call_at(second + ahead // _JOBS_A_TURN * _SECONDS_A_TURN, self._flush)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        for line in lines:
            super().say(line)
            now, cost = time.monotonic(), _SECONDS_A_LINE * (1 + len(line) / 500)
            TriggerAudience._empty_at = max(self._empty_at, now) + cost
            TriggerAudience._surely_empty_at = min(now + 2, max(self._surely_empty_at, now) + 10 * cost)
