"""Sensors for a submitted job. They restart it as its own task would, and leave it alone when they are cancelled."""

# inspect.signature, which Airflow calls, would otherwise look up the names that only a type checker imports.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseSensorOperator, PokeReturnValue, XComArg
from airflow.sdk.bases.operator import TriggerFailureReason
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs.errors import typed_errors
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.triggers import TrainJobTrigger
from airflow_provider_trainjobs.ui.link import TrainingLink

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_trainjobs.runtime.sensor_run import SensorRun


class _TrainJobSensor(BaseSensorOperator):
    template_fields: Sequence[str] = ("job",)
    operator_extra_links = (TrainingLink(),)
    goal: ClassVar[Goal]
    _run: SensorRun | None = None
    _terminated = False

    def __init__(
        self, *, job: Mapping[str, Any] | XComArg | str, deferrable: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.job = job
        default = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = default if deferrable is None else deferrable

    def execute(self, context: Context) -> Any:
        if self.deferrable:
            return self._defer()
        TrainingLink().push(context["ti"])
        return super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        run = self._begin(context)
        return run.conclude(outcome) if (outcome := run.outcome_in(event)) else self._defer()

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if next_method == "__fail__" and (next_kwargs or {}).get("error") != TriggerFailureReason.TRIGGER_TIMEOUT:
            self.log.warning("The trigger has failed, so the sensor waits in the worker. %s", next_kwargs)
            return super().execute(context)
        return super().resume_execution(next_method, next_kwargs, context)

    def poke(self, context: Context) -> PokeReturnValue:
        """In poke mode, one poke watches until the timeout, so nothing waits for poke_interval."""
        run = self._begin(context)
        return PokeReturnValue(True, run.conclude(outcome)) if (outcome := run.poke()) else PokeReturnValue(False)

    def on_kill(self) -> None:
        self._terminated = True
        if self._run:
            self._run.terminate()

    def _defer(self) -> Any:
        limit = min(timedelta(seconds=self.timeout), self.execution_timeout or timedelta.max)
        trigger = TrainJobTrigger(self._reference().as_dict(), self.goal.value)
        return self.defer(trigger=trigger, method_name="execute_complete", timeout=limit)

    def _begin(self, context: Context) -> SensorRun:
        from airflow_provider_trainjobs.runtime.sensor_run import SensorRun

        self._run = SensorRun(self, context["ti"], self._reference())
        if self._terminated:
            self._run.terminate()
        return self._run

    def _reference(self) -> JobReference:
        with typed_errors():
            return JobReference.parse(self.job)


class TrainJobReadySensor(_TrainJobSensor):
    """Waits until every node is past the start-up gate. Fails on a dead job and passes on a finished one."""

    goal = Goal.READY


class TrainJobCompletionSensor(_TrainJobSensor):
    """Waits for the job's end, passes its log on, and returns its result."""

    goal = Goal.FINISHED
