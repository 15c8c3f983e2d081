"""Where jobs run. Each backend loads on demand, because importing `kubernetes` is slow."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from airflow_provider_trainjobs.backends.base import Backend, Cluster
from airflow_provider_trainjobs.backends.concurrency import import_off_the_loop
from airflow_provider_trainjobs.model.diagnosis import invalid

BACKENDS = ("kubernetes", "local")


def known(backend: str) -> str:
    if backend not in BACKENDS:
        raise invalid(f"backend: {backend!r} is not one of {', '.join(BACKENDS)}")
    return backend


@asynccontextmanager
async def connect(
    backend: str, cluster: Cluster, namespace: str | None, *, shared: bool = False
) -> AsyncIterator[Backend]:
    """With `shared`, all jobs of this event loop are watched together, as suits a triggerer."""
    module = await import_off_the_loop(f"{__name__}.{known(backend)}.backend")
    async with module.connect(cluster, namespace, shared) as connected:
        yield connected
