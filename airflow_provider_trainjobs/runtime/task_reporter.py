"""A task's side of a watcher: its log, and its history in XCom."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from airflow.sdk.bases.xcom import BaseXCom

from airflow_provider_trainjobs.model.history import History
from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey, ask, read_secret

REFERENCE_KEY = "trainjob"
HISTORY_KEY = "trainjob_history"
_SECRET_PAUSES = (0, 2, 8)


class TaskReporter:
    def __init__(self, log: Any, ti: Any = None, *, may_have_history: bool = False) -> None:
        """Without a task instance, the history is not kept."""
        self._log, self._ti, self.may_have_history = log, ti, may_have_history
        self._history: History | None = None

    def say(self, line: str) -> None:
        self._log.info("%s", line)

    async def catch_up(self) -> None:
        await asyncio.sleep(0)

    async def load(self) -> History | None:
        if self._history or self._ti is None or not self.may_have_history:
            return self._history
        try:
            stored = await ask(BaseXCom.get_one, key=HISTORY_KEY, **TaskKey.of(self._ti)._asdict())
            return msgspec.json.decode(stored, type=History) if stored else None
        except Exception as error:  # the history is worth less than the job
            self._log.warning("The job's history could not be read, so some log lines may come twice: %s", error)
            return None

    async def save(self, history: History) -> None:
        self._history = history
        if self._ti is not None:
            # Past any custom XCom backend, which the Training tab could not read.
            # As text: Airflow's serializer would walk every point, and gives some keys a meaning of its own.
            text = msgspec.json.encode(history).decode()
            await ask(BaseXCom.set, HISTORY_KEY, text, **TaskKey.of(self._ti)._asdict())

    async def secret(self, source: Mapping[str, str]) -> str | None:
        for pause in _SECRET_PAUSES:  # an outage of a secrets backend looks like a missing value
            await asyncio.sleep(pause)
            with suppress(LookupError):
                return await ask(read_secret, source)
        self._log.warning("%s is no longer in Airflow, so its value cannot be hidden from this log.", source)
        return None
