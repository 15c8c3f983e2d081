"""Reads a task's tries and their histories from Airflow's database."""

from typing import Any
from uuid import UUID

import msgspec
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.runtime.task_reporter import HISTORY_KEY
from airflow_provider_trainjobs.ui.report import TaskTry

# From Airflow 3.4, every try keeps its row and its XComs, and regions tell the passes of a loop apart.
_KEEPS_TRIES = hasattr(TaskInstance, "region_id")


def find_tries(
    session: Session, dag_id: str, run_id: str, task_id: str, index: int, region_id: UUID | None
) -> list[TaskInstance]:
    """The oldest first; none unless exactly one task instance is meant. `index` is the map index or the loop pass."""
    query = select(TaskInstance).filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=index)
    if _KEEPS_TRIES:
        if region_id is None:
            current = session.scalars(query).all()
            if len(current) != 1:
                return []
            region_id = current[0].region_id
        query = query.filter_by(region_id=region_id).execution_options(include_all_attempts=True)
    return list(session.scalars(query.order_by(TaskInstance.try_number)))


def read_try(session: Session, ti: TaskInstance) -> TaskTry:
    which: dict[str, Any] = {"region_id": ti.region_id, "try_number": ti.try_number} if _KEEPS_TRIES else {}
    query = XComModel.get_many(
        key=HISTORY_KEY, dag_ids=ti.dag_id, run_id=ti.run_id, task_ids=ti.task_id, map_indexes=ti.map_index, **which
    )
    found = TaskTry(ti.try_number, str(ti.state or "cleared"), ti.end_date.timestamp() if ti.end_date else None)
    entry: Any = session.scalars(query).first()  # its type differs between Airflow's releases
    if entry:
        found.saved_at = entry.timestamp.timestamp()
        try:
            found.history = msgspec.json.decode(entry.value, type=History)
        except msgspec.DecodeError, TypeError:
            found.unreadable = True
    return found
