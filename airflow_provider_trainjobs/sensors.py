"""Sensors for a submitted job. They never restart it, and stop only what is left once it is decided."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from airflow.sdk import BaseSensorOperator, PokeReturnValue, XComArg
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs.concurrency import Background
from airflow_provider_trainjobs.errors import TrainJobInterruptedError, typed_errors
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import JobReference
from airflow_provider_trainjobs.ui.link import TrainingLink

if TYPE_CHECKING:
    from airflow.sdk import Context


class _TrainJobSensor(BaseSensorOperator):
    template_fields: Sequence[str] = ("job",)
    operator_extra_links = (TrainingLink(),)
    goal: ClassVar[Goal]
    _watcher: Background[Outcome | None] | None = None
    _terminated = False

    def __init__(
        self, *, job: Mapping[str, Any] | XComArg | str, deferrable: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.job = job
        default = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = default if deferrable is None else deferrable

    def execute(self, context: Context) -> Any:
        if not self.deferrable:
            TrainingLink().push(context["ti"])
            return super().execute(context)
        from airflow_provider_trainjobs.triggers import TrainJobTrigger

        limit = min(timedelta(seconds=self.timeout), self.execution_timeout or timedelta.max)
        trigger = TrainJobTrigger(msgspec.structs.asdict(self._reference()), self.goal.value)
        return self.defer(trigger=trigger, method_name="execute_complete", timeout=limit)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        return self._conclude(context, msgspec.json.decode(event["outcome"], type=Outcome))

    def poke(self, context: Context) -> PokeReturnValue:
        """In poke mode, one poke watches until the timeout, so nothing waits for poke_interval."""
        self._watcher = Background(self._watch(self._reference(), context))
        if self._terminated:
            self._watcher.cancel()
        try:
            with typed_errors():
                outcome = self._watcher.result()
        except asyncio.CancelledError:
            raise TrainJobInterruptedError("The sensor was told to stop. The job was left alone.") from None
        return PokeReturnValue(True, self._conclude(context, outcome)) if outcome else PokeReturnValue(False)

    def on_kill(self) -> None:
        self._terminated = True
        if self._watcher:
            self._watcher.cancel()

    async def _watch(self, job: JobReference, context: Context) -> Outcome | None:
        from airflow_provider_trainjobs.hooks import TrainJobHook
        from airflow_provider_trainjobs.lifecycle.follow import follow
        from airflow_provider_trainjobs.task_audience import TaskAudience

        audience = TaskAudience(self.log, context["ti"])
        async with TrainJobHook.for_job(job).connect() as backend:
            if self.reschedule:  # Airflow keeps no XCom between pokes, so the log comes whole with the last
                outcome = await follow(backend, job.name, self.goal, audience, in_charge=False, glance=True)
                return None if outcome.pending else outcome
            with suppress(TimeoutError):
                async with asyncio.timeout(self.timeout):
                    return await follow(backend, job.name, self.goal, audience, in_charge=False)
        return None

    def _reference(self) -> JobReference:
        from airflow_provider_trainjobs.hooks import parse_reference

        with typed_errors():
            return parse_reference(self.job)

    def _conclude(self, context: Context, outcome: Outcome) -> Any:
        from airflow_provider_trainjobs.task_audience import TaskAudience, account_for, is_read_downstream, result_of

        say = TaskAudience(self.log).say
        account_for(outcome, context["ti"], say)
        if self.goal is Goal.READY and not outcome.diagnosis:
            return None
        return result_of(outcome, self._reference(), say, expected=outcome.result_unread and is_read_downstream(self))


class TrainJobReadySensor(_TrainJobSensor):
    """Waits until every node is past the start-up gate. Fails on a dead job and passes on a finished one."""

    goal = Goal.READY


class TrainJobCompletionSensor(_TrainJobSensor):
    """Waits for the job's end, passes its log on, and returns its result."""

    goal = Goal.FINISHED
