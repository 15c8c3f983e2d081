"""Removes training jobs that were left behind when no hook could run. Add one task for each namespace."""

import pendulum
from airflow.sdk import DAG

from airflow_provider_trainjobs import TrainJobSweepOperator

with DAG(
    "trainjobs_sweep",
    schedule="*/15 * * * *",
    start_date=pendulum.datetime(2026, 1, 1),
    max_active_runs=1,
    params={"dry_run": False},
):
    TrainJobSweepOperator(task_id="sweep", dry_run="{{ params.dry_run }}")
