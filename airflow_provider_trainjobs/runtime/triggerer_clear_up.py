"""Clears up in every namespace that recent tasks have used. It runs beside a triggerer, with Airflow's database."""

import argparse
import asyncio
import logging
from contextlib import suppress
from functools import partial

from airflow_provider_trainjobs.judge.cleanup import NO_STATE
from airflow_provider_trainjobs.model.diagnosis import ExplainedError, Problem
from airflow_provider_trainjobs.model.target import JobReference, Target
from airflow_provider_trainjobs.runtime import airflow_internals
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, read_connection
from airflow_provider_trainjobs.runtime.clear_up import clear_up
from airflow_provider_trainjobs.runtime.connection import connect
from airflow_provider_trainjobs.runtime.installation import stored_installation_id
from airflow_provider_trainjobs.runtime.task_reporter import REFERENCE_KEY

log = logging.getLogger(__package__)

_RECENT_JOBS = 10_000
_SECONDS = 300


def recent_targets(team: str | None) -> set[Target]:
    references = airflow_internals.newest_xcoms(REFERENCE_KEY, _RECENT_JOBS)
    dag_ids = list({dag_id for dag_id, _ in references})
    team_by_dag = airflow_internals.team_by_dag(dag_ids) if airflow_internals.has_teams(None) else {}
    targets = set()
    for dag_id, value in references:
        if team_by_dag.get(dag_id) == team:
            with suppress(Problem):  # A custom XCom backend may have stored something else.
                targets.add(JobReference.parse(value).target)
    return targets


async def task_state(task: TaskKey) -> str | None:
    states = airflow_internals.stored_task_states(**task._asdict())
    return str(states[0] or NO_STATE) if len(states) == 1 else None


async def clear_up_in(target: Target, installation: str, team: str | None) -> None:
    read = partial(read_connection, get=partial(airflow_internals.stored_connection, team=team))
    try:
        async with connect(target, read=read) as (backend, _):
            await clear_up(backend, installation, log, _SECONDS, task_state)
    except ExplainedError as error:
        log.info("Namespace %s was not cleared up. %s", target.namespace, error.diagnosis.summary)


async def main(team: str | None) -> None:
    """A triggerer serves one team, or the DAGs that have none, and uses no other's connections."""
    if (targets := recent_targets(team)) and (installation := stored_installation_id(team)):
        await asyncio.gather(*(clear_up_in(target, installation, team) for target in targets))


if __name__ == "__main__":
    triggerers_options = argparse.ArgumentParser()
    triggerers_options.add_argument("--team-name")
    airflow_internals.act_as_a_server()
    asyncio.run(main(triggerers_options.parse_known_args()[0].team_name))
