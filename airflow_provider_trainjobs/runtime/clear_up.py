"""The sweep that needs no DAG: it removes the jobs of tasks that ended when none of their own code could run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.judge import cleanup
from airflow_provider_trainjobs.judge.cleanup import TaskState
from airflow_provider_trainjobs.lifecycle.sweep import sweep
from airflow_provider_trainjobs.model.diagnosis import Trouble
from airflow_provider_trainjobs.model.record import Record
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey

StateOf = Callable[[TaskKey], Awaitable[str | None]]


async def clear_up(backend: Backend, installation: str, log: Any, seconds: float, state_of: StateOf) -> None:
    """A submitted job may be meant to outlive its DAG run, so only the sweep's own operator goes by the run."""

    async def state_of_owner(record: Record) -> TaskState:
        # Airflow reports only a loop's latest pass, whose failure says nothing about a job of an earlier one.
        if record.detached and record.owner.loop_pass and record.owner.map_index < 0:
            return TaskState.UNKNOWN
        return cleanup.state_of_task(await state_of(TaskKey.of(record.owner)), submit_only=record.detached)

    try:
        async with asyncio.timeout(seconds):
            findings = await sweep(backend, installation, state_of_owner)
    except (Trouble, TimeoutError) as error:
        log.info("Jobs that other tasks may have left behind were not looked at. %s", error)
        return
    for finding in (finding for finding in findings if finding.removed):
        log.info("Removed training job %s/%s, whose task has ended.", backend.namespace, finding.job)
