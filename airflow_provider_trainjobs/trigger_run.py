"""What the trigger does. It is apart from the trigger so that it can be imported off the event loop."""

import asyncio
import time
from typing import Any

import msgspec

from airflow_provider_trainjobs import airflow_calls
from airflow_provider_trainjobs.hooks import TrainJobHook, parse_reference
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import remove
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.task_audience import TaskAudience

# A connection cannot be read while Airflow's own API is down, as it may be when a triggerer starts.
_RECONNECT_PAUSES = (1, 2, 5, 10, 20, 30, 60, 60, 60, 60)
_SECONDS_A_LINE = 0.0004


class _TriggerAudience(TaskAudience):
    """All triggers log through one pipe. A full pipe blocks their loop, and what is in it when one ends is lost."""

    # Estimates for the whole process: when the pipe is empty as a rule, and when it is even on a busy machine.
    _empty_at = _surely_empty_at = 0.0

    def say(self, line: str) -> None:
        super().say(line)
        now, cost = time.monotonic(), _SECONDS_A_LINE * (1 + len(line) / 500)
        _TriggerAudience._empty_at = max(self._empty_at, now) + cost
        _TriggerAudience._surely_empty_at = min(now + 2, max(self._surely_empty_at, now) + 10 * cost)

    async def catch_up(self) -> None:
        await asyncio.sleep(self._empty_at - time.monotonic())

    async def finish(self) -> None:
        await asyncio.sleep(self._surely_empty_at - time.monotonic())


async def outcome_of(trigger: Any) -> str:
    audience = _TriggerAudience(trigger.log, trigger.task_instance, may_have_history=True)
    pauses = iter(_RECONNECT_PAUSES)
    while True:
        try:
            job = parse_reference(trigger.job)
            async with TrainJobHook.for_job(job).connect(shared=True) as backend:
                in_charge = trigger.try_number is not None
                outcome = await follow(backend, job.name, Goal(trigger.goal), audience, in_charge=in_charge)
        except Problem as problem:
            if problem.kind in (Kind.UNAUTHORIZED, Kind.UNREACHABLE) and (pause := next(pauses, None)):
                audience.say(f"{problem.diagnosis.summary} Trying again in {pause} s.")
                await asyncio.sleep(pause)
                continue
            outcome = Outcome(diagnosis=problem.diagnosis, undecided=True)
        await audience.finish()
        return msgspec.json.encode(outcome).decode()


async def stop_job(trigger: Any) -> None:
    if ti := trigger.task_instance:
        coordinates = (ti.dag_id, ti.run_id, ti.task_id, airflow_calls.map_index_of(ti))
        # Airflow 3.3 also calls on_kill when it hands a trigger over. After a clear, the new try removes the job.
        handed_over = ("deferred",) if trigger.goal == Goal.FINISHED else ("deferred", "scheduled", "queued", "running")
        if await airflow_calls.ask(airflow_calls.task_state, *coordinates) in handed_over:
            return
    job = parse_reference(trigger.job)
    async with TrainJobHook.for_job(job).connect() as backend:
        if await remove(backend, {identity.JOB_LABEL: job.name}, up_to_try=trigger.try_number):
            trigger.log.info("Stopped training job %s. Its nodes have their grace period to end.", job)
