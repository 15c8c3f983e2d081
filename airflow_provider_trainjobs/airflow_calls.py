"""Everything that this provider asks of Airflow at run time, from a worker or a triggerer alike."""

import asyncio
import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from airflow.sdk import BaseHook, Variable
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, invalid
from airflow_provider_trainjobs.model.identity import Owner

log = logging.getLogger(__name__)
T = TypeVar("T")

DEFAULT_CONN_ID = "kubernetes_default"
INSTALLATION_VARIABLE = "trainjobs_installation_id"
ENDED_STATES = ("success", "failed", "skipped", "upstream_failed", "removed")
_one_at_a_time = threading.Lock()
_queues: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


async def ask(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Calls Airflow off the event loop. One call at a time, as `dag.test()` has no lock of its own."""

    def call() -> T:
        with _one_at_a_time:
            return function(*args, **kwargs)

    # Queued in the loop's thread pool instead, they would starve the loop and every other trigger's threads.
    async with _queues.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        return await asyncio.to_thread(call)


def _confirm_missing(*, variable: str = "", connection: str = "") -> None:
    """Airflow reports an outage of its own API as "not found" too. Only the API's own answer tells them apart."""
    from airflow.sdk.execution_time import comms, task_runner

    if (channel := getattr(task_runner, "SUPERVISOR_COMMS", None)) is None:
        return
    try:
        reply = channel.send(comms.GetVariable(key=variable) if variable else comms.GetConnection(conn_id=connection))
    except AirflowRuntimeError as error:
        reply = error.error
    if not (isinstance(reply, comms.ErrorResponse) and reply.error.name.endswith("NOT_FOUND")):
        raise Problem(Kind.UNREACHABLE, f"Airflow's API did not answer when asked for {variable or connection!r}.")


def read_connection(conn_id: str) -> tuple[Cluster, str | None] | None:
    """The cluster and namespace of a connection in the form of Airflow's Kubernetes provider, if there is one."""
    try:
        stored = BaseHook.get_connection(conn_id).extra_dejson
    except AirflowNotFoundException:
        _confirm_missing(connection=conn_id)
        return None
    extra = {key.removeprefix("extra__kubernetes__"): value for key, value in stored.items() if value}
    text = extra.get("kube_config")
    cluster = Cluster(
        in_cluster=_is_true(extra.get("in_cluster")),
        kube_config_path=extra.get("kube_config_path"),
        kube_config=json.dumps(text) if isinstance(text, Mapping) else text,
        context=extra.get("cluster_context"),
        verify_ssl=not _is_true(extra.get("disable_verify_ssl")),
    )
    if sum(map(bool, (cluster.in_cluster, cluster.kube_config_path, cluster.kube_config))) > 1:
        raise invalid(f"kubernetes_conn_id: {conn_id!r} must set only one of in_cluster, kube_config_path, kube_config")
    return cluster, extra.get("namespace")


def read_secret(source: Mapping[str, str]) -> str:
    """Raises LookupError with what is missing."""
    if key := source.get("variable"):
        value, place = Variable.get(key, default=None), f"variable {key!r}"
        if value is None:
            _confirm_missing(variable=key)
    else:
        field, place = source["field"], f"field {source['field']!r} of connection {source['connection']!r}"
        try:
            connection = BaseHook.get_connection(source["connection"])
        except AirflowNotFoundException:
            _confirm_missing(connection=source["connection"])
            raise LookupError(f"there is no connection {source['connection']!r}") from None
        if field in ("password", "login", "host", "port", "schema", "extra"):
            value = getattr(connection, field)
        else:
            value = (
                connection.get_uri() if field == "uri" else connection.extra_dejson.get(field.removeprefix("extra."))
            )
    if value is None:
        raise LookupError(f"{place} is not set")
    return value if isinstance(value, str) else json.dumps(value)


def installation_id() -> str:
    """Tells this Airflow's jobs from those of another that runs the same DAGs in the same namespace."""
    if known := conf.get("trainjobs", "installation_id", fallback="") or Variable.get(
        INSTALLATION_VARIABLE, default=""
    ):
        return str(known)
    try:
        _confirm_missing(variable=INSTALLATION_VARIABLE)
    except Problem:  # another first task may have set it just now
        time.sleep(1)
        return str(Variable.get(INSTALLATION_VARIABLE))
    description = "Marks this Airflow's training jobs. If it changes, running jobs can no longer be found."
    Variable.set(INSTALLATION_VARIABLE, str(uuid.uuid4()), description=description)
    time.sleep(1)  # if several first tasks race, all of them go by the last write
    return str(Variable.get(INSTALLATION_VARIABLE))


def owner_of(ti: Any, installation: str) -> Owner:
    region = getattr(ti, "region_id", None)  # from Airflow 3.4
    return Owner(
        installation=installation,
        dag_id=ti.dag_id,
        task_id=ti.task_id,
        run_id=ti.run_id,
        map_index=map_index_of(ti),
        loop_pass=f"{region}/{ti.region_index}" if region and region.int else "",
        # A clear raises max_tries to the tries so far plus `retries`; a retry leaves it alone.
        generation=max(0, (ti.max_tries or 0) - (ti.task.retries or 0)),
    )


def map_index_of(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def task_state(dag_id: str, run_id: str, task_id: str, map_index: int) -> str | None:
    """The state of the task's present try: "none" if it has none, None if that cannot be learnt."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    try:
        states = RuntimeTaskInstance.get_task_states(dag_id, map_index, task_ids=[task_id], run_ids=[run_id])
        return str(states[run_id][task_id if map_index < 0 else f"{task_id}_{map_index}"] or "none")
    except Exception as error:
        log.info("The state of task %s in run %s of %s is unknown: %r", task_id, run_id, dag_id, error)
        return None


def run_state(dag_id: str, run_id: str) -> str | None:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    try:
        state = RuntimeTaskInstance.get_dagrun_state(dag_id, run_id)
        return str(getattr(state, "value", state))
    except Exception as error:
        log.info("The state of run %s of %s is unknown: %r", run_id, dag_id, error)
        return None


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes")
