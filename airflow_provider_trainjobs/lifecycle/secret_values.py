"""The values from Airflow that a job's pods hold, which no log, error or result may show."""

import base64
from collections.abc import Awaitable, Callable, Mapping

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.model.record import secret_key
from airflow_provider_trainjobs.model.snapshot import Attempt

LookUp = Callable[[Mapping[str, str]], Awaitable[str | None]]


async def values_held(backend: Backend, attempt: Attempt, look_up: LookUp) -> dict[str, str]:
    """By variable name. Airflow, where they may have changed, is asked only if the Secret is out of reach."""
    sources = attempt.record.secret_sources
    stored = await backend.secret_data(attempt.leader) if sources else {}
    values = {}
    for name, source in sources.items():
        encoded = stored.get(secret_key(name))
        value = await look_up(source) if encoded is None else base64.b64decode(encoded).decode(errors="replace")
        if value is not None:
            values[name] = value
    return values
