"""Waits for a job in the triggerer. All jobs of a connection and namespace share one set of watches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_provider_trainjobs import airflow_calls
from airflow_provider_trainjobs.hooks import TrainJobHook, parse_reference
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import remove
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import FORMAT
from airflow_provider_trainjobs.task_audience import TaskAudience

_removals: set[asyncio.Task[None]] = set()


class TrainJobTrigger(BaseTrigger):
    """`try_number` is set by the operator that owns the job. Without it the trigger only watches."""

    def __init__(self, job: dict[str, Any], goal: str, try_number: int | None = None, format: int = FORMAT) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.job, self.goal, self.try_number, self.format = job, goal, try_number, format
        self._fired = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"job": self.job, "goal": self.goal, "try_number": self.try_number, "format": self.format}
        return f"{__name__}.TrainJobTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            outcome = await self._follow()
        except Problem as problem:
            outcome = Outcome(diagnosis=problem.diagnosis, undecided=True)
        self._fired = True
        yield TriggerEvent({"job": self.job, "outcome": msgspec.json.encode(outcome).decode()})

    async def _follow(self) -> Outcome:
        job = parse_reference(self.job)
        audience = TaskAudience(self.log, self.task_instance, may_have_history=True)
        async with TrainJobHook.for_job(job).connect(shared=True) as backend:
            return await follow(backend, job.name, Goal(self.goal), audience, in_charge=self.try_number is not None)

    async def on_kill(self) -> None:
        if self._fired or self.try_number is None:
            return
        # Before Airflow 3.4.1 the cancellation is repeated every second, and would cut the removal short.
        removal = asyncio.create_task(self._remove())
        _removals.add(removal)
        removal.add_done_callback(_removals.discard)
        await asyncio.shield(removal)

    async def _remove(self) -> None:
        if ti := self.task_instance:
            coordinates = (ti.dag_id, ti.run_id, ti.task_id, airflow_calls.map_index_of(ti))
            # Airflow 3.3 also calls on_kill when it hands a trigger over. After a clear, the new try removes the job.
            if await airflow_calls.ask(airflow_calls.task_state, *coordinates) == "deferred":
                return
        job = parse_reference(self.job)
        async with TrainJobHook.for_job(job).connect() as backend:
            if await remove(backend, {identity.JOB_LABEL: job.name}, up_to_try=self.try_number):
                self.log.info("Stopped training job %s. Its nodes have their grace period to end.", job)
