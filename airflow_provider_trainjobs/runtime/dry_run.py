"""What a TrainJobOperator would submit."""

import time
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from typing import Any

import jinja2
from airflow.sdk import XComArg, get_current_context, macros
from airflow.sdk.configuration import conf

from airflow_provider_trainjobs.lifecycle.preview import HIDDEN, abridged, as_yaml, preview
from airflow_provider_trainjobs.model.diagnosis import ExplainedError, invalid
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.outcome import Goal
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.presets import JOB_ARGUMENTS
from airflow_provider_trainjobs.model.requirements import URL_LOGIN
from airflow_provider_trainjobs.model.target import Target
from airflow_provider_trainjobs.runtime.background import Background
from airflow_provider_trainjobs.runtime.connection import backend_of, connect
from airflow_provider_trainjobs.runtime.task_memory import TaskMemory


def dry_run(operator: Any, given: Any) -> list[dict[str, Any]]:
    context = _context(operator, given)
    ti = context.get("ti")
    task = operator
    if not (ti and ti.task is operator):  # a running task's own fields are rendered already
        task = copy(operator)
        for name in JOB_ARGUMENTS:
            if not ti and name != "image" and isinstance(getattr(task, name), XComArg):
                task.log.info("%s is another task's output, and is left out.", name)
                setattr(task, name, None)
        try:
            task.render_template_fields(context)
        except jinja2.UndefinedError as error:
            raise invalid(f"context: {error}; pass it, as in dry_run({{NAME: VALUE}})") from None
    job = task.assemble(context)
    owner = Owner(conf.get("trainjobs", "installation_id", fallback=""), task.dag_id, task.task_id, context["run_id"])
    if ti and task is operator:
        owner = TaskMemory(context).owner()
    now, limit = time.time(), job.time_limit(task.execution_timeout)
    objects = preview(
        job.arguments,
        owner,
        job.target.namespace or _namespace(job.target, task),
        Site(local=backend_of(job.target) == "local"),
        now,
        try_number=ti.try_number if ti and task is operator else 1,
        detached=task.wait_until != Goal.FINISHED,
        deadline=limit and now + limit.total_seconds(),
    )
    for note in job.notes:
        task.log.info("Manifest field %s", note)
    if workdir := job.arguments.get("workdir"):
        task.log.info("%s", workdir.summary)
    task.log.info("Dry run. The task would submit:\n%s", URL_LOGIN.sub(HIDDEN, as_yaml(abridged(objects))))
    return objects


def _context(operator: Any, given: Any) -> dict[str, Any]:
    """Outside a task, that of a run begun now with the default params."""
    with suppress(RuntimeError):
        return {**get_current_context(), **(given or {})}
    now = (given or {}).get("logical_date") or datetime.now(UTC)
    dates = {"logical_date": now, "ds": f"{now:%Y-%m-%d}", "ds_nodash": f"{now:%Y%m%d}", "ts": now.isoformat()}
    params = {**operator.params.dump(), **(given or {}).get("params", {})}
    task = {"dag": operator.get_dag(), "task": operator, "run_id": "dry_run", "macros": macros}
    task["dag_run"] = {"run_id": "dry_run", "logical_date": now, "run_after": now, "conf": {}}
    return {**dates, **task, **(given or {}), "params": params}


def _namespace(target: Target, task: Any) -> str:
    async def connected() -> str:
        async with connect(target) as (backend, _):  # reads the connection and its kubeconfig, and sends no request
            return backend.namespace

    try:
        return Background(connected()).result()
    except ExplainedError as problem:
        task.log.warning("The connection's namespace is unknown, so `default` stands in for it. %s", problem)
        return "default"
