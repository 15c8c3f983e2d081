"""What a sensor does in a worker. Its failure sets off the teardown, so no trouble of its own may fail it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from airflow_provider_trainjobs.errors import TrainJobInterruptedError, typed_errors
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.model.diagnosis import Trouble
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.runtime import conclusion
from airflow_provider_trainjobs.runtime.background import Interruptible
from airflow_provider_trainjobs.runtime.connection import connect, follow_patiently
from airflow_provider_trainjobs.runtime.task_reporter import TaskReporter


class SensorRun(Interruptible):
    def __init__(self, sensor: Any, ti: Any, job: JobReference) -> None:
        self._sensor, self._ti, self._job = sensor, ti, job
        self._reporter = TaskReporter(sensor.log, ti)

    def poke(self) -> Outcome | None:
        try:
            with typed_errors():
                return self.run_interruptibly(self._poll() if self._sensor.reschedule else self._wait())
        except asyncio.CancelledError:
            raise TrainJobInterruptedError("The sensor was told to stop. The job was left alone.") from None

    def outcome_in(self, event: Mapping[str, Any]) -> Outcome | None:
        return conclusion.outcome_in(event, self._job, self._sensor.goal, self._reporter.say)

    def conclude(self, outcome: Outcome) -> Any:
        conclusion.account_for(outcome, self._ti, self._reporter.say)
        if self._sensor.goal is Goal.READY and not outcome.diagnosis:
            return None
        expected = outcome.result_unread and conclusion.is_read_downstream(self._sensor)
        return conclusion.result_of(
            outcome, self._job, self._reporter.say, expected=expected, task=self._sensor, ti=self._ti
        )

    async def _wait(self) -> Outcome | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._sensor.timeout):
                return await follow_patiently(self._job, self._sensor.goal, self._reporter)
        return None

    async def _poll(self) -> Outcome | None:
        """Airflow keeps no XCom between pokes, so the log comes whole with the last."""
        try:
            async with connect(self._job.target) as (backend, _):
                outcome = await follow(backend, self._job.name, self._sensor.goal, self._reporter, poll_once=True)
        except Trouble as trouble:
            self._reporter.say(f"{trouble.line} The next poke tries again.")
            return None
        return None if outcome.pending else outcome
