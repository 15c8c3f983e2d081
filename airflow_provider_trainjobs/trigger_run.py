"""What the trigger does. It is apart from the trigger so that it can be imported off the event loop."""

import asyncio
from typing import Any

import msgspec

from airflow_provider_trainjobs import airflow_calls
from airflow_provider_trainjobs.hooks import TrainJobHook, parse_reference
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.remove import remove
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.trigger_audience import TriggerAudience

# A connection cannot be read while Airflow's own API is down, as it may be when a triggerer starts.
_RECONNECT_PAUSES = (1, 2, 5, 10, 20, 30, 60, 60, 60, 60)


async def outcome_of(trigger: Any) -> str:
    audience = TriggerAudience(trigger.log, trigger.task_instance)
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
