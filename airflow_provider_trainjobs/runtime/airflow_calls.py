"""Everything that this provider asks of Airflow at run time, from a worker or a triggerer alike."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from airflow.sdk import BaseHook, Variable
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.judge.cleanup import MISSING, NO_STATE
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble
from airflow_provider_trainjobs.runtime import airflow_internals

log = logging.getLogger(__name__)

_RUNS_A_REQUEST = 40  # Their ids travel in the URL.
_one_at_a_time = threading.Lock()
_queues: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()
_gathering: dict[Hashable, tuple[set[Hashable], asyncio.Task[Any]]] = {}


class TaskKey(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int

    @classmethod
    def of(cls, task: Any) -> TaskKey:
        """From a task instance, or a job's owner."""
        return cls(task.dag_id, task.run_id, task.task_id, -1 if task.map_index is None else int(task.map_index))


async def ask[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Calls Airflow off the event loop. One call at a time, as `dag.test()` has no lock of its own."""
    async with _queue():
        return await asyncio.to_thread(_call, function, *args, **kwargs)


async def ask_together[T](function: Callable[..., T], subject: Hashable, *items: Hashable) -> T:
    """Callers that wait for their turn with the same subject share one call, which gets the items of them all."""
    key = (asyncio.get_running_loop(), function, subject)

    async def call() -> T:
        async with _queue():
            gathered, _ = _gathering.pop(key)
            return await asyncio.to_thread(_call, function, subject, *gathered)

    if key not in _gathering:
        _gathering[key] = (set(), asyncio.create_task(call()))
    _gathering[key][0].update(items)
    answer: T = await asyncio.shield(_gathering[key][1])
    return answer


def _queue() -> asyncio.Lock:
    # Queued in the loop's thread pool instead, calls would starve the loop and every other trigger's threads.
    return _queues.setdefault(asyncio.get_running_loop(), asyncio.Lock())


def _call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    with _one_at_a_time:
        try:
            return function(*args, **kwargs)
        except AirflowRuntimeError as error:
            raise Trouble(Kind.UNREACHABLE, f"Airflow's API has failed: {error}") from None


def _confirm_missing(*, variable: str = "", connection: str = "") -> None:
    if not airflow_internals.is_confirmed_missing(variable=variable, connection=connection):
        raise Trouble(Kind.UNREACHABLE, f"Airflow's API did not answer when asked for {variable or connection!r}.")


def read_connection(conn_id: str, get: Callable[[str], Any] | None = None) -> tuple[Cluster, str | None] | None:
    """The cluster and namespace of a connection in the form of Airflow's Kubernetes provider, if there is one."""
    try:
        stored = (get or BaseHook.get_connection)(conn_id).extra_dejson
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
        summary = f"Connection {conn_id!r} must set only one of in_cluster, kube_config_path and kube_config."
        raise Trouble(Kind.UNAUTHORIZED, summary)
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


async def task_state(task: TaskKey) -> str | None:
    """The state of the task's present try, or None if that cannot be learnt."""
    # In one answer, index 1 of a mapped task `train` could not be told from a task `train_1`.
    subject = (task.dag_id, task.task_id if task.map_index >= 0 else None)
    try:
        return (await ask_together(_task_states, subject, task))[task]
    except Exception as error:
        log.info("The state of task %s in run %s of %s is unknown: %r", task.task_id, task.run_id, task.dag_id, error)
        return None


def _task_states(subject: tuple[str, str | None], *tasks: TaskKey) -> dict[TaskKey, str]:
    dag_id, mapped_task = subject
    only: dict[str, Any] = {"task_ids": [mapped_task]} if mapped_task else {"map_index": -1}
    run_ids = list({task.run_id for task in tasks})
    by_run: dict[str, Any] = {}
    for first in range(0, len(run_ids), _RUNS_A_REQUEST):
        by_run |= airflow_internals.task_states(dag_id, run_ids[first : first + _RUNS_A_REQUEST], **only)

    def state_of(task: TaskKey) -> str:
        name = task.task_id if task.map_index < 0 else f"{task.task_id}_{task.map_index}"
        return str(by_run.get(task.run_id, {}).get(name, MISSING) or NO_STATE)

    return {task: state_of(task) for task in tasks}


def run_state(dag_id: str, run_id: str) -> str | None:
    try:
        return airflow_internals.run_state(dag_id, run_id)
    except Exception as error:
        log.info("The state of run %s of %s is unknown: %r", run_id, dag_id, error)
        return None


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes")
