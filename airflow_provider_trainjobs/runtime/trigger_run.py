"""What the trigger does. It is apart from the trigger so that it can be imported off the event loop."""

import asyncio
from typing import Any

import msgspec

from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import Fate, Situation, TaskState
from airflow_provider_trainjobs.lifecycle.remove import release
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.record import Claim
from airflow_provider_trainjobs.model.snapshot import Snapshot
from airflow_provider_trainjobs.model.target import JobReference
from airflow_provider_trainjobs.runtime import airflow_calls
from airflow_provider_trainjobs.runtime.connection import follow_patiently, patiently
from airflow_provider_trainjobs.runtime.trigger_reporter import TriggerReporter

_STATE_PAUSES = (0, 1, 2, 5, *[10] * 60)


async def outcome_of(trigger: Any) -> str:
    job, reporter = JobReference.parse(trigger.job), TriggerReporter(trigger.log, trigger.task_instance)
    claim = None if trigger.try_number is None else Claim(trigger.try_number, trigger.deadline)
    outcome = await follow_patiently(job, Goal(trigger.goal), reporter, claim=claim, shared=True)
    await reporter.finish()
    return msgspec.json.encode(outcome).decode()


async def release_job(trigger: Any) -> None:
    job = JobReference.parse(trigger.job)
    situation = Situation(await _task_state(trigger), try_number=trigger.try_number)
    if cleanup.decide(situation, Snapshot()) is Fate.LEAVE:
        return
    labels = {identity.JOB_LABEL: job.name}
    fates = await patiently(job.target, lambda backend, _: release(backend, labels, situation), trigger.log.info)
    if fates.get(job.name) is Fate.REMOVE:
        trigger.log.info("Stopped training job %s. Its nodes have their grace period to end.", job)


async def _task_state(trigger: Any) -> TaskState:
    for asked, pause in enumerate(_STATE_PAUSES if trigger.task_instance else (), start=1):
        await asyncio.sleep(pause)
        state = await airflow_calls.task_state(airflow_calls.TaskKey.of(trigger.task_instance))
        found = cleanup.state_after_trigger_kill(state, Goal(trigger.goal), sum(_STATE_PAUSES[:asked]))
        if found is not TaskState.UNKNOWN:
            return found
    return TaskState.UNKNOWN
