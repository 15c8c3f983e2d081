"""Every use of what Airflow does not promise to keep. tests/unit/test_airflow_internals.py lists what is relied on.

Imports are inside the functions: a worker may not load the database's models, and a part that a release has moved
then fails only the feature that needs it.
"""

import fcntl
import os
import sys
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import structlog
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowRuntimeError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

# In a task or a trigger.


def is_confirmed_missing(*, variable: str = "", connection: str = "") -> bool:
    """Airflow reports an outage of its own API as "not found" too. Only the API's own answer tells them apart."""
    from airflow.sdk.execution_time import comms, task_runner

    if (channel := getattr(task_runner, "SUPERVISOR_COMMS", None)) is None:
        return True
    try:
        reply = channel.send(comms.GetVariable(key=variable) if variable else comms.GetConnection(conn_id=connection))
    except AirflowRuntimeError as error:
        reply = error.error
    return isinstance(reply, comms.ErrorResponse) and reply.error.name.endswith("NOT_FOUND")


def task_states(dag_id: str, run_ids: list[str], **only: Any) -> dict[str, Any]:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance.get_task_states(dag_id, run_ids=run_ids, **only)


def run_state(dag_id: str, run_id: str) -> str:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    state = RuntimeTaskInstance.get_dagrun_state(dag_id, run_id)
    return str(getattr(state, "value", state))


def loop_pass_of(ti: Any) -> tuple[UUID, int] | None:
    """The region and the index in it. Airflow has them from 3.4."""
    region = getattr(ti, "region_id", None)
    return (region, ti.region_index) if region and region.int else None


def has_teams(ti: Any) -> bool:
    """A worker's own configuration may not say so. From 3.4 the API server tells each task."""
    from_server = getattr(ti, "_ti_context_from_server", None)
    return bool(getattr(from_server, "multi_team", False)) or conf.getboolean("core", "multi_team", fallback=False)


def unread_log_bytes() -> int:
    """How much of this process's log Airflow's supervisor has yet to read from their socket. 0 if there is none."""
    try:
        channel = structlog.get_config()["logger_factory"].io
        return int.from_bytes(fcntl.ioctl(channel, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except AttributeError, OSError, TypeError, ValueError:
        return 0


# Beside a triggerer, with Airflow's database.


def act_as_a_server() -> None:
    """As in the triggerer itself, connections and variables then come from the database."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def database() -> AbstractContextManager[Session]:
    from airflow.utils.session import create_session

    return create_session(scoped=False)


def stored_variable(key: str, team: str | None) -> str:
    from airflow.models.variable import Variable

    return str(Variable.get(key, default_var="", team_name=team))


def stored_connection(conn_id: str, team: str | None) -> Any:
    from airflow.models.connection import Connection

    return Connection.get_connection_from_secrets(conn_id, team_name=team)


def team_by_dag(dag_ids: list[str]) -> dict[str, str | None]:
    from airflow.models.dag import DagModel

    return DagModel.get_dag_id_to_team_name_mapping(dag_ids)


def newest_xcoms(key: str, limit: int) -> list[tuple[str, Any]]:
    """Each one's DAG and value."""
    from airflow.models.xcom import XComModel
    from sqlalchemy import select

    newest = select(XComModel.dag_id, XComModel.value).where(XComModel.key == key).order_by(XComModel.timestamp.desc())
    with database() as session:
        return [(dag_id, value) for dag_id, value in session.execute(newest.limit(limit))]


def stored_task_states(**task: Any) -> list[str | None]:
    from airflow.models.taskinstance import TaskInstance
    from sqlalchemy import select

    with database() as session:
        return list(session.scalars(select(TaskInstance.state).filter_by(**task)))


# In the API server.


class StoredXCom(NamedTuple):
    value: Any
    timestamp: datetime


def find_tries(
    session: Session, dag_id: str, run_id: str, task_id: str, index: int, region_id: UUID | None
) -> list[Any]:
    """The oldest first; none unless exactly one task instance is meant. `index` is the map index or the loop pass."""
    from airflow.models.taskinstance import TaskInstance
    from sqlalchemy import select

    query = select(TaskInstance).filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=index)
    if _keeps_tries(TaskInstance):
        if region_id is None:
            current = session.scalars(query).all()
            if len(current) != 1:
                return []
            region_id = current[0].region_id
        query = query.filter_by(region_id=region_id).execution_options(include_all_attempts=True)
    return list(session.scalars(query.order_by(TaskInstance.try_number)))


def xcom_of_try(session: Session, ti: Any, key: str) -> StoredXCom | None:
    from airflow.models.xcom import XComModel

    which: dict[str, Any] = {"region_id": ti.region_id, "try_number": ti.try_number} if _keeps_tries(ti) else {}
    query = XComModel.get_many(
        key=key, dag_ids=ti.dag_id, run_id=ti.run_id, task_ids=ti.task_id, map_indexes=ti.map_index, **which
    )
    entry: Any = session.scalars(query).first()  # Its type differs between Airflow's releases.
    return StoredXCom(entry.value, entry.timestamp) if entry else None


def _keeps_tries(ti: Any) -> bool:
    """From Airflow 3.4, every try keeps its row and its XComs, and regions tell the passes of a loop apart."""
    return hasattr(ti, "region_id")


def requires_login() -> Callable[..., Any]:
    from airflow.api_fastapi.core_api.security import get_user

    return get_user


def requires_right_to_logs() -> Callable[..., Any]:
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag

    return requires_access_dag("GET", DagAccessEntity.TASK_LOGS)
