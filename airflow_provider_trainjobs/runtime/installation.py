"""The id that tells this Airflow's jobs from those of another that runs the same DAGs in the same namespace."""

import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from airflow.sdk import Variable
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs.runtime import airflow_internals

_VARIABLE = "trainjobs_installation_id"


def installation_id(context: Mapping[str, Any]) -> str:
    """For the task of this context, which is empty outside a task. The first task makes the id."""
    team = getattr(context.get("dag_run"), "team_name", None)
    keys = _keys(team, airflow_internals.has_teams(context.get("ti")))
    if known := _first_of(keys, _read):
        return known
    description = "Marks this Airflow's training jobs. If it changes, running jobs can no longer be found."
    Variable.set(keys[0], str(uuid.uuid4()), description=description)
    time.sleep(1)  # If several first tasks race, all of them go by the last write.
    return str(Variable.get(keys[0]))


def stored_installation_id(team: str | None) -> str:
    """For a process with Airflow's database. It is empty if none of the team's tasks has made one."""
    keys = _keys(team, airflow_internals.has_teams(None))
    return _first_of(keys, lambda key: airflow_internals.stored_variable(key, team))


def _keys(team: str | None, has_teams: bool) -> list[str]:
    """The variables to read, in order. Only the first is ever written.

    A variable's name is unique over all teams, and a task that cannot see another team's still overwrites it.
    """
    if team:
        return [f"{_VARIABLE}_team_{team}", _VARIABLE]
    return [f"{_VARIABLE}_no_team", _VARIABLE] if has_teams else [_VARIABLE]


def _first_of(keys: list[str], read: Callable[[str], str]) -> str:
    return conf.get("trainjobs", "installation_id", fallback="") or next(filter(None, map(read, keys)), "")


def _read(key: str) -> str:
    """Raises in an outage of Airflow's API, which must not lead to another id."""
    if known := Variable.get(key, default=""):
        return str(known)
    if airflow_internals.is_confirmed_missing(variable=key):
        return ""
    time.sleep(1)  # Another first task may have set it just now.
    return str(Variable.get(key))
