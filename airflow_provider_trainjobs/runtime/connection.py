"""From a job's target to a backend, through Airflow's connections."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from airflow.sdk.configuration import conf

from airflow_provider_trainjobs import backends
from airflow_provider_trainjobs.backends.base import Backend, Cluster
from airflow_provider_trainjobs.lifecycle.follow import follow
from airflow_provider_trainjobs.lifecycle.history import Reporter
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble, invalid
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.target import DEFAULT_CONN_ID, JobReference, Target
from airflow_provider_trainjobs.runtime.airflow_calls import ask_together, read_connection

Refer = Callable[[str], JobReference]  # From a job's name to its reference.
ReadConnection = Callable[[str], tuple[Cluster, str | None] | None]

_MAX_PAUSE_SECONDS = 20


def backend_of(target: Target) -> str:
    return backends.known(target.backend or conf.get("trainjobs", "backend", fallback="kubernetes"))


@asynccontextmanager
async def connect(
    target: Target, *, shared: bool = False, read: ReadConnection = read_connection
) -> AsyncIterator[tuple[Backend, Refer]]:
    kind, conn_id = backend_of(target), target.kubernetes_conn_id
    cluster, namespace = Cluster(), None
    if kind == "kubernetes":
        if found := await ask_together(read, conn_id or DEFAULT_CONN_ID):
            # Once the default connection has been used, its going missing must not lead to another cluster.
            (cluster, namespace), conn_id = found, conn_id or DEFAULT_CONN_ID
        elif conn_id:
            summary = f"Airflow has no connection {conn_id!r}."
            raise Trouble(Kind.UNAUTHORIZED, summary, remedy="add it, or correct kubernetes_conn_id.")
    namespace = target.namespace or namespace
    if namespace is not None and not identity.DNS_LABEL.fullmatch(str(namespace)):
        raise invalid(f"namespace: {namespace!r} is not a valid namespace")
    async with backends.connect(kind, cluster, namespace and str(namespace), shared=shared) as backend:

        def refer(name: str) -> JobReference:
            return JobReference(name=name, namespace=backend.namespace, backend=kind, kubernetes_conn_id=conn_id)

        yield backend, refer


async def follow_patiently(
    job: JobReference, goal: Goal, reporter: Reporter, *, shared: bool = False, **options: Any
) -> Outcome:
    return await patiently(
        job.target, lambda backend, _: follow(backend, job.name, goal, reporter, **options), reporter.say, shared=shared
    )


async def patiently[T](
    target: Target, work: Callable[[Backend, Refer], Awaitable[T]], say: Callable[[str], None], *, shared: bool = False
) -> T:
    """For a job that may be running, no trouble is a reason to give up. Each try reads the connection again."""
    pause, said = 1, ""
    while True:
        try:
            async with connect(target, shared=shared) as (backend, refer):
                return await work(backend, refer)
        except Trouble as trouble:
            if trouble.line != said:
                say(f"{trouble.line} The job is left alone until that has passed.")
            said = trouble.line
        await asyncio.sleep(pause)
        pause = min(_MAX_PAUSE_SECONDS, pause * 2)
