"""Reads a try and its history from Airflow's database."""

from typing import Any

import msgspec
from sqlalchemy.orm import Session

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.runtime.airflow_internals import xcom_of_try
from airflow_provider_trainjobs.runtime.task_reporter import HISTORY_KEY
from airflow_provider_trainjobs.ui.report import TaskTry


def read_try(session: Session, ti: Any) -> TaskTry:
    found = TaskTry(ti.try_number, str(ti.state or "cleared"), ti.end_date.timestamp() if ti.end_date else None)
    if entry := xcom_of_try(session, ti, HISTORY_KEY):
        found.saved_at = entry.timestamp.timestamp()
        try:
            found.history = msgspec.json.decode(entry.value, type=History)
        except msgspec.DecodeError, TypeError:
            found.unreadable = True
    return found
