"""Clears up in every namespace that recent tasks have used. It runs beside a triggerer, with Airflow's database."""

import asyncio
import logging
import os
from contextlib import suppress

from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_provider_trainjobs.judge.cleanup import NO_STATE
from airflow_provider_trainjobs.model.diagnosis import ExplainedError, Problem
from airflow_provider_trainjobs.model.target import JobReference, Target
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, installation_id
from airflow_provider_trainjobs.runtime.clear_up import clear_up
from airflow_provider_trainjobs.runtime.connection import connect
from airflow_provider_trainjobs.runtime.task_reporter import REFERENCE_KEY

log = logging.getLogger(__package__)

_RECENT_JOBS = 10_000
_SECONDS = 300


def recent_targets() -> set[Target]:
    newest = select(XComModel.value).where(XComModel.key == REFERENCE_KEY).order_by(XComModel.timestamp.desc())
    targets = set()
    with create_session() as session:
        for value in session.scalars(newest.limit(_RECENT_JOBS)):
            with suppress(Problem):  # A custom XCom backend may have stored something else.
                targets.add(JobReference.parse(value).target)
    return targets


async def task_state(task: TaskKey) -> str | None:
    with create_session() as session:
        states = session.scalars(select(TaskInstance.state).filter_by(**task._asdict())).all()
    return str(states[0] or NO_STATE) if len(states) == 1 else None


async def clear_up_in(target: Target, installation: str) -> None:
    try:
        async with connect(target) as (backend, _):
            await clear_up(backend, installation, log, _SECONDS, task_state)
    except ExplainedError as error:
        log.info("Namespace %s was not cleared up. %s", target.namespace, error.diagnosis.summary)


async def main() -> None:
    if targets := recent_targets():
        installation = installation_id()
        await asyncio.gather(*(clear_up_in(target, installation) for target in targets))


if __name__ == "__main__":
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"  # As in the triggerer, connections then come from the database.
    asyncio.run(main())
